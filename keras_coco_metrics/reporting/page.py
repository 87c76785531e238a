"""A report as HTML: a self-contained page, and a shorter view for notebooks. The markup is in `templates/`."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from keras_coco_metrics.formats.writing import StrPath
from keras_coco_metrics.reporting import export, text
from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.counts import Counts

STRICT_IOU = 0.75
MOST_POINTS = 120

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    {shown.__name__: shown for shown in (text.cell, text.printable, text.threshold, text.iou_label, text.cap_label)}
)


def notebook_view(report: Analyses) -> str:
    rows = [report.per_class[label] for label in text.commonest(report.per_class, text.OVERVIEW_CLASSES)]
    return TEMPLATES.get_template("notebook.html").render(report=report, rows=rows)


def whole_page(report: Analyses, image_dir: StrPath | None) -> str:
    from keras_coco_metrics.reporting import gallery

    folder = None if image_dir is None else Path(image_dir)
    if folder is not None and not folder.is_dir():
        raise NotADirectoryError(f"`image_dir` must be the folder that holds the images. Received: {str(folder)!r}")
    confusion = None if report.findings.confusions is None else report.confusion_matrix()
    return TEMPLATES.get_template("page.html").render(
        report=report,
        rows=export.class_rows(report),
        counts=report.counts().to_dict(),
        best_f1_line=text.best_f1_line(report),
        confusion=confusion,
        worst_images=gallery.worst_images(report, folder),
        data={
            "names": [text.printable(row["name"]) for row in report.per_class],
            "objects": report.findings.class_objects.tolist(),
            "curves": _curves(report),
            "confusion": confusion and confusion.cells.tolist(),
        },
    )


def _curves(report: Analyses) -> list[dict[str, Any]]:
    """At the default IoU threshold and a strict one, the curve of all classes together and of each."""
    ious = [report.default_iou]
    if report.has_iou(STRICT_IOU) and report.counter(STRICT_IOU) is not report.counter():
        ious.append(STRICT_IOU)
    return [
        {
            "iou": iou,
            "overall": _points(report.curve(iou=iou)),
            "classes": [_points(report.curve(row["id"], iou)) for row in report.per_class],
        }
        for iou in ious
    ]


def _points(curve: Counts) -> list[list[float]]:
    """Score, true and false positives of points spread evenly along the curve, the best F1 among them."""
    length = len(curve.score)
    if not length:
        return []
    spread = np.linspace(0, length - 1, min(length, MOST_POINTS)).round().astype(int)
    kept = curve[np.union1d(spread, [curve.f1.argmax()])]
    return [
        [float(text.threshold(score)), true, false]
        for score, true, false in zip(
            kept.score, kept.true_positives.tolist(), kept.false_positives.tolist(), strict=True
        )
    ]
