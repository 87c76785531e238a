"""Everything that leans on the internals of Keras and TensorFlow, in one place."""

import inspect
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops import control_flow_util, resource_variable_ops

_KERAS = os.path.join(Path(keras.__file__).parent, "src", "")
_TENSORFLOW = os.path.join(Path(tf.__file__).parent, "python", "")
_IN_BETWEEN = (_TENSORFLOW, os.path.join(Path(__file__).parent, ""), threading.__file__)
_STOCK_STEPS = [
    ["get_metrics_result", "compute_metrics", step, "one_step_on_data"] for step in ("train_step", "test_step")
]


def in_xla() -> bool:
    """Whether the graph being traced will be compiled by XLA."""
    return not tf.executing_eagerly() and control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())


def plain_variable(value: tf.Tensor, shape: Sequence[int | None], name: str) -> tf.Variable:
    """A single variable, even under a distribution strategy, which would make one for each replica."""
    return resource_variable_ops.ResourceVariable(value, trainable=False, shape=shape, name=name)


def flatten_with_paths(structure: Any) -> list[tuple[tuple[str | int, ...], Any]]:
    """The leaves of `tf.nest.flatten`, each after the keys and field names that lead to it."""
    return list(zip(tf.__internal__.nest.yield_flat_paths(structure), tf.nest.flatten(structure), strict=True))


def call_with_tensors(function: Any, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Runs a concrete function eagerly. The public call spends longer on its arguments than a small batch takes."""
    return function._call_flat(tensors, function.captured_inputs)


def callers() -> list[CodeType]:
    """This thread's calling functions, innermost first, apart from those of TensorFlow and these metrics."""
    return [frame.f_code for frame in _frames() if not frame.f_code.co_filename.startswith(_IN_BETWEEN)]


def feeds_only_the_progress_bar(calls: list[CodeType]) -> bool:
    """Whether `result()` was called by Keras's stock step, whose value Keras replaces at the end of the epoch.

    Any function of the user's in between could keep the value, and so could anything unfamiliar: both give False.
    """
    names = [call.co_name if call.co_filename.startswith(_KERAS) else None for call in calls]
    if names[:1] == ["result"]:  # Keras's container for the metrics given to `compile`
        names = names[1:]
    return names[:4] in _STOCK_STEPS


def run_before_other_callbacks(callback: keras.callbacks.Callback) -> list[keras.callbacks.Callback]:
    """Moves `callback` to the front of the `CallbackList` that is calling it, and returns those that now follow."""
    for frame in _frames():
        owner = frame.f_locals.get("self") if frame.f_code.co_filename.startswith(_KERAS) else None
        if isinstance(owner, keras.callbacks.CallbackList) and callback in owner.callbacks:
            owner.callbacks.insert(0, owner.callbacks.pop(owner.callbacks.index(callback)))
            return owner.callbacks[1:]
    return []


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
