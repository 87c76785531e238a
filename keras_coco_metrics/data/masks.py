"""Pixel counts of overlapping masks, and single masks as bitmaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_coco_metrics.data import rle, segmentations
from keras_coco_metrics.data.columns import Detections, GroundTruth

_BATCH_PAIRS = 2**16


class SharedPixels(NamedTuple):
    """One row per pair of an object and a detection, ordered by detection row and then by object row."""

    object_row: np.ndarray  # [pairs] int64, like every field
    detection_row: np.ndarray
    shared: np.ndarray
    object_pixels: np.ndarray
    detection_pixels: np.ndarray


def shared_pixels(
    truth: GroundTruth, detections: Detections, min_iou: float, *, across_classes: bool = False
) -> SharedPixels:
    """Counts the pixels of each pair of one image and class whose overlap can reach `min_iou`.

    Every pair with an IoU that is above 0 and at least `min_iou` is listed, and some others may be. Against a
    crowd, the detection's pixels stand in for the union. With `across_classes`, classes need not agree.
    """
    objects, sizes = truth.objects, truth.images.sizes
    if objects.masks is None or detections.masks is None or detections.mask_measures is None:
        raise ValueError('Masks were not read. Read the ground truth and the detections with iou_type="segm".')
    object_counts = segmentations.rasterise(objects.masks, sizes[objects.image])
    object_measures = segmentations.measure(object_counts, sizes[objects.image])
    detection_counts = segmentations.rasterise(detections.masks, sizes[detections.image])

    def group(image: np.ndarray, label: np.ndarray) -> np.ndarray:
        return image if across_classes else image.astype(np.int64) * len(truth.category_ids) + label

    found = [np.empty((2, 0), np.int64)]
    for pairs in _pairs(group(objects.image, objects.label), group(detections.image, detections.label)):
        best = _best_iou(object_measures[pairs[0]], detections.mask_measures[pairs[1]], objects.crowd[pairs[0]])
        found.append(pairs[:, (best > 0) & (best >= min(min_iou, 1 - 1e-10))])
    object_row, detection_row = np.concatenate(found, axis=1)

    these, those = detection_counts[detection_row], object_counts[object_row]
    shared = np.empty(len(these), np.int64)
    for rows in rle.batches(rle.text_lengths(these) + rle.text_lengths(those)):
        shared[rows] = rle.intersections(rle.expand(these[rows]), rle.expand(those[rows]))
    return SharedPixels(
        object_row,
        detection_row,
        shared,
        object_measures[object_row, 4].astype(np.int64),
        detections.mask_measures[detection_row, 4].astype(np.int64),
    )


def bitmap(mask: segmentations.Mask, height: int, width: int) -> np.ndarray:
    """One entry of `Shapes.masks` as a [height, width] bool array, given its image's size in `Images.sizes`."""
    runs = rle.expand([segmentations.to_counts(mask, int(height), int(width))])
    columns = np.repeat(np.tile([False, True], len(runs.foreground)), runs.lengths())
    return columns.reshape(width, height).T


def _pairs(object_group: np.ndarray, detection_group: np.ndarray) -> Iterator[np.ndarray]:
    """Batches [2, pairs] of the object and detection rows that share a group."""
    order = np.argsort(object_group, kind="stable")
    first = np.searchsorted(object_group[order], detection_group, "left")
    partners = np.searchsorted(object_group[order], detection_group, "right") - first
    for rows in rle.batches(partners, _BATCH_PAIRS):
        counts = partners[rows]
        offsets = np.repeat(first[rows] - (np.cumsum(counts) - counts), counts)
        yield np.stack([order[offsets + np.arange(len(offsets))], np.repeat(np.arange(rows.start, rows.stop), counts)])


def _best_iou(objects: np.ndarray, detections: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """The highest IoU that masks with these boxes and pixel counts could have."""
    low = np.maximum(objects[:, :2], detections[:, :2])
    high = np.minimum(objects[:, :2] + objects[:, 2:4], detections[:, :2] + detections[:, 2:4])
    sides = (high - low).clip(0)
    shared = np.minimum(sides[:, 0] * sides[:, 1], np.minimum(objects[:, 4], detections[:, 4]))
    union = np.where(crowd, detections[:, 4], objects[:, 4] + detections[:, 4] - shared)
    return shared / np.maximum(union, 1)
