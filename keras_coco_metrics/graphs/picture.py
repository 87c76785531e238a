"""Rearranges a traced graph so that TensorBoard draws it as a few named blocks. The result is for reading only.

TensorFlow keeps the body of each loop and branch in a library of functions, and TensorBoard draws those as dozens of
loose boxes beside the graph. Here each body moves inside the node that runs it, which then opens with a double click.
"""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from keras_coco_metrics.graphs.traces import Trace

# The scope for each of a node's functions, where the attribute's own name will not do.
_SCOPES = {"body": "", "cond": "condition/"}
_SMALLEST_BLOCK = 25  # nodes. Scopes smaller than this come from single TensorFlow calls, such as a slice


def as_blocks(trace: Trace) -> tf.compat.v1.GraphDef:
    """The same nodes, all in one graph and each inside a named block."""
    graph = trace.function.graph.as_graph_def()
    library = {function.signature.name: function for function in graph.library.function}
    names = {tensor.op.name: name for tensor, name in zip(trace.function.inputs, trace.arguments, strict=True)}
    for node in graph.node:
        if node.name not in names:
            names[node.name] = _within_a_block(node, names)
    nodes = [placed for node in graph.node for placed in _placed(node, names, library)]
    names = _with_loose_ops_gathered([node.name for node in nodes])
    for node in nodes:
        node.name, node.input[:] = names[node.name], [_renamed(reference, names) for reference in node.input]
    return tf.compat.v1.GraphDef(node=nodes, versions=graph.versions)


def _within_a_block(node: tf.compat.v1.NodeDef, names: Mapping[str, str]) -> str:
    """A node outside any name scope, such as an output, joins the block of its last input."""
    if "/" in node.name or not node.input:
        return node.name
    values = [reference for reference in node.input if not reference.startswith("^")]
    block = names[_source((values or node.input)[-1])].split("/")[0]
    return f"{block}/outputs/{node.name}"


def _placed(
    original: tf.compat.v1.NodeDef, names: Mapping[str, str], library: Mapping[str, Any]
) -> Iterator[tf.compat.v1.NodeDef]:
    """The node under its new name, and then the nodes of the functions that it runs."""
    node = tf.compat.v1.NodeDef(name=names[original.name], op=original.op)
    inputs = [_renamed(reference, names) for reference in original.input]
    arguments = [reference for reference in inputs if not reference.startswith("^")]
    for key, attribute in sorted(original.attr.items()):
        if not attribute.HasField("func"):
            node.attr[key].CopyFrom(attribute)
            continue
        function = library[attribute.func.name]
        scope = f"{node.name}/{_SCOPES.get(key, f'{key}/')}"
        inner = {child.name: scope + child.name.removeprefix(f"{original.name}/") for child in function.node_def}
        parameters = [parameter.name for parameter in function.signature.input_arg]
        inner |= zip(reversed(parameters), reversed(arguments), strict=False)  # a branch's predicate comes first
        for child in function.node_def:
            yield from _placed(child, inner, library)
        inputs += [_renamed(function.ret[output.name], inner) for output in function.signature.output_arg]
    node.input.extend(sorted(inputs, key=lambda reference: reference.startswith("^")))
    yield node


def _with_loose_ops_gathered(names: list[str]) -> dict[str, str]:
    """Within "match", single ops that stand beside blocks go into "other_ops". Else they crowd out the loop."""
    paths = [tuple(name.split("/")) for name in names]
    sizes = collections.Counter(path[:depth] for path in paths for depth in range(2, len(path) + 1))
    blocks = {scope for scope, size in sizes.items() if size >= _SMALLEST_BLOCK and scope[0] == "match"}
    holds_blocks = {scope[:-1] for scope in blocks}

    def gathered(path: tuple[str, ...]) -> tuple[str, ...]:
        for depth in range(1, len(path)):
            if path[:depth] in holds_blocks and path[: depth + 1] not in blocks:
                return (*path[:depth], "other_ops", *path[depth:])
        return path

    return {name: "/".join(gathered(path)) for name, path in zip(names, paths, strict=True)}


def _source(reference: str) -> str:
    """The node in a reference such as "add:z:0" or, for a control edge, "^add"."""
    return reference.removeprefix("^").split(":")[0]


def _renamed(reference: str, names: Mapping[str, str]) -> str:
    return "^" * reference.startswith("^") + names[_source(reference)]
