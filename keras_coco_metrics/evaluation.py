"""Scores COCO files."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_coco_metrics.core import tally as tallies
from keras_coco_metrics.core.protocol import MAX_CLASSES, Protocol
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.summarize import Summary
from keras_coco_metrics.core.tables import ResultTables, match_tables, result_tables
from keras_coco_metrics.core.tally import CONFUSION_IOU, DETECTIONS, Recipe, Tally
from keras_coco_metrics.data.batching import batches
from keras_coco_metrics.data.columns import Detections, GroundTruth
from keras_coco_metrics.data.ground_truth import read_ground_truth
from keras_coco_metrics.data.results import read_detections
from keras_coco_metrics.data.selection import select
from keras_coco_metrics.metrics.findings import Analysis
from keras_coco_metrics.metrics.scorer import result
from keras_coco_metrics.metrics.tracing import SharedFunction
from keras_coco_metrics.reporting.findings import Confusions, Scene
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
        ground_truth: A path, or the loaded dict, which is left unchanged.
        detections: A path, or the loaded list, likewise.
        iou_type: `"bbox"`, `"segm"` or `"keypoints"`.
        max_detections: The caps for each image and class, by default `(1, 10, 100)`. One number replaces the largest.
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
    protocol = Protocol.build([0], iou_type, iou_thresholds, recall_thresholds, area_ranges, max_detections, sigmas)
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
    return score(truth, found, protocol, notes)


def score(truth: GroundTruth, detections: Detections, protocol: Protocol, notes: list[str]) -> Report:
    """Scores columns that have been read. The classes are those of `truth`, whatever `protocol` has."""
    if not 0 < len(truth.category_ids) <= MAX_CLASSES:
        raise ValueError(
            f"The ground truth must list 1 to {MAX_CLASSES:,} `categories`. It has {len(truth.category_ids):,}."
        )
    protocol = dataclasses.replace(protocol, class_ids=tuple(range(len(truth.category_ids))))
    figures = protocol.summary_figures()
    tables = result_tables(protocol, figures)
    tally = _tally(truth, detections, protocol, confusion=False)
    summary = Summary(*SharedFunction(result, (), tables)(tally))
    cut = len(detections.score) - int(tally.lengths[DETECTIONS])
    notes = [*notes, *_cap_notes(truth, protocol, cut)]
    findings = dataclasses.replace(
        Analysis(tally, protocol, tables).for_report(figures, summary, truth.category_names, notes),
        class_ids=truth.category_ids,
        image_ids=truth.images.ids,
        confusions=functools.partial(_confusions, truth, detections, protocol, tables),
        scene=functools.partial(_scene, truth, detections),
    )
    return Report(findings)


def _tally(truth: GroundTruth, detections: Detections, protocol: Protocol, confusion: bool) -> Tally:
    """Matches eagerly: a file is a few large batches, which take less time than tracing would."""
    recipe, tables = Recipe(precision=True, confusion=confusion), match_tables(protocol)
    least = min(*protocol.iou_thresholds, CONFUSION_IOU if confusion else 1)
    each = batches(truth, detections, protocol, min_overlap=least, across_classes=confusion)
    return tallies.merge(
        [tallies.empty(protocol, recipe), *(tallies.build(batch, tables, recipe, DYNAMIC) for batch in each)]
    )


def _confusions(truth: GroundTruth, detections: Detections, protocol: Protocol, tables: ResultTables) -> Confusions:
    return Analysis(_tally(truth, detections, protocol, confusion=True), protocol, tables).confusions()


def _cap_notes(truth: GroundTruth, protocol: Protocol, cut: int) -> list[str]:
    cap, notes = protocol.max_detections[-1], []
    if protocol.iou_type != "keypoints" and cap != 100:
        notes.append(f"AP uses the largest cap, {cap}. pycocotools always takes AP at a cap of 100, or prints -1.")

    objects = truth.objects
    group = objects.image.astype(np.int64) * len(truth.category_ids) + objects.label
    most = np.unique(group[~(objects.crowd | objects.unlabelled)], return_counts=True)[1].max(initial=0)
    subject, fix = (
        f"The cap of {cap} detections for each image and class",
        "Raise it with `max_detections` (--max-detections).",
    )
    if most > cap:
        notes.append(f"{subject} limits recall: an image has {most} objects of one class. {fix}")
    elif cut:
        notes.append(f"{subject} left out {cut} of the detections, which may limit recall. {fix}")
    return notes


def _scene(truth: GroundTruth, detections: Detections, image: int) -> Scene:
    objects, own, found = truth.objects, truth.objects.image == image, detections.image == image
    height, width = truth.images.sizes[image].tolist()
    return Scene(
        truth.images.file_names[image],
        (height, width),
        objects.box[own],
        objects.label[own],
        objects.crowd[own],
        detections.box[found],
        detections.label[found],
        detections.score[found],
    )
