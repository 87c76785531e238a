"""What the page needs to count at any score threshold, in little room.

Scores are told by their *level*: the position of the highest of some ascending thresholds that they reach. Counts at
each of those thresholds are exact.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_coco_metrics.reporting import text
from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.counts import Ranking
from keras_coco_metrics.reporting.errors import CLASSIFICATION, LOCALIZATION, MISSED

MOST_SCORES = 20_000  # up to so many different ones, each is a level
QUANTILES = 1_000


def best_threshold(ranking: Ranking) -> float | None:
    """A short number that keeps just the detections that the best F1 does. None without a hit."""
    best = ranking.best
    if not best.true_positives:
        return None
    shorter = (float(text.threshold(best.score, digits)) for digits in range(4, 17))
    return next((score for score in shorter if replace(ranking.at(score), score=best.score) == best), best.score)


def levels_for(scores: np.ndarray, wanted: list[float | None]) -> tuple[np.ndarray, bool]:
    """The thresholds, and whether every score is among them. If not, all thousandths and those `wanted` are."""
    ascending = np.sort(scores[np.isfinite(scores)])
    if len(distinct := np.unique(ascending)) <= MOST_SCORES:
        return distinct, True
    marks = ascending[np.linspace(0, len(ascending) - 1, QUANTILES).astype(int)]
    short = [float(text.threshold(score, 6)) for score in marks.tolist()]
    return np.unique([*short, *np.arange(1001) / 1000, *(score for score in wanted if score is not None)]), False


def level_of(scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """-1 for a score that is not a number."""
    return levels.searchsorted(scores, "right") - 1


def count_tables(report: Analyses, ious: list[float], levels: np.ndarray) -> dict[str, Any]:
    """Each table counts rows by two keys and their level."""

    def table(first: np.ndarray, second: np.ndarray, scores: np.ndarray) -> dict[str, list[int]]:
        """With each column but the counts as differences, which compress well. Keys and levels start from -1."""
        shape = first.max(initial=0) + 2, second.max(initial=0) + 2, len(levels) + 1
        index = first + 1, second + 1, level_of(scores, levels) + 1
        cells, counts = np.unique(np.ravel_multi_index(index, shape), return_counts=True)
        columns = (np.diff(column, prepend=1).tolist() for column in np.unravel_index(cells, shape))
        return dict(zip(("first", "second", "level"), columns, strict=True)) | {"count": counts.tolist()}

    outcomes = [report.counter(iou).outcomes for iou in ious]
    tables: dict[str, Any] = {"outcomes": [table(each.label, each.hit.astype(int), each.score) for each in outcomes]}
    if report.findings.confusions is not None:
        tables["confusions"] = table(*report.confusions[1:])
    if report.has_evidence:
        tables["errors"], tables["mended"] = (table(*rows) for rows in _error_rows(report))
    return tables


def _error_rows(report: Analyses) -> list[tuple[np.ndarray, ...]]:
    """Class, kind and score of the errors, and of the hits that fixing each kind would add.

    Under "missed" stand the objects that are not, with their `best_scores`.
    """
    diagnosis, labels = report.diagnosis(), report.evidence.records.objects.label
    judged, best = diagnosis.judged, diagnosis.best_scores()
    noticed = np.flatnonzero(best > -np.inf)
    false = [column[judged.false] for column in (judged.label, diagnosis.kind, judged.score)]
    objects = labels[noticed], np.full(len(noticed), MISSED), best[noticed]
    mended = np.concatenate([diagnosis.mended(CLASSIFICATION), diagnosis.mended(LOCALIZATION)])
    return [
        tuple(map(np.concatenate, zip(false, objects, strict=True))),
        (labels[diagnosis.nearest[mended]], diagnosis.kind[mended], judged.score[mended]),
    ]
