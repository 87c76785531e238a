"""Lets one thread at a time at a metric's state, whether it calls from Python or from a graph."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import anonymous_name, in_xla
from keras_coco_metrics.core.tracing import on_cpu

Value = TypeVar("Value")


class Mutex(tf.saved_model.experimental.TrackableResource):
    """TensorFlow's lock. Unlike the one in `tf.CriticalSection`, it can be saved in a SavedModel."""

    def _create_resource(self) -> tf.Tensor:
        with on_cpu():
            return tf.raw_ops.MutexV2(shared_name=anonymous_name() if tf.executing_eagerly() else "")


class StateLock:
    def __init__(self) -> None:
        self._in_python = threading.RLock()
        self._depth = 0
        self._mutex: Mutex | None = None  # slower, so it is made only once a graph needs it

    def mutex(self) -> Mutex:
        if self._mutex is None:
            with tf.init_scope():
                self._mutex = Mutex()
                _ = self._mutex.resource_handle  # which makes it, outside any graph
        return self._mutex

    def run(self, function: Callable[[], Value], inputs: Any = ()) -> Value:
        """Calls `function` with the lock held. A graph takes the lock only once the tensors in `inputs` are ready."""
        with self._in_python:
            needs_mutex = self._mutex is not None or not tf.executing_eagerly()
            self._depth += 1
            try:
                # A compiled step locks all its variables by itself.
                if self._depth > 1 or not needs_mutex or in_xla():
                    return function()
                return self._holding_mutex(function, inputs)
            finally:
                self._depth -= 1

    def _holding_mutex(self, function: Callable[[], Value], inputs: Any) -> Value:
        handle = self.mutex().resource_handle
        with on_cpu(), tf.control_dependencies(tf.nest.flatten(inputs)):
            held = tf.raw_ops.MutexLock(mutex=handle)  # it lasts as long as this tensor
        if tf.executing_eagerly():
            try:
                return function()
            finally:
                del held
        graph = tf.compat.v1.get_default_graph()
        earlier = len(graph.get_operations())
        with tf.control_dependencies([held]):
            value = function()
        with (
            on_cpu(),
            tf.control_dependencies([op for op in graph.get_operations()[earlier:] if op.op_def.is_stateful]),
        ):
            tf.raw_ops.ConsumeMutexLock(mutex_lock=held)
        return value
