"""How much room the logs get under XLA, which cannot grow them, and the sizes that its results are compiled for.

Lists have an entry for each kind of log: images, detections and matches.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.tally import DETECTIONS, MATCHES

DEFAULT_CAPACITY = 12_000_000  # an epoch of COCO train at 100 detections an image

# A capacity has room for one image and one match in so many detections, and for the least numbers in any case.
_DETECTIONS_PER_IMAGE, _LEAST_IMAGES = 75, 160_000
_DETECTIONS_PER_MATCH, _LEAST_MATCHES = 6, 2_000_000

SMALLEST = (2**12, 2**15, 2**12)  # the logs that fit the cheapest compiled result
_GROWTH = 4
_WHOLE = (2**31 - 1,) * 3


def rooms_for(capacity: int) -> list[int]:
    images = max(capacity // _DETECTIONS_PER_IMAGE, _LEAST_IMAGES)
    return [images, capacity, max(capacity // _DETECTIONS_PER_MATCH, min(capacity, _LEAST_MATCHES))]


def capacity_for(lengths: tf.Tensor) -> tf.Tensor:
    """The least that has room for logs of these lengths."""
    beyond_the_least = tf.cast(lengths > (_LEAST_IMAGES, 0, _LEAST_MATCHES), tf.int64)
    return tf.reduce_max(lengths * beyond_the_least * (_DETECTIONS_PER_IMAGE, 1, _DETECTIONS_PER_MATCH))


def rooms_after_overflow(lengths: np.ndarray) -> list[int]:
    """Half as much again as a pass needed, and more for matches, of which a model makes more as it learns."""
    rooms = lengths * 3 // 2
    rooms[MATCHES] = min(rooms[DETECTIONS], max(2 * lengths[MATCHES], rooms_for(rooms[DETECTIONS])[MATCHES]))
    return rooms.tolist()


def result_sizes(rooms: np.ndarray) -> list[Sequence[int]]:
    """Ascending. The last takes the whole logs, so that a step stays right when they are given more room."""
    sizes, size = [], np.array(SMALLEST)
    while (size < rooms).any():
        sizes.append(size.tolist())
        size = size * _GROWTH
    return [*sizes, _WHOLE]
