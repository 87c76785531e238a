"""Traces a function once for all metrics and batch sizes.

Tables and variables go in as arguments of any size instead of being captured, so twelve metrics share one graph.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.metrics import runtime

# Tensors whose last axis decides which ops are traced. All other sizes are left open.
_FIXED_LAST_AXIS = {"y_true", "y_pred", "lanes_passed", "lanes_in_range", "caps", "images", "matches", "lengths"}


class SharedFunction:
    """`function(*options, bound, given)`: options are Python values, and the other two are nests of tensors."""

    def __init__(self, function: Callable[..., Any], options: tuple[Hashable, ...], bound: Any) -> None:
        self._function, self._options, self._bound = function, options, bound
        self._leaves = tf.nest.flatten(bound)
        self._tensors = [leaf.handle if isinstance(leaf, tf.Variable) else leaf for leaf in self._leaves]
        self._concrete: dict[Hashable, Any] = {}

    def __call__(self, given: Any, form: Hashable = None) -> Any:
        """Calls with equal `form` must have `given` of equal structure, dtypes and fixed axes."""
        function, leaves = self.concrete(given, form), tf.nest.flatten(given)
        if tf.executing_eagerly():
            return runtime.call_with_tensors(function, self._tensors + leaves)
        return function(*self._leaves, *leaves)

    def concrete(self, given: Any, form: Hashable = None) -> Any:
        if form not in self._concrete:
            self._concrete[form] = self._trace((self._bound, given))
        return self._concrete[form]

    def _trace(self, arguments: Any) -> Any:
        paths = runtime.flatten_with_paths(arguments)
        specs = [leaf if isinstance(leaf, tf.Variable) else _open_spec(leaf, path[-1]) for path, leaf in paths]
        signature = tuple((path, spec.dtype, tuple(spec.shape)) for (path, _), spec in zip(paths, specs, strict=True))
        traces = _traces(self._function, self._options)
        if signature not in traces:
            function, options = self._function, self._options
            structure = tf.nest.map_structure(lambda _: 0, arguments)

            @functools.wraps(function, assigned=["__name__"], updated=[])
            def flat_function(*leaves: Any) -> Any:
                return function(*options, *tf.nest.pack_sequence_as(structure, leaves))

            del flat_function.__wrapped__
            with tf.init_scope():
                traces[signature] = tf.function(flat_function, autograph=False).get_concrete_function(*specs)
            traces[signature].graph.variables = []  # they are arguments, so the trace may outlive the first ones
        return traces[signature]


def forget_traces() -> None:
    """Makes new metrics trace afresh, for measuring what that costs."""
    _traces.cache_clear()


@functools.cache
def _traces(function: Callable[..., Any], options: tuple[Hashable, ...]) -> dict[Hashable, Any]:
    return {}


def open_shape(tensor: tf.Tensor, name: Any) -> list[int | None]:
    shape: list[int | None] = [None] * tensor.shape.rank
    return [*shape[:-1], tensor.shape[-1]] if name in _FIXED_LAST_AXIS else shape


def _open_spec(tensor: tf.Tensor, name: Any) -> tf.TensorSpec:
    return tf.TensorSpec(open_shape(tensor, name), tensor.dtype)
