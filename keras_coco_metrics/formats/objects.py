"""Turns any reader's table of annotations into the ground truth's objects."""

from dataclasses import replace

import numpy as np

from keras_coco_metrics.core.defaults import POSE_SHARE_OF_BOX
from keras_coco_metrics.formats import regions, rotations, segmentations
from keras_coco_metrics.formats.columns import ObjectColumns
from keras_coco_metrics.formats.table import Table


def as_objects(
    table: Table, image: np.ndarray, label: np.ndarray, sizes: np.ndarray, fields: set[str], notes: list[str] | None
) -> ObjectColumns:
    """Checks the shapes, and fills in each from the others where it is missing. `sizes` has a row for each record."""
    regions.check_boxes(table)
    if "rbox" in fields:
        table = rotations.with_corners(table, notes)
    elif len(image) and rotations.is_only_rotated(table).all():  # the boxes around them stand in, with their own areas
        table = replace(rotations.with_corners(table, notes), area=table.area)
    box, boxless = table.box, table.box_length == 0
    area = np.full(len(box), np.nan) if table.area is None else table.area
    unsized = np.isnan(area)

    if "segmentation" in fields:
        segmentations.require(table, "has no `segmentation`, so masks cannot be read from this file.", notes)
    masks, masked = (
        None,
        np.ones(len(box), bool) if "segmentation" in fields else segmentations.present(table) & boxless,
    )
    if table.segmentation is not None:
        masks, measures = regions.read_masks(table, sizes, masked, measured=boxless | unsized)
        box[masked & boxless] = measures[masked & boxless, :4]
        area[masked & unsized] = measures[masked & unsized, 4]
        boxless &= ~masked

    keypoints, unlabelled = None, np.zeros(len(box), bool)
    pointed = regions.has_keypoints(table)
    table.refuse(boxless & ~pointed, "has no `bbox`, and no `segmentation` or `keypoints` to take one from.")
    if "keypoints" in fields or boxless.any():
        keypoints = regions.read_keypoints(table, pointed if "keypoints" in fields else boxless)
        box[boxless] = regions.extent(keypoints[boxless], keypoints[boxless, :, 2] > 0)
        if "keypoints" in fields:
            unlabelled = _unlabelled(table, keypoints, pointed, notes)

    share, remark = 1.0, "no `area`, so the shape's own area decides between small, medium and large."
    if "keypoints" in fields:
        share, remark = POSE_SHARE_OF_BOX, f"no `area`, so {POSE_SHARE_OF_BOX} of the box scales keypoint similarity."
    if table.area is not None:  # a format without areas needs no remark on them
        table.note(notes, unsized, remark)
    return ObjectColumns(
        image=image,
        label=label,
        box=box,
        area=np.where(np.isnan(area), regions.box_area(box) * share, area),
        masks=masks if "segmentation" in fields else None,
        keypoints=keypoints if "keypoints" in fields else None,
        corners=table.corners if "rbox" in fields else None,
        id=table.number,
        crowd=np.zeros(len(box), bool) if table.crowd is None else table.crowd,
        unlabelled=unlabelled,
    )


def _unlabelled(table: Table, keypoints: np.ndarray, pointed: np.ndarray, notes: list[str] | None) -> np.ndarray:
    """Which objects have a `num_keypoints` of 0. Without that field, the visibility flags tell."""
    count = np.full(len(pointed), np.nan) if table.num_keypoints is None else table.num_keypoints
    if not pointed.any():
        table.refuse(~pointed, "has no `keypoints`, nor has any other annotation. Is this the keypoints file?")
    table.refuse((count > 0) & ~pointed, "has a `num_keypoints` above 0 but no `keypoints`.")
    table.note(notes, ~pointed, "no `keypoints`, so the object counts as unlabelled and is ignored.")
    return np.where(np.isnan(count), ~(keypoints[..., 2] > 0).any(axis=1), count == 0)
