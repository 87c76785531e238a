"""A report as HTML: self-contained pages, and a shorter view for notebooks. The markup is in `templates/`."""

import base64
import gzip
import json
from typing import Any

import jinja2
import numpy as np

from keras_coco_metrics.formats.writing import StrPath
from keras_coco_metrics.reporting import export, gallery, steps, text
from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.calibration import why_not_probabilities
from keras_coco_metrics.reporting.changes import Changes, signed
from keras_coco_metrics.reporting.errors import KINDS, MEANINGS
from keras_coco_metrics.reporting.pictures import picture_folder, pictures_of
from keras_coco_metrics.reporting.scenes import Scenes

STRICT_IOU = 0.75
PAGE_BYTES = 9_500_000  # examples and their pictures are added while the page stays below this
SCENE_SHARE = 0.6  # of the room for those, if there are pictures
CHANGED_CLASSES, CHANGED_IMAGES = 20, 8

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS = text.cell, text.printable, text.iou_label, text.cap_label, text.usual_overlap, text.gain_name
TEMPLATES.filters.update({shown.__name__: shown for shown in (*_FILTERS, signed)})


def notebook_view(report: Analyses) -> str:
    rows = [report.per_class[label] for label in text.commonest(report.per_class, text.OVERVIEW_CLASSES)]
    return TEMPLATES.get_template("notebook.html").render(report=report, rows=rows)


def whole_page(report: Analyses, image_dir: StrPath | None, resamples: int, seed: int) -> str:
    folder, counter = picture_folder(report, image_dir), report.counter()
    best = [steps.best_threshold(ranking) for ranking in (*counter.classes, counter.overall)]
    ious = [report.default_iou]
    if report.has_iou(STRICT_IOU) and report.counter(STRICT_IOU) is not counter:
        ious.append(STRICT_IOU)
    levels, has_every_score = steps.levels_for(
        np.concatenate([report.counter(iou).outcomes.score for iou in ious]), best
    )
    no_calibration = why_not_probabilities(counter.overall)
    # A list with an entry for each class has a last one for all together.
    class_ids = [*(row["id"] for row in report.per_class), None]
    data = {
        "objects": [*report.findings.class_objects.tolist(), int(report.findings.class_objects.sum())],
        "best": best,
        "ious": ious,
        "levels": levels.tolist(),
        "hasEveryScore": has_every_score,
        "tables": steps.count_tables(report, ious, levels),
        "calibration": None if no_calibration else [report.calibration(each).to_dict() for each in class_ids],
        "errors": _errors(report) if report.has_evidence else None,
    }
    context = {
        "report": report,
        "rows": export.class_rows(report),
        "best": best,
        "intervals": report.interval(resamples, seed) if report.has_evidence and resamples else {},
        "resamples": resamples,
        "best_f1_line": text.best_f1_line(report),
        "meanings": MEANINGS,
        "no_calibration": no_calibration,
        "data": _packed(data),
    }
    template, scenes = TEMPLATES.get_template("page.html"), list[dict[str, Any]]()
    if not report.has_evidence:
        return template.render(context, scenes=_packed(_vocabulary(report, None)), pictures=[])

    room = PAGE_BYTES - len(template.render(context, scenes="", pictures=[]).encode(errors="replace"))
    maker, spent = Scenes(report, levels), 0
    for image in gallery.examples(report):
        scenes.append(maker.of(image))
        if (spent := spent + len(_packed(scenes[-1]))) > room * (SCENE_SHARE if folder else 0.9):
            break
    packed = _packed(_vocabulary(report, maker) | {"scenes": scenes})
    pictures = pictures_of(report, [scene["image"] for scene in scenes], folder, room - len(packed) - 60 * len(scenes))
    return template.render(context, scenes=packed, pictures=pictures)


def comparison_page(changes: Changes, names: dict[str, str], notes: list[str], image_dir: StrPath | None) -> str:
    folder, changed = picture_folder(changes.a, image_dir), changes.changed_images[:CHANGED_IMAGES]
    sides = []
    for report, images in zip((changes.a, changes.b), changed.T.tolist(), strict=False):
        score = steps.best_threshold(report.counter().overall)
        maker = Scenes(report, np.array([] if score is None else [score]))
        sides.append({"score": score, "scenes": list(map(maker.of, images))})
    return TEMPLATES.get_template("comparison.html").render(
        changes=changes,
        names=names,
        notes=notes,
        figures=changes.figure_rows(),
        classes=changes.changed_classes(CHANGED_CLASSES),
        scenes=_packed(_vocabulary(changes.a, maker) | {"sides": sides}),
        pictures=pictures_of(changes.a, changed[:, 0].tolist(), folder, PAGE_BYTES / 2),
    )


def _errors(report: Analyses) -> list[dict[str, list[float]]]:
    return [
        {key: [*(row[key] for row in kind.per_class), getattr(kind, key)] for key in ("count", "ap_gain")}
        for kind in report.errors().values()
    ]


def _vocabulary(report: Analyses, maker: Scenes | None) -> dict[str, Any]:
    return {
        "names": [text.printable(name) for name in report.findings.class_names],
        "overlapName": report.findings.overlap_name,
        "iou": report.default_iou,
        "kinds": KINDS,
        "limbs": maker.limbs() if maker else [],
    }


def _packed(data: Any) -> str:
    encoded = json.dumps(data, allow_nan=False, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(encoded, compresslevel=5, mtime=0)).decode()
