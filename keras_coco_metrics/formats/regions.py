"""The boxes, masks and keypoints of records: checked, and each filled in from the others where it can be."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.core.geometries.registry import geometry_named
from keras_coco_metrics.formats import masks as mask_ops
from keras_coco_metrics.formats import segmentations
from keras_coco_metrics.formats.columns import take
from keras_coco_metrics.formats.table import Table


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
        hint = ' A rotated box goes under `rbox`, in radians, for `iou_type="rotated"`.' * bool(length == 5)
        table.refuse(wrong, f"has a `bbox` of {length} numbers; it must be [x, y, width, height].{hint}")
    _check_finite(table, table.box, "bbox")


def read_masks(table: Table, sizes: np.ndarray, wanted: np.ndarray, measured: np.ndarray) -> Masks:
    """Checks the `wanted` rows' masks against their images' `sizes`, and measures those flagged in `measured`."""
    masks = np.full(len(wanted), None, object)
    measures = np.full((len(wanted), 5), np.nan)
    if not wanted.any():
        return Masks(masks, measures)
    masks[wanted] = segmentations.checked(take(table, wanted), sizes[wanted])
    # Measuring is what checks compressed counts, and unlike rasterising it is cheap.
    measured = (measured | segmentations.is_rle(table)) & wanted
    counts = mask_ops.rasterise(masks[measured], sizes[measured])
    measures[measured] = segmentations.measure(counts, sizes[measured], take(table, measured))
    return Masks(masks, measures)


def has_keypoints(table: Table) -> np.ndarray:
    return np.zeros(len(table.number), bool) if table.keypoints_length is None else table.keypoints_length > 0


def read_keypoints(table: Table, wanted: np.ndarray, points: int | None = None) -> np.ndarray:
    """[rows, points, 3], of use in the `wanted` rows. By default, most records decide how many points."""
    if not wanted.any():
        return np.zeros((len(wanted), points or 0, 3))
    assert table.keypoints is not None and table.keypoints_length is not None
    whose = "the ground truth has"
    if points is None:
        points, whose = table.keypoints.shape[1] // 3, "other records have"
    wrong = wanted & (table.keypoints_length != 3 * points)
    if wrong.any():
        length = table.keypoints_length[wrong.argmax()]
        if length % 3:
            table.refuse(wrong, f"has {length} numbers in `keypoints`; each point needs three: x, y and visibility.")
        table.refuse(wrong, f"has {length // 3} keypoints, but {whose} {points}.")
    _check_finite(table, table.keypoints, "keypoints", wanted)
    return table.keypoints.reshape(-1, points, 3)


def extent(keypoints: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """[rows, 4]: the box around each row's `counted` points, or zeros if it has none or they are not finite."""
    box = np.zeros((len(keypoints), 4))
    for axis in range(2):
        across = keypoints[..., axis].T.copy()  # a row for each point, since NumPy is slow to reduce short rows
        low = across.min(axis=0, where=np.transpose(counted), initial=np.inf)
        high = across.max(axis=0, where=np.transpose(counted), initial=-np.inf)
        found = (low <= high) & np.isfinite(low) & np.isfinite(high)
        box[found, axis], box[found, axis + 2] = low[found], high[found] - low[found]
    return box


def box_area(box: np.ndarray) -> np.ndarray:
    """Width times height, counting a negative side by its length."""
    with np.errstate(over="ignore"):
        return np.abs(box[:, 2] * box[:, 3])


def _check_finite(table: Table, values: np.ndarray, field: str, wanted: np.ndarray | bool = True) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        table.refuse(wanted & ~finite.all(axis=1), f"has NaN or infinity in `{field}`.")
