"""Finds the pairs of object and detection that are worth measuring, a bounded number at a time.

A pair is a candidate if the two share an image and a class, and the detection's centre is within the object's reach.

Pairs are handed on in *loads*. A load holds all pairs of its detections, and better detections of an image never come
in a later load, so greedy matching gives the same result however the pairs are split.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import tensorflow as tf

from keras_coco_metrics.core.overlap import Reach
from keras_coco_metrics.core.shapes import STATIC, pick, true_rows

State = TypeVar("State")

# With static shapes, the candidate pairs that are matched at once.
PAIR_BUFFER = 1024
# Otherwise, the combinations of object and detection that are tested at once: few enough for the processor's cache.
BLOCK_TESTS = 2**18
EAGER_BLOCK_TESTS = 2**21  # where each op also costs time in Python


class Pairs(NamedTuple):
    object: tf.Tensor  # [pairs] int32
    detection: tf.Tensor  # [pairs] int32: flat position among the ranked detections
    real: tf.Tensor | None  # [pairs] bool: false for the unused end of a static buffer


class Search(NamedTuple):
    image: tf.Tensor  # [objects] int32
    object_label: tf.Tensor  # [objects] int32
    label: tf.Tensor  # [images, M] int32
    centres: list[tf.Tensor]  # [images, M] for each axis, from `coarse`
    reach: Reach  # [objects] for each axis, likewise: the lowest and the highest centre


def coarse(coordinates: tf.Tensor) -> tf.Tensor:
    """Whole pixels as int16, which compares fastest. No order is reversed, so no near pair is lost."""
    return tf.cast(tf.clip_by_value(tf.cast(coordinates, tf.float32), tf.int16.min, tf.int16.max), tf.int16)


def each_bound(function: Callable[[tf.Tensor], tf.Tensor], reach: Reach) -> Reach:
    return tf.nest.map_structure(lambda bound: None if bound is None else function(bound), reach)


def _within(near: tf.Tensor, centres: Iterable[tf.Tensor], reach: Reach) -> tf.Tensor:
    for centre, (low, high) in zip(centres, reach, strict=True):
        near = near if low is None else near & (low <= centre)
        near = near if high is None else near & (centre <= high)
    return near


def pairs_in_window(search: Search, chosen: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> Pairs:
    """The candidate pairs of the `chosen` objects with the detections in columns `start` to `stop`."""
    objects, labels = true_rows(chosen), search.label[:, start:stop]
    image, centres = pick(search.image, objects), [centre[:, start:stop] for centre in search.centres]
    label, reach = (
        pick(search.object_label, objects[:, None]),
        each_bound(lambda end: pick(end, objects[:, None]), search.reach),
    )
    tests = EAGER_BLOCK_TESTS if tf.executing_eagerly() else BLOCK_TESTS
    size = tests // tf.maximum(tf.shape(labels)[1], 1) // 32 * 32 + 32  # slices there stay aligned, so are views

    def in_block(block: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        first = block * size
        rows = slice(first, first + size)
        own = image[rows]
        own_centres = (tf.gather(centre, own) for centre in centres)
        near = _within(tf.gather(labels, own) == label[rows], own_centres, each_bound(lambda end: end[rows], reach))
        return block + 1, found.write(block, tf.cast(tf.where(near), tf.int32) + tf.stack([first, 0]))

    blocks = tf.size(objects) // size + 1
    found = tf.TensorArray(tf.int32, blocks, element_shape=[None, 2], infer_shape=False)
    found = tf.while_loop(lambda block, _: block < blocks, in_block, (0, found), parallel_iterations=2)[1]
    row, column = tf.unstack(found.concat(), 2, axis=1)
    first_detection = image * tf.shape(search.label)[1] + start
    return Pairs(pick(objects, row), pick(first_detection, row) + column, None)


def fold_buffers(body: Callable[[Pairs, State], State], state: State, search: Search, chosen: tf.Tensor) -> State:
    """For static shapes: calls `body` on as many detections at a time as have room for their pairs in a buffer."""
    images, width = tf.unstack(tf.shape(search.label))
    per_image = tf.size(chosen) // images
    grid = [images, 1, per_image]
    near = (search.label[:, :, None] == tf.reshape(search.object_label, grid)) & tf.reshape(chosen, grid)
    centres = (centre[..., None] for centre in search.centres)
    near = _within(near, centres, each_bound(lambda end: tf.reshape(end, grid), search.reach))
    near = tf.reshape(near, [images * width, per_image])
    counts = tf.reduce_sum(tf.cast(near, tf.int32), axis=1)
    ends = tf.cumsum(counts)
    slots = tf.range(tf.maximum(PAIR_BUFFER, per_image))

    def load(start: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        with tf.name_scope("find_pairs"):
            stop = tf.reduce_max(tf.where(ends <= start + tf.size(slots), ends, 0))
            pair = start + slots
            detection = tf.minimum(STATIC.search(ends, pair, "right"), tf.size(ends) - 1)
            nth = pair - tf.gather(ends - counts, detection)
            passed = tf.cumsum(tf.cast(tf.gather(near, detection), tf.int32), axis=1) <= nth[:, None]
            column = tf.minimum(tf.reduce_sum(tf.cast(passed, tf.int32), axis=1), per_image - 1)
            pairs = Pairs(detection // width * per_image + column, detection, pair < stop)
        return stop, body(pairs, state)

    return tf.while_loop(lambda start, _: start < tf.reduce_sum(counts), load, (0, state), name="loads")[1]
