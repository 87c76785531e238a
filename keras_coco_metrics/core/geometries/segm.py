"""Masks: bitmaps in tensors, and run lengths in files. Either way, their overlap comes from counts of pixels."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.geometries import bitmaps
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
        places = bitmaps.places(rows.bulky["masks"], rows.position, self.mask_threshold)
        return measures._replace(marks=(measures.shapes.pixels, *places))

    def measure_detections(self, rows: TensorRows) -> Measures:
        return sized_by_boxes(self._measure(rows), rows.boxes)

    def _measure(self, rows: TensorRows) -> Measures:
        masks = bitmaps.pack(rows.bulky["masks"], rows.position, self.mask_threshold)
        area = masks.pixels if rows.scale is None else masks.pixels / tf.square(rows.scale)
        return Measures(area, masks.finite, empty=masks.pixels == 0, shapes=masks)

    def overlap_in_tensors(
        self, objects: bitmaps.PackedMasks, detections: bitmaps.PackedMasks, areas: tf.Tensor, covers: tf.Tensor
    ) -> Overlap:
        return bitmaps.BitmapOverlap(objects, detections, covers)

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
        keys = tf.constant(np.append(keys[here], tf.int64.max))
        return ListedOverlap(keys, tf.pad(overlaps, [[0, 1]]), tf.constant(width, tf.int64))

    def example(self, boxes: np.ndarray, side: int) -> dict[str, np.ndarray]:
        offset = np.arange(side) - boxes[..., :2, None]
        inside = (offset >= 0) & (offset < boxes[..., 2:, None])
        return {"masks": inside[..., 1, :, None] & inside[..., 0, None, :]}


@dataclasses.dataclass(frozen=True)
class ListedOverlap(Overlap):
    """Takes memory only for the pairs that overlap. Any other has 0."""

    keys: tf.Tensor  # [pairs] int64, ascending: object * detections + detection
    overlaps: tf.Tensor  # [pairs] float64
    detections: tf.Tensor  # [] int64

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(objects, tf.int64) * self.detections + tf.cast(detections, tf.int64)
        place = tf.searchsorted(self.keys, keys)
        return tf.gather(self.overlaps, place) * tf.cast(tf.gather(self.keys, place) == keys, tf.float64)


def _in_batch(file_rows: np.ndarray, batch: FileRows) -> np.ndarray:
    """The position of each of these rows in the batch, or -1."""
    place = np.full(len(batch.columns.area), -1)
    place[batch.rows[batch.real]] = np.flatnonzero(batch.real)
    return place[file_rows]


GEOMETRY = MaskGeometry()
