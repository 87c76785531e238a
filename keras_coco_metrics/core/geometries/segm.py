"""Masks: bitmaps in tensors, and run lengths in files. Either way, their overlap comes from counts of pixels."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.geometries.geometry import (
    Axes,
    FileBatch,
    FileRows,
    Geometry,
    Measures,
    TensorRows,
    sized_by_boxes,
)
from keras_coco_metrics.core.overlap import Overlap, intersection_over_union
from keras_coco_metrics.core.shapes import flat
from keras_coco_metrics.core.tracing import on_default_device


class Bitmaps(NamedTuple):
    masks: tf.Tensor  # [images, rows, height, width] bool
    position: tf.Tensor  # [rows] int32: among the flattened masks
    pixels: tf.Tensor  # [rows] float64


class MaskGeometry(Geometry):
    name = "segm"
    required: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "y_true": ("masks", "labels"),
        "y_pred": ("masks", "labels", "confidence"),
    }
    entries: ClassVar[Mapping[str, Axes]] = {
        "y_true.masks": ("batch", "N", "height", "width"),
        "y_pred.masks": ("batch", "M", "height", "width"),
    }
    bulky = ("masks",)
    record_fields = frozenset({"segmentation"})

    def options_that_matter(self) -> dict[str, Any]:
        return super().options_that_matter() | {"mask_threshold": self.mask_threshold}

    def measure_objects(self, rows: TensorRows) -> Measures:
        measures = self._measure(rows)
        # A mirrored mask has as many pixels, so its place has to be among the marks too.
        with on_default_device():
            places = [flat(_image_by_image(_place_along(axis), measures.shapes.masks, tf.float64)) for axis in (1, 2)]
        return measures._replace(marks=(measures.shapes.pixels, *(tf.gather(place, rows.position) for place in places)))

    def measure_detections(self, rows: TensorRows) -> Measures:
        return sized_by_boxes(self._measure(rows), rows.boxes)

    def _measure(self, rows: TensorRows) -> Measures:
        masks = rows.bulky["masks"]
        with on_default_device():
            finite = tf.ones(tf.shape(masks)[:2], tf.bool)
            if masks.dtype.is_floating:
                masks = tf.cast(masks, tf.float32) if masks.dtype.size < 4 else masks
                finite, masks = tf.reduce_all(tf.math.is_finite(masks), axis=[2, 3]), masks > self.mask_threshold
            masks = tf.cast(masks, tf.bool)
            counts = _image_by_image(lambda image: tf.reduce_sum(tf.cast(image, tf.int32), [1, 2]), masks, tf.int32)
        pixels, finite = (tf.gather(flat(values), rows.position) for values in (tf.cast(counts, tf.float64), finite))
        area = pixels if rows.scale is None else pixels / tf.square(rows.scale)
        return Measures(area, finite, empty=pixels == 0, shapes=Bitmaps(masks, rows.position, pixels))

    def overlap_in_tensors(self, objects: Bitmaps, detections: Bitmaps, areas: tf.Tensor, covers: tf.Tensor) -> Overlap:
        def shared_in(image: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return tf.einsum("nhw,mhw->nm", *(tf.cast(side, tf.float32) for side in image))

        with on_default_device():
            shared = _image_by_image(shared_in, (objects.masks, detections.masks), tf.float32)
        shared = tf.reshape(shared, [tf.reduce_prod(tf.shape(shared)[:2]), tf.shape(shared)[2]])
        shared = tf.cast(tf.gather(shared, objects.position), tf.float64)
        return BitmapOverlap(shared, objects.pixels, detections.pixels, covers)

    def overlap_in_files(self, batch: FileBatch, covers: tf.Tensor) -> Overlap:
        pairs, width = batch.shared_pixels(), len(batch.detections.rows)
        objects, detections = (
            _in_batch(pairs.object_row, batch.objects),
            _in_batch(pairs.detection_row, batch.detections),
        )
        keys = objects * width + detections
        here = np.flatnonzero(objects >= 0)
        here = here[np.argsort(keys[here])]
        counts = (pairs.shared, pairs.object_pixels, pairs.detection_pixels)
        shared, truth, found = (tf.constant(column[here], tf.float64) for column in counts)
        overlaps = intersection_over_union(shared, truth, found, tf.gather(covers, objects[here]))
        # One last key, beyond all others, gives every search something to find.
        return ListedOverlap(tf.constant(np.append(keys[here], tf.int64.max)), tf.pad(overlaps, [[0, 1]]), width)

    def example(self, boxes: np.ndarray, side: int) -> dict[str, np.ndarray]:
        offset = np.arange(side) - boxes[..., :2, None]
        inside = (offset >= 0) & (offset < boxes[..., 2:, None])
        return {"masks": inside[..., 1, :, None] & inside[..., 0, None, :]}


@dataclasses.dataclass(frozen=True)
class BitmapOverlap(Overlap):
    shared: tf.Tensor  # [objects, M] float64 pixels: with each detection of the object's image
    object_pixels: tf.Tensor  # [objects]
    detection_pixels: tf.Tensor  # [images * M]
    covers: tf.Tensor  # [objects] bool

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        columns = detections % tf.shape(self.shared)[1]
        return intersection_over_union(
            tf.gather_nd(self.shared, tf.stack([objects, columns], axis=1)),
            tf.gather(self.object_pixels, objects),
            tf.gather(self.detection_pixels, detections),
            tf.gather(self.covers, objects),
        )


@dataclasses.dataclass(frozen=True)
class ListedOverlap(Overlap):
    """Takes memory only for the pairs that overlap. Any other has 0."""

    keys: tf.Tensor  # [pairs] int64, ascending: object * detections + detection
    overlaps: tf.Tensor  # [pairs] float64
    detections: int

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(objects, tf.int64) * self.detections + tf.cast(detections, tf.int64)
        place = tf.searchsorted(self.keys, keys)
        return tf.gather(self.overlaps, place) * tf.cast(tf.gather(self.keys, place) == keys, tf.float64)


def _image_by_image(function: Callable[[Any], tf.Tensor], masks: Any, dtype: tf.DType) -> tf.Tensor:
    """So that only one image's masks are ever held as numbers."""
    return tf.map_fn(function, masks, fn_output_signature=dtype, parallel_iterations=1)


def _place_along(axis: int) -> Callable[[tf.Tensor], tf.Tensor]:
    """For an image's `[rows, height, width]` masks, the sum of their pixels' squared positions along an axis."""

    def place(masks: tf.Tensor) -> tf.Tensor:
        per_line = tf.cast(tf.reduce_sum(tf.cast(masks, tf.int32), axis=3 - axis), tf.float64)
        return tf.reduce_sum(per_line * tf.square(tf.cast(tf.range(tf.shape(masks)[axis]), tf.float64)), axis=1)

    return place


def _in_batch(file_rows: np.ndarray, batch: FileRows) -> np.ndarray:
    """The position of each of these rows in the batch, or -1."""
    place = np.full(len(batch.columns.area), -1)
    place[batch.rows[batch.real]] = np.flatnonzero(batch.real)
    return place[file_rows]


GEOMETRY = MaskGeometry()
