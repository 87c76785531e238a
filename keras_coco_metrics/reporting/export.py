"""A report as plain rows and documents, and those as JSON and CSV."""

import csv
import functools
import io
import json
from typing import Any

from keras_coco_metrics.reporting.analyses import Analyses, Row, rows
from keras_coco_metrics.reporting.calibration import why_not_probabilities
from keras_coco_metrics.reporting.text import printable


def class_rows(report: Analyses, score: float | None = None, iou: float | None = None) -> list[Row]:
    """Each class's figures, its counts at `score`, and its own best F1."""
    best = report.best_f1_per_class(iou).to_dict()
    counts = rows({**report.counts_per_class(score, iou).to_dict(), "best_f1": best["f1"], "best_score": best["score"]})
    return [figures | more for figures, more in zip(report.per_class, counts, strict=True)]


def image_rows(report: Analyses, score: float | None = None, iou: float | None = None) -> list[Row]:
    counts = report.counts_per_image(score, iou).to_dict()
    objects, names = report.findings.image_objects.tolist(), report.findings.file_names
    return rows({"image_id": report.image_ids, "objects": objects, **counts, "file_name": names})


def brief_document(report: Analyses) -> dict[str, Any]:
    return {
        "iou_type": report.findings.iou_type,
        "rules": report.findings.rules,
        "summary": dict(report.summary),
        "per_class": [dict(row) for row in report.per_class],
        "notes": report.notes,
    }


def errors_document(report: Analyses) -> dict[str, Any]:
    return {name: vars(kind) for name, kind in report.errors().items()}


def interval_document(report: Analyses, resamples: int, seed: int) -> dict[str, Any]:
    return {key: each.to_dict() for key, each in report.interval(resamples, seed).items()}


def full_document(report: Analyses, resamples: int, seed: int) -> dict[str, Any]:
    """Adds the analyses, at the default IoU threshold and score. One that cannot be had is None."""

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
        "inputs": dict(report.findings.inputs),
        "calibration": None if why_not_probabilities(report.counter().overall) else report.calibration().to_dict(),
        "errors": errors_document(report) if report.has_evidence else None,
        "interval": interval_document(report, resamples, seed) if report.has_evidence and resamples else None,
        "matches": report.match_columns(brief=True) if report.has_evidence else None,
    }


def to_json(document: dict[str, Any]) -> str:
    return json.dumps(document, allow_nan=False) + "\n"


def to_csv(table: list[Row]) -> str:
    return columns_to_csv({key: [row[key] for row in table] for key in (table[0] if table else ())})


def columns_to_csv(columns: dict[str, list[Any]]) -> str:
    output, inert = io.StringIO(), functools.cache(_inert)
    writer = csv.writer(output)
    writer.writerow(columns)
    cells = ([inert(value) if isinstance(value, str) else value for value in column] for column in columns.values())
    writer.writerows(zip(*cells, strict=True))
    return output.getvalue()


def _inert(name: str) -> str:
    """Spreadsheets run a cell that starts like a formula, and read one that starts with an apostrophe as text."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
