"""A metric's warnings: each once for a run's training, and once for its validation."""

import math
import warnings
import weakref
from typing import Any

import keras

from keras_coco_metrics.metrics.keras_internals import Fit, running_fit


class Alerts:
    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()  # where, and which kind of note
        self._run: weakref.ref[Any] | None = None  # the callbacks of the `fit` that those were told in
        self._told_of_cost = False

    def start_pass(self) -> None:
        """Outside `fit`, nothing says what data a new pass is on, so all may be told again."""
        fit = running_fit()
        run = None if fit is None or fit.callbacks is None else weakref.ref(fit.callbacks)
        if run is None or run != self._run:
            self._told.clear()
        self._run = run

    def tell(self, name: str, notes: dict[str, str]) -> None:
        where = _where(running_fit()) if notes else ""
        for kind, note in notes.items():
            if (where, kind) not in self._told:
                self._told.add((where, kind))
                warnings.warn(f"{name}{where}: {note}", RuntimeWarning, stacklevel=3)

    def sorts_on_every_step(self, name: str, is_costly: bool) -> None:
        if is_costly and not self._told_of_cost:
            self._told_of_cost = True
            warnings.warn(
                f"{name}: a step of your own reads the result, so it is computed exactly on every step, and a pass "
                "takes time in the square of its length. Derive the model from `kcm.ScoredModel`, and have its steps "
                "only return the results, with `run_eagerly=False`.",
                stacklevel=3,
            )

    def ran_out_of_room(self, name: str, fit: Fit, error: Exception) -> None:
        cause = str(error).partition(" This came up")[0]
        note = f"This pass's results are NaN, and the next will have the room. {cause}"
        self.tell(name, {note: note})
        listed = fit.callbacks.callbacks
        listed.append(keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: _forget_nan(listed)))


def _where(fit: Fit | None) -> str:
    return " in validation" if fit is not None and fit.is_validating else ""


def _forget_nan(callbacks: list[Any]) -> None:
    """A checkpoint takes its first value as the best so far, and no later one would ever beat NaN."""
    for callback in callbacks:
        if isinstance(best := getattr(callback, "best", None), float) and math.isnan(best):
            callback.best = None
