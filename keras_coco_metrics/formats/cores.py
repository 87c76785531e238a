"""Spreads work that lets go of Python's lock, as NumPy and Arrow do, over the processor's cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 8  # more would mostly wait for the lock


def on_all_cores(function: Callable[[Part], Outcome], parts: Iterable[Part]) -> list[Outcome]:
    """The outcomes in order. An error is that of the first part that has one, and the parts that wait are dropped."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(function, parts))
