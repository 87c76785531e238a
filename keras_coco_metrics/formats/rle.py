"""Run lengths of many compressed COCO masks at once.

pycocotools trusts its input, and reads past the end of malformed counts. Expanding them here is how they are
checked before it sees them, and it lets the overlaps of many pairs be counted in a few array operations.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_BATCH_CHARACTERS = 2**17
_MAX_DIGITS = 6  # enough for any run of a mask of the largest allowed size


class Runs(NamedTuple):
    """Masks laid end to end, column by column. Each step is a run of background, then one of foreground."""

    background: np.ndarray  # [steps] int32
    foreground: np.ndarray  # [steps] int32
    first: np.ndarray  # [masks] each mask's first step

    def lengths(self) -> np.ndarray:
        """[2 * steps]: all the runs in order."""
        return np.stack([self.background, self.foreground], axis=1).ravel()

    def per_mask(self, values: np.ndarray) -> np.ndarray:
        """Sums one value per step into one per mask."""
        return np.add.reduceat(values, self.first, dtype=np.result_type(values, np.int64))


def batches(costs: np.ndarray, budget: int = _BATCH_CHARACTERS) -> Iterator[slice]:
    """Consecutive slices of the rows, each with costs that add up to about `budget`."""
    filled = (np.cumsum(costs) - costs) // budget
    starts = np.flatnonzero(np.diff(filled, prepend=-1)).tolist()
    return (slice(start, stop) for start, stop in pairwise([*starts, len(costs)]))


def text_lengths(counts: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, counts), np.int64, len(counts))


def expand(counts: Sequence[str] | np.ndarray) -> Runs:
    """The runs of masks given as compressed counts. Raises ValueError if any text is malformed."""
    numbers, stops = _numbers(counts)
    sizes = np.diff(stops, prepend=0)
    odd = sizes % 2 == 1
    numbers = np.insert(numbers, stops[odd], 0)  # an empty last run, so that every mask has whole steps
    steps = (sizes + 1) // 2
    first = np.cumsum(steps) - steps
    # From a mask's fourth run on, the text holds the difference from the run before the last.
    background = _running_sums(numbers[0::2], np.sort(np.concatenate([first, first[steps > 1] + 1])))
    foreground = _running_sums(numbers[1::2], first)
    foreground[(first + steps - 1)[odd]] = 0
    if background.min() < 0 or foreground.min() < 0:
        raise ValueError("a run has a negative length")
    return Runs(background, foreground, first)


def measure(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[masks, 5]: each mask's box and pixels. Raises ValueError if any is malformed or does not fill its size."""
    runs, (height, width) = expand(counts), sizes.T
    pixels = runs.per_mask(runs.foreground)
    if (runs.per_mask(runs.background) + pixels != height * width).any():
        raise ValueError("its runs do not add up to the mask's size")

    def least(values: np.ndarray) -> np.ndarray:
        """Among each mask's foreground runs, of which some may be empty."""
        return np.minimum.reduceat(np.where(is_empty, np.int32(2**30), values), runs.first)

    is_empty, end = runs.foreground == 0, _running_sums(runs.background + runs.foreground, runs.first)
    start = end - runs.foreground
    row = start % np.repeat(height.astype(np.int32), np.diff(runs.first, append=len(start)))
    left, right = least(start) // height, (height - 1 - least(-end)) // height
    top, bottom = least(row), -least(-row - runs.foreground)
    top, bottom = np.where(bottom > height, 0, top), np.minimum(bottom, height)  # a run may go on in the next column
    return np.stack([left, top, right - left, bottom - top, pixels], axis=1) * (pixels > 0)[:, None]


def intersections(these: Runs, those: Runs) -> np.ndarray:
    """How many pixels each mask of `these` shares with the mask of equal size at its position in `those`."""
    # The foreground that `those` have before a position is piecewise linear, with slopes of 0 and 1.
    covered = those._replace(background=np.zeros_like(those.background))
    before = np.interp(np.cumsum(these.lengths()), np.cumsum(those.lengths()), np.cumsum(covered.lengths()))
    return these.per_mask(before[1::2] - before[0::2]).astype(np.int64)


def _numbers(counts: Sequence[str] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers that the texts spell, and where each text's numbers stop.

    A character, less 48, holds five bits of a signed number, lowest first, and a sixth that says more follow.
    """
    lengths = text_lengths(counts)
    digits = np.frombuffer("".join(counts).encode("ascii", "backslashreplace"), np.uint8) - np.uint8(48)
    if lengths.min() == 0:
        raise ValueError("it is empty")
    if len(digits) != lengths.sum() or digits.max() > 63:
        raise ValueError("it has a character that compressed RLE never uses")
    continues, text_stops = digits >= 32, np.cumsum(lengths)
    if continues[text_stops - 1].any():
        raise ValueError("it ends in the middle of a number")

    last = np.flatnonzero(~continues)
    numbers = ((digits[last] ^ 16).view(np.int8) - 16).astype(np.int32)
    longer = np.flatnonzero(continues[last - 1])
    for place in range(1, _MAX_DIGITS):
        at = last[longer] - place
        numbers[longer] = numbers[longer] << 5 | digits[at] & 31
        longer = longer[continues[at - 1]]
    if len(longer):
        raise ValueError("a run is longer than any mask")
    return numbers, np.searchsorted(last, text_stops)


def _running_sums(values: np.ndarray, restarts: np.ndarray) -> np.ndarray:
    """Cumulative sums that begin again at each of `restarts`. Overwrites `values`.

    Wrapping around does no harm: a run is negative or too long before any sum leaves int32.
    """
    values[restarts[1:]] -= np.add.reduceat(values, restarts, dtype=values.dtype)[:-1]
    return np.cumsum(values, dtype=values.dtype)
