"""Letting prefetch threads come to rest before the interpreter exits.

Python ends any thread that calls into it during shutdown, and `tf.data` would wait for that thread forever.
A program that stops in the middle of a pass must therefore end the pass, and pause until its threads are quiet.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 0.2
_MOST_PAUSES = 25

_last_activity = float("-inf")
_is_exiting = False
_in_tensorflow: set[int] = set()  # workers, by their thread's id


def note_activity() -> None:
    """Called by the threads of `tf.data`."""
    global _last_activity
    _last_activity = time.monotonic()


def stop_if_exiting() -> None:
    if _is_exiting:
        raise InterruptedError("The pass was ended because the program is exiting.")


@contextlib.contextmanager
def finishing_before_exit() -> Iterator[None]:
    """Goes around a worker's call to TensorFlow, which aborts the process if it returns during shutdown."""
    _in_tensorflow.add(threading.get_ident())
    try:
        stop_if_exiting()
        yield
    finally:
        _in_tensorflow.discard(threading.get_ident())


@atexit.register
def _wait_for_quiet() -> None:
    global _is_exiting
    _is_exiting = True
    for _ in range(_MOST_PAUSES):
        time.sleep(_QUIET_SECONDS if _in_tensorflow else max(0.0, _last_activity + _QUIET_SECONDS - time.monotonic()))
