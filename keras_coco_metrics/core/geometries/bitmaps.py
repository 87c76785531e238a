"""Masks in tensors, packed to one bit a pixel. They are read a few at a time, so that no copy of a batch is made."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.overlap import Overlap, Reach, in_chunks, intersection_over_union
from keras_coco_metrics.core.shapes import pick
from keras_coco_metrics.core.tensorflow_internals import in_xla
from keras_coco_metrics.core.tracing import on_default_device

_ONES = np.int64(0x0101010101010101)  # Pillow's bool arrays hold 255 for true, and a cast keeps that


class PackedMasks(NamedTuple):
    bits: tf.Tensor  # [rows, words] int64: the pixels, in an order that depends only on the masks' size
    pixels: tf.Tensor  # [rows] float64: how many are set
    finite: tf.Tensor  # [rows] bool


def as_bitmaps(masks: tf.Tensor, threshold: float) -> tf.Tensor:
    """Masks of any dtype as bool."""
    if not masks.dtype.is_floating:
        return tf.cast(masks, tf.bool)
    return (tf.cast(masks, tf.float32) if masks.dtype.size < 4 else masks) > threshold


def pack(masks: tf.Tensor, position: tf.Tensor, threshold: float) -> PackedMasks:
    """The masks at these flat positions among `[images, rows, height, width]`."""

    def pack_some(some: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        count, size = tf.shape(some)[0], tf.reduce_prod(tf.shape(some)[1:])
        ones = tf.reshape(tf.cast(as_bitmaps(some, threshold), tf.uint8), [count, size])
        ones = tf.reshape(tf.pad(ones, [[0, 0], [0, -size % 64]]), [count, 8, (size + 63) // 64, 8])
        # Eight bytes of 0 or 1 are read as one word. Eight such words, times 1, 2, 4 and so on, fill all bits of one.
        words = tf.bitcast(ones, tf.int64)
        bits = tf.squeeze(tf.matmul(2 ** np.arange(8)[None], words & _ONES if some.dtype.is_bool else words), 1)
        return bits, _set_bits(bits), _are_finite(some)

    return PackedMasks(*_mask_by_mask(pack_some, (tf.int64, tf.float64, tf.bool), masks, position))


def places(masks: tf.Tensor, position: tf.Tensor, threshold: float) -> tuple[tf.Tensor, tf.Tensor]:
    """For the same masks as `pack`, the sums of their pixels' squared positions: down, and across."""

    def squares(count: tf.Tensor) -> tf.Tensor:
        return tf.square(tf.cast(tf.range(count), tf.float64))

    def places_of(some: tf.Tensor) -> tuple[tf.Tensor, ...]:
        ones = tf.cast(as_bitmaps(some, threshold), tf.int32) & 1
        lines = (tf.cast(tf.reduce_sum(ones, axis), tf.float64) for axis in (2, 1))
        return tuple(tf.reduce_sum(line * squares(tf.shape(line)[1]), axis=1) for line in lines)

    return _mask_by_mask(places_of, (tf.float64, tf.float64), masks, position)


@dataclasses.dataclass(frozen=True)
class BitmapOverlap(Overlap):
    objects: PackedMasks
    detections: PackedMasks
    covers: tf.Tensor  # [objects] bool

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        def shared_by(pairs: tf.Tensor) -> tf.Tensor:
            truth, found = tf.unstack(pairs, 2, axis=1)
            return _set_bits(tf.gather(self.objects.bits, truth) & tf.gather(self.detections.bits, found))

        pair_bytes = 16 * tf.shape(self.objects.bits)[1]
        shared = in_chunks(shared_by, tf.float64, tf.stack([objects, detections], axis=1), pair_bytes)
        truth, found = pick(self.objects.pixels, objects), pick(self.detections.pixels, detections)
        return intersection_over_union(shared, truth, found, pick(self.covers, objects))

    def centres(self) -> list[tf.Tensor]:
        return [tf.sqrt(self.detections.pixels)]

    def reach(self, threshold: tf.Tensor) -> Reach:
        # At overlap t, neither has less than t of the other's pixels. The one more pixel covers rounding.
        pixels = self.objects.pixels
        fewest = tf.where(self.covers, np.float64(0), tf.nn.relu(pixels * threshold - 1))
        return [(tf.sqrt(fewest), tf.sqrt((pixels + 1) / threshold))]


def _are_finite(masks: tf.Tensor) -> tf.Tensor:
    every = tf.ones(tf.shape(masks)[:1], tf.bool)
    if not masks.dtype.is_floating:
        return every
    # A sum is far quicker to look at, but it can overflow.
    surely = tf.math.is_finite(tf.reduce_sum(masks))
    return tf.cond(surely, lambda: every, lambda: tf.reduce_all(tf.math.is_finite(masks), [1, 2]))


def _set_bits(bits: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.cast(tf.raw_ops.PopulationCount(x=bits), tf.int32), axis=1), tf.float64)


def _mask_by_mask(function: Callable[[tf.Tensor], Any], dtypes: Any, masks: tf.Tensor, position: tf.Tensor) -> Any:
    with on_default_device():
        images, rows, height, width = tf.unstack(tf.shape(masks), 4)
        masks = tf.reshape(masks, [images * rows, height, width])
        return in_chunks(
            lambda some: function(_rows_of(masks, some)), dtypes, position, height * width * masks.dtype.size
        )


def _rows_of(masks: tf.Tensor, ascending: tf.Tensor) -> tf.Tensor:
    """A run of rows is not copied."""
    if in_xla():
        return tf.gather(masks, ascending)
    first, count = tf.reduce_sum(ascending[:1]), tf.size(ascending)
    is_a_run = tf.reduce_all(ascending == tf.range(count) + first)
    return tf.cond(is_a_run, lambda: masks[first : first + count], lambda: tf.gather(masks, ascending))
