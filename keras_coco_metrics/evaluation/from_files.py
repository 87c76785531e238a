"""`kcm.evaluate`: reads labels and results, and scores their columns."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from keras_coco_metrics.evaluation.scoring import SETTINGS, score_selection, settings_for, with_inputs
from keras_coco_metrics.formats.readers import read_detections, read_ground_truth, without_collector
from keras_coco_metrics.reporting.report import Report

_JOINING = ("ignore_unknown_images", "ignore_unknown_categories", "contiguous_classes", "class_offset")


def evaluate(
    ground_truth: Any,
    detections: Any,
    iou_type: str = "bbox",
    max_detections: int | Iterable[int] | None = None,
    ignore_unknown_images: bool = False,
    ignore_unknown_categories: bool = False,
    *,
    rules: str | None = None,
    split: str | os.PathLike[str] | None = None,
    class_names: Iterable[str] | None = None,
    class_offset: int = 0,
    contiguous_classes: bool = False,
    image_ids: Iterable[int | str] | None = None,
    category_ids: Iterable[int | str] | None = None,
    class_agnostic: bool = False,
    iou_thresholds: Iterable[float] | None = None,
    recall_thresholds: Iterable[float] | None = None,
    area_ranges: Mapping[str, Iterable[float]] | None = None,
    sigmas: Iterable[float] | None = None,
) -> Report:
    """Scores results against ground truth, each in COCO's, YOLO's, Pascal VOC's or DOTA's format.

    Args:
        ground_truth: The path of a COCO or LVIS file, of a YOLO `data.yaml` or of a folder of VOC's or DOTA's labels.
            Or the loaded COCO dict, or a pycocotools `COCO` object, which is left unchanged.
        detections: The path of a COCO results file, or of a folder of YOLO's, VOC's or DOTA's results. Or the loaded
            list, or the `COCO` object from `loadRes`. Or, for boxes, an N x 7 array of image id, x, y, width, height,
            score and category id.
        iou_type: `"bbox"`, `"segm"`, `"keypoints"` or `"rotated"`.
        max_detections: For each image and class, by default `(1, 10, 100)`. One number replaces the largest.
        ignore_unknown_images: Leave out results on images that the ground truth lacks, instead of raising an error.
        ignore_unknown_categories: Likewise for categories.
        rules: `"coco"`, `"lvis"`, `"lvis_fixed"`, `"voc"` or `"voc07"`. By default `"lvis"` for an LVIS file, and
            otherwise `"coco"`, whose defaults are the ones given here.
        split: For YOLO, an entry of the `data.yaml`, by default `"val"`. For VOC and DOTA, the path of a list of
            images, or the name of one in `ImageSets/Main`.
        class_names: For those two, the classes in the order of their ids, which count from 1. By default sorted.
        class_offset: Added to each result's class first, such as -1 for results that count from 1 and labels from 0.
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
    options = dict(locals())
    return evaluate_each(options.pop("ground_truth"), [options.pop("detections")], options)[0]


@without_collector()
def evaluate_each(ground_truth: Any, results: Iterable[Any], options: Mapping[str, Any]) -> list[Report]:
    """Reads the ground truth once. `options` has all the other arguments of `evaluate`."""

    def some(names: Iterable[str]) -> dict[str, Any]:
        return {name: options[name] for name in names}

    truth_notes, iou_type, reports = list[str](), options["iou_type"], []
    truth = read_ground_truth(ground_truth, iou_type, notes=truth_notes, **some(("split", "class_names")))
    settings = settings_for(truth, **some(SETTINGS))
    for detections in results:
        notes = list(truth_notes)
        found = read_detections(detections, truth, iou_type, notes=notes, **some(_JOINING))
        report = score_selection(truth, found, settings, notes, **some(("image_ids", "category_ids", "class_agnostic")))
        reports.append(with_inputs(report, {"Ground truth": ground_truth, "Detections": detections}))
    return reports
