"""The worst images, as boxes ready to draw."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.findings import Scene
from keras_coco_metrics.reporting.pictures import PictureError, load_picture


class Box(NamedTuple):
    kind: str  # "object", "crowd", "hit", "false" or "other"
    caption: str
    x: float
    y: float
    width: float
    height: float
    corners: list[float]  # of a rotated box within that: x and y in turn, from its top left


class Drawing(NamedTuple):
    file_name: str
    size: tuple[float, float]  # height and width
    boxes: list[Box]
    picture: str | None  # a data URI
    problem: str | None  # why there is no picture


def worst_images(report: Analyses, folder: Path | None) -> list[dict[str, Any]]:
    """The rows of `report.worst_images()`, each with a `drawing` where the report has boxes."""
    rows = report.worst_images()
    for row in rows:
        if (scene := report.scene(row["image_id"])) is not None:
            row["drawing"] = _drawing(scene, _boxes(report, scene), folder)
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


def _boxes(report: Analyses, scene: Scene) -> list[Box]:
    names = report.findings.class_names
    objects = [
        _box("crowd" if crowd else "object", names[label], scene.object_boxes, scene.object_corners, row)
        for row, (label, crowd) in enumerate(zip(scene.object_labels, scene.object_crowds, strict=True))
    ]
    kinds = np.select([scene.detection_hits, scene.detection_false], ["hit", "false"], "other").tolist()
    rows = zip(kinds, scene.detection_labels, scene.detection_scores, strict=True)
    lowest = report.counts().score
    outlines = scene.detection_boxes if scene.detection_corners is None else scene.detection_corners
    detections = [
        _box(kind, f"{names[label]} {score:.2f}", scene.detection_boxes, scene.detection_corners, row)
        for row, (kind, label, score) in enumerate(rows)
        if score >= lowest and np.isfinite(outlines[row]).all()
    ]
    return objects + detections


def _box(kind: str, caption: str, boxes: np.ndarray, corners: np.ndarray | None, row: int) -> Box:
    """SVG draws nothing for a negative side, so an inverted box is drawn between the same corners."""
    x, y, width, height = boxes[row].tolist()
    x, y = min(x, x + width), min(y, y + height)
    within = [] if corners is None else (corners[row] - (x, y)).round(2).ravel().tolist()
    return Box(kind, caption, x, y, abs(width), abs(height), within)
