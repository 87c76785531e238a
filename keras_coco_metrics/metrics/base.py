"""What the three metrics share."""

import os
import weakref
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, NoReturn, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.counting import TallyOptions
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.rules import CLASS, Figure
from keras_coco_metrics.core.settings import Settings, positive_integer
from keras_coco_metrics.core.tally import Tally
from keras_coco_metrics.metrics import distribution, faults, keras_internals, log_keys, state_file, watched_step
from keras_coco_metrics.metrics.alerts import Alerts
from keras_coco_metrics.metrics.decoding import Decode, Decoder, decode_from_config
from keras_coco_metrics.metrics.inputs import standardize
from keras_coco_metrics.metrics.reading import InputOptions
from keras_coco_metrics.metrics.scorer import Scorer
from keras_coco_metrics.reporting.notes import notes_on

MetricResult: TypeAlias = tf.Tensor | dict[str, tf.Tensor]


class BaseMetric(keras_internals.HigherIsBetter, keras.metrics.Metric):
    """Holds the state behind some `figures`. `COCOMetrics` describes the other arguments."""

    def __init__(
        self,
        settings: Settings,
        figures: Sequence[Figure],
        bounding_box_format: str,
        name: str | None,
        *,
        ignore_other_classes: bool,
        image_size: Sequence[int] | None,
        categories_per_step: int | None,
        capacity: int,
        dtype: Any,
        decode: Decode | None,
        confusion: bool = False,
    ) -> None:
        if not isinstance(name, str | None):
            raise ValueError(f"`name` must be a string or None. Received: {name!r}")
        super().__init__(name=name, dtype=_float_type(dtype))
        if categories_per_step is not None:
            categories_per_step = positive_integer("categories_per_step", categories_per_step)
        reading = InputOptions.build(settings, bounding_box_format, ignore_other_classes, image_size)
        precision = any(figure.measure == "AP" for figure in figures) or settings.rules.cap_scope == CLASS
        options = TallyOptions(settings.rules, precision, bool(confusion), Loop(categories_per_step))
        self._scorer = Scorer(settings, figures, reading, options, positive_integer("capacity", capacity))
        self._decode, self._alerts = Decoder(decode), Alerts()
        self._containers: weakref.WeakSet[keras.metrics.Metric] = weakref.WeakSet()

    @tf.autograph.experimental.do_not_convert
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Scores a batch of images. `sample_weight` is 1 for each image to count and 0 for each to leave out."""
        self._reset_if_newly_compiled()
        self._check_stateful()
        with faults.as_value_errors():
            self._scorer.update(standardize(y_true, self._decode(y_pred), sample_weight, self._scorer.settings))

    @tf.autograph.experimental.do_not_convert
    def result(self) -> MetricResult:
        """The exact value over all images so far, or -1 where there is no ground truth."""
        if (model := keras_internals.model_gathering_step_logs()) is not None:
            log_keys.check_model(model)

        if (running := watched_step.running_result(self)) is not None:
            return running

        def figures(replica_calls: list[list[CodeType]]) -> tf.Tensor:
            # A replica may run in a thread of its own, and then the rest of its callers are in this one.
            calls = replica_calls[0] + keras_internals.callers()
            if keras_internals.feeds_only_the_progress_bar(calls):
                return self._scorer.step_figures()  # right after Keras's own update, so it needs no lock
            if keras_internals.is_in_a_step(calls) and keras_internals.refreshes_final_logs():
                self._alerts.sorts_on_every_step(self.name, self._scorer.options.precision)
            return self._eager_figures(calls) if tf.executing_eagerly() else self._scorer.exact_figures()

        return self._present(distribution.once_for_all_replicas(figures, keras_internals.callers()))

    @tf.autograph.experimental.do_not_convert
    def running_result(self) -> MetricResult:
        """Like `result()`, but cheap enough for every step. Beyond 10,000 detections it lags behind."""
        scorer = self._scorer
        return self._present(
            distribution.once_for_all_replicas(lambda _: scorer.lock.run(scorer.running_figures), None)
        )

    def step_result(self) -> MetricResult:
        """What a step gets whose logs are replaced at the end of the pass."""
        return self._present(distribution.once_for_all_replicas(lambda _: self._scorer.step_figures(), None))

    def result_per_class(self) -> MetricResult:
        """Like `result()`, with one value for each class, in ascending order of class id."""
        return self._present(self._scorer.summary(self._checked_tally()).per_class)

    @tf.autograph.experimental.do_not_convert
    def reset_state(self) -> None:
        self._check_stateful()
        self._start_pass()

    def merge_state(self, others: Iterable["BaseMetric"]) -> None:
        """Adds the images that other metrics with the same settings have scored, as if they came next."""
        others = [others] if isinstance(others, BaseMetric) else list(others)
        for index, other in enumerate(others):
            if not isinstance(other, BaseMetric):
                raise ValueError(f"`others` must hold COCO metrics. Received: {other!r}")
            if other is self or other in others[:index]:
                raise ValueError(f"The images of {other.name!r} would be counted twice: it is in the merge twice.")
            state_file.check_same_settings(
                self._scorer.settings_record(), other._scorer.settings_record(), f"the metric {other.name!r}"
            )
        with faults.as_value_errors():
            self._scorer.add([other._checked_tally(all_workers=False) for other in others])

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes what has been scored so far to a file."""
        state_file.save(path, self._scorer.settings_record(), self._checked_tally())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Adds the images in a file from `save_state` to those scored so far, like `merge_state`."""
        shard = state_file.load(path, self._scorer.settings_record(), self._scorer.store.read())
        with faults.as_value_errors():
            self._scorer.add([shard])

    def export(self, path: str | os.PathLike[str], y_true: Any, y_pred: Any) -> None:
        """Writes a SavedModel with `update_state`, `result` and `reset_state`, which runs without this package.

        `y_true` and `y_pred` are the `tf.TensorSpec`s of the inputs, or dicts of them. The export starts empty.
        """
        metric, module = self.empty_copy(), tf.Module()
        module.decode = [variable.value for variable in getattr(self._decode.function, "variables", [])]
        module.update_state = tf.function(
            lambda truth, found: metric.update_state(truth, found), input_signature=[y_true, y_pred], autograph=False
        )
        module.update_state.get_concrete_function()  # which makes the queue's variables
        module.state, module.lock = metric.variables, metric._scorer.lock.mutex()
        module.result = tf.function(lambda: metric.result(), input_signature=[], autograph=False)
        module.reset_state = tf.function(lambda: metric.reset_state(), input_signature=[], autograph=False)
        tf.saved_model.save(module, os.fspath(path))

    @property
    def settings(self) -> Settings:
        return self._scorer.settings

    @property
    def input_options(self) -> InputOptions:
        return self._scorer.reading

    @property
    def result_keys(self) -> list[str]:
        """The keys that the metric has in Keras's logs, in order."""
        return [self.name]

    @property
    def variables(self) -> list[tf.Variable]:
        """Plain TensorFlow variables, since logs change size. Keras does not save them with a model."""
        return self._scorer.variables()

    def stateless_update_state(self, *_: Any, **__: Any) -> NoReturn:
        raise self._not_stateless()

    stateless_result = stateless_reset_state = stateless_update_state

    def get_config(self) -> dict[str, Any]:
        settings, reading = self._scorer.settings, self._scorer.reading
        return {
            "name": self.name,
            "dtype": self.dtype,
            "class_ids": list(settings.class_ids),
            "bounding_box_format": reading.bounding_box_format,
            "iou_type": settings.geometry.name,
            "rules": settings.rules.name,
            "iou_thresholds": list(settings.iou_thresholds),
            "sigmas": list(settings.geometry.sigmas) or None,
            "ignore_other_classes": reading.ignore_other_classes,
            "image_size": reading.image_size and list(reading.image_size),
            "mask_threshold": settings.geometry.mask_threshold,
            "categories_per_step": self._scorer.options.loop.categories_per_step,
            "capacity": self._scorer.capacity,
            "decode": self._decode.to_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(config | {"decode": decode_from_config(config.get("decode"))})

    def empty_copy(self) -> Self:
        """A metric with the same settings, and the same `decode` whether or not that can be saved."""
        return self.from_config(self.get_config() | {"decode": self._decode.function})

    def _present(self, figures: tf.Tensor) -> MetricResult:
        return tf.cast(figures[0], self.dtype)

    def _eager_figures(self, calls: list[CodeType]) -> tf.Tensor:
        if ends_a_pass := keras_internals.ends_a_pass(calls):
            self._scorer.note_pass(under_way=False)
        try:
            return self._scorer.summary(self._checked_tally()).figures
        except faults.OutOfRoom as error:
            fit = keras_internals.running_fit()
            if fit is None or not ends_a_pass:
                raise
            # An error here would cost the epoch that has just been trained.
            self._scorer.make_room()
            self._alerts.ran_out_of_room(self.name, fit, error)
            return tf.fill([len(self._scorer.figures)], np.float64(np.nan))

    def _checked_tally(self, all_workers: bool = True) -> Tally:
        with faults.as_value_errors():
            scored = self._scorer.tally(all_workers)
        if tf.executing_eagerly():
            self._alerts.tell(self.name, notes_on(scored, self._scorer.settings))
        return scored

    def _start_pass(self) -> None:
        self._scorer.reset()
        self._scorer.note_pass(under_way=keras_internals.running_pass() is not None)
        self._alerts.start_pass()

    def _reset_if_newly_compiled(self) -> None:
        """Keras's reset passes over compiled metrics until their first step, so one used before would carry on."""
        container = keras_internals.container_in_a_pass()
        if container is not None and container not in self._containers:
            check_backend()
            self._containers.add(container)
            with tf.init_scope():
                self._start_pass()

    def _check_stateful(self) -> None:
        """Keras also traces in a stateless scope, to build a model, but runs nothing there."""
        if tf.executing_eagerly() and keras_internals.in_stateless_scope():
            raise self._not_stateless()

    def _not_stateless(self) -> Exception:
        return NotImplementedError(
            f"{type(self).__name__} has no stateless form, since its state grows with each batch. Use `update_state`, "
            "`result` and `reset_state`, or `COCOEvaluationCallback`."
        )


def check_backend() -> None:
    """For a metric that is given to `compile`."""
    if (backend := keras.backend.backend()) != "tensorflow":
        raise ValueError(
            f"COCO metrics can be given to `compile` only while Keras runs on TensorFlow, and it runs on {backend}. "
            "Pass `callbacks=[kcm.COCOEvaluationCallback(validation_data)]` to `fit` or `evaluate` instead."
        )


def _float_type(dtype: Any) -> str:
    try:
        name = keras.dtype_policies.get("float64" if dtype is None else dtype).compute_dtype
    except (TypeError, ValueError):
        name = ""
    if name not in ("float64", "float32", "float16", "bfloat16"):
        raise ValueError(f"`dtype` must be a float type, or None for float64. Received: {dtype!r}")
    return name
