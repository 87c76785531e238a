"""`kcm.evaluate`: reads two files, and scores their columns."""

from collections.abc import Iterable, Mapping
from typing import Any

from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.evaluation.scoring import score
from keras_coco_metrics.formats.coco.ground_truth import read_ground_truth
from keras_coco_metrics.formats.coco.results import read_detections
from keras_coco_metrics.formats.selection import select
from keras_coco_metrics.reporting.report import Report


def evaluate(
    ground_truth: Any,
    detections: Any,
    iou_type: str = "bbox",
    max_detections: int | Iterable[int] | None = None,
    ignore_unknown_images: bool = False,
    ignore_unknown_categories: bool = False,
    *,
    contiguous_classes: bool = False,
    image_ids: Iterable[int | str] | None = None,
    category_ids: Iterable[int | str] | None = None,
    class_agnostic: bool = False,
    iou_thresholds: Iterable[float] | None = None,
    recall_thresholds: Iterable[float] | None = None,
    area_ranges: Mapping[str, Iterable[float]] | None = None,
    sigmas: Iterable[float] | None = None,
) -> Report:
    """Scores COCO results against COCO ground truth.

    Args:
        ground_truth: A path, the loaded dict or a pycocotools `COCO` object. It is left unchanged.
        detections: A path, the loaded list or the `COCO` object from `loadRes`, likewise. Or, for boxes, an N x 7
            array of image id, x, y, width, height, score and category id.
        iou_type: `"bbox"`, `"segm"` or `"keypoints"`.
        max_detections: For each image and class, by default `(1, 10, 100)`. One number replaces the largest.
        ignore_unknown_images: Leave out results on images that the ground truth lacks, instead of raising an error.
        ignore_unknown_categories: Likewise for categories.
        contiguous_classes: The results number the categories from 0, in sorted id order.
        image_ids: Score only these images.
        category_ids: Score only these categories.
        class_agnostic: Pool all categories into one.
        iou_thresholds: By default 0.5 to 0.95 in steps of 0.05.
        recall_thresholds: By default 0 to 1 in steps of 0.01.
        area_ranges: Names with `(low, high)` in square pixels, in place of small, medium and large.
        sigmas: For keypoints, the tolerance of each. By default COCO's 17.

    Raises:
        ValueError: A setting or a file is wrong. The message names the cause.
        OSError: A file cannot be read.
    """
    settings = Settings.build([0], iou_type, iou_thresholds, recall_thresholds, area_ranges, max_detections, sigmas)
    notes: list[str] = []
    truth = read_ground_truth(ground_truth, iou_type, notes=notes)
    found = read_detections(
        detections,
        truth,
        iou_type,
        ignore_unknown_images=ignore_unknown_images,
        ignore_unknown_categories=ignore_unknown_categories,
        contiguous_classes=contiguous_classes,
        notes=notes,
    )
    truth, found = select(truth, found, image_ids=image_ids, category_ids=category_ids, class_agnostic=class_agnostic)
    return score(truth, found, settings, notes)
