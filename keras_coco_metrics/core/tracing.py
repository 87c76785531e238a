"""Traces a function once for all metrics and batch sizes, and says where its ops run.

Tables and state go in as arguments of any size instead of being captured, so twelve metrics share one graph.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core import tensorflow_internals


class SharedFunction:
    """`function(*options, bound, given)`: options are Python values, and the other two are nests of tensors.

    `specs(bound, given)` gives both nests again, with what is to be traced in place of each tensor.

    Graphs call the function instead of inlining it, since an inlined op costs time even in a branch that is not taken.
    Optimizing it anew for each calling graph would take longer than it saves.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        options: tuple[Hashable, ...],
        bound: Any,
        specs: Callable[[Any, Any], Any],
        for_xla: bool = False,
    ) -> None:
        self._function, self._options, self._bound, self._specs = function, options, bound, specs
        self._for_xla = for_xla
        self._leaves = tf.nest.flatten(bound)
        self._tensors = [getattr(leaf, "handle", leaf) for leaf in self._leaves]
        self._concrete: dict[Hashable, Any] = {}

    def __call__(self, given: Any, form: Hashable = None) -> Any:
        """Calls with equal `form` must have equal specs."""
        function, leaves = self.concrete(given, form), tf.nest.flatten(given)
        if tf.executing_eagerly():
            return tensorflow_internals.call_with_tensors(function, self._tensors + leaves)
        with tensorflow_internals.calls_unoptimized():
            return function(*self._leaves, *leaves)

    def concrete(self, given: Any, form: Hashable = None) -> Any:
        if form not in self._concrete:
            self._concrete[form] = self._trace(self._specs(self._bound, given))
        return self._concrete[form]

    def _trace(self, specs: Any) -> Any:
        signature = tuple((path, spec.dtype, tuple(spec.shape)) for path, spec in with_paths(specs))
        traces = _traces(self._function, self._options)
        if signature not in traces:
            function, options = self._function, self._options
            structure = tf.nest.map_structure(lambda _: 0, specs)

            def flat_function(*leaves: Any) -> Any:
                return function(*options, *tf.nest.pack_sequence_as(structure, leaves))

            flat_function.__name__ = function.__name__
            with tf.init_scope():
                how = {"jit_compile": True} if self._for_xla else tensorflow_internals.NOT_INLINED
                traceable = tf.function(flat_function, autograph=False, **how)
                traced = traceable.get_concrete_function(*tf.nest.flatten(specs))
            tensorflow_internals.release_variables(traced)
            traces[signature] = traced
        return traces[signature]


def forget_traces() -> None:
    """Makes new metrics trace afresh, for measuring what that costs."""
    _traces.cache_clear()


@functools.cache
def _traces(function: Callable[..., Any], options: tuple[Hashable, ...]) -> dict[Hashable, Any]:
    return {}


def any_size(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype)


def fixed_width(tensor: tf.Tensor) -> tf.TensorSpec:
    """For a tensor whose last axis decides which ops are traced."""
    return tf.TensorSpec([*[None] * (tensor.shape.rank - 1), tensor.shape[-1]], tensor.dtype)


def current_shape(variable: tf.Variable) -> tf.Tensor:
    """As int64, without reading the variable."""
    return tf.raw_ops.VariableShape(input=variable.handle, out_type=tf.int64)


def with_paths(nest: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """The leaves of `tf.nest.flatten`, each after the keys and field names that lead to it."""
    if not tf.nest.is_nested(nest):
        yield path, nest
        return
    if isinstance(nest, Mapping):
        children = [(key, nest[key]) for key in sorted(nest)]
    else:
        children = list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    for key, child in children:
        yield from with_paths(child, (*path, key))


def is_reachable(tensor: tf.Tensor) -> bool:
    """Whether a traced tensor is of the graph being traced, or of one around it."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and graph is not tensor.graph:
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def on_cpu() -> contextlib.AbstractContextManager[Any]:
    """Where matching and accumulating run, unless XLA compiles them into a step.

    Several of their ops have no GPU kernel, and the one for `Bincount` refuses to run deterministically.
    """
    return contextlib.nullcontext() if tensorflow_internals.in_xla() else tf.device("/CPU:0")


def on_default_device() -> contextlib.AbstractContextManager[Any]:
    """Undoes `on_cpu`, for work on tensors that are too large to move."""
    return tf.device(None)
