"""Every use of what Keras keeps private, its call stack included. Each has a safe answer where a name is missing."""

import functools
import inspect
import os
import threading
from collections.abc import Iterator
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


def callers() -> list[CodeType]:
    """This thread's calling functions, innermost first, apart from those of TensorFlow and these metrics."""
    return [frame.f_code for frame in _frames() if not frame.f_code.co_filename.startswith(_IN_BETWEEN)]


def feeds_only_the_progress_bar(calls: list[CodeType]) -> bool:
    """Whether `result()` was called by Keras's stock step, whose value Keras replaces at the end of the epoch.

    Any function of the user's in between could keep the value, and so could anything unfamiliar: both give False.
    """
    return _keras_callers(calls)[:4] in _STOCK_STEPS and refreshes_final_logs()


def ends_a_pass(calls: list[CodeType]) -> bool:
    """Whether `result()` was called by Keras, for the logs at the end of an epoch or of an evaluation."""
    return _REFRESH in _keras_callers(calls)[:3]


@functools.cache
def refreshes_final_logs() -> bool:
    """Whether this Keras is seen to drop the last step's results, and to score `test_on_batch`'s batch alone."""

    def uses(method: str, name: str) -> bool:
        return name in inspect.unwrap(getattr(keras.Model, method)).__code__.co_names

    try:
        refreshed = getattr(keras.Model, _REFRESH)(SimpleNamespace(get_metrics_result=lambda: {"AP": 1}), {"AP": 0})
        passes = uses("fit", _REFRESH) and uses("evaluate", _REFRESH)
        batches = uses("train_on_batch", "reset_metrics") and uses("test_on_batch", "reset_metrics")
    except (AttributeError, TypeError):
        return False
    return refreshed == {"AP": 1} and passes and batches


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
            return Fit(names.get("callbacks"), names.get("validation_data") is not None, is_validating)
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
