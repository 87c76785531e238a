"""The worst images, as boxes ready to draw."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_coco_metrics.reporting.findings import Scene
from keras_coco_metrics.reporting.pictures import PictureError, load_picture

if TYPE_CHECKING:
    from keras_coco_metrics.reporting.report import Report


class Box(NamedTuple):
    kind: str  # "object", "crowd", "hit", "false" or "other"
    caption: str
    x: float
    y: float
    width: float
    height: float


class Drawing(NamedTuple):
    file_name: str
    size: tuple[float, float]  # height and width
    boxes: list[Box]
    picture: str | None  # a data URI
    problem: str | None  # why there is no picture


def worst_images(report: Report, folder: Path | None) -> list[dict[str, Any]]:
    """The rows of `report.worst_images()`, each with a `drawing` where the report has boxes."""
    rows = report.worst_images()
    if report.findings.scene is not None:
        for row in rows:
            position = report.image_ids.index(row["image_id"])
            scene = report.findings.scene(position)
            row["drawing"] = _drawing(scene, _boxes(report, scene, position), folder)
    return rows


def _drawing(scene: Scene, boxes: list[Box], folder: Path | None) -> Drawing:
    problem = None
    if folder is not None:
        try:
            picture = load_picture(folder, scene.file_name, scene.size)
            return Drawing(scene.file_name, picture.size, boxes, picture.uri, None)
        except PictureError as error:
            problem = str(error)
    height = scene.size[0] or max([1, *(box.y + box.height for box in boxes)])
    width = scene.size[1] or max([1, *(box.x + box.width for box in boxes)])
    return Drawing(scene.file_name, (height, width), boxes, None, problem)


def _boxes(report: Report, scene: Scene, position: int) -> list[Box]:
    names = report.findings.class_names
    objects = [
        _box("crowd" if crowd else "object", names[label], box)
        for box, label, crowd in zip(scene.object_boxes, scene.object_labels, scene.object_crowds, strict=True)
    ]
    kinds = _detection_kinds(report, position)
    lowest = report.counts().score
    detections = [
        _box(kinds.get((label, score), "other"), f"{names[label]} {score:.2f}", box)
        for box, label, score in zip(scene.detection_boxes, scene.detection_labels, scene.detection_scores, strict=True)
        if score >= lowest
    ]
    return objects + detections


def _detection_kinds(report: Report, position: int) -> dict[tuple[int, float], str]:
    """An outcome is tied to its box by class and score. Where those are equal and outcomes differ, none is claimed."""
    image, label, score, hit = report.tally().outcomes
    hits = defaultdict(set)
    for row in np.flatnonzero(image == position):
        hits[label[row], score[row]].add("hit" if hit[row] else "false")
    return {key: kinds.pop() for key, kinds in hits.items() if len(kinds) == 1}


def _box(kind: str, caption: str, box: np.ndarray) -> Box:
    """SVG draws nothing for a negative side, so an inverted box is drawn between the same corners."""
    x, y, width, height = box.tolist()
    return Box(kind, caption, min(x, x + width), min(y, y + height), abs(width), abs(height))
