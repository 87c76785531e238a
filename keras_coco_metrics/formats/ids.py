"""Matching ids that different programs wrote differently: 1, 1.0, "1" and "0001"."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Id = int | float | str

_WHOLE_NUMBER = re.compile(r"\s*([-+]?[0-9]{1,100})(\.0*)?\s*")
_LISTED_IDS = 8


def normalised(value: Id) -> int | str:
    """The whole number that an id spells, or else its text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    number = _WHOLE_NUMBER.fullmatch(str(value))
    return int(number[1]) if number else str(value)


def of_one_type(ids: list[Id]) -> list[Any]:
    """Ids that can be sorted. Strings stay strings unless they are numbers among other numbers."""
    if {*map(type, ids)} in ({str}, {int}, set()):
        return ids
    numbers = [normalised(value) for value in ids]
    if all(isinstance(number, int) for number in numbers):
        return numbers
    return [value if isinstance(value, str) else str(number) for value, number in zip(ids, numbers, strict=True)]


def positions(wanted: Iterable[Id], known: Sequence[Id]) -> np.ndarray:
    """Where each wanted id stands in `known`, or -1. An id spelled exactly alike wins over an equal number."""
    exact = {value: position for position, value in enumerate(known)}
    wanted = list(wanted)
    found = np.array([exact.get(value, -1) for value in wanted], np.int32)
    if (found < 0).any():
        keys = [normalised(value) for value in known]
        uses = Counter(keys)
        loose = {key: position for position, key in enumerate(keys) if uses[key] == 1}
        for row in np.flatnonzero(found < 0):
            found[row] = loose.get(normalised(wanted[row]), -1)
    return found


def listing(ids: Iterable[Any]) -> str:
    """The first few distinct ids, for a message."""
    distinct = list(dict.fromkeys(ids))
    shown = ", ".join(f"{value!r:.60}" for value in distinct[:_LISTED_IDS])
    more = len(distinct) - _LISTED_IDS
    return f"{shown} and {more:,} more" if more > 0 else shown or "none"
