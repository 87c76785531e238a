"""How far a figure would move on another sample of images from the same source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from statistics import NormalDist
from typing import Any

import numpy as np

from keras_coco_metrics.reporting.counts import UNDEFINED

RESAMPLES, MAX_RESAMPLES = 1_000, 100_000
QUANTILES = 0.025, 0.5, 0.975


@dataclass(frozen=True)
class Interval:
    """A figure with its 95% interval. All three are -1 for a figure without ground truth."""

    value: float
    low: float
    high: float
    samples: np.ndarray = field(repr=False, compare=False)  # the figure in each resample, -1 where it has no objects

    @classmethod
    def of(cls, value: float, samples: np.ndarray, images: int) -> "Interval":
        if value == UNDEFINED:
            return cls(value, UNDEFINED, UNDEFINED, samples)
        low, high = bounds(value, samples[samples != UNDEFINED], images)
        return cls(value, max(low, 0.0), high, samples)

    def to_dict(self) -> dict[str, float]:
        return {"value": self.value, "low": self.low, "high": self.high}


def check_draws(resamples: int, seed: int) -> None:
    if not isinstance(resamples, Integral) or not 0 < resamples <= MAX_RESAMPLES:
        raise ValueError(f"`resamples` must be a whole number from 1 to {MAX_RESAMPLES:,}. Received: {resamples!r}")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"`seed` must be a whole number from 0 up. Received: {seed!r}")


def id_order(image_ids: Sequence[Any]) -> np.ndarray:
    return np.array(sorted(range(len(image_ids)), key=image_ids.__getitem__), int)


def draws(image_ids: Sequence[Any], resamples: int, seed: int) -> Iterator[np.ndarray]:
    """How often each image comes in each resample. It goes by the ids, whatever order the images were scored in."""
    generator, order = np.random.default_rng(seed), id_order(image_ids)
    for _ in range(resamples):
        yield np.bincount(order[generator.integers(len(order), size=len(order))], minlength=len(order))


def bounds(value: float, samples: np.ndarray, images: int) -> tuple[float, float]:
    """The middle 95% of the samples, widened to cover the same span around `value`, and for few `images` behind it.

    A resample holds fewer different images, which makes its curves more jagged and its interpolated AP higher. With
    many rare classes, the plain percentiles would all lie above the figure itself.
    """
    if images < 2 or not len(samples):
        return -1.0, 1.0
    low, middle, high = np.quantile(samples, QUANTILES).tolist()
    below, above = (span * _widening(int(images)) for span in (middle - low, high - middle))
    return max(min(value, middle) - below, -1.0), min(max(value, middle) + above, 1.0)


def _widening(images: int) -> float:
    """Percentiles leave out Bessel's correction, and Student's t. That is here a series in the degrees of freedom."""
    z, freedom = NormalDist().inv_cdf(QUANTILES[-1]), images - 1
    t_over_z = 1 + (z**2 + 1) / (4 * freedom) + (5 * z**4 + 16 * z**2 + 3) / (96 * freedom**2)
    return t_over_z * (images / freedom) ** 0.5
