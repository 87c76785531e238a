"""Cuts the columns of COCO files into batches for the matcher, in float64 throughout."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import batch as core
from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.overlap import BoxGeometry, Geometry, KeypointGeometry, MaskGeometry
from keras_coco_metrics.core.protocol import Protocol
from keras_coco_metrics.data import masks
from keras_coco_metrics.data.columns import Detections, GroundTruth, Shapes

# The most detections in a batch, padding included, unless one image alone has more. Keypoints take more room each.
BATCH_DETECTIONS = 2**18


def batches(
    truth: GroundTruth, detections: Detections, protocol: Protocol, min_overlap: float, across_classes: bool
) -> Iterator[core.Batch]:
    """The images in id order. Mask overlaps are found only where they can reach `min_overlap`."""
    objects, images = truth.objects, len(truth.images.ids)
    if protocol.iou_type == "keypoints":
        _check_point_count(truth, detections, len(protocol.sigmas))
    pixels = None
    if protocol.iou_type == "segm":
        pixels = masks.shared_pixels(truth, detections, min_overlap, across_classes=across_classes)
    object_order, object_starts = _by_image(objects, images)
    detection_order, detection_starts = _by_image(detections, images)

    for first, last in _spans(np.diff(detection_starts), BATCH_DETECTIONS // max(2 * len(protocol.sigmas), 1)):
        own = object_order[object_starts[first] : object_starts[last]]
        starts, ends = detection_starts[first:last, None], detection_starts[first + 1 : last + 1, None]
        slots = starts + np.arange((ends - starts).max())
        real = (slots < ends).ravel()
        rows = detection_order.take(slots.ravel(), mode="clip")  # padding repeats some other row, without its label

        crowd, area = tf.constant(objects.crowd[own]), tf.constant(objects.area[own])
        geometry: Geometry
        usable = real
        if pixels is not None:
            geometry = _mask_geometry(pixels, own, np.where(real, rows, -1).reshape(slots.shape), truth, detections)
        elif objects.keypoints is not None and detections.keypoints is not None:
            points = [
                side.reshape(len(side), len(protocol.sigmas), 3)
                for side in (objects.keypoints[own], detections.keypoints[rows])
            ]
            sigmas = tf.constant(protocol.sigmas, tf.float64)
            geometry = KeypointGeometry(
                tf.constant(points[0]), tf.constant(points[1][:, :, :2]), _boxes(objects, own), area, sigmas
            )
        else:
            found = _boxes(detections, rows)
            geometry, usable = BoxGeometry(_boxes(objects, own), found, crowd), found.upright()

        yield core.Batch(
            core.Objects(
                tf.constant(objects.image[own] - first, tf.int32),
                tf.constant(objects.label[own], tf.int32),
                area,
                crowd,
                crowd | objects.unlabelled[own],
            ),
            core.Detections(
                tf.constant(detections.score[rows].reshape(slots.shape)),
                tf.constant(np.where(real, detections.label[rows], -1), tf.int32),
                tf.constant(detections.area[rows]),
                tf.convert_to_tensor(usable),
            ),
            geometry,
            image_id=None,
            counted=None,
            non_finite=tf.constant(0, tf.int64),
        )


def _by_image(shapes: Shapes, images: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows grouped by image, in file order within each, and where each image starts, with one last end."""
    return np.argsort(shapes.image, kind="stable"), np.append(0, np.bincount(shapes.image, minlength=images).cumsum())


def _spans(counts: np.ndarray, room: int) -> Iterator[tuple[int, int]]:
    """Runs of images that fit the `room` when padded to the fullest of them."""
    first = 0
    while first < len(counts):
        widths = np.maximum.accumulate(counts[first : first + max(room, 1)])
        fitting = np.searchsorted(widths * np.arange(1, len(widths) + 1), room, side="right")
        last = first + max(int(fitting), 1)
        yield first, last
        first = last


def _boxes(shapes: Shapes, rows: np.ndarray) -> Boxes:
    return Boxes(*tf.unstack(shapes.box.take(rows, axis=0), 4, axis=1))


def _mask_geometry(
    pixels: masks.SharedPixels, own: np.ndarray, rows: np.ndarray, truth: GroundTruth, detections: Detections
) -> MaskGeometry:
    """`own` and `rows` are the file rows of the batch's objects and of its `[images, M]` detections, -1 for padding."""
    object_place = np.full(len(truth.objects.image), -1)
    object_place[own] = np.arange(len(own))
    detection_place = np.full(len(detections.image) + 1, -1)
    detection_place[rows.ravel()] = np.arange(rows.size)
    here = object_place[pixels.object_row] >= 0
    objects, found = object_place[pixels.object_row[here]], detection_place[pixels.detection_row[here]]

    shared, object_pixels, detection_pixels = (
        np.zeros((len(own), rows.shape[1])),
        np.zeros(len(own)),
        np.zeros(rows.size),
    )
    shared[objects, found % max(rows.shape[1], 1)] = pixels.shared[here]
    object_pixels[objects], detection_pixels[found] = pixels.object_pixels[here], pixels.detection_pixels[here]
    return MaskGeometry(*map(tf.constant, (shared, object_pixels, detection_pixels, truth.objects.crowd[own])))


def _check_point_count(truth: GroundTruth, detections: Detections, sigmas: int) -> None:
    for noun, shapes in (("annotation", truth.objects), ("result", detections)):
        if shapes.keypoints is not None and len(shapes.keypoints) and shapes.keypoints.shape[1] != sigmas:
            raise ValueError(
                f"The first {noun}, on image {truth.images.ids[shapes.image[0]]!r}, has {shapes.keypoints.shape[1]} "
                f"keypoints, but there are {sigmas} sigmas. Give one for each keypoint with `sigmas` (--sigmas)."
            )
