"""Letting prefetch threads come to rest before the interpreter exits.

Python ends any thread that calls into it during shutdown, and `tf.data` would wait for that thread forever.
A program that stops in the middle of a pass must therefore pause until the prefetch buffers are full.
"""

import atexit
import time

_QUIET_SECONDS = 0.2
_MOST_PAUSES = 25

_last_activity = float("-inf")


def note_activity() -> None:
    global _last_activity
    _last_activity = time.monotonic()


@atexit.register
def _wait_for_quiet() -> None:
    for _ in range(_MOST_PAUSES):
        time.sleep(max(0.0, _last_activity + _QUIET_SECONDS - time.monotonic()))
