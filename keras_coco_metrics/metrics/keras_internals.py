"""Every use of what Keras keeps private, its call stack included. Each has a safe answer where a name is missing."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_coco_metrics.core import tensorflow_internals

_KERAS = os.path.join(Path(keras.__file__).parent, "src", "")
_TENSORFLOW = os.path.join(Path(tf.__file__).parent, tensorflow_internals.SOURCE_FOLDER, "")
_IN_BETWEEN = (_TENSORFLOW, os.path.join(Path(__file__).parent, ""), threading.__file__)
_STOCK_STEPS = [
    ["get_metrics_result", "compute_metrics", step, "one_step_on_data"] for step in ("train_step", "test_step")
]
_REFRESH = "_get_metrics_result_or_logs"  # replaces the last step's logs at the end of a pass


class HigherIsBetter:
    """Tells `ModelCheckpoint` and `EarlyStopping` which way a metric improves."""

    _direction = "up"


class Fit(NamedTuple):
    """A call of `fit` that is under way."""

    callbacks: Any  # its `CallbackList`, once it has made one
    has_validation_data: bool
    is_validating: bool
    validation_freq: int | list[int]

    def validates(self, epoch: int) -> bool:
        """Whether this epoch, counted from 0, is one that `validation_freq` names."""
        frequency = self.validation_freq
        return (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency


class StepHooks:
    """Gives a model a say in each step that Keras traces, and in the logs at the end of each pass."""

    def around_step(self, step: Callable[[Any], Any], data: Any, training: bool) -> Any:
        raise NotImplementedError

    def final_logs(self, logs: Any, training: bool) -> Any:
        raise NotImplementedError

    def _make_function(self: Any, step: Any, *args: Any, **kwargs: Any) -> Any:
        training = step == self.train_step
        if keras.backend.backend() == "tensorflow" and refreshes_final_logs():
            step = functools.partial(self.around_step, step, training=training)
        return super()._make_function(step, *args, **kwargs)  # type: ignore[misc]

    def _get_metrics_result_or_logs(self: Any, logs: Any) -> Any:
        results = super()._get_metrics_result_or_logs(logs)  # type: ignore[misc]
        return self.final_logs(logs, training=running_pass() == "fit") if results is logs else results


def functional_class() -> type:
    """The class of what `keras.Model(inputs, outputs)` gives."""
    return next(kind for kind in keras.Model.__subclasses__() if issubclass(kind, keras.Function))


def callers() -> list[CodeType]:
    """This thread's calling functions, innermost first, apart from those of TensorFlow and these metrics."""
    return [frame.f_code for frame in _frames() if not frame.f_code.co_filename.startswith(_IN_BETWEEN)]


def feeds_only_the_progress_bar(calls: list[CodeType]) -> bool:
    """Whether `result()` was called by Keras's stock step, whose value Keras replaces at the end of the epoch.

    Any function of the user's in between could keep the value, and so could anything unfamiliar: both give False.
    """
    return _keras_callers(calls)[:4] in _STOCK_STEPS and refreshes_final_logs()


def is_in_a_step(calls: list[CodeType]) -> bool:
    return "one_step_on_data" in _keras_callers(calls)


def ends_a_pass(calls: list[CodeType]) -> bool:
    """Whether `result()` was called by Keras, for the logs at the end of an epoch or of an evaluation."""
    names = _keras_callers(calls)
    return _REFRESH in names[:3] or names[:1] in (["fit"], ["evaluate"])


@functools.cache
def refreshes_final_logs() -> bool:
    """Whether this Keras is seen to replace the last step's results at the end of a pass."""
    try:
        refreshed = getattr(keras.Model, _REFRESH)(SimpleNamespace(get_metrics_result=lambda: {"AP": 1}), {"AP": 0})
    except (AttributeError, TypeError):
        return False
    return refreshed == {"AP": 1} and _uses("fit", _REFRESH) and _uses("evaluate", _REFRESH)


