"""Times contenders side by side, and checks that they agree. Memory figures need Linux."""

import contextlib
import ctypes
import gc
import io
import re
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TOLERANCE = 1e-12
OURS = "keras-coco-metrics"


class Timing(NamedTuple):
    seconds: float  # the median
    megabytes: float  # the most that one run added to the process


def race(
    contenders: Mapping[str, Callable[[], Any]], rounds: int, once: Collection[str] = (), same_results: bool = True
) -> dict[str, Timing]:
    """Warms each contender up, then runs them in turns. Those in `once` are slow enough to need neither."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    memory, results = {}, {}
    with contextlib.redirect_stdout(io.StringIO()):
        for name, run in contenders.items():
            if name not in once:
                run()
            with added_memory() as added:
                seconds, results[name] = timed(run)
            memory[name] = added()
            if name in once:
                times[name].append(seconds)
        for _ in range(rounds):
            for name, run in contenders.items():
                if name not in once:
                    times[name].append(timed(run)[0])
    if same_results:
        check_equal(results)
    return {name: Timing(statistics.median(times[name]), memory[name]) for name in contenders}


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def check_equal(results: Mapping[str, Any]) -> None:
    (first, expected), *others = results.items()
    for name, result in others:
        np.testing.assert_allclose(result, expected, rtol=0, atol=TOLERANCE, err_msg=f"{name} differs from {first}")


@contextlib.contextmanager
def added_memory() -> Iterator[Callable[[], float]]:
    """Yields a function for how far the peak rose, in MB, above the resident size at the start."""
    start = resident()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    yield lambda: peak - start
    peak = _status("VmHWM")


def resident() -> float:
    """The process's size in MB, once freed memory has gone back to the system."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return _status("VmRSS")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def cell(timing: Timing | None) -> str:
    return "not run" if timing is None else f"{timing.seconds:.3g} s, {timing.megabytes:.0f} MB"


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
