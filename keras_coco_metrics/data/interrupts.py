"""Noticing a Ctrl-C that the main thread cannot, because it is waiting for a batch inside TensorFlow.

Python runs a signal's handler only once that wait is over, but it writes the signal's number to its wake-up socket at
once. A thread listens there, so that a stalled pass can give up. No handler is installed or replaced.
"""

import os
import select
import signal
import socket
import sys
import threading
from functools import cache
from types import FrameType

from keras_coco_metrics.data import lost_interrupt

_POLL_SECONDS = 0.1

_interrupted_call: FrameType | None = None  # where the main thread was waiting when Ctrl-C came


def listen() -> None:
    """Starts listening, unless this is not the main thread or an event loop has a wake-up socket of its own."""
    if threading.current_thread() is threading.main_thread():
        ours = _wakeup_socket()
        if (earlier := signal.set_wakeup_fd(ours, warn_on_full_buffer=False)) not in (-1, ours):
            signal.set_wakeup_fd(earlier)


def stop_if_pending() -> None:
    """Raises if the main thread is still in the call that Ctrl-C was meant to end."""
    if _interrupted_call is not None and _interrupted_call is _main_thread_call():
        lost_interrupt.restore_soon()
        raise InterruptedError("The pass was ended by Ctrl-C while it waited for an image.")


@cache
def _wakeup_socket() -> int:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    threading.Thread(target=_watch, args=(reader,), name="kcm-interrupts", daemon=True).start()
    return writer.detach()


def _watch(reader: socket.socket) -> None:
    while numbers := reader.recv(64):
        if signal.SIGINT in numbers:
            _follow_call(reader, numbers.count(signal.SIGINT))


def _follow_call(reader: socket.socket, presses: int) -> None:
    """Returns when the main thread has left its call to TensorFlow, and so has run the handler."""
    global _interrupted_call
    call = _main_thread_call()
    if call is None or not call.f_globals.get("__name__", "").startswith("tensorflow."):
        return
    # Another handler may want the pass to go on, to save a checkpoint after this step, so it takes a second Ctrl-C.
    needed = 1 if signal.getsignal(signal.SIGINT) is signal.default_int_handler else 2
    while True:
        _interrupted_call = call if presses >= needed else None
        has_more = select.select([reader], [], [], _POLL_SECONDS)[0]
        if _main_thread_call() is not call:
            break
        if has_more:
            presses += reader.recv(64).count(signal.SIGINT)
    _interrupted_call = None


def _main_thread_call() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _forget_after_fork() -> None:
    """A child's signals must not reach its parent's socket."""
    if _wakeup_socket.cache_info().currsize:
        if (earlier := signal.set_wakeup_fd(-1)) != _wakeup_socket():
            signal.set_wakeup_fd(earlier)
        _wakeup_socket.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
