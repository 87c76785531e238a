"""Masks as the columns hold them: their sizes, the pixels that they share, and single ones as bitmaps."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from pycocotools import mask as coco_mask

from keras_coco_metrics.core.geometries.geometry import SharedPixels
from keras_coco_metrics.core.lanes import HIGHEST_THRESHOLD
from keras_coco_metrics.formats import rle
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, RecordColumns, take
from keras_coco_metrics.formats.cores import on_all_cores

Mask = str | list[list[float]]  # compressed RLE counts or polygons, at the image's size, which a reader has checked

_BATCH_PAIRS = 2**16


def shared_pixels(
    truth: GroundTruth, detections: DetectionColumns, min_iou: float, *, across_classes: bool = False
) -> SharedPixels:
    """Counts the pixels of each pair of one image and class whose overlap can reach `min_iou`.

    Every pair with an IoU that is above 0 and at least `min_iou` is listed, and some others may be. Against a
    crowd, the detection's pixels stand in for the union. With `across_classes`, classes need not agree.
    """
    objects, sizes = truth.objects, truth.images.sizes
    if objects.masks is None or detections.masks is None:
        raise ValueError("Masks were not read. Read the ground truth and the detections for scoring masks.")

    def group(columns: RecordColumns) -> np.ndarray:
        return columns.image if across_classes else columns.image * np.int64(len(truth.category_ids)) + columns.label

    # Polygons are costly to rasterise, so an object that no detection could take is left out.
    in_play = np.flatnonzero(np.isin(group(objects), group(detections)))
    object_counts = rasterise(objects.masks[in_play], sizes[objects.image[in_play]])
    objects, detection_counts = take(objects, in_play), rasterise(detections.masks, sizes[detections.image])
    object_measures, detection_measures = measure(object_counts, sizes[objects.image]), detections.mask_measures
    if detection_measures is None:
        detection_measures = measure(detection_counts, sizes[detections.image])

    found = [np.empty((2, 0), np.int64)]
    for pairs in _neighbours(group(objects), group(detections), object_measures, detection_measures):
        best = _best_iou(object_measures[pairs[0]], detection_measures[pairs[1]], objects.crowd[pairs[0]])
        found.append(pairs[:, (best > 0) & (best >= min(min_iou, HIGHEST_THRESHOLD))])
    object_row, detection_row = np.concatenate(found, axis=1)

    these, those = detection_counts[detection_row], object_counts[object_row]
    shared = np.empty(len(these), np.int64)

    def intersect(rows: slice) -> None:
        shared[rows] = rle.intersections(rle.expand(these[rows]), rle.expand(those[rows]))

    on_all_cores(intersect, rle.batches(rle.text_lengths(these) + rle.text_lengths(those)))
    return SharedPixels(
        in_play[object_row],
        detection_row,
        shared,
        object_measures[object_row, 4].astype(np.int64),
        detection_measures[detection_row, 4].astype(np.int64),
    )


def measure(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[masks, 5]: the box and the pixel count of each RLE mask. Raises ValueError if any counts are malformed."""
    each = on_all_cores(lambda rows: rle.measure(counts[rows], sizes[rows]), rle.batches(rle.text_lengths(counts)))
    return np.concatenate([np.empty((0, 5)), *each])


def rasterise(masks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Checked masks, all as compressed RLE counts. pycocotools is quicker on many polygons of one size at once."""
    counts, by_size = masks.copy(), defaultdict(list)
    rows = np.flatnonzero([type(mask) is not str for mask in masks.tolist()])
    for row, size in zip(rows.tolist(), sizes[rows].tolist(), strict=True):
        by_size[tuple(size)].append(row)
    for size, alike in by_size.items():
        # Points and lines cover nothing, and pycocotools would take a line's four numbers for a box.
        each = [[polygon for polygon in masks[row] if len(polygon) >= 6] or [[0.0] * 6] for row in alike]
        encoded = iter(coco_mask.frPyObjects(list(chain.from_iterable(each)), *size))
        for row, polygons in zip(alike, each, strict=True):
            parts = list(islice(encoded, len(polygons)))
            counts[row] = (parts[0] if len(parts) == 1 else coco_mask.merge(parts))["counts"].decode()
    return counts


def from_resized(bitmap: np.ndarray, size: np.ndarray, scale: float) -> str:
    """The counts of a mask of this original `size`, from its bitmap in the resized image. Each pixel takes the value
    under its centre."""
    rows, columns = (
        ((np.arange(side) + 0.5) * max(round(side * scale), 1) / side).astype(int).clip(max=limit - 1)
        for side, limit in zip(size.tolist(), bitmap.shape, strict=True)
    )
    return from_bitmaps(bitmap.T[columns][:, rows].T[None])[0]


def from_bitmaps(bitmaps: np.ndarray) -> np.ndarray:
    """The counts of each of `[masks, height, width]`."""
    encoded = coco_mask.encode(bitmaps.transpose(1, 2, 0).astype(np.uint8, order="F")) if len(bitmaps) else []
    return np.array([mask["counts"].decode() for mask in encoded], object)


def bitmap(mask: Mask, height: int, width: int) -> np.ndarray:
    """One entry of `RecordColumns.masks` as a [height, width] bool array, given its image's size in `Images.sizes`."""
    runs = rle.expand(rasterise(np.fromiter([mask], object), np.array([[height, width]])))
    columns = np.repeat(np.tile([False, True], len(runs.foreground)), runs.lengths())
    return columns.reshape(width, height).T


def _neighbours(
    object_group: np.ndarray, detection_group: np.ndarray, object_boxes: np.ndarray, detection_boxes: np.ndarray
) -> Iterator[np.ndarray]:
    """Batches [2, pairs] of the object and detection rows that share a group, and may share a column of pixels."""
    # Each group gets a stretch of one line, on which the objects are sorted by their left edges.
    (left, width), (start, across) = (boxes[:, [0, 2]].astype(np.int64).T for boxes in (object_boxes, detection_boxes))
    stretch = max((left + width).max(initial=0), (start + across).max(initial=0)) + 1
    group = np.unique(np.concatenate([object_group, detection_group]), return_inverse=True)[1] * stretch
    lefts, starts = group[: len(left)] + left, group[len(left) :] + start
    order = np.argsort(lefts, kind="stable")
    first = np.searchsorted(np.maximum.accumulate((lefts + width)[order]), starts, "right")
    partners = (np.searchsorted(lefts[order], starts + across, "left") - first).clip(0)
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
