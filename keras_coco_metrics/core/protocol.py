"""What is scored and how: classes, thresholds, area ranges, caps, and the figures drawn from them."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

IOU_TYPES = ("bbox", "segm", "keypoints")
AREA_RANGES = {"all": (0.0, 1e10), "small": (0.0, 32.0**2), "medium": (32.0**2, 96.0**2), "large": (96.0**2, 1e10)}
# These grids and the division by ten give pycocotools' values to the last bit.
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0.0, 1.0, 101)
SIGMAS = (
    np.array([0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89])
    / 10
)

MAX_CLASSES = 250_000
MAX_AREA_RANGES = 32
MAX_THRESHOLDS = 10_001


class Figure(NamedTuple):
    """One summary number: mean precision or recall over the classes that have objects in an area range."""

    key: str
    measure: str  # "AP" or "AR"
    iou: float | None  # None for the mean over all thresholds
    area: str
    cap: int


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Checked settings. Two evaluations can be merged exactly when their protocols are equal."""

    class_ids: tuple[int, ...]  # ascending; a class's position here is its label
    iou_type: str
    iou_thresholds: tuple[float, ...]
    recall_thresholds: tuple[float, ...]  # ascending
    area_ranges: dict[str, tuple[float, float]]  # "all" comes first
    max_detections: tuple[int, ...]  # the caps, ascending
    sigmas: tuple[float, ...]  # empty unless keypoints are scored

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
    ) -> "Protocol":
        """Checks users' settings and fills in COCO's for the rest."""
        if iou_type not in IOU_TYPES:
            raise ValueError(f"`iou_type` must be one of {', '.join(IOU_TYPES)}. Received: {iou_type!r}")
        return cls(
            _class_ids(class_ids),
            iou_type,
            _thresholds("iou_thresholds", IOU_THRESHOLDS if iou_thresholds is None else iou_thresholds),
            tuple(
                sorted(
                    _thresholds(
                        "recall_thresholds", RECALL_THRESHOLDS if recall_thresholds is None else recall_thresholds
                    )
                )
            ),
            _area_ranges(area_ranges, iou_type),
            _caps(max_detections, iou_type),
            _sigmas(sigmas, iou_type),
        )

    def summary_figures(self) -> tuple[Figure, ...]:
        """The figures of pycocotools' summary, in its order."""
        cap = self.max_detections[-1]

        def by_threshold(measure: str) -> list[Figure]:
            return [
                Figure(measure + end, measure, iou, "all", cap) for end, iou in (("", None), ("50", 0.5), ("75", 0.75))
            ]

        def by_size(measure: str) -> list[Figure]:
            ends = {area: area[0] if area in AREA_RANGES else f"_{area}" for area in list(self.area_ranges)[1:]}
            return [Figure(measure + end, measure, None, area, cap) for area, end in ends.items()]

        by_cap = [Figure(f"AR{limit}", "AR", None, "all", limit) for limit in self.max_detections]
        recalls = [*by_cap[:-1], *by_threshold("AR")] if self.iou_type == "keypoints" else by_cap
        figures = (*by_threshold("AP"), *by_size("AP"), *recalls, *by_size("AR"))
        if len({figure.key for figure in figures}) < len(figures):
            raise ValueError(
                f"For keypoints, only the largest of `max_detections` can be 50 or 75. Received: {self.max_detections}"
            )
        return figures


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


def _area_ranges(given: Any, iou_type: str) -> dict[str, tuple[float, float]]:
    if given is None:
        return {name: bounds for name, bounds in AREA_RANGES.items() if (name, iou_type) != ("small", "keypoints")}
    if not isinstance(given, Mapping) or len(given) >= MAX_AREA_RANGES:
        raise _refusal(
            "area_ranges", f"a dict of fewer than {MAX_AREA_RANGES} names, each with a pair (low, high)", given
        )
    return {"all": AREA_RANGES["all"]} | {
        str(name): area_range(f"area_ranges[{name!r}]", given[name]) for name in given
    }


def _caps(given: Any, iou_type: str) -> tuple[int, ...]:
    """A single number replaces COCO's largest cap and keeps the smaller ones."""
    *smaller, largest = (20,) if iou_type == "keypoints" else (1, 10, 100)
    if isinstance(given, Iterable) and (caps := list(given)):
        return tuple(sorted({positive_integer("max_detections", cap) for cap in caps}))
    if given is not None:
        largest = positive_integer("max_detections", given)
    return (*(cap for cap in smaller if cap < largest), largest)


def _sigmas(given: Any, iou_type: str) -> tuple[float, ...]:
    if iou_type != "keypoints":
        if given is not None:
            raise _refusal("sigmas", f"left out unless `iou_type` is 'keypoints', and it is {iou_type!r}", given)
        return ()
    allowed = "a sequence with one positive number for each keypoint"
    values = _numbers("sigmas", SIGMAS if given is None else given, allowed)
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
