"""Scores a model on validation data at the end of an epoch, on any of Keras's backends."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_coco_metrics.core.settings import positive_integer
from keras_coco_metrics.evaluation import ordering
from keras_coco_metrics.evaluation.gathering import own_dataset
from keras_coco_metrics.evaluation.predictor import predicted_format, prediction_function
from keras_coco_metrics.evaluation.recording import Recorder
from keras_coco_metrics.evaluation.scoring import with_inputs
from keras_coco_metrics.evaluation.validation_data import RanDry, ValidationData
from keras_coco_metrics.formats.writing import check_writable_folder
from keras_coco_metrics.metrics import keras_internals, log_keys
from keras_coco_metrics.metrics.coco import COCOMetrics
from keras_coco_metrics.metrics.decoding import Decoder
from keras_coco_metrics.reporting.report import Report


class COCOEvaluationCallback(keras.callbacks.Callback):
    """Adds `val_AP` and the other COCO metrics to each epoch's logs, or `AP` and the others to those of `evaluate`.

    It scores what the model's `predict` would give, outside the training step. So it suits detectors that decode
    their boxes only there, as KerasHub's do, and Keras on JAX and PyTorch.

    Args:
        validation_data: A dataset from `kcm.data`, or any batches of `(images, y_true)`,
            `(images, y_true, sample_weight)` or `{"images": ..., "bounding_boxes": ...}`.
        class_ids: The classes to score. A dataset from `kcm.data` knows its own.
        bounding_box_format: The format of the boxes in `y_true` and in the predictions. Likewise.
        steps: How many batches to score, for data that repeats.
        every: Score only every so many epochs. Epochs that `fit`'s `validation_freq` skips are skipped too.
        decode: Turns what the model predicts for a batch into `y_pred`.
        rules: By default `"lvis"` for a dataset of LVIS's annotations from `kcm.data`, and otherwise `"coco"`.
        log_dir: A folder in which to log the metrics, per-class AP and precision-recall curves for TensorBoard.
        verbose: 1 shows a progress bar, 2 one line an epoch and 0 nothing. By default it follows `fit`.
        **options: Passed on to `COCOMetrics`.

    Attributes:
        metric: The `COCOMetrics`, which holds the latest epoch.
    """

    def __init__(
        self,
        validation_data: Iterable[Any],
        class_ids: Iterable[int] | None = None,
        bounding_box_format: str | None = None,
        steps: int | None = None,
        every: int = 1,
        *,
        decode: Callable[[Any], Any] | None = None,
        rules: str | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        verbose: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._data, self._dataset = ValidationData(validation_data, steps), own_dataset(validation_data)
        if self._dataset is not None:
            class_ids = self._dataset.class_ids if class_ids is None else list(class_ids)
            if bounding_box_format not in (None, own_format := self._dataset.bounding_box_format):
                raise ValueError(
                    f"`bounding_box_format` must be the dataset's, {own_format!r}. Received: {bounding_box_format!r}. "
                    "Build the dataset with the model's format, or convert the model's boxes in `decode`."
                )
            bounding_box_format = own_format
            if class_ids == self._dataset.class_ids:
                options = {"class_names": self._dataset.class_names} | options
        if class_ids is None or bounding_box_format is None:
            raise ValueError(
                "`class_ids` and `bounding_box_format` are needed, unless `validation_data` comes straight from "
                f"`kcm.data`. Received: {type(validation_data).__name__}"
            )
        if rules is None:
            rules = "coco" if self._dataset is None else self._dataset.ground_truth.rules
        self.metric = COCOMetrics(class_ids, bounding_box_format, rules=rules, **options)
        self._format, self._every = bounding_box_format, positive_integer("every", every)
        self._decode, self._log_dir, self._verbose = Decoder(decode), log_dir, verbose
        self._keys = [f"val_{key}" for key in self.metric.result_keys]
        self._predict: Callable[[Any], Any] | None = None
        self._recorder: Recorder | None = None
        self._others: list[keras.callbacks.Callback] = []
        self._fit: keras_internals.Fit | None = None
        self._epoch_logs: dict[str, float] | None = None  # another callback may ask for them before this one's turn

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._predict = self._fit = None
        listed = keras_internals.list_calling(self)
        self._others = [other for other in ordering.unwrapped(listed) if other is not self]
        ordering.serve_other_callbacks(listed, self, ordering.Offer(self._keys, self._logs_of_epoch))
        log_keys.mark_as_rising(self._others, self._keys)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        """Raises now what would otherwise cost an epoch of training to find out."""
        self._fit, self._epoch_logs = keras_internals.running_fit(), None
        self._data.check_readable((self.params or {}).get("epochs", 1))
        self._check_keys("val_" if self._fit is not None and self._fit.has_validation_data else None)
        if self._log_dir is not None:
            check_writable_folder(self._log_dir)
        try:
            self._score(*self._data.first_batch())
        finally:
            self.metric.reset_state()
            self._recorder = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        epoch_logs, self._epoch_logs = self._logs_of_epoch(epoch), None
        if logs is not None:
            logs.update(epoch_logs)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._fit = None

    def on_test_begin(self, logs: dict[str, Any] | None = None) -> None:
        if self._fit is None:
            self._check_keys("")

    def on_test_end(self, logs: dict[str, Any] | None = None) -> None:
        """For `evaluate(callbacks=...)`. In `fit`, the end of the epoch is this callback's turn."""
        if self._fit is None:
            figures = self._evaluate_as_validation(step=0)
            for each in (logs or {}, keras_internals.logs_of_evaluate()):
                each.update(figures)

    def evaluate(self) -> dict[str, float]:
        """Scores the model as it is now. Outside `fit`, call `set_model` first."""
        verbose = (self.params or {}).get("verbose", 1) if self._verbose is None else self._verbose
        progress = keras.utils.Progbar(self._data.length(), verbose=1 if verbose == "auto" else verbose)
        self.metric.reset_state()
        self._recorder = Recorder(self.metric)
        for batches, batch in enumerate(self._data.one_pass(), 1):
            self._recorder.add(batch[1], self._score(*batch), batch[2])
            progress.update(batches, finalize=False)
        figures = {key: float(value) for key, value in dict(self.metric.result()).items()}
        progress.update(batches, list(zip(self._keys[:3], figures.values(), strict=False)), finalize=True)
        return figures

    def report(self) -> Report:
        """The full report on the latest evaluation."""
        if self._recorder is None:
            return self.metric.report()
        return with_inputs(self._recorder.report(self.metric, self._dataset), {"Model": self.model})

    def _logs_of_epoch(self, epoch: int) -> dict[str, float]:
        if (epoch + 1) % self._every or not (self._fit is None or self._fit.validates(epoch)):
            return {}
        if self._epoch_logs is None:
            try:
                self._epoch_logs = dict(zip(self._keys, self._evaluate_as_validation(epoch).values(), strict=True))
            except RanDry as error:  # which must not cost the epoch's checkpoints
                warnings.warn(f"Epoch {epoch + 1} is not scored. {error}", stacklevel=1)
                self._epoch_logs = {}
        return self._epoch_logs

    def _evaluate_as_validation(self, step: int) -> dict[str, float]:
        with self._weights_for_validation():
            figures = self.evaluate()
        if self._log_dir is not None:
            self.metric.report().write_tensorboard(self._log_dir, step)
        return figures

    @contextlib.contextmanager
    def _weights_for_validation(self) -> Iterator[None]:
        """Puts the averaged weights in the model where Keras's own validation would."""
        with contextlib.ExitStack() as stack:
            for other in self._others:
                if isinstance(other, keras.callbacks.SwapEMAWeights) and not keras_internals.has_swapped_weights(other):
                    other.on_test_begin()
                    stack.callback(other.on_test_end)
            yield

    def _check_keys(self, models_prefix: str | None) -> None:
        """`models_prefix` is what the model's own metrics get in the same logs, if they are there."""
        peers = [other.metric for other in self._others if isinstance(other, COCOEvaluationCallback)]
        log_keys.check_callback(self.metric, peers, None if models_prefix is None else self.model, models_prefix)

    def _score(self, images: Any, y_true: Any, sample_weight: Any) -> Any:
        y_pred = self._detect(images)
        self.metric.update_state(y_true, y_pred, sample_weight)
        return y_pred

    def _detect(self, images: Any) -> Any:
        model = self.model  # on JAX, this also brings the model's weights up to date
        if self._predict is None:
            self._check_format(model)
            self._predict = prediction_function(model)
        return self._decode(self._predict(images))

    def _check_format(self, model: keras.Model) -> None:
        emitted = predicted_format(model) or self._format
        if emitted != self._format and self._decode.function is None:
            why = "" if emitted == getattr(model, "bounding_box_format", emitted) else " whatever format it states"
            raise ValueError(
                f"The model predicts boxes as {emitted!r}{why}, but `bounding_box_format` is {self._format!r}. "
                f"Use {emitted!r} for the data and the callback, or convert the boxes in `decode`."
            )
