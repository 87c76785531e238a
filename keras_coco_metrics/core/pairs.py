"""Finds the pairs of object and detection that are worth measuring, a bounded number at a time.

Each detection is a point: its class, then where its centre is. Each object is a box around the points that could
match it. A pair is a candidate if they share an image and the point is in the box.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from keras_coco_metrics.core.shapes import STATIC, Shapes, true_rows

State = TypeVar("State")

# The most combinations of object and detection that are tested at once. It bounds memory on dense scenes.
WORK_BUDGET = 2**21
# With static shapes, the candidate pairs that are matched at once.
PAIR_BUFFER = 1024


class Pairs(NamedTuple):
    object: tf.Tensor  # [pairs] int32
    detection: tf.Tensor  # [pairs] int32: flat position among the ranked detections
    real: tf.Tensor | None  # [pairs] bool: false for the unused end of a static buffer


class Search(NamedTuple):
    points: list[tf.Tensor]  # for each axis, [images, M] float32
    bounds: list[tuple[tf.Tensor, tf.Tensor]]  # for each axis, lowest and highest [objects] float32
    image: tf.Tensor  # [objects] int32


def fold_pairs(
    body: Callable[[Pairs, State], State], state: State, search: Search, chosen: tf.Tensor, shapes: Shapes
) -> State:
    """Calls `body` on the candidate pairs of the `chosen` objects, in as many loads as memory needs.

    A load holds all pairs of its detections, and better detections of an image never come in a later load.
    Greedy matching therefore gives the same result however the pairs are split.
    """
    return (_fold_buffers if shapes.static else _fold_columns)(body, state, search, chosen)


def _inside(points: list[tf.Tensor], bounds: list[tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    inside = points[0] == bounds[0][0]
    for point, (low, high) in zip(points[1:], bounds[1:], strict=True):
        inside &= (low <= point) & (point <= high)
    return inside


def _fold_columns(body: Callable[[Pairs, State], State], state: State, search: Search, chosen: tf.Tensor) -> State:
    """Takes as many columns of detections at a time as fit the budget, which is usually all."""
    objects = true_rows(chosen)
    image = tf.gather(search.image, objects)
    bounds = tf.nest.map_structure(lambda bound: tf.gather(bound, objects[:, None]), search.bounds)
    width = tf.shape(search.points[0])[1]
    stride = tf.maximum(2 * WORK_BUDGET // tf.maximum(tf.size(objects), 1), 1)

    def load(start: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        with tf.name_scope("find_pairs"):
            stop = start + stride
            inside = _inside([tf.gather(point[:, start:stop], image) for point in search.points], bounds)
            row, column = tf.unstack(tf.cast(tf.where(inside), tf.int32), axis=1)
            pairs = Pairs(tf.gather(objects, row), tf.gather(image, row) * width + start + column, None)
        return stop, body(pairs, state)

    return tf.while_loop(lambda start, _: start < width, load, (0, state), parallel_iterations=1, name="loads")[1]


def _fold_buffers(body: Callable[[Pairs, State], State], state: State, search: Search, chosen: tf.Tensor) -> State:
    """Takes as many detections at a time as have room for their pairs in a buffer of fixed size."""
    images, width = tf.unstack(tf.shape(search.points[0]))
    per_image = tf.size(chosen) // images
    bounds = tf.nest.map_structure(lambda bound: tf.reshape(bound, [images, 1, per_image]), search.bounds)
    inside = _inside([point[:, :, None] for point in search.points], bounds) & tf.reshape(
        chosen, [images, 1, per_image]
    )
    inside = tf.cast(tf.reshape(inside, [images * width, per_image]), tf.int8)
    counts = tf.reduce_sum(tf.cast(inside, tf.int32), axis=1)
    ends = tf.cumsum(counts)
    slots = tf.range(tf.maximum(PAIR_BUFFER, per_image))

    def load(start: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        with tf.name_scope("find_pairs"):
            stop = tf.reduce_max(tf.where(ends <= start + tf.size(slots), ends, 0))
            pair = start + slots
            detection = tf.minimum(STATIC.search(ends, pair, "right"), tf.size(ends) - 1)
            nth = pair - tf.gather(ends - counts, detection)
            passed = tf.cumsum(tf.cast(tf.gather(inside, detection), tf.int32), axis=1) <= nth[:, None]
            column = tf.minimum(tf.reduce_sum(tf.cast(passed, tf.int32), axis=1), per_image - 1)
            pairs = Pairs(detection // width * per_image + column, detection, pair < stop)
        return stop, body(pairs, state)

    return tf.while_loop(lambda start, _: start < tf.reduce_sum(counts), load, (0, state), name="loads")[1]
