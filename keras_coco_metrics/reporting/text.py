"""A report as text for a terminal."""

import decimal
import itertools
import re
import unicodedata
from typing import Any

from keras_coco_metrics.core.defaults import NO_CAP
from keras_coco_metrics.reporting.analyses import Analyses, rows
from keras_coco_metrics.reporting.counts import UNDEFINED
from keras_coco_metrics.reporting.errors import MEANINGS
from keras_coco_metrics.reporting.findings import Findings, SummaryLine

OVERVIEW_CLASSES = 100
LEFT_ALIGNED = {"name", "file_name", "figure", "error", "meaning", "scores"}
MEASURE_TITLES = {"AP": "Average Precision", "AR": "Average Recall"}
# Control characters, line separators, overrides of the writing direction, and halves of surrogate pairs.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out the characters that would drive a terminal instead of showing on it."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def cell(value: Any) -> str:
    """One value of a table, with a dash for a figure that is undefined."""
    if value is None or (isinstance(value, float) and value == UNDEFINED):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else printable(str(value))


def threshold(score: float, digits: int = 4) -> str:
    """A score rounded down so that a threshold copied from the text keeps the same hits."""
    return f"{decimal.Context(prec=digits, rounding=decimal.ROUND_FLOOR).create_decimal(str(score)):g}"


def iou_label(figure: SummaryLine, findings: Findings) -> str:
    return _iou_label(figure.iou, findings.iou_thresholds)


def _iou_label(iou: float | None, thresholds: Any) -> str:
    return f"{thresholds[0]:.2f}:{thresholds[-1]:.2f}" if iou is None else f"{iou:.2f}"


def cap_label(cap: int) -> str:
    return "all" if cap == NO_CAP else str(cap)


def summary_line(
    measure: str, iou: float | None, area: str, cap: int, value: float, thresholds: Any, classes: str = ""
) -> str:
    """One line as pycocotools prints it."""
    return (
        f" {MEASURE_TITLES[measure]:<18} ({measure}) @[ IoU={_iou_label(iou, thresholds):<9}"
        f" | area={printable(area):>6} | maxDets={cap_label(cap):>3}{classes} ] = {value:.3f}"
    )


def summary_lines(findings: Findings) -> str:
    by_frequency = any(figure.frequency for figure in findings.figures)

    def line(figure: SummaryLine) -> str:
        classes = f" | classes={figure.frequency or 'all':>8}" * by_frequency
        where = figure.measure, figure.iou, figure.area, figure.cap
        return summary_line(*where, figure.value, findings.iou_thresholds, classes)

    return "\n".join(map(line, findings.figures))


def commonest(per_class: list[dict[str, Any]], limit: int | None) -> list[int]:
    """The positions of the `limit` classes with the most objects, in their usual order."""
    by_objects = sorted(range(len(per_class)), key=lambda label: -per_class[label]["objects"])
    return sorted(by_objects[:limit])


def table(rows: list[dict[str, Any]]) -> str:
    """With the keys as headings."""
    keys = rows[0] if rows else ()
    columns = [_aligned([cell(key), *(cell(row[key]) for row in rows)], left=key in LEFT_ALIGNED) for key in keys]
    return "\n".join(" " + "  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def class_table(per_class: list[dict[str, Any]], limit: int | None) -> str:
    shown = [per_class[label] for label in commonest(per_class, limit)]
    lines = [table(shown)] if shown else []
    if len(shown) < len(per_class):
        lines.append(f" The {len(shown)} commonest of {len(per_class):,} classes. `class_table()` lists them all.")
    return "\n".join(lines)


def usual_overlap(report: Analyses) -> str:
    return f"{report.findings.overlap_name} {report.default_iou:.2f}"


def gain_name(report: Analyses) -> str:
    return f"AP{100 * report.default_iou:.4g} gain"


def error_table(report: Analyses) -> str:
    kinds = [
        {"error": name, "count": kind.count, gain_name(report): kind.ap_gain, "meaning": MEANINGS[name]}
        for name, kind in report.errors().items()
    ]
    return f" Errors at {usual_overlap(report)} among all detections, and what fixing each would gain:\n{table(kinds)}"


def calibration_table(report: Analyses) -> str:
    found = report.calibration()
    if found.ece == UNDEFINED:
        return " There are no detections to calibrate."
    spans = [f"{low:.1f} to {high:.1f}" for low, high in itertools.pairwise(found.edges)]
    columns = {name: getattr(found, name).tolist() for name in ("detections", "mean_score", "precision")}
    title = f"The expected calibration error at {usual_overlap(report)} is {cell(found.ece)}"
    return f" {title}:\n{table(rows({'scores': spans} | columns))}"


def interval_table(report: Analyses, resamples: int, seed: int) -> str:
    figures = [{"figure": key, **each.to_dict()} for key, each in report.interval(resamples, seed).items()]
    return f" 95% intervals, from {resamples:,} resamples of the images:\n{table(figures)}"


def best_f1_line(report: Analyses) -> str:
    best = report.best_f1()
    if not best.true_positives:
        return f"No detection matches an object at {usual_overlap(report)}."
    return (
        f"Best F1 at {usual_overlap(report)} is {best.f1:.3f}, from score {threshold(best.score)} up:"
        f" precision {best.precision:.3f}, recall {best.recall:.3f}."
    )


def overview(report: Analyses) -> str:
    notes = "\n".join(f" Note: {printable(note)}" for note in report.notes)
    classes = class_table(report.per_class, OVERVIEW_CLASSES)
    parts = [summary_lines(report.findings), classes, f" {best_f1_line(report)}", notes]
    return "\n\n".join(part for part in parts if part)


def _aligned(cells: list[str], left: bool) -> list[str]:
    widths = [_width(text) for text in cells]
    widest = max(widths)
    gaps = [" " * (widest - width) for width in widths]
    return [text + gap if left else gap + text for text, gap in zip(cells, gaps, strict=True)]


def _width(text: str) -> int:
    """Terminal columns: two for a wide East Asian character, none for a combining accent."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))
