"""Every use of a name that TensorFlow keeps private. Each is looked up when it is needed, never on import."""

import contextlib
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import tensorflow as tf

AUTOGRAPH_MODULES = "tensorflow.python.autograph."  # how their names begin
SOURCE_FOLDER = "python"  # within the package
NOT_INLINED: dict[str, Any] = {"experimental_attributes": {"_noinline": True}}  # options for `tf.function`


def in_xla() -> bool:
    """Whether the graph being traced will be compiled by XLA."""
    if tf.executing_eagerly():
        return False
    control_flow = import_module("tensorflow.python.ops.control_flow_util")
    return control_flow.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def plain_variable(value: tf.Tensor, shape: Sequence[int | None], name: str) -> tf.Variable:
    """A single variable, even under a distribution strategy, which would make one for each replica."""
    variables = import_module("tensorflow.python.ops.resource_variable_ops")
    return variables.ResourceVariable(value, trainable=False, shape=shape, name=name)


def anonymous_name() -> str:
    """The `shared_name` of a resource that lives as long as its handle."""
    return import_module("tensorflow.python.eager.context").anonymous_name()


def read_without_copy(variable: tf.Variable) -> tf.Tensor:
    """Once a variable has been written to in part, an ordinary read copies all of it."""
    return variable.read_value() if in_xla() else variable.read_value_no_copy()


def call_with_tensors(function: Any, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Runs a concrete function eagerly. The public call spends longer on its arguments than a small batch takes."""
    return function._call_flat(tensors, function.captured_inputs)


@contextlib.contextmanager
def calls_unoptimized() -> Iterator[None]:
    """Functions that the graph being traced calls here, and does not inline, run without Grappler's passes."""
    eager = import_module("tensorflow.python.eager.context")
    config, before = tf.compat.v1.ConfigProto(), eager.context().function_call_options
    config.ParseFromString(before.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    eager.context().function_call_options = eager.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        eager.context().function_call_options = before


def release_variables(function: Any) -> None:
    """Lets a concrete function outlive the variables that it was traced with, which it takes as arguments."""
    function.graph.variables = []


def redirect_users(tensor: tf.Tensor, replacement: tf.Tensor) -> None:
    """In a graph that is being traced, the ops that take `tensor` take `replacement` instead."""
    for op in tensor.consumers():
        for position, given in enumerate(op.inputs):
            if given is tensor:
                op._update_input(position, replacement)


def parse_profile(contents: bytes) -> Any:
    """The profiler's `XSpace` message."""
    return import_module("tensorflow.tsl.profiler.protobuf.xplane_pb2").XSpace.FromString(contents)


def profiled_step(number: int) -> Any:
    """A context that marks one step for the profiler."""
    return tf.profiler.experimental.Trace("step", step_num=number, _r=1)


class WrappedDataset(tf.data.Dataset):
    """A dataset that gives another's elements, as a base for one with methods of its own."""

    def __init__(self, inner: tf.data.Dataset) -> None:
        self._inner = inner
        super().__init__(tf.data.experimental.to_variant(inner))

    @property
    def element_spec(self) -> Any:
        return self._inner.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._inner]
