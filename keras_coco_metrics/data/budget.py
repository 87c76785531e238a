"""Deciding whether a cache may grow by one more entry."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from numbers import Real

from keras_coco_metrics.data.space import Space

_SMALL_SHARE = 1 / 20  # of the free bytes. A cache below this does no harm, even within the reserve.
_RECOUNT_FACTOR = 50  # a count of the cache's bytes is trusted for this many times as long as it took

_turn = threading.Condition()  # shared by all caches, since they may share a disk
_being_written: list[int] = []  # the sizes of entries that were allowed but may not show in the free bytes yet


class Full(Exception):
    """The cache may not grow. The message says why."""


def check_limit(limit: float | None) -> None:
    is_bytes = isinstance(limit, Real) and not isinstance(limit, bool) and (limit == 0 or float(limit) > 1)
    if limit is not None and not is_bytes:
        raise ValueError(f"`cache_limit` must be None or a number of bytes, such as 20e9. Received: {limit!r}")


def in_megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


class Budget:
    """Holds a cache to `limit` bytes or, without one, keeps it out of the reserve of each of its `spaces`."""

    def __init__(self, limit: float | None, count: Callable[[], int], spaces: Callable[[], list[Space]]) -> None:
        self._limit, self._count, self._spaces = limit, count, spaces
        self._held, self._recount_at = 0, float("-inf")
        self._is_count_high = False  # entries that were being written during it are added a second time

    @contextlib.contextmanager
    def spend(self, size: int) -> Iterator[None]:
        """Goes around the writing of `size` bytes, or raises `Full`."""
        with _turn:
            while objection := self._objection(size + sum(_being_written)):
                if not _being_written:
                    raise Full(objection)
                _turn.wait()  # entries that are half written count twice, so ask again when one is done
            _being_written.append(size)
        try:
            yield
        finally:
            with _turn:
                _being_written.remove(size)
                self._held += size
                _turn.notify_all()

    def refund(self, size: int) -> None:
        with _turn:
            self._held -= size

    def reset(self) -> None:
        self._recount_at = float("-inf")

    def _objection(self, size: int) -> str | None:
        if self._limit is not None:
            fits = self._bytes_held() + size <= self._limit
            return None if fits else f"it has reached its limit of {in_megabytes(self._limit)}"
        for free, reserve in self._spaces():
            if free - size < reserve and self._bytes_held() + size > free * _SMALL_SHARE:
                return f"it leaves the last {in_megabytes(max(free, 0))} free for the rest of the run"
        return None

    def _bytes_held(self) -> int:
        """Counted again now and then, because other datasets and processes may use the same folder."""
        if time.monotonic() >= self._recount_at or (self._is_count_high and not _being_written):
            started = time.thread_time()
            self._held, self._is_count_high = self._count(), bool(_being_written)
            self._recount_at = time.monotonic() + _RECOUNT_FACTOR * (time.thread_time() - started)
        return self._held
