"""Scores columns, whichever reader or model they came from."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from keras_coco_metrics.core import counting
from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.counting import TallyOptions
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.rules import IMAGE
from keras_coco_metrics.core.settings import MAX_CLASSES, Settings
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.summarize import Summary, summary_function
from keras_coco_metrics.core.survey import BACKGROUND_IOU, survey
from keras_coco_metrics.core.tables import match_tables, result_tables
from keras_coco_metrics.core.tally import Tally, merge
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.evaluation.chunks import chunks
from keras_coco_metrics.evaluation.evidence import LazyEvidence, Surveyed, SurveyPart, as_arrays
from keras_coco_metrics.evaluation.warming import warmed_on_batch
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.formats.selection import best_of_each_image, select
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Originals
from keras_coco_metrics.reporting.notes import notes_on
from keras_coco_metrics.reporting.report import Report

# The arguments of `settings_for`.
SETTINGS = ("rules", "iou_type", "iou_thresholds", "recall_thresholds", "area_ranges", "max_detections", "sigmas")


def settings_for(truth: GroundTruth, rules: str | None, **options: Any) -> Settings:
    """With the ground truth's own `rules`, unless others are named. The options are those of `Settings.build`."""
    settings = Settings.build([0], rules=truth.rules if rules is None else rules, **options)
    if settings.rules.federated and truth.lists is None:
        raise ValueError(
            f"rules={rules!r} needs LVIS's ground truth, whose images have `neg_category_ids` and "
            "`not_exhaustive_category_ids`. This has neither."
        )
    return settings


def score_selection(
    truth: GroundTruth, detections: DetectionColumns, settings: Settings, notes: list[str], **chosen: Any
) -> Report:
    """Scores what `select` keeps."""
    if settings.rules.federated and chosen["class_agnostic"]:
        raise ValueError(
            "`class_agnostic` (--class-agnostic) cannot go with LVIS's rules, which depend on each detection's class. "
            'Add `rules="coco"` (--rules coco).'
        )
    if settings.rules.cap_scope == IMAGE and chosen["category_ids"] is not None:
        detections = best_of_each_image(detections, settings.max_detections[-1])  # the other classes share that cap
    return score(*select(truth, detections, **chosen), settings, notes)


def score(truth: GroundTruth, detections: DetectionColumns, settings: Settings, notes: list[str]) -> Report:
    """The classes are those of `truth`, whatever `settings` has."""
    if not 0 < len(truth.category_ids) <= MAX_CLASSES:
        raise ValueError(
            f"The ground truth must list 1 to {MAX_CLASSES:,} `categories`. It has {len(truth.category_ids):,}."
        )
    settings = dataclasses.replace(settings, class_ids=tuple(range(len(truth.category_ids))))
    figures = settings.summary_figures()
    with on_cpu():
        tables, tally = result_tables(settings, figures), _tally(truth, detections, settings)
        summary = Summary(*summary_function(settings.rules, tables)(tally))
        notes = [*notes, *_departures(settings), *notes_on(tally, settings).values()]
        views = TallyViews(tally, settings, tables)
        findings = views.findings(figures, summary, truth.category_names, notes)
    evidence = LazyEvidence(_evidence, truth, detections, views)
    return Report(
        dataclasses.replace(
            findings,
            class_ids=truth.category_ids,
            image_ids=truth.images.ids,
            file_names=truth.images.file_names,
            image_dir=truth.image_dir,
            apply_exif=truth.follows_exif or None,
            confusions=evidence.confusions,
            evidence=evidence,
        )
    )


def with_inputs(report: Report, inputs: Mapping[str, Any], **more: Any) -> Report:
    """Names the paths, models and loaded data that a report is of. `more` replaces other fields of its findings."""
    names = {title: _name_of(source) for title, source in inputs.items()}
    return Report(dataclasses.replace(report.findings, inputs=names, **more))


def _name_of(source: Any) -> str:
    """Reports get passed on, so an absolute path or an address keeps only its last folder, unless that is a home."""
    if isinstance(source, str | os.PathLike):
        given = os.fsdecode(source)
        if not os.path.isabs(given) and "://" not in given:
            return given
        path = PurePath(given.split("://")[-1].partition("?")[0])
        is_private = len(path.parts) < 3 or str(path.parent) == os.path.expanduser("~")
        return path.name if is_private else f"{path.parent.name}/{path.name}"
    name = getattr(source, "name", None) or getattr(source, "__name__", None)
    return name if isinstance(name, str) else f"{type(source).__name__} in memory"


def _tally(truth: GroundTruth, detections: DetectionColumns, settings: Settings) -> Tally:
    options, tables = TallyOptions(settings.rules, precision=True), match_tables(settings)
    each = chunks(truth, detections, settings, min_overlap=min(settings.iou_thresholds), across_classes=False)
    tallies = (warmed_on_batch(_count, options, tables, chunk.batch) for chunk in each)
    return merge(counting.empty(settings, options), *tallies)


def _count(options: TallyOptions, tables: MatchTables, batch: Batch) -> Tally:
    return counting.count(batch, tables, options, DYNAMIC)


def _evidence(truth: GroundTruth, detections: DetectionColumns, views: TallyViews) -> Surveyed:
    settings, sizes, parts = views.settings, truth.images.sizes, []
    with on_cpu():
        tables, least = match_tables(settings), min(*settings.iou_thresholds, BACKGROUND_IOU)
        for batch, object_rows, detection_rows in chunks(truth, detections, settings, least, across_classes=True):
            found = as_arrays(warmed_on_batch(survey, settings.rules, tables, batch))
            parts.append(SurveyPart(object_rows, found.objects, detection_rows[found.source], found.pairs))
    grids = np.column_stack([sizes, np.ones(len(sizes))])
    return Surveyed(Originals(truth.objects, detections, sizes, grids, truth.skeleton), parts, views)


def _departures(settings: Settings) -> list[str]:
    cap, usual = settings.max_detections[-1], settings.geometry.caps[-1]
    if settings.rules.only_cap is None and usual == 100 != cap:
        return [f"AP uses the largest cap, {cap}. pycocotools always takes AP at a cap of 100, or prints -1."]
    return []
