"""How much a detection overlaps an object: the only step that differs between boxes, masks and keypoints.

Objects are numbered as in `Batch.objects`, and detections by their position in the flattened `[images, M]` input.
The arithmetic follows pycocotools' step for step, because the last bit decides an overlap that sits on a threshold.
"""

import abc
import dataclasses

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.boxes import Boxes


class Geometry(abc.ABC):
    pair_cost = 1  # the memory that testing a pair takes, in units of the work budget

    @abc.abstractmethod
    def overlap(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        """The float64 overlap of each pair."""

    def centres(self) -> list[tf.Tensor]:
        """Coordinates that locate the detections, for ruling out far pairs cheaply. There may be none."""
        return []

    def reach(self, threshold: tf.Tensor) -> tf.Tensor | None:
        """`[2, axes, objects]`: the lowest and highest `centres` that can overlap each object by `threshold`."""
        return None


class BoxGeometry(Geometry):
    def __init__(self, objects: Boxes, detections: Boxes, crowd: tf.Tensor) -> None:
        # [4, rows], so that the category loop carries and gathers one tensor a side instead of four.
        self._objects, self._detections = tf.stack(objects), tf.stack(detections)
        self._crowd = crowd

    def overlap(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        truth_start, truth_sides = tf.split(tf.gather(self._objects, objects, axis=1), 2)
        found_start, found_sides = tf.split(tf.gather(self._detections, detections, axis=1), 2)
        end = tf.minimum(found_start + found_sides, truth_start + truth_sides)
        shared_sides = tf.nn.relu(end - tf.maximum(found_start, truth_start))
        # Besides its usual job, the abs keeps XLA from fusing a product into the sum that follows.
        areas = tf.abs(tf.reduce_prod(tf.stack([shared_sides, truth_sides, found_sides]), axis=1))
        shared, truth, found = tf.unstack(areas, 3)
        return intersection_over_union(shared, truth, found, tf.gather(self._crowd, objects))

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


@dataclasses.dataclass(frozen=True)
class MaskGeometry(Geometry):
    """Masks as float64 pixel counts, taken from bitmaps by `shared_pixels` or from run lengths by the file reader."""

    shared: tf.Tensor  # [objects, M]: with each detection of the object's image
    object_pixels: tf.Tensor  # [objects]
    detection_pixels: tf.Tensor  # [images * M]
    crowd: tf.Tensor  # [objects] bool

    def overlap(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        columns = detections % tf.shape(self.shared)[1]
        return intersection_over_union(
            tf.gather_nd(self.shared, tf.stack([objects, columns], axis=1)),
            tf.gather(self.object_pixels, objects),
            tf.gather(self.detection_pixels, detections),
            tf.gather(self.crowd, objects),
        )


@dataclasses.dataclass(frozen=True)
class KeypointGeometry(Geometry):
    """Object keypoint similarity."""

    pair_cost = 128

    objects: tf.Tensor  # [objects, points, 3] float64: x, y, visibility
    detections: tf.Tensor  # [images * M, points, 2] float64
    boxes: Boxes  # [objects]
    areas: tf.Tensor  # [objects]
    sigmas: tf.Tensor  # [points]

    def overlap(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        truth, found = tf.gather(self.objects, objects), tf.gather(self.detections, detections)
        labelled = truth[:, :, 2] > 0
        any_labelled = tf.reduce_any(labelled, axis=1, keepdims=True)

        # Without labelled points, all points are measured to the object's box, widened by its own size each way.
        x, y, width, height = _rows(self.boxes, objects)
        corner, size = tf.stack([x, y], axis=1)[:, None], tf.stack([width, height], axis=1)[:, None]
        outside = tf.nn.relu(corner - size - found) + tf.nn.relu(found - (corner + size * 2))
        offset = tf.where(any_labelled[:, :, None], found - truth[:, :, :2], outside)

        area = tf.gather(self.areas, objects)[:, None]
        error = tf.reduce_sum(tf.square(offset), axis=2) / tf.square(self.sigmas * 2) / (area + np.spacing(1)) / 2
        counted = labelled | ~any_labelled
        similarity = tf.where(counted, tf.exp(-error), tf.zeros_like(error))
        return tf.reduce_sum(similarity, axis=1) / tf.reduce_sum(tf.cast(counted, tf.float64), axis=1)


def intersection_over_union(shared: tf.Tensor, truth: tf.Tensor, found: tf.Tensor, crowd: tf.Tensor) -> tf.Tensor:
    """A crowd is compared with the detection's own area instead of the union."""
    return tf.math.xdivy(shared, tf.where(crowd, found, found + truth - shared))


def shared_pixels(objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
    """Pixel counts `[images, N, M]` from boolean `[images, N, height, width]` and `[images, M, height, width]`."""

    def one_image(masks: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.einsum("nhw,mhw->nm", *(tf.cast(side, tf.float32) for side in masks))

    # Image by image, so that only one image's masks are ever held as floats.
    counts = tf.map_fn(one_image, (objects, detections), fn_output_signature=tf.float32, parallel_iterations=1)
    return tf.cast(counts, tf.float64)


def count_pixels(masks: tf.Tensor) -> tf.Tensor:
    """Pixel counts `[images, N]` from boolean `[images, N, height, width]`."""
    counts = tf.map_fn(
        lambda image: tf.reduce_sum(tf.cast(image, tf.int32), [1, 2]),
        masks,
        fn_output_signature=tf.int32,
        parallel_iterations=1,
    )
    return tf.cast(counts, tf.float64)


def _rows(boxes: Boxes, rows: tf.Tensor) -> Boxes:
    return Boxes(*(tf.gather(column, rows) for column in boxes))
