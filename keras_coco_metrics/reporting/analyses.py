"""What can be asked of an evaluation. A new analysis gets a file beside this one, and a method here."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from keras_coco_metrics.formats.readers import without_collector
from keras_coco_metrics.reporting import bootstrap
from keras_coco_metrics.reporting.bootstrap import RESAMPLES, Interval
from keras_coco_metrics.reporting.calibration import MAX_BINS, Calibration, why_not_probabilities
from keras_coco_metrics.reporting.confusion import ConfusionMatrix
from keras_coco_metrics.reporting.counts import Counts, OutcomeCounter, Ranking, largest
from keras_coco_metrics.reporting.errors import Diagnosis, ErrorKind, error_kinds
from keras_coco_metrics.reporting.findings import Confusions, Curves, Evidence, Findings, Resamples
from keras_coco_metrics.reporting.matches import match_columns

USUAL_IOU = 0.5

Row = dict[str, Any]


class Analyses:
    """The part of a `Report` that computes. Each analysis is computed on first use and kept."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._counters: dict[int, OutcomeCounter] = {}
        self._diagnoses: dict[int, Diagnosis] = {}
        self._resamples: dict[tuple[int, int], Resamples] = {}

    # COCO's figures

    @cached_property
    def summary(self) -> dict[str, float]:
        """The summary figures in pycocotools' order, -1 where there is no ground truth."""
        return {figure.key: float(figure.value) for figure in self.findings.figures}

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures should know about the input."""
        return list(self.findings.notes)

    @cached_property
    def per_class(self) -> list[dict[str, Any]]:
        """One dict a class, with its `id`, `name`, number of `objects` and every summary figure."""
        findings = self.findings
        return rows(
            {
                "id": [int(class_id) for class_id in findings.class_ids],
                "name": findings.class_names,
                "objects": findings.class_objects.tolist(),
                **{figure.key: figure.per_class.tolist() for figure in findings.figures},
            }
        )

    @property
    def precision(self) -> np.ndarray:
        """`COCOeval.eval["precision"]`: `[IoU thresholds, recall thresholds, classes, area ranges, caps]`."""
        return self._curves.precision

    @property
    def scores(self) -> np.ndarray:
        """`COCOeval.eval["scores"]`: the score at each entry of `precision`."""
        return self._curves.scores

    @property
    def recall(self) -> np.ndarray:
        """`COCOeval.eval["recall"]`: `[IoU thresholds, classes, area ranges, caps]`."""
        return self._curves.recall

    # Analyses from raw counts

    def counts(self, score: float | None = None, iou: float | None = None) -> Counts:
        """True positives, false positives, misses, precision, recall and F1 over all classes and images."""
        return self.counter(iou).overall.at(self._score(score, iou))

    def counts_per_class(self, score: float | None = None, iou: float | None = None) -> Counts:
        """The same as arrays, in the order of `per_class`."""
        return self.counter(iou).per_class(self._score(score, iou))

    def counts_per_image(self, score: float | None = None, iou: float | None = None) -> Counts:
        """The same as arrays, in the order of `image_ids`."""
        return self.counter(iou).per_image(self._score(score, iou))

    def best_f1(self, iou: float | None = None) -> Counts:
        """The counts at the one score threshold that gives the best F1 over all classes."""
        return self.counter(iou).overall.best

    def best_f1_per_class(self, iou: float | None = None) -> Counts:
        """The counts at each class's own best threshold, as arrays in the order of `per_class`."""
        return self.counter(iou).best_per_class

    def curve(self, class_id: int | None = None, iou: float | None = None) -> Counts:
        """The precision-recall curve of one class or of all together: counts at each score where recall rises."""
        return self._ranking(class_id, iou).curve

    def calibration(
        self, class_id: int | None = None, score: float = 0.0, iou: float | None = None, bins: int = 10
    ) -> Calibration:
        """A reliability diagram and the expected calibration error, of one class or all, from `score` up."""
        if not isinstance(bins, Integral) or not 0 < bins <= MAX_BINS:
            raise ValueError(f"`bins` must be a whole number from 1 to {MAX_BINS:,}. Received: {bins!r}")
        ranking = self._ranking(class_id, iou)
        if problem := why_not_probabilities(ranking):
            raise ValueError(problem)
        return Calibration.of(ranking, bins, self._score(score, iou))

    def confusion_matrix(self, score: float | None = None) -> ConfusionMatrix:
        """Which classes are taken for which, from a second matching pass that takes no notice of class."""
        names, objects = list(self.findings.class_names), self.findings.class_objects
        return ConfusionMatrix.count(self.confusions, self._score(score, None), names, objects)

    def worst_images(
        self, limit: int | None = 12, score: float | None = None, iou: float | None = None
    ) -> list[dict[str, Any]]:
        """The images with the most false positives and misses, worst first, each with its `image_id` and counts."""
        check_count("limit", limit)
        counts = self.counts_per_image(score, iou)
        worst = largest(counts.false_positives + counts.misses, limit)
        return rows({"image_id": [self.image_ids[position] for position in worst], **counts[worst].to_dict()})

    # Analyses of single objects and detections

    @without_collector()
    def matches(self, iou: float | None = None) -> list[dict[str, Any]]:
        """One dict for each detection, with its outcome, object and overlap, and one for each object that none took.

        Such an object's `error` is "missed" only if no error of classification or localization accounts for it. In a
        callback's report, `class_id` is the label in `y_true`, and `detection_id` the row within the image.
        """
        return rows(self.match_columns(iou))

    def errors(self, iou: float | None = None) -> dict[str, ErrorKind]:
        """TIDE's six kinds of error among all detections, each with its count and the AP that fixing it would gain."""
        return error_kinds(self.diagnosis(iou), self.evidence, self.findings)

    def interval(self, resamples: int = RESAMPLES, seed: int = 0) -> dict[str, Interval]:
        """Each summary figure with a 95% interval, from drawing the images anew with replacement."""
        drawn = self.resamples(resamples, seed)
        each = zip(self.summary.items(), drawn.figures.T.copy(), drawn.figure_images, strict=True)
        return {key: Interval.of(value, samples, images) for (key, value), samples, images in each}

    # What the analyses are made from

    @cached_property
    def image_ids(self) -> list[int] | list[str]:
        """The ids of the images that were scored."""
        return np.asarray(self.findings.image_ids, dtype=object).tolist()

    @cached_property
    def default_iou(self) -> float:
        """The IoU threshold that the analyses use unless given another."""
        return USUAL_IOU if self.has_iou(USUAL_IOU) else float(self.findings.iou_thresholds[0])

    def has_iou(self, iou: float) -> bool:
        """Whether this IoU threshold was evaluated. COCO's 0.8999999999999999 answers to 0.9."""
        return isinstance(iou, Real) and bool(np.abs(self.findings.iou_thresholds - iou).min() < 1e-7)

    def counter(self, iou: float | None = None) -> OutcomeCounter:
        """The outcomes at one IoU threshold, from which all counts come."""
        findings, position = self.findings, self._threshold(iou)
        if position not in self._counters:
            outcomes = findings.outcomes(position)
            self._counters[position] = OutcomeCounter(outcomes, findings.class_objects, findings.image_objects)
        return self._counters[position]

    @property
    def has_evidence(self) -> bool:
        """Whether `matches`, `errors` and `interval` can be had. A metric's own report lacks them."""
        return callable(self.findings.evidence)

    @property
    def evidence(self) -> Evidence:
        if not callable(self.findings.evidence):
            raise ValueError(f"This report has no matches, errors or intervals. {self.findings.evidence}")
        return self.findings.evidence()

    def diagnosis(self, iou: float | None = None) -> Diagnosis:
        position = self._threshold(iou)
        if position not in self._diagnoses:
            self._diagnoses[position] = Diagnosis.of(self.evidence.judged(position), self.evidence)
        return self._diagnoses[position]

    def match_columns(self, iou: float | None = None, brief: bool = False) -> dict[str, list[Any]]:
        return match_columns(self.diagnosis(iou), self.evidence.records, self.findings, brief)

    def resamples(self, count: int, seed: int) -> Resamples:
        bootstrap.check_draws(count, seed)
        if (count, seed) not in self._resamples:
            draws = partial(bootstrap.draws, self.image_ids, count, seed)
            self._resamples[count, seed] = self.evidence.resampled(draws, count)
        return self._resamples[count, seed]

    # Kept intermediate results

    @cached_property
    def _curves(self) -> Curves:
        return self.findings.curves()

    @cached_property
    def confusions(self) -> Confusions:
        if self.findings.confusions is None:
            raise ValueError("A confusion matrix needs a second matching pass. Build the metric with `confusion=True`.")
        return self.findings.confusions()

    @cached_property
    def _labels(self) -> dict[int, int]:
        return {int(class_id): label for label, class_id in enumerate(self.findings.class_ids)}

    def _ranking(self, class_id: int | None, iou: float | None) -> Ranking:
        if class_id is None:
            return self.counter(iou).overall
        if class_id not in self._labels:
            raise ValueError(f"`class_id` must be the id of a class in `per_class`. Received: {class_id!r}")
        return self.counter(iou).classes[self._labels[class_id]]

    def _threshold(self, iou: float | None) -> int:
        """The position of `iou` among those that were evaluated."""
        iou, thresholds = self.default_iou if iou is None else iou, self.findings.iou_thresholds
        if not self.has_iou(iou):
            allowed = ", ".join(f"{threshold:.8g}" for threshold in thresholds)
            raise ValueError(f"`iou` must be one of the evaluated thresholds ({allowed}). Received: {iou!r}")
        return int(np.abs(thresholds - iou).argmin())

    def _score(self, score: float | None, iou: float | None) -> float:
        if score is None:
            # Without a single hit no threshold is best, and the mistakes are all there is to see.
            best = self.best_f1(iou)
            return float(best.score) if best.true_positives else -math.inf
        if not isinstance(score, Real) or math.isnan(score):
            raise ValueError(f"`score` must be a number, or None for the score of the best F1. Received: {score!r}")
        return float(score)


def check_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, Integral) or value < 0):
        raise ValueError(f"`{name}` must be a whole number from 0 up, or None for no limit. Received: {value!r}")


def rows(columns: Mapping[str, Sequence[Any]]) -> list[Row]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
