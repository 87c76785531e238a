"""What differs between the reports of two detectors, A and B, on the same images."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from keras_coco_metrics.reporting import bootstrap
from keras_coco_metrics.reporting.analyses import Analyses, Row
from keras_coco_metrics.reporting.counts import UNDEFINED, largest

# With fewer, B could win on every image by luck more often than one time in twenty.
FEWEST_IMAGES = 6
FEWEST_RESAMPLES = 20
ROUNDING = 1e-12


@dataclass(frozen=True)
class Change:
    """A figure of both, with the 95% interval of their difference. Without ground truth, the last three are NaN."""

    a: float
    b: float
    difference: float  # B less A
    low: float
    high: float
    samples: np.ndarray = field(repr=False, compare=False)  # the difference in each resample, likewise NaN

    @classmethod
    def of(cls, a: float, b: float, samples_a: np.ndarray, samples_b: np.ndarray, images: int) -> "Change":
        samples = np.where(samples_a == UNDEFINED, np.nan, samples_b - samples_a)
        if a == UNDEFINED:
            return cls(a, b, math.nan, math.nan, math.nan, samples)
        return cls(a, b, b - a, *bootstrap.bounds(b - a, samples[~np.isnan(samples)], images), samples)

    def to_dict(self) -> dict[str, float | None]:
        numbers = {name: value for name, value in vars(self).items() if name != "samples"}
        return {name: None if math.isnan(value) else value for name, value in numbers.items()}


class Changes:
    """The part of a `Comparison` that computes. Both reports are scored on the same resamples."""

    def __init__(self, a: Analyses, b: Analyses, resamples: int, seed: int) -> None:
        self.a, self.b, self.resamples, self.seed = a, b, resamples, seed
        self._drawn = a.resamples(resamples, seed), b.resamples(resamples, seed)
        self.headline = next(iter(a.summary))

    @cached_property
    def summary(self) -> dict[str, Change]:
        """Each summary figure."""
        a, b = self._drawn
        each = zip(self.a.summary, a.figures.T, b.figures.T, a.figure_images, strict=True)
        return {key: Change.of(self.a.summary[key], self.b.summary[key], *drawn) for key, *drawn in each}

    def figure_rows(self) -> list[Row]:
        return [{"figure": key, **change.to_dict()} for key, change in self.summary.items()]

    def changed_classes(self, limit: int) -> list[Row]:
        return [row for row in self.classes if row["difference"]][:limit]

    @cached_property
    def classes(self) -> list[Row]:
        """The classes that have objects, by how much their AP changed. One in too few images has no interval."""
        images, table = self._drawn[0].class_images, []
        for label, (a, b) in enumerate(zip(self.a.per_class, self.b.per_class, strict=True)):
            if a[self.headline] != UNDEFINED:
                in_a, in_b = (drawn.per_class[:, label] for drawn in self._drawn)
                row = {key: a[key] for key in ("id", "name", "objects")}
                row |= Change.of(a[self.headline], b[self.headline], in_a, in_b, images[label]).to_dict()
                table.append(row if images[label] >= FEWEST_IMAGES else row | {"low": None, "high": None})
        return sorted(table, key=lambda row: -abs(row["difference"]))

    @cached_property
    def images(self) -> list[Row]:
        """The images whose false positives and misses changed in number, most first. Each is at its own best F1."""
        ids, names = self.a.image_ids, self.a.findings.file_names
        return [
            {"image_id": ids[in_a], "file_name": names[in_a], "errors_a": a, "errors_b": b, "difference": b - a}
            for in_a, _, a, b in self.changed_images.tolist()
        ]

    @cached_property
    def changed_images(self) -> np.ndarray:
        """`[images, 4]`: for each of `images`, its position in either report and its errors in either."""
        reports = self.a, self.b
        places = [bootstrap.id_order(report.image_ids) for report in reports]
        counts = [report.counts_per_image()[place] for report, place in zip(reports, places, strict=True)]
        a, b = (each.false_positives + each.misses for each in counts)
        return np.column_stack([*places, a, b])[largest(np.abs(b - a))]

    @property
    def winner(self) -> str | None:
        """`"a"` or `"b"` if the interval of the first figure's difference leaves out 0, and otherwise None."""
        change = self.summary[self.headline]
        if self._too_little():
            return None
        return "b" if change.low > ROUNDING else "a" if change.high < -ROUNDING else None

    @property
    def verdict(self) -> str:
        """The outcome in plain words."""
        key, change = self.headline, self.summary[self.headline]
        if math.isnan(change.difference):
            return f"No verdict: without objects to find, there is no {key}."
        if all(
            np.nan_to_num(np.abs([each.difference, *each.samples])).max() <= ROUNDING for each in self.summary.values()
        ):
            return "A and B score the same on every figure."
        found = f"B's {key} is {abs(change.difference):.4f} {'below' if change.difference < 0 else 'above'} A's"
        if lack := self._too_little():
            return f"No verdict: {found}, but it takes {lack} to tell that from chance."
        found += f" (95% interval {signed(change.low)} to {signed(change.high)})"
        if self.winner is None:
            return f"No clear difference: {found}. Another sample of images could favour either."
        return f"B is clearly {'better' if self.winner == 'b' else 'worse'} than A: {found}."

    def _too_little(self) -> str | None:
        if self._drawn[0].figure_images[0] < FEWEST_IMAGES:
            return f"at least {FEWEST_IMAGES} images with objects"
        return f"at least {FEWEST_RESAMPLES} resamples" if self.resamples < FEWEST_RESAMPLES else None


def signed(difference: Any) -> str:
    return "-" if difference is None or math.isnan(difference) else f"{difference:+.4f}"
