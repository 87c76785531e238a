"""Whether a score says how likely a detection is to be right."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_coco_metrics.reporting.counts import Ranking, ratio

MAX_BINS = 1_000


@dataclass(frozen=True)
class Calibration:
    """A reliability diagram: the detections in bins of equal width, each from its lower edge up to the next.

    A mean or a share of no detections is -1.
    """

    ece: float  # the expected calibration error: how far precision is from the mean score, weighted by detections
    edges: np.ndarray  # [bins + 1]
    detections: np.ndarray  # [bins]
    mean_score: np.ndarray  # [bins]
    precision: np.ndarray  # [bins] the share of true positives

    @classmethod
    def of(cls, ranking: Ranking, bins: int, lowest: float) -> Self:
        """Of the detections that score at least `lowest`."""
        edges = np.arange(bins + 1) / bins
        true, false = (scores[scores.searchsorted(lowest) :] for scores in ranking.finite_scores())
        scores = np.concatenate([true, false])
        place = edges[1:-1].searchsorted(scores, "right")
        detections, hits = np.bincount(place, minlength=bins), np.bincount(place[: len(true)], minlength=bins)
        sums = np.bincount(place, scores, bins)
        ece = float(ratio(np.abs(hits - sums).sum(), len(scores)))
        return cls(ece, edges, detections, ratio(sums, detections), ratio(hits, detections))

    def to_dict(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}


def why_not_probabilities(ranking: Ranking) -> str | None:
    """None if all scores lie from 0 to 1."""
    ends = [end for scores in ranking.finite_scores() for end in (*scores[:1], *scores[-1:])]
    if all(0 <= end <= 1 for end in ends):
        return None
    return (
        f"Calibration needs scores from 0 to 1, and these run from {min(ends):.4g} to {max(ends):.4g}. Apply a sigmoid "
        "to logits, or divide percentages by 100."
    )
