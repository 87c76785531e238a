"""The metrics' keys in Keras's logs. Two results under one key are refused, as the later would replace the other."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_coco_metrics.metrics import keras_internals

_REMEDY = 'Give each its own `name`, such as name="masks" for `masks_AP`.'


def check_model(model: keras.Model) -> None:
    """Keras numbers compiled metrics that share a name, but not the keys of a dict that one of them returns."""
    metrics = keras_internals.metrics_of(model)
    for position, metric in enumerate(metrics):
        if len(keys := _keys(metric)) > 1:
            for other in metrics[:position] + metrics[position + 1 :]:
                _check(keys, _keys(other), f"Two of the model's metrics, {metric.name!r} and {other.name!r},")


def check_callback(metric: Any, peers: Sequence[Any], model: keras.Model | None, prefix: str | None) -> None:
    """For a callback's `metric`, beside those of other callbacks, and of a `model` that logs with the same `prefix`."""

    def logged(metric: Any) -> list[str]:
        return [("val_" if prefix is None else prefix) + key for key in _keys(metric)]

    for other in peers:
        _check(logged(metric), logged(other), "Two callbacks")
    for other in [] if model is None else keras_internals.metrics_of(model):
        _check(logged(metric), logged(other), f"The callback and the metric {other.name!r}")


def mark_as_rising(callbacks: Sequence[Any], keys: Sequence[str]) -> None:
    """Keras can tell that a key should rise only if it is the name of a metric that Keras itself has compiled."""
    for callback in callbacks:
        if getattr(callback, "monitor", None) in keys and getattr(callback, "mode", None) == "auto":
            callback.mode = "max"


def _keys(metric: Any) -> list[str]:
    return getattr(metric, "result_keys", [metric.name])


def _check(keys: Sequence[str], others: Sequence[str], who: str) -> None:
    if shared := [key for key in keys if key in others]:
        raise ValueError(f"{who} would both log `{shared[0]}`, and one result would be lost. {_REMEDY}")