@functools.cache
def resets_for_single_batches() -> bool:
    """Whether `test_on_batch` is seen to score its batch alone. Up to Keras 3.13 it adds to what came before."""
    return _uses("train_on_batch", "reset_metrics") and _uses("test_on_batch", "reset_metrics")


def running_pass() -> str | None:
    """Which of Keras's "fit" and "evaluate" is the nearest caller, if either is."""
    names = (frame.f_code.co_name for frame in _frames() if _is_keras(frame.f_code))
    return next((name for name in names if name in ("fit", "evaluate")), None)


def logs_of_evaluate() -> dict[str, Any]:
    """The very dict that the calling `evaluate` will return, of which callbacks get only a copy."""
    frames = (frame for frame in _frames() if _is_keras(frame.f_code) and frame.f_code.co_name == "evaluate")
    return next((frame.f_locals.get("logs", {}) for frame in frames), {})


def model_gathering_step_logs() -> keras.Model | None:
    """The model that is merging all its metrics' results into the logs of one step, if one is."""
    frames = [frame for frame in _frames() if frame.f_code.co_name in ("get_metrics_result", "compute_metrics")]
    if len(frames) > 1 and frames[0].f_code.co_name == "get_metrics_result" and _is_keras(frames[0].f_code):
        return frames[0].f_locals.get("self")
    return None


def metrics_of(model: keras.Model) -> list[keras.metrics.Metric]:
    """With those given to `compile`, which Keras holds in a container and lists only after the first step."""
    container = getattr(model, "_compile_metrics", None)
    compiled = [getattr(container, name, None) for name in ("_user_metrics", "_user_weighted_metrics")]
    found = [*keras.tree.flatten(compiled), *(metric for metric in model.metrics if metric is not container)]
    return [metric for metric in found if isinstance(metric, keras.metrics.Metric)]


def container_in_a_pass() -> keras.metrics.Metric | None:
    """Keras's holder of a model's compiled metrics, if it is updating them for a pass that began with a reset."""
    container = None
    for frame in _frames():
        name = frame.f_code.co_name
        if name == "update_state" and _is_keras(frame.f_code):
            container = frame.f_locals.get("self")
        elif name in ("fit", "evaluate", "train_on_batch", "test_on_batch") and _is_keras(frame.f_code):
            return container
    return None


def running_fit() -> Fit | None:
    is_validating = False
    for frame in _frames():
        if _is_keras(frame.f_code) and frame.f_code.co_name == "evaluate":
            is_validating = True
        if _is_keras(frame.f_code) and frame.f_code.co_name == "fit":
            names = frame.f_locals
            callbacks = names["callbacks"] if isinstance(names.get("callbacks"), keras.callbacks.CallbackList) else None
            return Fit(
                callbacks,
                names.get("validation_data") is not None,
                is_validating,
                names.get("validation_freq", 1),
            )
    return None


def list_calling(callback: keras.callbacks.Callback) -> list[Any]:
    """The very list through which Keras is calling `callback`, or a new one of `callback` alone."""
    for frame in _frames():
        owner = frame.f_locals.get("self") if _is_keras(frame.f_code) else None
        if isinstance(owner, keras.callbacks.CallbackList) and callback in owner.callbacks:
            return owner.callbacks
    return [callback]


def has_swapped_weights(callback: keras.callbacks.SwapEMAWeights) -> bool:
    """Whether the model holds the averaged weights just now, at the end of an epoch."""
    return getattr(callback, "_ema_weights_in_model", callback.swap_on_epoch)


def in_stateless_scope() -> bool:
    try:
        return keras.src.backend.common.stateless_scope.in_stateless_scope()
    except AttributeError:
        return False


def _uses(method: str, name: str) -> bool:
    return name in inspect.unwrap(getattr(keras.Model, method)).__code__.co_names


def _keras_callers(calls: list[CodeType]) -> list[str | None]:
    """Their names, with None for functions that are not Keras's, and without its container for compiled metrics."""
    names = [call.co_name if _is_keras(call) else None for call in calls]
    return names[1:] if names[:1] == ["result"] else names


def _is_keras(code: CodeType) -> bool:
    return code.co_filename.startswith(_KERAS)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
