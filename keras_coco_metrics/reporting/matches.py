"""A table with a row for each detection, and for each object that none took."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_coco_metrics.formats.columns import RecordColumns
from keras_coco_metrics.reporting.counts import finite_or_none
from keras_coco_metrics.reporting.errors import KINDS, MISSED, NO_ERROR, Diagnosis
from keras_coco_metrics.reporting.findings import Findings, Originals

OUTCOMES = ("true_positive", "false_positive", "ignored", "missed")
TRUE, FALSE, IGNORED, UNFOUND = range(len(OUTCOMES))
BOX = ("x", "y", "width", "height")


def match_columns(diagnosis: Diagnosis, records: Originals, findings: Findings, brief: bool) -> dict[str, list[Any]]:
    """Image after image: its detections, best first, then those beyond the cap, and then its unfound objects.

    A `brief` table lacks the names and boxes, which the ids lead to.
    """
    judged, objects, detections = diagnosis.judged, records.objects, records.detections
    is_left_out = np.ones(len(detections.score), bool)
    is_left_out[judged.row] = False
    left_out, unfound = np.flatnonzero(is_left_out), np.flatnonzero(diagnosis.unfound)
    order = np.argsort(
        np.concatenate([judged.image, detections.image[left_out], objects.image[unfound]]), kind="stable"
    )

    def column(of_judged: np.ndarray, of_left_out: Any, of_unfound: Any) -> np.ndarray:
        parts = np.broadcast_to(of_left_out, len(left_out)), np.broadcast_to(of_unfound, len(unfound))
        return np.concatenate([of_judged, *parts])[order]

    def own(of_detections: np.ndarray, of_objects: np.ndarray) -> np.ndarray:
        return column(of_detections[judged.row], of_detections[left_out], of_objects[unfound])

    image, label = own(detections.image, objects.image), own(detections.label, objects.label)
    outcome = column(np.select([judged.hit, judged.false], [TRUE, FALSE], IGNORED), IGNORED, UNFOUND)
    detection, thing = column(judged.row, left_out, -1), column(judged.object, -1, unfound)
    nearest, object_ids = column(diagnosis.nearest, -1, -1), _ids(objects)
    error = column(diagnosis.kind, NO_ERROR, np.where(diagnosis.missed[unfound], MISSED, NO_ERROR))
    columns = {
        "image_id": _picked(findings.image_ids, image),
        "class_id": _picked(findings.class_ids, label),
        "outcome": _picked(OUTCOMES, outcome),
        "error": _picked(KINDS, error),
        "detection_id": _picked(_ids(detections), detection),
        "score": finite_or_none(np.append(detections.score, np.nan)[detection]),
        "object_id": _picked(object_ids, thing),
        "overlap": finite_or_none(column(np.where(judged.object < 0, np.nan, judged.overlap), np.nan, np.nan)),
        "nearest_id": _picked(object_ids, nearest),
        "nearest_class_id": _picked(findings.class_ids, np.append(objects.label, -1)[nearest]),
        "nearest_overlap": finite_or_none(np.where(nearest < 0, np.nan, column(diagnosis.nearest_overlap, 0, 0))),
    }
    if brief:
        return columns
    names = {"file_name": _picked(findings.file_names, image), "class_name": _picked(findings.class_names, label)}
    boxes = {name: finite_or_none(own(detections.box[:, side], objects.box[:, side])) for side, name in enumerate(BOX)}
    return columns | names | boxes


def _ids(columns: RecordColumns) -> list[Any]:
    return list(range(len(columns.image))) if columns.id is None else columns.id.tolist()


def _picked(values: Sequence[Any], positions: np.ndarray) -> list[Any]:
    """None for the position -1."""
    return np.array([*values, None], object)[positions].tolist()
