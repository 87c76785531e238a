"""Upright boxes."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf

from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.geometries.geometry import FileBatch, Geometry, Measures, TensorRows
from keras_coco_metrics.core.overlap import Overlap, Reach, intersection_over_union, meeting_bounds
from keras_coco_metrics.core.shapes import pick


class BoxGeometry(Geometry):
    name = "bbox"
    required: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "y_true": ("boxes", "labels"),
        "y_pred": ("boxes", "labels", "confidence"),
    }
    only_boxes = True

    def measure_objects(self, rows: TensorRows) -> Measures:
        assert rows.boxes is not None
        return Measures(rows.boxes.area(), rows.boxes.finite(), shapes=rows.boxes)

    def overlap_in_tensors(self, objects: Boxes, detections: Boxes, areas: tf.Tensor, covers: tf.Tensor) -> Overlap:
        return BoxOverlap(objects, detections, covers)

    def overlap_in_files(self, batch: FileBatch, covers: tf.Tensor) -> Overlap:
        return BoxOverlap(batch.objects.boxes(), batch.detections.boxes(), covers)


@dataclasses.dataclass(frozen=True)
class BoxOverlap(Overlap):
    objects: Boxes
    detections: Boxes
    covers: tf.Tensor  # [objects] bool

    def well_formed(self) -> tf.Tensor:
        return self.detections.upright()

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        truth = Boxes(*(pick(column, objects) for column in self.objects))
        found = Boxes(*(pick(column, detections) for column in self.detections))
        width, height = (
            tf.nn.relu(tf.minimum(start + side, true_start + true_side) - tf.maximum(start, true_start))
            for start, side, true_start, true_side in zip(found[:2], found[2:], truth[:2], truth[2:], strict=True)
        )
        # The abs, here and in `area`, keeps XLA from fusing a product into the sum that follows.
        return intersection_over_union(tf.abs(width * height), truth.area(), found.area(), pick(self.covers, objects))

    def centres(self) -> list[tf.Tensor]:
        x, y, width, height = self.detections
        return [x + width * 0.5, y + height * 0.5]

    def reach(self, threshold: tf.Tensor) -> Reach:
        # At overlap t, at least t of a detection's side lies within the object's. So from t = 0.5 its centre is
        # inside the object. Below that it is at most 0.5 - t of its side away, and that side is at most 1 / t
        # of the object's. The small terms cover rounding.
        stretch = tf.nn.relu(0.5 / threshold - 1) + 1e-6
        start, side = tf.split(tf.stack(self.objects), 2)
        margin = stretch * (tf.abs(side) + 1e-6 * tf.abs(start) + 1e-30)
        return list(zip(tf.unstack(start - margin, 2), tf.unstack(start + side + margin, 2), strict=True))

    def for_low_thresholds(self) -> Overlap:
        return _TouchingBoxOverlap(self.objects, self.detections, self.covers)


class _TouchingBoxOverlap(BoxOverlap):
    def centres(self) -> list[tf.Tensor]:
        return _bounds_and_size(self.detections)

    def reach(self, threshold: tf.Tensor) -> Reach:
        return meeting_bounds(_bounds_and_size(self.objects), self.covers, threshold)


def _bounds_and_size(boxes: Boxes) -> list[tf.Tensor]:
    return [boxes.x, boxes.y, boxes.x + boxes.width, boxes.y + boxes.height, tf.sqrt(boxes.area())]


GEOMETRY = BoxGeometry()
