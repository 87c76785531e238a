"""True positives, false positives and misses above a score, and the ratios that follow from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from keras_coco_metrics.reporting.findings import Outcomes

UNDEFINED = -1.0


@dataclass(frozen=True)
class Counts:
    """What the detections scoring at least `score` amount to.

    The fields are numbers, or arrays with one entry per class, image or point of a curve; indexing picks entries.
    A ratio with nothing to divide by is -1, like a COCO figure without ground truth.
    """

    score: Any
    true_positives: Any
    false_positives: Any
    misses: Any

    def __post_init__(self) -> None:
        # Python's own numbers print plainly and go into JSON, which numpy's do not.
        vars(self).update({name: value.item() for name, value in vars(self).items() if isinstance(value, np.generic)})

    @property
    def precision(self) -> Any:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> Any:
        return ratio(self.true_positives, self.true_positives + self.misses)

    @property
    def f1(self) -> Any:
        return ratio(2 * self.true_positives, 2 * self.true_positives + self.false_positives + self.misses)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in vars(self).values()))

    def to_dict(self) -> dict[str, Any]:
        """The fields and ratios as plain numbers or lists. An infinite score becomes None, as JSON needs."""
        values = {**vars(self), "precision": self.precision, "recall": self.recall, "f1": self.f1}
        values["score"] = finite_or_none(self.score)
        return {name: np.asarray(value).tolist() for name, value in values.items()}


def largest(values: np.ndarray, limit: int | None = None) -> np.ndarray:
    """The positions of the values above zero, largest first, with ties in their order."""
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values)][:limit]


def finite_or_none(values: Any) -> Any:
    """As plain numbers or lists. JSON has no NaN or infinity."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def ratio(part: Any, whole: Any) -> Any:
    return np.where(whole > 0, part / np.maximum(whole, 1), UNDEFINED)[()]


class Ranking:
    """The sorted scores of one class, or of all together, from which counts at any score are two searches away."""

    def __init__(self, true_scores: np.ndarray, false_scores: np.ndarray, objects: int) -> None:
        self._true_scores = np.sort(true_scores)
        self._false_scores = np.sort(false_scores)
        self._objects = objects

    def at(self, score: float | np.ndarray) -> Counts:
        """The counts at one score, or at each of many."""
        true = len(self._true_scores) - self._true_scores.searchsorted(score)
        false = len(self._false_scores) - self._false_scores.searchsorted(score)
        return Counts(score, true, false, self._objects - true)

    def finite_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the true positives and of the false, ascending."""
        return self._true_scores, self._false_scores[np.isfinite(self._false_scores)]

    @cached_property
    def curve(self) -> Counts:
        """The counts at each score where recall rises, highest first. In between, precision and F1 only fall."""
        return self.at(np.unique(self._true_scores)[::-1])

    @cached_property
    def best(self) -> Counts:
        """The counts at the highest score that gives the best F1. Without a hit, that is infinity: keep nothing."""
        if not len(self._true_scores):
            return self.at(np.inf)
        return self.curve[self.curve.f1.argmax()]


class OutcomeCounter:
    """The outcomes at one IoU threshold, counted overall, by class and by image."""

    def __init__(self, outcomes: Outcomes, class_objects: np.ndarray, image_objects: np.ndarray) -> None:
        self.outcomes = outcomes
        self._class_objects = class_objects
        self._image_objects = image_objects

    @cached_property
    def overall(self) -> Ranking:
        _, _, score, hit = self.outcomes
        return Ranking(score[hit], score[~hit], int(self._class_objects.sum()))

    @cached_property
    def classes(self) -> list[Ranking]:
        _, label, score, hit = self.outcomes
        groups = 2 * len(self._class_objects)  # each class's false positives, then its true positives
        # numpy sorts integers of up to 16 bits by radix, in linear time.
        group = label.astype(np.min_scalar_type(groups)) * 2 + hit
        ends = np.bincount(group, minlength=groups).cumsum()
        parts = np.split(score[group.argsort(kind="stable")], ends)
        return [Ranking(parts[2 * k + 1], parts[2 * k], n) for k, n in enumerate(self._class_objects.tolist())]

    @cached_property
    def best_per_class(self) -> Counts:
        best = [ranking.best for ranking in self.classes]
        return Counts(*(np.array([getattr(point, field) for point in best]) for field in Counts.__annotations__))

    def per_class(self, score: float) -> Counts:
        return self._count(score, self.outcomes.label, self._class_objects)

    def per_image(self, score: float) -> Counts:
        return self._count(score, self.outcomes.image, self._image_objects)

    def _count(self, score: float, group: np.ndarray, objects: np.ndarray) -> Counts:
        kept = self.outcomes.score >= score
        detections = np.bincount(group[kept], minlength=len(objects))
        true = np.bincount(group[kept & self.outcomes.hit], minlength=len(objects))
        return Counts(np.full(len(objects), score), true, detections - true, objects - true)
