"""A digest of what a traced function computes.

Tracing has already folded the function's code, its helpers, closures and globals into ops and constants.
The digest covers those and leaves out names, which TensorFlow numbers differently on each trace.
"""

from typing import Any

import tensorflow as tf

from keras_coco_metrics.data.cache import make_key

# Marked stateful, yet they add no input of their own. The functions that they call are checked in turn.
_HARMLESS_OPS = {"Assert", "Case", "If", "PrintV2", "StatefulPartitionedCall", "While"}
# Not marked stateful, yet their results depend on something that the graph does not hold.
_OPAQUE_OPS = {"MatchingFiles", "PyFuncStateless", "ReadFile"}


def fingerprint(function: tf.types.experimental.ConcreteFunction) -> str:
    """Raises `ValueError` if the graph does not decide the function's result."""
    library = {entry.signature.name: entry for entry in function.graph.as_graph_def().library.function}

    def describe_function(definition: Any) -> list[Any]:
        names = [item.name for item in (*definition.signature.input_arg, *definition.node_def)]
        positions = {name: position for position, name in enumerate(names)}

        def describe_edge(edge: str) -> tuple[int, str]:
            node, _, output = edge.removeprefix("^").partition(":")
            return positions[node], output

        nodes = []
        for node in definition.node_def:
            _check_deterministic(function.graph, node.op)
            attributes = [(name, describe_value(node.attr[name])) for name in sorted(node.attr) if name[0] != "_"]
            nodes.append((node.op, [describe_edge(edge) for edge in node.input], attributes))
        return [nodes, [describe_edge(definition.ret[output.name]) for output in definition.signature.output_arg]]

    def describe_value(value: Any) -> Any:
        called = [value.func] if value.HasField("func") else value.list.func
        return [describe_function(library[f.name]) for f in called] or value.SerializeToString(deterministic=True)

    description = describe_function(function.function_def)
    captured = [tf.io.serialize_tensor(tensor).numpy() for tensor in function.captured_inputs]
    return make_key(tf.__version__, description, captured)


def _check_deterministic(graph: tf.Graph, op: str) -> None:
    if op in _OPAQUE_OPS or (graph.op_def_for_type(op).is_stateful and op not in _HARMLESS_OPS):
        raise ValueError(
            f"A cached transform must depend on its sample and on constants alone, but this one uses {op}. "
            "Pass a function that draws random numbers, reads variables or files, or calls Python to `augment`, "
            "which runs after the cache."
        )
