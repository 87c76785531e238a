"""A pool of threads that a stalled download cannot keep the process waiting for.

Python joins the threads of a `ThreadPoolExecutor` before it exits, however long they take.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")


class Workers:
    def __init__(self, count: int) -> None:
        self._count, self._started, self._is_closed = count, 0, False
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle, self._lock = threading.Semaphore(0), threading.Lock()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((future, partial(function, *arguments)))
        with self._lock:
            if not self._idle.acquire(blocking=False) and self._started < self._count:
                self._started += 1
                threading.Thread(target=self._work, name="kcm-loader", daemon=True).start()
        return future

    def close(self) -> None:
        """Drops the tasks that have not begun, and waits for none."""
        self._is_closed = True
        for _ in range(self._count):
            self._tasks.put(None)

    def _work(self) -> None:
        while (task := self._tasks.get()) and not self._is_closed:
            _run(*task)
            del task  # it holds a whole batch
            self._idle.release()


def _run(future: Future[Result], function: Callable[[], Result]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
