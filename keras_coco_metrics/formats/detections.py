"""Turns any reader's table of results into detections on the ground truth's images."""

from dataclasses import replace

import numpy as np

from keras_coco_metrics.formats import regions, rotations, segmentations
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, take
from keras_coco_metrics.formats.image_joining import remark_on_images
from keras_coco_metrics.formats.joining import JoinOptions, goes_by_category_names, join
from keras_coco_metrics.formats.numbering import remark_on_classes
from keras_coco_metrics.formats.table import Table


def as_detections(
    table: Table, truth: GroundTruth, fields: set[str], options: JoinOptions, notes: list[str] | None
) -> DetectionColumns:
    """Checks the results, joins them to `truth`, and fills in each shape from the others where it is missing."""
    _check_scores(table)
    regions.check_boxes(table)
    if "rbox" in fields:
        table = rotations.with_corners(table, notes)
    elif not fields:
        problem = 'is a rotated box. Score such results with `iou_type="rotated"` (--iou-type rotated).'
        table.refuse(rotations.is_only_rotated(table), problem)
    image, label = join(table, truth, options, notes)
    known = (image >= 0) & (label >= 0)
    if not known.all():
        table, image, label = take(table, known), image[known], label[known]

    detections = replace(_completed(table, image, label, truth, fields, notes), id=table.number)
    if table.area is not None:
        table.refuse(np.isinf(table.area), "has infinity in `area`.")
        detections = replace(detections, area=np.where(np.isnan(table.area), detections.area, np.abs(table.area)))
    if fields <= {"rbox"}:
        _check_units(table, detections.box, truth.objects.box, notes)
    table.note(
        notes,
        np.sign(detections.box[:, 2]) * np.sign(detections.box[:, 3]) < 0,
        "the box has a negative side; it counts as a false positive here, while pycocotools leaves it out.",
    )
    if notes is not None:
        remarks = [remark_on_images(table, detections, truth)]
        if not goes_by_category_names(table, truth, options.numbering):
            remarks.append(remark_on_classes(table.categories.ids, table.category, detections, truth))
        notes += [f"{table.name}: {remark}" for remark in remarks if remark]
    return detections


def _check_scores(table: Table) -> None:
    assert table.score is not None
    if np.isnan(table.score).all():
        table.refuse(
            np.isnan(table.score),
            "has a `score` that is missing or NaN, as do all the results. "
            "If this file is the ground truth, the two arguments are swapped: the ground truth comes first.",
        )
    table.refuse(~np.isfinite(table.score), "has a `score` that is missing, NaN or infinite.")


def _completed(
    table: Table, image: np.ndarray, label: np.ndarray, truth: GroundTruth, fields: set[str], notes: list[str] | None
) -> DetectionColumns:
    """Completes the shapes.

    As in pycocotools, the first result decides what sizes them all: its box, or else its mask, or else its
    keypoints. A result that lacks that kind of shape is sized by the first kind it has.
    """
    assert table.score is not None
    box, area = table.box, regions.box_area(table.box)
    if fields <= {"rbox"} and table.box_length.all():
        return DetectionColumns(image, label, box, area, None, None, table.score, corners=table.corners)

    has = np.stack([table.box_length > 0, segmentations.present(table), regions.has_keypoints(table)], axis=1)
    boxed, masked, pointed = has.T
    if "segmentation" in fields:
        problem = "has no `segmentation`, so it cannot be scored as a mask. Are these box results?"
        segmentations.require(table, problem, notes)
        masked[:] = True
    if "keypoints" in fields:
        table.refuse(~pointed, "has no `keypoints`, so it cannot be scored as a pose. Are these box results?")
    table.refuse(~(boxed | masked | pointed), "has no `bbox`, and no `segmentation` or `keypoints` to take one from.")
    own_kind = has.argmax(axis=1)
    first_kind = own_kind[0] if len(own_kind) else 0
    kind = np.where(has[:, first_kind], first_kind, own_kind)
    by_mask, by_points = kind == 1, kind == 2

    sizes = segmentations.image_sizes(table, image, truth.images.sizes)[image]
    wanted = masked if "segmentation" in fields else by_mask
    masks, measures = regions.read_masks(table, sizes, wanted, measured=wanted)
    box[by_mask & ~boxed] = measures[by_mask & ~boxed, :4]
    area[by_mask] = measures[by_mask, 4]

    points = None if truth.objects.keypoints is None else truth.objects.keypoints.shape[1]
    keypoints = regions.read_keypoints(table, pointed if "keypoints" in fields else by_points, points)
    box[by_points] = regions.extent(keypoints if by_points.all() else keypoints[by_points])
    area[by_points] = regions.box_area(box[by_points])
    return DetectionColumns(
        image=image,
        label=label,
        box=box,
        area=area,
        masks=masks if "segmentation" in fields else None,
        keypoints=keypoints if "keypoints" in fields else None,
        score=table.score,
        mask_measures=measures if "segmentation" in fields else None,
    )


def _check_units(table: Table, boxes: np.ndarray, true_boxes: np.ndarray, notes: list[str] | None) -> None:
    if _seem_normalised(boxes, true_boxes):
        raise table.error(
            0,
            "has a box that seems to be normalised to the range 0 to 1, as do all the results, while the ground "
            "truth is in pixels. Multiply the boxes by each image's width and height.",
        )
    if notes is not None and _seem_normalised(true_boxes, boxes):
        notes.append(f"{table.name}: is in pixels, but the ground truth's boxes seem to be normalised to 0 to 1.")


def _seem_normalised(boxes: np.ndarray, others: np.ndarray) -> bool:
    """Whether all `boxes` lie about the first pixel, some with fractional sides, while none of `others` does."""
    if not len(boxes) or not len(others) or boxes.max() > 1.5 or boxes.min() < -0.5:
        return False
    return bool(((boxes[:, 2:] > 0) & (boxes[:, 2:] < 1)).any() and (np.abs(others).max(axis=1) > 3).all())
