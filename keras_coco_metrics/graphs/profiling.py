"""Records a few steps with TensorFlow's profiler, and adds up the time of the ops in each block."""

import collections
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import parse_profile, profiled_step
from keras_coco_metrics.metrics.base import BaseMetric

STEPS = 5


def record(metric: BaseMetric, y_true: Any, y_pred: Any, logdir: str) -> dict[str, float]:
    """Writes a trace of `update_state` and `result`. Returns the seconds a step that ops took, by outermost scope."""

    def step() -> None:
        metric.update_state(y_true, y_pred)
        metric.result()

    step()  # the first call also optimizes the graphs
    with tf.profiler.experimental.Profile(logdir):
        for number in range(STEPS):
            with profiled_step(number):
                step()
    return _seconds_by_block(_latest_trace(logdir))


def _latest_trace(logdir: str) -> Any:
    runs = tf.io.gfile.join(logdir, "plugins", "profile")
    run = tf.io.gfile.join(runs, max(tf.io.gfile.listdir(runs)))  # they are named by date and time
    name = next(name for name in tf.io.gfile.listdir(run) if name.endswith(".xplane.pb"))
    with tf.io.gfile.GFile(tf.io.gfile.join(run, name), "rb") as file:
        return parse_profile(file.read())


def _seconds_by_block(trace: Any) -> dict[str, float]:
    seconds: dict[str, float] = collections.defaultdict(float)
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            block, in_a_scope, _ = plane.event_metadata[event.metadata_id].name.partition("/")
            if in_a_scope:
                seconds[block] += event.duration_ps / 1e12 / STEPS
    return dict(seconds)
