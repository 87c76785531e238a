"""Cuts a reader's columns into batches for the matcher, in float64 throughout."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import Batch, Detections, Federation, Objects
from keras_coco_metrics.core.geometries.geometry import FileBatch, FileRows
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.formats import masks
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, RecordColumns, take

# The most detections in a batch, padding included, unless one image alone has more. Keypoints take more room each.
BATCH_DETECTIONS = 2**19


class Chunk(NamedTuple):
    batch: Batch
    object_rows: np.ndarray  # the row of the columns for each of the batch's
    detection_rows: np.ndarray


def chunks(
    truth: GroundTruth, detections: DetectionColumns, settings: Settings, min_overlap: float, across_classes: bool
) -> Iterator[Chunk]:
    """The images in id order. Mask overlaps are found only where they can reach `min_overlap`."""
    objects, images, geometry = truth.objects, len(truth.images.ids), settings.geometry
    geometry.check_files(objects, detections, truth.images.ids)
    pixels = functools.cache(lambda: masks.shared_pixels(truth, detections, min_overlap, across_classes=across_classes))
    object_order, object_starts = _by_image(objects, images)
    detection_order, detection_starts = _by_image(detections, images)

    for first, last in _spans(np.diff(detection_starts), BATCH_DETECTIONS // (len(geometry.sigmas) // 4 + 1)):
        own = object_order[object_starts[first] : object_starts[last]]
        starts, ends = detection_starts[first:last, None], detection_starts[first + 1 : last + 1, None]
        slots = starts + np.arange((ends - starts).max())
        found = FileRows(detections, detection_order.take(slots.ravel(), mode="clip"), (slots < ends).ravel())
        rows = FileBatch(FileRows(objects, own, np.ones(len(own), bool)), found, pixels)

        roles = settings.rules.roles(tf.constant(objects.crowd[own]))
        area = detections.area[found.rows]
        batch = Batch(
            Objects(
                tf.constant(objects.image[own] - first, tf.int32),
                tf.constant(objects.label[own], tf.int32),
                tf.constant(objects.area[own]),
                roles.ignored | objects.unlabelled[own],
                roles.reusable,
            ),
            Detections.judged(
                tf.constant(detections.score[found.rows].reshape(slots.shape)),
                tf.constant(np.where(found.real, detections.label[found.rows], -1), tf.int32),
                tf.constant(area),
                tf.constant(area < np.inf),
            ),
            geometry.overlap_in_files(rows, roles.covers),
            _federation(truth, own, first, last) if settings.rules.federated else None,
        )
        yield Chunk(batch, own, found.rows)


def _federation(truth: GroundTruth, objects: np.ndarray, first: int, last: int) -> Federation:
    assert truth.lists is not None and truth.frequencies is not None
    lists = take(truth.lists, (first <= truth.lists.image) & (truth.lists.image < last))
    frequency = truth.frequencies[truth.objects.label[objects]]
    return Federation(*map(tf.constant, (lists.image - first, lists.label, lists.not_exhaustive, frequency)))


def _by_image(columns: RecordColumns, images: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows grouped by image, in file order within each, and where each image starts, with one last end."""
    return np.argsort(columns.image, kind="stable"), np.append(0, np.bincount(columns.image, minlength=images).cumsum())


def _spans(counts: np.ndarray, room: int) -> Iterator[tuple[int, int]]:
    """Runs of images that fit the `room` when padded to the fullest of them."""
    first = 0
    while first < len(counts):
        widths = np.maximum.accumulate(counts[first : first + max(room, 1)])
        fitting = np.searchsorted(widths * np.arange(1, len(widths) + 1), room, side="right")
        last = first + max(int(fitting), 1)
        yield first, last
        first = last
