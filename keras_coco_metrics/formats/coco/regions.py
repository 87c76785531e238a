"""The boxes, masks and keypoints of records: checked, and each filled in from the others where it can be."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.core.geometries.registry import geometry_named
from keras_coco_metrics.formats import masks as mask_ops
from keras_coco_metrics.formats.coco import segmentations
from keras_coco_metrics.formats.coco.table import Table
from keras_coco_metrics.formats.columns import take


class Masks(NamedTuple):
    masks: np.ndarray  # [rows] object: None where the mask was not read
    measures: np.ndarray  # [rows, 5]: box and pixel count, NaN where the mask was not measured


def fields_for(iou_type: str | Collection[str]) -> set[str]:
    """The fields that records are read for besides their box, to score one `iou_type` or any of several."""
    types: Any = iou_type if isinstance(iou_type, list | tuple | set | frozenset) else [iou_type]
    return {field for name in types for field in geometry_named(name).record_fields}


def check_boxes(table: Table) -> None:
    """Each record must have four finite numbers, or no box at all."""
    wrong = (table.box_length != 4) & (table.box_length != 0)
    if wrong.any():
        length = table.box_length[wrong.argmax()]
        table.refuse(wrong, f"has a `bbox` of {length} numbers; it must be [x, y, width, height].")
    _check_finite(table, table.box, "bbox")


def read_masks(table: Table, sizes: np.ndarray, wanted: np.ndarray, measured: np.ndarray) -> Masks:
    """Checks the `wanted` rows' masks against their images' `sizes`, and measures those flagged in `measured`."""
    masks = np.full(len(wanted), None, object)
    measures = np.full((len(wanted), 5), np.nan)
    masks[wanted] = segmentations.checked(take(table, wanted), sizes[wanted])
    # Measuring is what checks compressed counts, and unlike rasterising it is cheap.
    measured = measured & wanted | np.array([isinstance(mask, str) for mask in masks], bool)
    counts = mask_ops.rasterise(masks[measured], sizes[measured])
    measures[measured] = segmentations.measure(counts, sizes[measured], take(table, measured))
    return Masks(masks, measures)


def has_keypoints(table: Table) -> np.ndarray:
    if table.keypoints is None:
        return np.zeros(len(table.number), bool)
    return np.array([points is not None for points in table.keypoints], bool)


def read_keypoints(table: Table, wanted: np.ndarray, points: int | None = None) -> np.ndarray:
    """[rows, points, 3], with zeros outside the `wanted` rows. By default, most records decide how many points."""
    assert table.keypoints is not None
    lengths = np.zeros(len(wanted), np.int64)
    lengths[wanted] = [len(numbers) for numbers in table.keypoints[wanted]]
    whose = "the ground truth has"
    if points is None:
        points, whose = int(np.bincount(lengths[wanted] // 3, minlength=1).argmax()), "other records have"
    wrong = wanted & (lengths != 3 * points)
    if wrong.any():
        length = lengths[wrong.argmax()]
        if length % 3:
            table.refuse(wrong, f"has {length} numbers in `keypoints`; each point needs three: x, y and visibility.")
        table.refuse(wrong, f"has {length // 3} keypoints, but {whose} {points}.")
    keypoints = np.zeros((len(wanted), points, 3))
    if wanted.any():
        keypoints[wanted] = np.concatenate(table.keypoints[wanted]).reshape(-1, points, 3)
    _check_finite(table, keypoints, "keypoints")
    return keypoints


def extent(keypoints: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """[rows, 4]: the box around each row's `counted` points, or zeros if it has none."""
    box = np.zeros((len(keypoints), 4))
    for axis in range(2):
        low = keypoints[..., axis].min(axis=1, where=counted, initial=np.inf)
        high = keypoints[..., axis].max(axis=1, where=counted, initial=-np.inf)
        found = low <= high
        box[found, axis], box[found, axis + 2] = low[found], high[found] - low[found]
    return box


def box_area(box: np.ndarray) -> np.ndarray:
    """Width times height, counting a negative side by its length."""
    with np.errstate(over="ignore"):
        return np.abs(box[:, 2] * box[:, 3])


def _check_finite(table: Table, values: np.ndarray, field: str) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        table.refuse(~finite.reshape(len(values), -1).all(axis=1), f"has NaN or infinity in `{field}`.")
