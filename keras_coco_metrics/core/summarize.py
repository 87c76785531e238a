"""The summary figures of a tally, overall and per class."""

import functools
from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.accumulate import precision
from keras_coco_metrics.core.shapes import DYNAMIC, STATIC
from keras_coco_metrics.core.tables import ResultTables
from keras_coco_metrics.core.tally import LENGTH_OF, Tally, trimmed

# The images, detections and matches that fit the smallest static result. Each larger one fits GROWTH times that.
SMALLEST = (2**12, 2**15, 2**12)
GROWTH = 4


class Summary(NamedTuple):
    """-1 stands where there are no objects to find."""

    figures: tf.Tensor  # [figures] float64
    per_class: tf.Tensor  # [figures, K] float64


def summarize(tally: Tally, tables: ResultTables, sizes: int | None = None) -> Summary:
    """Under XLA, give `sizes`: how many sizes of log to compile for. The result is void beyond the largest."""
    with tf.name_scope("accumulate"):
        if "scores" not in tally.logs:
            average_precision = tf.zeros_like(tf.transpose(tally.found[:, 0]), tf.float64)
        elif sizes is None:
            average_precision = tf.reduce_mean(precision(trimmed(tally), tables, DYNAMIC), axis=0)
        else:
            branches = [functools.partial(_static_average_precision, tally, tables, size) for size in range(sizes)]
            average_precision = tf.switch_case(size_needed(tally.lengths), branches)

    with tf.name_scope("summarize"):
        classes = tf.shape(tally.objects)[0]
        rows = tf.concat([tf.reshape(recall(tally), [-1, classes]), average_precision], axis=0)
        row_count = tf.reduce_sum(tables.figure_rows, axis=1, keepdims=True)
        per_class = tf.math.divide_no_nan(tf.matmul(tables.figure_rows, rows), row_count)
        scored = (tf.gather(tf.transpose(tally.objects), tables.figure_areas) > 0) & (row_count > 0)
        weight, missing = tf.cast(scored, tf.float64), tf.constant(-1, tf.float64)
        mean = tf.reduce_sum(per_class * weight, axis=1) / tf.reduce_sum(weight, axis=1)
        return Summary(tf.where(tf.reduce_any(scored, axis=1), mean, missing), tf.where(scored, per_class, missing))


def recall(tally: Tally) -> tf.Tensor:
    """`[caps, A, T, K]`, 0 where there are no objects."""
    classes, areas = tf.unstack(tf.shape(tally.objects))
    found = tf.reshape(tf.cumsum(tf.transpose(tally.found, [1, 2, 0])), [tf.shape(tally.found)[1], areas, -1, classes])
    return tf.cast(found, tf.float64) / tf.cast(tf.maximum(tf.transpose(tally.objects), 1), tf.float64)[:, None]


def size_needed(lengths: tf.Tensor) -> tf.Tensor:
    """The first static size that has room for logs of these lengths."""
    rooms = tf.constant([[rows * GROWTH**size for rows in SMALLEST] for size in range(12)], tf.int64)
    return tf.reduce_sum(tf.cast(tf.reduce_any(lengths > rooms, axis=1), tf.int32))


def _static_average_precision(tally: Tally, tables: ResultTables, size: int) -> tf.Tensor:
    """Reads only the start of each log, so that the cost follows the filled rows and not the capacity."""

    def start(name: str) -> tf.Tensor:
        log = tally.logs[name][: SMALLEST[LENGTH_OF[name]] * GROWTH**size]
        filled = tf.range(tf.shape(log, tf.int64)[0]) < tally.lengths[LENGTH_OF[name]]
        return tf.where(filled if log.shape.rank == 1 else filled[:, None], log, tf.zeros_like(log))

    return tf.reduce_mean(
        precision(tally._replace(logs={name: start(name) for name in tally.logs}), tables, STATIC), axis=0
    )
