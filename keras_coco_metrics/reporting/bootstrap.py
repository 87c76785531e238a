"""How far a figure would move on another sample of images from the same source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from keras_coco_metrics.reporting.counts import UNDEFINED

RESAMPLES, MAX_RESAMPLES = 1_000, 100_000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    """A figure with its 95% interval. All three are -1 for a figure without ground truth."""

    value: float
    low: float
    high: float
    samples: np.ndarray = field(repr=False, compare=False)  # the figure in each resample, -1 where it has no objects

    @classmethod
    def of(cls, value: float, samples: np.ndarray) -> "Interval":
        if value == UNDEFINED:
            return cls(value, UNDEFINED, UNDEFINED, samples)
        low, high = bounds(value, samples[samples != UNDEFINED])
        return cls(value, max(low, 0.0), min(high, 1.0), samples)

    def to_dict(self) -> dict[str, float]:
        return {"value": self.value, "low": self.low, "high": self.high}


def check_draws(resamples: int, seed: int) -> None:
    if not isinstance(resamples, Integral) or not 0 < resamples <= MAX_RESAMPLES:
        raise ValueError(f"`resamples` must be a whole number from 1 to {MAX_RESAMPLES:,}. Received: {resamples!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"`seed` must be a whole number from 0 up. Received: {seed!r}")


def id_order(image_ids: Sequence[Any]) -> list[int]:
    return sorted(range(len(image_ids)), key=image_ids.__getitem__)


def draws(image_ids: Sequence[Any], resamples: int, seed: int) -> Iterator[np.ndarray]:
    """How often each image comes in each resample. It goes by the ids, whatever order the images were scored in."""
    generator, order = np.random.default_rng(seed), np.array(id_order(image_ids))
    for _ in range(resamples):
        yield np.bincount(order[generator.integers(len(order), size=len(order))], minlength=len(order))


def bounds(value: float, samples: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the samples, widened to cover the same span around `value`.

    A resample holds fewer different images, which makes its curves more jagged and its interpolated AP higher. With
    many rare classes, the plain percentiles would all lie above the figure itself.
    """
    if not len(samples):
        return -1.0, 1.0
    low, middle, high = np.quantile(samples, [(1 - CONFIDENCE) / 2, 0.5, (1 + CONFIDENCE) / 2]).tolist()
    return min(low, value - (middle - low)), max(high, value + (high - middle))
