"""Refuses two results under one key of Keras's logs, where the later would replace the earlier unseen."""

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


def check_callback(keys: Sequence[str], other_keys: Sequence[Sequence[str]], model: keras.Model) -> None:
    """For a callback that adds `keys` to the logs of the running `fit`, beside callbacks that add others."""
    for others in other_keys:
        _check(keys, others, "Two callbacks")
    fit = keras_internals.running_fit()
    if fit is not None and fit.has_validation_data:
        for metric in keras_internals.metrics_of(model):
            _check(keys, [f"val_{key}" for key in _keys(metric)], f"The callback and the metric {metric.name!r}")


def _keys(metric: Any) -> list[str]:
    return getattr(metric, "result_keys", [metric.name])


def _check(keys: Sequence[str], others: Sequence[str], who: str) -> None:
    if shared := [key for key in keys if key in others]:
        raise ValueError(f"{who} would both log `{shared[0]}`, and one result would be lost. {_REMEDY}")
