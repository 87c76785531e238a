"""A benchmark's rules, as one value. A new benchmark is a new `Rules`, with functions for where it departs."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core import accumulate, greedy
from keras_coco_metrics.core.defaults import AREA_RANGES
from keras_coco_metrics.core.geometries.geometry import Geometry


class Figure(NamedTuple):
    """One summary number: mean precision or recall over the classes that have objects in an area range."""

    key: str
    measure: str  # "AP" or "AR"
    iou: float | None  # None for the mean over all thresholds
    area: str
    cap: int


class Roles(NamedTuple):
    """The three ways in which an object can be special. Every field is `[objects]` bool."""

    ignored: tf.Tensor  # it need not be found, and a detection of it is no false positive
    reusable: tf.Tensor  # any number of detections can match it
    covers: tf.Tensor  # overlap with it is taken over the detection's own area, instead of the union


@dataclasses.dataclass(frozen=True)
class Rules:
    # From the objects' crowd flags.
    roles: Callable[[tf.Tensor], Roles]
    # From labels, a number that is equal for the detections of an image that share a cap. Padding stays -1.
    cap_group: Callable[[tf.Tensor], tf.Tensor]
    # Which object each detection takes.
    choose: greedy.Chooser
    # How precision is integrated over recall.
    average_precision: accumulate.Integrator
    # The summary, from the geometry, the names of the area ranges and the caps.
    figures: Callable[[Geometry, Sequence[str], Sequence[int]], tuple[Figure, ...]]


def _crowds_in_every_role(crowd: tf.Tensor) -> Roles:
    return Roles(ignored=crowd, reusable=crowd, covers=crowd)


def _each_class(label: tf.Tensor) -> tf.Tensor:
    return label


def _coco_figures(geometry: Geometry, areas: Sequence[str], caps: Sequence[int]) -> tuple[Figure, ...]:
    """The figures of pycocotools' summary, in its order."""
    cap = caps[-1]

    def by_threshold(measure: str) -> list[Figure]:
        return [Figure(measure + end, measure, iou, "all", cap) for end, iou in (("", None), ("50", 0.5), ("75", 0.75))]

    def by_size(measure: str) -> list[Figure]:
        ends = {area: area[0] if area in AREA_RANGES else f"_{area}" for area in areas[1:]}
        return [Figure(measure + end, measure, None, area, cap) for area, end in ends.items()]

    by_cap = [Figure(f"AR{limit}", "AR", None, "all", limit) for limit in caps]
    recalls = [*by_cap[:-1], *by_threshold("AR")] if geometry.recall_by_threshold else by_cap
    figures = (*by_threshold("AP"), *by_size("AP"), *recalls, *by_size("AR"))
    if len({figure.key for figure in figures}) < len(figures):
        raise ValueError(f"For {geometry.name}, only the largest of `max_detections` can be 50 or 75. Received: {caps}")
    return figures


COCO = Rules(_crowds_in_every_role, _each_class, greedy.settle, accumulate.mean_at_recall_thresholds, _coco_figures)
