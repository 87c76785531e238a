"""The rules of COCO, LVIS and Pascal VOC. A new benchmark is one more value, with functions for where it departs."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import accumulate, greedy
from keras_coco_metrics.core.defaults import AREA_RANGES, FREQUENCIES, NO_CAP
from keras_coco_metrics.core.rules import CLASS, IMAGE, Figure, Grid, Roles, Rules


def _crowds_in_every_role(crowd: tf.Tensor) -> Roles:
    return Roles(ignored=crowd, reusable=crowd, covers=crowd)


def _only_ignored(crowd: tf.Tensor) -> Roles:
    return Roles(ignored=crowd, reusable=tf.zeros_like(crowd), covers=tf.zeros_like(crowd))


def _by_threshold(measure: str, grid: Grid) -> list[Figure]:
    ends = {"": None, "50": 0.5, "75": 0.75}
    return [Figure(measure + end, measure, iou, "all", grid.caps[-1]) for end, iou in ends.items()]


def _by_size(measure: str, grid: Grid) -> list[Figure]:
    ends = {area: area[0] if area in AREA_RANGES else f"_{area}" for area in grid.areas[1:]}
    return [Figure(measure + end, measure, None, area, grid.caps[-1]) for area, end in ends.items()]


def _by_cap(grid: Grid) -> list[Figure]:
    return [Figure(f"AR{cap}", "AR", None, "all", cap) for cap in grid.caps]


def _coco_figures(grid: Grid) -> tuple[Figure, ...]:
    """Those of pycocotools' summary, in its order."""
    recalls = [*_by_cap(grid)[:-1], *_by_threshold("AR", grid)] if grid.geometry.recall_by_threshold else _by_cap(grid)
    figures = (*_by_threshold("AP", grid), *_by_size("AP", grid), *recalls, *_by_size("AR", grid))
    if len({figure.key for figure in figures}) < len(figures):
        raise ValueError(
            f"For {grid.geometry.name}, only the largest of `max_detections` can be 50 or 75. Received: {grid.caps}"
        )
    return figures


def _lvis_figures(grid: Grid) -> tuple[Figure, ...]:
    by_frequency = [Figure(f"AP{name[0]}", "AP", None, "all", grid.caps[-1], name) for name in FREQUENCIES]
    return (*_by_threshold("AP", grid), *_by_size("AP", grid), *by_frequency, *_by_cap(grid), *_by_size("AR", grid))


def _voc_figures(grid: Grid) -> tuple[Figure, ...]:
    iou = grid.iou_thresholds[0] if len(grid.iou_thresholds) == 1 else None
    each = ([Figure(measure, measure, iou, "all", grid.caps[-1]), *_by_size(measure, grid)] for measure in ("AP", "AR"))
    return tuple(figure._replace(iou=iou) for figures in each for figure in figures)


COCO = Rules("coco", "COCO", _crowds_in_every_role, greedy.settle, accumulate.mean_at_recall_thresholds, _coco_figures)
LVIS = Rules(
    *("lvis", "LVIS", _only_ignored, greedy.settle, accumulate.mean_at_recall_thresholds, _lvis_figures),
    cap_scope=IMAGE,
    federated=True,
    iou_types=("bbox", "segm"),
    only_cap=300,
)
LVIS_FIXED = replace(LVIS, name="lvis_fixed", title="LVIS fixed AP", cap_scope=CLASS, only_cap=10_000)
VOC = Rules(
    *("voc", "Pascal VOC", _only_ignored, greedy.settle_on_best_overlap, accumulate.area_under_envelope, _voc_figures),
    iou_types=("bbox", "segm", "rotated"),
    crowd_name="difficult",
    iou_thresholds=(0.5,),
    area_names=("all",),
    only_cap=NO_CAP,
)
VOC07 = replace(
    VOC,
    name="voc07",
    title="Pascal VOC 2007",
    average_precision=accumulate.mean_at_recall_thresholds,
    recall_thresholds=tuple(np.linspace(0, 1, 11)),
)
_BY_NAME = {rules.name: rules for rules in (COCO, LVIS, LVIS_FIXED, VOC, VOC07)}


def rules_named(name: str, iou_type: str) -> Rules:
    if not isinstance(name, str) or name not in _BY_NAME:
        raise ValueError(f"`rules` must be one of {', '.join(_BY_NAME)}. Received: {name!r}")
    rules = _BY_NAME[name]
    if rules.iou_types is not None and iou_type not in rules.iou_types:
        raise ValueError(
            f"Under rules={name!r}, `iou_type` must be one of {', '.join(rules.iou_types)}. Received: {iou_type!r}"
        )
    return rules
