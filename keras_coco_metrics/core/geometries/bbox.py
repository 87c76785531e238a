"""Upright boxes."""

from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf

from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.geometries.geometry import FileBatch, Geometry, Measures, TensorRows
from keras_coco_metrics.core.overlap import Overlap, intersection_over_union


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


class BoxOverlap(Overlap):
    def __init__(self, objects: Boxes, detections: Boxes, covers: tf.Tensor) -> None:
        # [4, rows], so that the category loop carries and gathers one tensor a side instead of four.
        self._objects, self._detections = tf.stack(objects), tf.stack(detections)
        self._covers, self._upright = covers, detections.upright()

    def well_formed(self) -> tf.Tensor:
        return self._upright

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        truth_start, truth_sides = tf.split(tf.gather(self._objects, objects, axis=1), 2)
        found_start, found_sides = tf.split(tf.gather(self._detections, detections, axis=1), 2)
        end = tf.minimum(found_start + found_sides, truth_start + truth_sides)
        shared_sides = tf.nn.relu(end - tf.maximum(found_start, truth_start))
        # Besides its usual job, the abs keeps XLA from fusing a product into the sum that follows.
        areas = tf.abs(tf.reduce_prod(tf.stack([shared_sides, truth_sides, found_sides]), axis=1))
        shared, truth, found = tf.unstack(areas, 3)
        return intersection_over_union(shared, truth, found, tf.gather(self._covers, objects))

    def centres(self) -> list[tf.Tensor]:
        start, sides = tf.split(self._detections, 2)
        return tf.unstack(start + sides * 0.5, 2)

    def reach(self, threshold: tf.Tensor) -> tf.Tensor:
        # At overlap t, at least t of a detection's side lies within the object's. So from t = 0.5 its centre is
        # inside the object. Below that it is at most 0.5 - t of its side away, and that side is at most 1 / t
        # of the object's. The small terms cover rounding.
        stretch = tf.nn.relu(0.5 / threshold - 1) + 1e-6
        start, side = tf.split(self._objects, 2)
        margin = stretch * (tf.abs(side) + 1e-6 * tf.abs(start) + 1e-30)
        return tf.stack([start - margin, start + side + margin])


GEOMETRY = BoxGeometry()
