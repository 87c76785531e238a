"""A table with a row for each detection, and for each object that none took."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_coco_metrics.formats.columns import RecordColumns
from keras_coco_metrics.reporting.errors import KINDS, MISSED, NO_ERROR, Diagnosis
from keras_coco_metrics.reporting.findings import Findings, Originals

OUTCOMES = ("true_positive", "false_positive", "ignored", "missed")
TRUE, FALSE, IGNORED, UNFOUND = range(len(OUTCOMES))
BOX = ("x", "y", "width", "height")


def match_columns(diagnosis: Diagnosis, records: Originals, findings: Findings) -> dict[str, list[Any]]:
    """Image after image: its detections, best first, then those beyond the cap, and then its unfound objects."""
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
    return {
        "image_id": _picked(findings.image_ids, image),
        "file_name": _picked(findings.file_names, image),
        "outcome": _picked(OUTCOMES, outcome),
        "error": _picked(
            KINDS, column(diagnosis.kind, NO_ERROR, np.where(diagnosis.missed[unfound], MISSED, NO_ERROR))
        ),
        "class_id": _picked(findings.class_ids, label),
        "class_name": _picked(findings.class_names, label),
        "detection_id": _picked(_ids(detections), detection),
        "score": _finite(np.append(detections.score, np.nan)[detection]),
        "object_id": _picked(object_ids, thing),
        "overlap": _finite(column(np.where(judged.object < 0, np.nan, judged.overlap), np.nan, np.nan)),
        "nearest_id": _picked(object_ids, nearest),
        "nearest_class_id": _picked(findings.class_ids, np.append(objects.label, -1)[nearest]),
        "nearest_overlap": _finite(np.where(nearest < 0, np.nan, column(diagnosis.nearest_overlap, 0, 0))),
        **{name: _finite(own(detections.box[:, side], objects.box[:, side])) for side, name in enumerate(BOX)},
    }


def _ids(columns: RecordColumns) -> list[Any]:
    return list(range(len(columns.image))) if columns.id is None else columns.id.tolist()


def _picked(values: Sequence[Any], positions: np.ndarray) -> list[Any]:
    """None for the position -1."""
    return np.array([*values, None], object)[positions].tolist()


def _finite(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
