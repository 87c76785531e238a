"""The rotated boxes of records, as four corners each, from whichever form the files have."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.boxes import to_xywh
from keras_coco_metrics.core.geometries import quadrilaterals
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.formats import regions
from keras_coco_metrics.formats.table import Table

_DEGREES_FROM = 7  # more than a whole turn in radians


def is_only_rotated(table: Table) -> np.ndarray:
    """Which records have a rotated box and no plain one."""
    has_one = table.corners is not None or (table.rbox_length is not None and table.rbox_length > 0)
    return (table.box_length == 0) & has_one


def with_corners(table: Table, notes: list[str] | None) -> Table:
    """Every record with its `corners`, the `box` around them, and their `area` unless it states one."""
    with on_cpu():
        corners, area = _from_records(table, notes) if table.corners is None else _from_corners(table.corners)
    table.refuse(~np.isfinite(area), "has NaN or infinity in its rotated box.")
    area = area if table.area is None else np.where(np.isnan(table.area), area, table.area)
    return replace(table, corners=corners, box=regions.extent(corners), box_length=np.full(len(area), 4), area=area)


def remarks_on(rbox: np.ndarray) -> list[tuple[np.ndarray, str]]:
    """What may be amiss in `[rows, 5]` numbers, each with the rows that it holds for."""
    return [
        (np.abs(rbox[:, 4]) > _DEGREES_FROM, "the angle is read as radians, but seems to be in degrees."),
        (rbox[:, 2:4].min(axis=1) < 0, "the rotated box has a negative side, so it matches nothing."),
    ]


def _from_corners(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corners = quadrilaterals.untangled(tf.constant(given))
    return corners.numpy(), quadrilaterals.area_of(corners).numpy()


def _from_records(table: Table, notes: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
    """From each `rbox`, or else from a `segmentation` that is one polygon of four points."""
    rbox = np.zeros([len(table.box), 5]) if table.rbox is None else table.rbox
    length = np.zeros(len(rbox), int) if table.rbox_length is None else table.rbox_length
    table.refuse((length != 5) & (length != 0), "needs five numbers in `rbox`: centre x and y, width, height, radians.")
    for flagged, remark in remarks_on(rbox):
        table.note(notes, flagged, remark)
    *columns, angle = tf.unstack(tf.constant(rbox), 5, axis=1)
    corners = quadrilaterals.corners_of(to_xywh(columns, "center_xywh", None), angle).numpy()
    area = np.where(np.isfinite(rbox).all(axis=1), regions.box_area(rbox), np.nan)

    if (others := length == 0).any():
        polygons = np.full(len(rbox), None) if table.segmentation is None else table.segmentation
        given = [_four_points(polygon) for polygon in polygons[others]]
        lacking = others.copy()
        lacking[others] = [points is None for points in given]
        table.refuse(lacking, "has no `rbox` or polygon of four points, so it is no rotated box. Is it a plain one?")
        corners[others], area[others] = _from_corners(np.array(given))
    return corners, area


def _four_points(segmentation: Any) -> np.ndarray | None:
    try:
        numbers = np.array(segmentation, np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    if numbers.shape not in ((8,), (1, 8), (10,), (1, 10)):
        return None
    points = numbers.reshape(-1, 2)
    return points[:4] if (points[4:] == points[0]).all() else None  # an outline may end where it began
