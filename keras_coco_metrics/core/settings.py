"""What is scored and how: the classes, geometry, rules, thresholds, area ranges and caps."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_coco_metrics.core.defaults import AREA_RANGES
from keras_coco_metrics.core.geometries.geometry import Geometry
from keras_coco_metrics.core.geometries.registry import geometry_named
from keras_coco_metrics.core.rule_sets import rules_named
from keras_coco_metrics.core.rules import Figure, Grid, Rules

MAX_CLASSES = 250_000
MAX_AREA_RANGES = 32
MAX_THRESHOLDS = 10_001


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked settings. Two evaluations can be merged exactly when theirs are equal."""

    class_ids: tuple[int, ...]  # ascending; a class's position here is its label
    geometry: Geometry
    rules: Rules
    iou_thresholds: tuple[float, ...]
    recall_thresholds: tuple[float, ...]  # ascending
    area_ranges: dict[str, tuple[float, float]]  # "all" comes first
    max_detections: tuple[int, ...]  # the caps, ascending

    @classmethod
    def build(
        cls,
        class_ids: Iterable[int],
        iou_type: str = "bbox",
        iou_thresholds: Iterable[float] | None = None,
        recall_thresholds: Iterable[float] | None = None,
        area_ranges: Mapping[str, Iterable[float]] | None = None,
        max_detections: int | Iterable[int] | None = None,
        sigmas: Iterable[float] | None = None,
        mask_threshold: float = 0.5,
        rules: str = "coco",
    ) -> "Settings":
        """Checks users' settings and fills in the benchmark's own for the rest."""
        geometry = _geometry(iou_type, sigmas, mask_threshold)
        own = rules_named(rules, iou_type)
        recalls = own.recall_thresholds if recall_thresholds is None else recall_thresholds
        return cls(
            _class_ids(class_ids),
            geometry,
            own,
            _thresholds("iou_thresholds", own.iou_thresholds if iou_thresholds is None else iou_thresholds),
            tuple(sorted(_thresholds("recall_thresholds", recalls))),
            _area_ranges(area_ranges, own.area_names or geometry.area_names),
            _caps(max_detections, geometry) if own.only_cap is None else _one_cap(max_detections, own),
        )

    def summary_figures(self) -> tuple[Figure, ...]:
        return self.rules.figures(Grid(self.geometry, self.iou_thresholds, list(self.area_ranges), self.max_detections))


def area_range(argument: str, bounds: Any) -> tuple[float, float]:
    allowed = "a pair (low, high) of areas in square pixels with 0 <= low <= high"
    values = _numbers(argument, bounds, allowed)
    if len(values) != 2 or not 0 <= values[0] <= values[1] or math.isinf(values[0]):
        raise _refusal(argument, allowed, bounds)
    return float(values[0]), float(values[1])


def positive_integer(argument: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value < 2**31:
        raise _refusal(argument, "a positive integer below 2**31", value)
    return int(value)


def _class_ids(given: Any) -> tuple[int, ...]:
    allowed = f"a sequence of 1 to {MAX_CLASSES:,} different non-negative integers, such as range(80)"
    ids = _numbers("class_ids", given, allowed, MAX_CLASSES)
    if not np.all((ids >= 0) & (ids < 2**53) & (ids == np.floor(ids))) or len(set(ids.tolist())) < len(ids):
        raise _refusal("class_ids", allowed, given)
    return tuple(sorted(ids.astype(np.int64).tolist()))


def _thresholds(argument: str, given: Any) -> tuple[float, ...]:
    allowed = f"a sequence of 1 to {MAX_THRESHOLDS:,} numbers from 0 to 1"
    values = _numbers(argument, given, allowed)
    if not np.all((values >= 0) & (values <= 1)):
        raise _refusal(argument, allowed, given)
    return tuple(values.tolist())


def _area_ranges(given: Any, usual: Iterable[str]) -> dict[str, tuple[float, float]]:
    if given is None:
        return {name: AREA_RANGES[name] for name in usual}
    if not isinstance(given, Mapping) or len(given) >= MAX_AREA_RANGES:
        raise _refusal(
            "area_ranges", f"a dict of fewer than {MAX_AREA_RANGES} names, each with a pair (low, high)", given
        )
    return {"all": AREA_RANGES["all"]} | {
        str(name): area_range(f"area_ranges[{name!r}]", given[name]) for name in given
    }


def _caps(given: Any, geometry: Geometry) -> tuple[int, ...]:
    """A single number replaces COCO's largest cap and keeps the smaller ones."""
    *smaller, largest = geometry.caps
    if isinstance(given, Iterable) and (caps := list(given)):
        return tuple(sorted({positive_integer("max_detections", cap) for cap in caps}))
    if given is not None:
        largest = positive_integer("max_detections", given)
    return (*(cap for cap in smaller if cap < largest), largest)


def _one_cap(given: Any, rules: Rules) -> tuple[int]:
    caps = list(given) if isinstance(given, Iterable) else [rules.only_cap if given is None else given]
    if len(caps) != 1:
        raise _refusal("max_detections", f"one number under rules={rules.name!r}", given)
    return (positive_integer("max_detections", caps[0]),)


def _geometry(iou_type: str, sigmas: Any, mask_threshold: Any) -> Geometry:
    usual = geometry_named(iou_type)
    if not isinstance(mask_threshold, int | float | np.floating) or not np.isfinite(mask_threshold):
        raise _refusal("mask_threshold", "a finite number", mask_threshold)
    sigmas = usual.sigmas if sigmas is None else _sigmas(sigmas, usual)
    return dataclasses.replace(usual, sigmas=sigmas, mask_threshold=float(mask_threshold))


def _sigmas(given: Any, usual: Geometry) -> tuple[float, ...]:
    if not usual.sigmas:
        raise _refusal("sigmas", f"left out unless `iou_type` is 'keypoints', and it is {usual.name!r}", given)
    allowed = "a sequence with one positive number for each keypoint"
    values = _numbers("sigmas", given, allowed)
    if not np.all((values > 0) & np.isfinite(values)):
        raise _refusal("sigmas", allowed, given)
    return tuple(values.tolist())


def _numbers(argument: str, given: Any, allowed: str, most: int = MAX_THRESHOLDS) -> np.ndarray:
    try:
        values = np.array([value for _, value in zip(range(most + 1), given, strict=False)])
    except (TypeError, ValueError):
        raise _refusal(argument, allowed, given) from None
    if values.dtype.kind not in "iuf" or values.ndim != 1 or not 0 < len(values) <= most:
        raise _refusal(argument, allowed, given)
    return values.astype(np.float64)


def _refusal(argument: str, allowed: str, given: Any) -> ValueError:
    return ValueError(f"`{argument}` must be {allowed}. Received: {repr(given)[:200]}")
