"""Refusing a function that draws from Python's or NumPy's generators while it is traced.

Such a number is drawn once and becomes a constant of the graph. Comparing two traces would miss a branch that is rarely
taken, so the draw itself is looked for, in two ways:

- A profile hook sees the calls of this thread alone: those to Python's generators, those that ask the system for a
  seed, and those to NumPy's generators that AutoGraph passes on.
- NumPy's compiled methods are otherwise hidden from the hook, so its generators' states are compared as well.
"""

import contextlib
import gc
import os
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain, compress, tee
from types import FrameType, MethodType
from typing import Any, TypeVar

import numpy as np

from keras_coco_metrics.core.tensorflow_internals import AUTOGRAPH_MODULES

Graph = TypeVar("Graph")

_NUMPY_GENERATORS = (np.random.Generator, np.random.RandomState)
_BIT_GENERATORS = (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
_DRAW_FOR_THEIR_CALLER = {"numpy", "random", "secrets", "statistics"}
_DRAW_FOR_THEMSELVES = {"keras", "tensorflow", "tf_keras", *sys.stdlib_module_names}  # seeds for ops, and file names
_CONFIRMING_TRACES = 3


def trace_without_draws(trace: Callable[[], Graph]) -> Graph:
    """Returns the result of `trace`, which must trace afresh on each call, or raises `ValueError`."""
    existing = _instances(_NUMPY_GENERATORS + _BIT_GENERATORS)
    before, watcher = _states([found for found in existing if type(found) in _NUMPY_GENERATORS]), _Watcher(existing)
    with _profiled(watcher.see):
        graph = trace()
    source = watcher.source()
    if source is None and _follows_tracing(_moved(before), trace):
        source = "a NumPy generator"
    if source is not None:
        raise ValueError(
            f"`function` draws random numbers from {source}. It is traced once, so every image of every pass would "
            "get the same ones. Draw them with `tf.random`, as in `tf.random.uniform([]) < 0.5`, and pass the function "
            "to `augment`. There, code that needs Python's or NumPy's generators can run in `tf.numpy_function`."
        )
    return graph


class _Watcher:
    """Notes the draws that the traced code makes from any generator that it has not seeded itself."""

    def __init__(self, existing: list[Any]) -> None:
        self._unseeded_numpy = {found for found in existing if type(found) in _NUMPY_GENERATORS}
        self._bit_generators = set(existing) - self._unseeded_numpy
        self._seeded_python: set[random.Random] = set()
        self._given_entropy: list[set[Any]] = []  # for each seed taken from the system, who may have received it
        self._source: str | None = None

    def source(self) -> str | None:
        # `RandomState(0)` too takes a seed from the system, but then drops its `seed_seq` for the one given.
        if any(all(generator.seed_seq is not None for generator in new) for new in self._given_entropy):
            return self._source or "an unseeded generator"
        return self._source

    def see(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            self._see_builtin(frame, called)
        elif event == "call" and _module(frame) == "random" and frame.f_code.co_name.endswith("seed"):
            self._see_python_seed(frame.f_locals)
        elif event == "call" and frame.f_code.co_name == "converted_call":
            self._see_converted_call(frame, frame.f_locals[frame.f_code.co_varnames[0]])

    def _see_builtin(self, frame: FrameType, called: Any) -> None:
        if called is os.urandom and _is_for_traced_code(frame):
            self._see_entropy()
        elif called.__name__ in ("random", "getrandbits") and isinstance(called.__self__, random.Random):
            self._see_python_draw(frame, called.__self__)

    def _see_entropy(self) -> None:
        if self._source is None:  # the search is slow
            new = set(_instances(_BIT_GENERATORS)) - self._bit_generators
            self._bit_generators |= new
            self._given_entropy.append(new)
            self._source = None if new else "the operating system"

    def _see_python_draw(self, frame: FrameType, generator: random.Random) -> None:
        if generator not in self._seeded_python and _is_for_traced_code(frame):
            self._source = "Python's `random`"

    def _see_python_seed(self, arguments: dict[str, Any]) -> None:
        if arguments.get("a") is not None:
            self._seeded_python.add(arguments["self"])

    def _see_converted_call(self, frame: FrameType, called: Any) -> None:
        if called is np.random.seed:
            self._unseeded_numpy.discard(np.random.random.__self__)  # type: ignore[attr-defined]
        elif type(called) is MethodType and type(called.__self__) in _NUMPY_GENERATORS:
            if called.__name__ in ("seed", "set_state"):
                self._unseeded_numpy.discard(called.__self__)
            elif called.__self__ in self._unseeded_numpy and _is_for_traced_code(frame):
                self._source = f"NumPy's `{called.__name__}`"


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_for_traced_code(frame: FrameType | None) -> bool:
    """False for what a library draws for its own ends, and for what any module draws as it is imported."""
    callers = []
    while frame is not None and frame.f_code is not trace_without_draws.__code__:
        if not _module(frame).startswith(AUTOGRAPH_MODULES):
            callers.append(_module(frame).partition(".")[0])
        frame = frame.f_back
    drawer = next((package for package in callers if package not in _DRAW_FOR_THEIR_CALLER), "")
    return drawer not in _DRAW_FOR_THEMSELVES and "importlib" not in callers


@contextlib.contextmanager
def _profiled(hook: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    earlier: Any = sys.getprofile()
    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(earlier if callable(earlier) else None)
        if hasattr(earlier, "enable"):  # cProfile's hook is not a Python function
            earlier.enable()


def _instances(types: tuple[type, ...]) -> list[Any]:
    """Runs as one call into C, since another thread could not finish a tuple while the list of all objects holds it."""
    objects, copies = tee(chain.from_iterable(map(gc.get_objects, [None])))
    return list(compress(objects, map(frozenset(types).__contains__, map(type, copies))))


def _states(generators: list[Any]) -> dict[Any, bytes]:
    states = {}
    for generator in generators:
        with contextlib.suppress(Exception):  # one that is half built, or has bits of its own kind, may not pickle
            states[generator] = pickle.dumps(generator)
    return states


def _moved(before: dict[Any, bytes]) -> list[Any]:
    return [generator for generator, state in _states(list(before)).items() if state != before[generator]]


def _follows_tracing(suspects: list[Any], trace: Callable[[], Any]) -> bool:
    """Whether a generator moves during each trace and rests in between, which no other thread's draws would explain."""
    for _ in range(_CONFIRMING_TRACES):
        if not suspects:
            break
        before, started = _states(suspects), time.monotonic()
        trace()
        if after := _states(_moved(before)):
            time.sleep(3 * (time.monotonic() - started))
        restless = _moved(after)
        suspects = [generator for generator in after if generator not in restless]
    return bool(suspects)
