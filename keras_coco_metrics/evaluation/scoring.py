"""Scores columns, whichever reader or model they came from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_coco_metrics.core import counting
from keras_coco_metrics.core.counting import CONFUSION_IOU, TallyOptions
from keras_coco_metrics.core.lanes import ResultTables
from keras_coco_metrics.core.partners import verdicts
from keras_coco_metrics.core.rules import IMAGE
from keras_coco_metrics.core.settings import MAX_CLASSES, Settings
from keras_coco_metrics.core.summarize import Summary, summary_function
from keras_coco_metrics.core.tables import match_tables, result_tables
from keras_coco_metrics.core.tally import Tally, merge
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.evaluation.chunks import chunks
from keras_coco_metrics.evaluation.warming import count_in_files
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.formats.selection import best_of_each_image, select
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Confusions, Scene
from keras_coco_metrics.reporting.notes import notes_on
from keras_coco_metrics.reporting.report import Report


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
        tables, tally = result_tables(settings, figures), _tally(truth, detections, settings, confusion=False)
        summary = Summary(*summary_function(settings.rules, tables)(tally))
        notes = [*notes, *_departures(settings), *notes_on(tally, settings).values()]
        findings = TallyViews(tally, settings, tables).findings(figures, summary, truth.category_names, notes)
    return Report(
        dataclasses.replace(
            findings,
            class_ids=truth.category_ids,
            image_ids=truth.images.ids,
            image_dir=truth.image_dir,
            confusions=functools.partial(_confusions, truth, detections, settings, tables),
            scene=functools.partial(scene_of, truth, detections, settings, truth.images.ids),
        )
    )


def _tally(truth: GroundTruth, detections: DetectionColumns, settings: Settings, confusion: bool) -> Tally:
    options, tables = TallyOptions(settings.rules, precision=True, confusion=confusion), match_tables(settings)
    least = min(*settings.iou_thresholds, CONFUSION_IOU if confusion else 1)
    each = chunks(truth, detections, settings, min_overlap=least, across_classes=confusion)
    return merge(counting.empty(settings, options), *(count_in_files(batch, tables, options) for batch in each))


def _confusions(
    truth: GroundTruth, detections: DetectionColumns, settings: Settings, tables: ResultTables
) -> Confusions:
    with on_cpu():
        return TallyViews(_tally(truth, detections, settings, confusion=True), settings, tables).confusions()


def _departures(settings: Settings) -> list[str]:
    cap, usual = settings.max_detections[-1], settings.geometry.caps[-1]
    if settings.rules.only_cap is None and usual == 100 != cap:
        return [f"AP uses the largest cap, {cap}. pycocotools always takes AP at a cap of 100, or prints -1."]
    return []


def scene_of(
    truth: GroundTruth, detections: DetectionColumns, settings: Settings, ids: Sequence[Any], image: int, threshold: int
) -> Scene:
    """Matches the one image again that has this position among `ids`. Its rows stay in file order, without padding."""
    truth, detections = select(truth, detections, image_ids=[ids[image]])
    iou, objects, (height, width) = settings.iou_thresholds[threshold], truth.objects, truth.images.sizes[0].tolist()
    with on_cpu():
        (batch,) = chunks(truth, detections, settings, min_overlap=iou, across_classes=False)
        matches = map(np.asarray, verdicts(batch, iou, match_tables(settings), settings.rules))
    drawn = objects.box, objects.label, objects.crowd, detections.box, detections.label, detections.score
    scene = Scene(truth.images.file_names[0], (height, width), *drawn, *matches)
    return scene._replace(object_corners=objects.corners, detection_corners=detections.corners)
