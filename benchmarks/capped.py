"""Runs a measurement in a process of its own, under caps on time and memory."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import psutil

Measurement = Callable[[], Iterator[dict[str, Any]]]

SAMPLE_SECONDS = 0.05


def run_capped(measurement: Measurement, seconds: float, gigabytes: float) -> dict[str, Any]:
    """All that `measurement` yields, with "peak" resident bytes and, if it did not finish, why it "stopped".

    The process is forked, to spare it the imports. So the caller must not have run a TensorFlow op.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_all, args=(measurement, sender), daemon=True)
    process.start()
    sender.close()
    deadline, watched = time.monotonic() + seconds, psutil.Process(process.pid)

    figures: dict[str, Any] = {"peak": 0}
    with contextlib.suppress(EOFError, psutil.NoSuchProcess):  # either means that the process has ended
        while "stopped" not in figures:
            if receiver.poll(SAMPLE_SECONDS):
                figures |= receiver.recv()
            figures["peak"] = max(figures["peak"], watched.memory_info().rss)
            if figures["peak"] > gigabytes * 1e9:
                figures["stopped"] = f"hit the {gigabytes:g} GB limit"
            elif time.monotonic() > deadline:
                figures["stopped"] = f"hit the {seconds:g} s limit"
        process.kill()
    process.join()
    if process.exitcode and "stopped" not in figures:
        raise RuntimeError(f"The measurement failed with exit code {process.exitcode}.")
    return figures


def _send_all(measurement: Measurement, sender: Connection) -> None:
    for figures in measurement():
        sender.send(figures)
