"""Poses, compared by object keypoint similarity."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.defaults import POSE_SHARE_OF_BOX
from keras_coco_metrics.core.geometries.geometry import Axes, FileBatch, Geometry, Measures, TensorRows, sized_by_boxes
from keras_coco_metrics.core.overlap import Overlap, Reach, in_chunks

# The division by ten gives pycocotools' values to the last bit.
SIGMAS = (
    np.array([0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89])
    / 10
)


class KeypointGeometry(Geometry):
    name = "keypoints"
    overlap_name = "OKS"
    caps = (20,)
    area_names = ("all", "medium", "large")
    recall_by_threshold = True
    required: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "y_true": ("keypoints", "boxes", "labels"),
        "y_pred": ("keypoints", "labels", "confidence"),
    }
    entries: ClassVar[Mapping[str, Axes]] = {
        "y_true.keypoints": ("batch", "N", "points", 3),
        "y_true.num_keypoints": ("batch", "N"),
        "y_pred.keypoints": ("batch", "M", "points", 3),
    }
    overlap_needs_pixels = True
    record_fields = frozenset({"keypoints"})

    def axis_sizes(self) -> dict[str, tuple[str, int]]:
        return {"points": ("the metric's `sigmas`", len(self.sigmas))}

    def measure_objects(self, rows: TensorRows) -> Measures:
        measures = self.measure_detections(rows)
        return measures._replace(area=measures.area * POSE_SHARE_OF_BOX, shapes=(_with_flags(rows), rows.boxes))

    def measure_detections(self, rows: TensorRows) -> Measures:
        points = _points(rows)
        extent = tf.reduce_prod(tf.reduce_max(points, axis=1) - tf.reduce_min(points, axis=1), axis=1)
        finite = tf.math.is_finite(tf.reduce_sum(points, axis=[1, 2]))
        return sized_by_boxes(Measures(extent, finite, shapes=points), rows.boxes)

    def unlabelled(self, objects: TensorRows) -> tf.Tensor:
        if "num_keypoints" in objects.fields:
            return objects.fields["num_keypoints"] == 0
        return ~tf.reduce_any(objects.fields["keypoints"][:, :, 2] > 0, axis=1)

    def outline(self, rows: TensorRows, measures: Measures) -> dict[str, tf.Tensor]:
        return super().outline(rows, measures) | {"keypoints": _with_flags(rows)}

    def overlap_in_tensors(
        self, objects: tuple[tf.Tensor, Boxes], detections: tf.Tensor, areas: tf.Tensor, covers: tf.Tensor
    ) -> Overlap:
        points, boxes = objects
        return KeypointOverlap(points, detections, boxes, areas, tf.constant(self.sigmas, tf.float64))

    def overlap_in_files(self, batch: FileBatch, covers: tf.Tensor) -> Overlap:
        truth, found = (
            side.columns.keypoints.reshape(len(side.columns.area), len(self.sigmas), 3)
            for side in (batch.objects, batch.detections)
        )
        areas = tf.constant(batch.objects.columns.area[batch.objects.rows])
        objects = tf.constant(truth[batch.objects.rows]), batch.objects.boxes()
        return self.overlap_in_tensors(objects, tf.gather(found, batch.detections.rows)[:, :, :2], areas, covers)

    def check_files(self, objects: Any, detections: Any, image_ids: list[Any]) -> None:
        for noun, columns in (("annotation", objects), ("result", detections)):
            if len(columns.keypoints) and columns.keypoints.shape[1] != len(self.sigmas):
                raise ValueError(
                    f"The first {noun}, on image {image_ids[columns.image[0]]!r}, has {columns.keypoints.shape[1]} "
                    f"keypoints, but there are {len(self.sigmas)} sigmas. Give one for each keypoint with `sigmas` "
                    "(--sigmas)."
                )

    def example(self, boxes: np.ndarray, side: int) -> dict[str, np.ndarray]:
        diagonal = boxes[..., None, :2] + np.linspace(0, 1, len(self.sigmas))[:, None] * boxes[..., None, 2:]
        return {"keypoints": np.concatenate([diagonal, np.ones_like(diagonal[..., :1])], axis=-1, dtype=np.float32)}


def _points(rows: TensorRows) -> tf.Tensor:
    points = rows.fields["keypoints"][:, :, :2]
    return points if rows.scale is None else points / rows.scale[:, None, None]


def _with_flags(rows: TensorRows) -> tf.Tensor:
    return tf.concat([_points(rows), rows.fields["keypoints"][:, :, 2:]], axis=2)


@dataclasses.dataclass(frozen=True)
class KeypointOverlap(Overlap):
    objects: tf.Tensor  # [objects, points, 3] float64: x, y, visibility
    detections: tf.Tensor  # [images * M, points, 2] float64
    boxes: Boxes  # [objects]
    areas: tf.Tensor  # [objects]
    sigmas: tf.Tensor  # [points]

    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        pairs, pair_bytes = tf.stack([objects, detections], axis=1), 16 * tf.size(self.sigmas)
        return in_chunks(lambda some: self._similarity(*tf.unstack(some, 2, axis=1)), tf.float64, pairs, pair_bytes)

    def centres(self) -> list[tf.Tensor]:
        """The left and top of each detection's points, and then their right and bottom."""
        axes = tf.unstack(self.detections, 2, axis=2)
        return [edge(points, axis=1) for edge in (tf.reduce_min, tf.reduce_max) for points in axes]

    def reach(self, threshold: tf.Tensor) -> Reach:
        # A mean reaches the threshold only if some point does, which is then no further than this from its target.
        squared = -2 * tf.math.log(threshold) * (self.areas + 1) * tf.square(2 * tf.reduce_max(self.sigmas))
        margin = tf.where(self.areas >= 0, tf.sqrt(squared) * 1.001 + 1, np.float64(np.inf))
        labelled, lows, highs = self.objects[:, :, 2] > 0, [], []
        for axis, (start, side) in enumerate(zip(self.boxes[:2], self.boxes[2:], strict=True)):
            # The targets are the labelled points, or else the widened box.
            targets = tf.concat([self.objects[:, :, axis], tf.stack([start - side, start + 2 * side], axis=1)], axis=1)
            counted = tf.concat([labelled, *[~tf.reduce_any(labelled, axis=1, keepdims=True)] * 2], axis=1)
            lows.append(tf.reduce_min(tf.where(counted, targets, np.float64(np.inf)), axis=1) - margin)
            highs.append(tf.reduce_max(tf.where(counted, targets, np.float64(-np.inf)), axis=1) + margin)
        return [*((None, high) for high in highs), *((low, None) for low in lows)]

    def _similarity(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        truth, found = tf.gather(self.objects, objects), tf.gather(self.detections, detections)
        labelled = truth[:, :, 2] > 0
        any_labelled = tf.reduce_any(labelled, axis=1, keepdims=True)

        # Without labelled points, all points are measured to the object's box, widened by its own size each way.
        x, y, width, height = (tf.gather(column, objects) for column in self.boxes)
        corner, size = tf.stack([x, y], axis=1)[:, None], tf.stack([width, height], axis=1)[:, None]
        outside = tf.nn.relu(corner - size - found) + tf.nn.relu(found - (corner + size * 2))
        offset = tf.where(any_labelled[:, :, None], found - truth[:, :, :2], outside)

        area = tf.gather(self.areas, objects)[:, None]
        error = tf.reduce_sum(tf.square(offset), axis=2) / tf.square(self.sigmas * 2) / (area + np.spacing(1)) / 2
        counted = labelled | ~any_labelled
        similarity = tf.where(counted, tf.exp(-error), tf.zeros_like(error))
        return tf.reduce_sum(similarity, axis=1) / tf.reduce_sum(tf.cast(counted, tf.float64), axis=1)


GEOMETRY = KeypointGeometry(sigmas=tuple(SIGMAS.tolist()))
