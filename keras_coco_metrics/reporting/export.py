"""A report as plain rows and documents, and those as JSON and CSV."""

import csv
import io
import json
from typing import Any

from keras_coco_metrics.reporting.analyses import Analyses, Row, rows
from keras_coco_metrics.reporting.text import printable


def class_rows(report: Analyses, score: float | None = None, iou: float | None = None) -> list[Row]:
    """Each class's figures, its counts at `score`, and its own best F1."""
    best = report.best_f1_per_class(iou).to_dict()
    counts = rows({**report.counts_per_class(score, iou).to_dict(), "best_f1": best["f1"], "best_score": best["score"]})
    return [figures | more for figures, more in zip(report.per_class, counts, strict=True)]


def image_rows(report: Analyses, score: float | None = None, iou: float | None = None) -> list[Row]:
    counts = report.counts_per_image(score, iou).to_dict()
    return rows({"image_id": report.image_ids, "objects": report.findings.image_objects.tolist(), **counts})


def brief_document(report: Analyses) -> dict[str, Any]:
    return {
        "iou_type": report.findings.iou_type,
        "rules": report.findings.rules,
        "summary": dict(report.summary),
        "per_class": [dict(row) for row in report.per_class],
        "notes": report.notes,
    }


def full_document(report: Analyses) -> dict[str, Any]:
    """Adds the analyses, at the default IoU threshold and score."""

    def curve(class_id: int | None) -> dict[str, Any]:
        points = report.curve(class_id)
        lists = {name: getattr(points, name).tolist() for name in ("score", "precision", "recall")}
        return {"class_id": class_id, **lists}

    confusion = None
    if report.findings.confusions is not None:
        matrix = report.confusion_matrix()
        confusion = {"iou": float(matrix.iou), "names": matrix.names, "cells": matrix.cells.tolist()}
    return brief_document(report) | {
        "per_class": class_rows(report),
        "iou": report.default_iou,
        "counts": report.counts().to_dict(),
        "per_image": image_rows(report),
        "worst_images": report.worst_images(),
        "curves": [curve(None), *(curve(row["id"]) for row in report.per_class)],
        "confusion_matrix": confusion,
    }


def to_json(document: dict[str, Any]) -> str:
    return json.dumps(document, allow_nan=False) + "\n"


def to_csv(table: list[Row]) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerows(row.keys() for row in table[:1])
    writer.writerows([_inert(value) if isinstance(value, str) else value for value in row.values()] for row in table)
    return output.getvalue()


def _inert(name: str) -> str:
    """Spreadsheets run a cell that starts like a formula, and read one that starts with an apostrophe as text."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
