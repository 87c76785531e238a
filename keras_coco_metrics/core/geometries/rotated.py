"""Rotated boxes, and the quadrilaterals that some datasets have in their place."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.geometries import quadrilaterals
from keras_coco_metrics.core.geometries.geometry import Axes, FileBatch, Geometry, Measures, TensorRows
from keras_coco_metrics.core.overlap import Overlap, Reach, in_chunks, intersection_over_union, meeting_bounds
from keras_coco_metrics.core.shapes import pick

_PAIR_BYTES = 16 * 8 * 4  # a few float64 tensors with a row for each pair of sides


class RotatedGeometry(Geometry):
    name = "rotated"
    required: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "y_true": ("boxes", "labels"),
        "y_pred": ("boxes", "labels", "confidence"),
    }
    entries: ClassVar[Mapping[str, Axes]] = {
        "y_true.boxes": ("batch", "N", 5),
        "y_true.corners": ("batch", "N", 4, 2),
        "y_pred.boxes": ("batch", "M", 5),
    }
    box_columns = (*packed.COORDINATES, "angle")
    only_box_format = "center_xywh"
    record_fields = frozenset({"rbox"})

    def measure_objects(self, rows: TensorRows) -> Measures:
        if "corners" not in rows.fields:
            return self.measure_detections(rows)
        corners = rows.fields["corners"] if rows.scale is None else rows.fields["corners"] / rows.scale[:, None, None]
        corners = quadrilaterals.untangled(corners)
        area = quadrilaterals.area_of(corners)
        return Measures(area, tf.math.is_finite(area), shapes=corners)

    def measure_detections(self, rows: TensorRows) -> Measures:
        assert rows.boxes is not None
        finite = rows.boxes.finite() & tf.math.is_finite(rows.fields["angle"])
        return Measures(rows.boxes.area(), finite, shapes=quadrilaterals.corners_of(rows.boxes, rows.fields["angle"]))

    def outline(self, rows: TensorRows, measures: Measures) -> dict[str, tf.Tensor]:
        return super().outline(rows, measures) | {"corners": measures.shapes}

    def overlap_in_tensors(
        self, objects: tf.Tensor, detections: tf.Tensor, areas: tf.Tensor, covers: tf.Tensor
    ) -> Overlap:
        return RotatedOverlap(objects, detections, covers)

    def overlap_in_files(self, batch: FileBatch, covers: tf.Tensor) -> Overlap:
        objects, detections = (side.columns.corners.take(side.rows, axis=0) for side in batch[:2])
        return RotatedOverlap(tf.constant(objects), tf.constant(detections), covers)

    def example(self, boxes: np.ndarray, side: int) -> dict[str, np.ndarray]:
        centres, sides = boxes[..., :2] + boxes[..., 2:] / 2, boxes[..., 2:]
        return {"boxes": np.concatenate([centres, sides, centres[..., :1] / side], axis=-1, dtype=np.float32)}


@dataclasses.dataclass(frozen=True)
class RotatedOverlap(Overlap):
    objects: tf.Tensor  # [objects, 4, 2] float64
    detections: tf.Tensor  # [images * M, 4, 2] float64
    covers: tf.Tensor  # [objects] bool

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        pairs = tf.stack([objects, detections], axis=1)
        return in_chunks(lambda some: self._overlap(*tf.unstack(some, 2, axis=1)), tf.float64, pairs, _PAIR_BYTES)

    def centres(self) -> list[tf.Tensor]:
        """The left, top, right and bottom of each detection, and the root of its area."""
        return _bounds_and_size(self.detections)

    def reach(self, threshold: tf.Tensor) -> Reach:
        return meeting_bounds(_bounds_and_size(self.objects), self.covers, threshold)

    def _overlap(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        shapes = pick(self.objects, objects), pick(self.detections, detections)
        truth, found = map(quadrilaterals.area_of, shapes)
        shared = tf.minimum(quadrilaterals.shared_area(*shapes), tf.minimum(truth, found))
        return intersection_over_union(shared, truth, found, pick(self.covers, objects))


def _bounds_and_size(corners: tf.Tensor) -> list[tf.Tensor]:
    by_axis = tf.transpose(corners)
    low, high = (tf.unstack(edge(by_axis, axis=1), 2) for edge in (tf.reduce_min, tf.reduce_max))
    return [*low, *high, tf.sqrt(quadrilaterals.area_of(corners))]


GEOMETRY = RotatedGeometry()
