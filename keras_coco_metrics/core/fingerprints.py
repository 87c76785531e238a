"""One number that tells whether an image has come before: a 64-bit hash of its id and its ground truth.

State files hold these numbers, so a change here needs a new version of that format.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

NO_FINGERPRINT = 0
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15).view(np.int64)  # odd, and its bits show no pattern


def fingerprints(image_id: tf.Tensor, image: tf.Tensor, real: tf.Tensor, values: Sequence[tf.Tensor]) -> tf.Tensor:
    """`[images]` int64. The order of an image's objects and the padding among them play no part.

    Args:
        image_id: `[images]` int64.
        image: `[rows]`, the image of each row.
        real: `[rows]` bool, false for padding.
        values: What describes each row, as float64 tensors of `[rows, ...]`.
    """
    columns = [tf.reshape(value, [tf.size(image), tf.reduce_prod(tf.shape(value)[1:])]) for value in values]
    bits = tf.bitcast(tf.concat(columns, axis=1), tf.int64)
    salts = tf.range(1, tf.shape(bits, tf.int64)[1] + 1) * _MULTIPLIER  # so that swapping two values shows
    rows = _scrambled(tf.reduce_sum(_scrambled(bits + salts), axis=1)) * tf.cast(real, tf.int64)
    objects = tf.math.unsorted_segment_sum(rows, image, tf.size(image_id))
    return _scrambled(objects + image_id * _MULTIPLIER) | np.int64(2**62)  # never NO_FINGERPRINT


def _scrambled(bits: tf.Tensor) -> tf.Tensor:
    """A product carries each bit into the higher ones, and a shift carries those back down."""
    for _ in range(2):
        bits = (bits ^ (tf.bitwise.right_shift(bits, 32) & (2**32 - 1))) * _MULTIPLIER
    return bits ^ (tf.bitwise.right_shift(bits, 32) & (2**32 - 1))
