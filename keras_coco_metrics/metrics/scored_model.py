"""A model whose COCO metrics get its whole labels and its whole output."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.metrics import keras_internals, log_keys, watched_step
from keras_coco_metrics.metrics.base import BaseMetric, check_backend

_LISTS = ("metrics", "weighted_metrics")


@keras.saving.register_keras_serializable("keras_coco_metrics")
class ScoredModel(keras_internals.StepHooks, keras.Model):
    """A `keras.Model` whose `compile(metrics=[...])` hands the COCO metrics the whole `y` and the whole output.

    A plain model splits dicts and lists of heads among its metrics. This one also keeps a `train_step` or `test_step`
    of your own cheap, and the logs at the end of each pass exact. Use it as you would `keras.Model`: with inputs and
    outputs, or as a base class.

    Example:

    ```python
    model = kcm.ScoredModel(images, {"offsets": offsets, "logits": logits})
    model.compile("adam", losses, metrics=[kcm.COCOMetrics(range(80), "xyxy", decode=heads_to_detections)])
    ```
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is ScoredModel and _is_functional(args, kwargs):
            return super().__new__(FunctionalScoredModel)
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if _is_functional(args, kwargs) and not isinstance(self, FunctionalScoredModel):
            _make_functional(type(self))
        super().__init__(*args, **kwargs)
        self._coco = SimpleNamespace(given={}, metrics=[], weighted_metrics=[], places={})  # out of Keras's sight

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As Keras's. COCO metrics that stand directly in `metrics` or `weighted_metrics` get whole dicts."""
        call = inspect.signature(super().compile).bind(*args, **kwargs)
        self._coco.given = {name: call.arguments.get(name) for name in _LISTS}
        for name, given in self._coco.given.items():
            ours, call.arguments[name] = _split(given)
            setattr(self._coco, name, ours)
        if self._coco_metrics():
            check_backend()
        super().compile(*call.args, **call.kwargs)
        log_keys.check_model(self)

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        return config and config | keras.saving.serialize_keras_object(self._coco.given)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras would leave a loaded model uncompiled, since `compile` is not its own."""
        if type(self).compile is not ScoredModel.compile:
            super().compile_from_config(config)
            return
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        others = super().metrics
        return [*others, *(metric for metric in self._coco_metrics() if metric not in others)]

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        for metric in self._coco.metrics:
            metric.update_state(y, y_pred)
        for metric in self._coco.weighted_metrics:
            metric.update_state(y, y_pred, keras.tree.flatten(sample_weight)[0])
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        callbacks = inspect.signature(super().fit).bind(*args, **kwargs).arguments.get("callbacks")
        keys = [prefix + key for metric in self._watched() for key in metric.result_keys for prefix in ("", "val_")]
        log_keys.mark_as_rising(keras.tree.flatten(getattr(callbacks, "callbacks", callbacks)), keys)
        return super().fit(*args, **kwargs)

    def around_step(self, step: Callable[[Any], Any], data: Any, training: bool) -> Any:
        if tf.executing_eagerly():  # where nothing shows what becomes of a result
            return step(data)
        logs, self._coco.places[training] = watched_step.watch(lambda: step(data), self._watched())
        return logs

    def final_logs(self, logs: Any, training: bool) -> Any:
        return watched_step.refreshed(logs, self._coco.places.get(training, {}) if not self.run_eagerly else {})

    def _coco_metrics(self) -> list[BaseMetric]:
        return [*self._coco.metrics, *self._coco.weighted_metrics] if hasattr(self, "_coco") else []

    def _watched(self) -> list[BaseMetric]:
        """With those that are compiled for one output, or held as attributes."""
        return [metric for metric in keras_internals.metrics_of(self) if isinstance(metric, BaseMetric)]


@keras.saving.register_keras_serializable("keras_coco_metrics")
class FunctionalScoredModel(ScoredModel, keras_internals.functional_class()):  # type: ignore[misc]
    """What `ScoredModel(inputs, outputs)` gives. Keras would otherwise make `ScoredModel` itself functional."""


def _is_functional(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return len(args) == 2 or "outputs" in kwargs


def _make_functional(subclass: type) -> None:
    """Keras changes the bases of a subclass that is given inputs and outputs. This does so without touching ours."""
    for kind in subclass.__mro__:
        if ScoredModel in kind.__bases__:
            kind.__bases__ = tuple(FunctionalScoredModel if base is ScoredModel else base for base in kind.__bases__)


def _split(given: Any) -> tuple[list[BaseMetric], Any]:
    """The COCO metrics in an argument of `compile`, and what is left for Keras."""
    listed = [given] if isinstance(given, BaseMetric) else given
    if not isinstance(listed, list | tuple) or not any(isinstance(entry, BaseMetric) for entry in listed):
        return [], given
    rest = [entry for entry in listed if not isinstance(entry, BaseMetric)]
    by_output = len(rest) == 1 and isinstance(rest[0], dict)
    return [entry for entry in listed if isinstance(entry, BaseMetric)], rest[0] if by_output else rest or None
