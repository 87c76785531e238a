"""Scores a model on validation data at the end of each epoch."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.metrics import keras_internals, log_keys, ordering
from keras_coco_metrics.metrics.coco import COCOMetrics
from keras_coco_metrics.metrics.prediction import predicted_format, prediction_function
from keras_coco_metrics.reporting.report import Report

_READ_EACH_EPOCH = "`validation_data` must be readable once for each epoch, unlike a generator."
_YIELD_BATCHES = (
    "`validation_data` must yield batches of (images, y_true) or (images, y_true, sample_weight). "
    "For arrays, pass [(images, y_true)]."
)


class COCOEvaluationCallback(keras.callbacks.Callback):
    """Adds `val_AP` and the other COCO figures to each epoch's logs.

    It suits models whose outputs `compile(metrics=...)` cannot score: dicts, and detectors that decode their boxes
    only in `predict_step`, as KerasHub's do.

    Args:
        validation_data: Batches of `(images, y_true)` or `(images, y_true, sample_weight)`, such as a
            `tf.data.Dataset`. It is read once an epoch.
        class_ids: The classes to score.
        bounding_box_format: The format of the boxes in `y_true` and in the predictions.
        decode: Turns what the model predicts for a batch into `y_pred`.
        log_dir: A folder in which to log the figures, per-class AP and precision-recall curves for TensorBoard.
        verbose: 1 shows a progress bar, 2 one line an epoch and 0 nothing. By default it follows `fit`.
        **options: Passed on to `COCOMetrics`.

    Attributes:
        metric: The `COCOMetrics`, which holds the latest epoch.
    """

    def __init__(
        self,
        validation_data: Iterable[Any],
        class_ids: Iterable[int],
        bounding_box_format: str,
        *,
        decode: Callable[[Any], Any] | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        verbose: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        _check_data(validation_data)
        self.metric = COCOMetrics(class_ids, bounding_box_format, **options)
        self._data, self._format = validation_data, bounding_box_format
        self._decode, self._log_dir, self._verbose = decode, log_dir, verbose
        self._predict: Callable[[Any], Any] | None = None
        self._keys = [f"val_{key}" for key in self.metric.result_keys]
        self._others: list[keras.callbacks.Callback] = []
        self._epoch_logs: dict[str, float] | None = None  # another callback may ask for them before this one's turn

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._predict = None
        listed = keras_internals.list_calling(self)
        self._others = [other for other in ordering.unwrapped(listed) if other is not self]
        ordering.serve_earlier_callbacks(listed, self, ordering.Offer(self._keys, self._logs_of_epoch))
        # Keras can tell that a figure should rise only for a metric given to `compile`.
        for other in self._others:
            if getattr(other, "monitor", None) in self._keys and getattr(other, "mode", None) == "auto":
                other.mode = "max"

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        """Raises now what would otherwise cost an epoch of training to find out."""
        if isinstance(self._data, Iterator) and (self.params or {}).get("epochs", 1) > 1:
            raise ValueError(f"{_READ_EACH_EPOCH} Received: {type(self._data).__name__}")
        other_keys = [other._keys for other in self._others if isinstance(other, COCOEvaluationCallback)]
        log_keys.check_callback(self._keys, other_keys, self.model)
        self._predict, self._epoch_logs = self._prediction_function(), None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        epoch_logs, self._epoch_logs = self._logs_of_epoch(epoch), None
        if logs is not None:
            logs.update(epoch_logs)

    def evaluate(self) -> dict[str, float]:
        """Scores the model as it is now. Outside `fit`, call `set_model` first."""
        verbose = (self.params or {}).get("verbose", 1) if self._verbose is None else self._verbose
        progress = keras.utils.Progbar(_length(self._data), verbose=1 if verbose == "auto" else verbose)
        self.metric.reset_state()
        batches = 0
        for batches, batch in enumerate(self._batches(), 1):
            images, y_true, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
            self.metric.update_state(y_true, self._detect(images), sample_weight)
            progress.update(batches, finalize=False)
        if not batches:
            raise ValueError(f"{_READ_EACH_EPOCH} It gave no batch.")
        figures = {key: float(value) for key, value in dict(self.metric.result()).items()}
        progress.update(batches, [(f"val_{key}", value) for key, value in list(figures.items())[:3]], finalize=True)
        return figures

    def report(self) -> Report:
        """The full report on the latest evaluation."""
        return self.metric.report()

    def _logs_of_epoch(self, epoch: int) -> dict[str, float]:
        if self._epoch_logs is None:
            with self._weights_for_validation():
                self._epoch_logs = dict(zip(self._keys, self.evaluate().values(), strict=True))
            if self._log_dir is not None:
                self.report().write_tensorboard(self._log_dir, step=epoch)
        return self._epoch_logs

    @contextlib.contextmanager
    def _weights_for_validation(self) -> Iterator[None]:
        """Puts the averaged weights in the model where Keras's own validation would."""
        with contextlib.ExitStack() as stack:
            for other in self._others:
                if isinstance(other, keras.callbacks.SwapEMAWeights) and not keras_internals.has_swapped_weights(other):
                    other.on_test_begin()
                    stack.callback(other.on_test_end)
            yield

    def _batches(self) -> Iterator[Any]:
        data = self._data
        for batch in (data[index] for index in range(len(data))) if isinstance(data, keras.utils.PyDataset) else data:
            _check_batch(batch)
            yield tuple(batch)

    def _detect(self, images: Any) -> Any:
        if self._predict is None:
            self._predict = self._prediction_function()
        predictions = self._predict(images)
        return predictions if self._decode is None else self._decode(predictions)

    def _prediction_function(self) -> Callable[[Any], Any]:
        emitted = predicted_format(self.model) or self._format
        if emitted != self._format and self._decode is None:
            why = (
                ""
                if emitted == getattr(self.model, "bounding_box_format", emitted)
                else " whatever format it was built with"
            )
            raise ValueError(
                f"The model predicts boxes as {emitted!r}{why}, but `bounding_box_format` is {self._format!r}. "
                f"Use {emitted!r} for the data and the callback, or convert the boxes in `decode`."
            )
        return prediction_function(self.model)


def _check_data(data: Any) -> None:
    """As much as can be told without reading a batch."""
    if isinstance(data, tf.data.Dataset):
        if data.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("`validation_data` must end. Received a dataset that repeats forever.")
        _check_batch(data.element_spec)
    elif isinstance(data, tuple | list):
        for batch in data:
            _check_batch(batch)
    elif not isinstance(data, Iterable | keras.utils.PyDataset):
        raise ValueError(f"{_YIELD_BATCHES} Received: {type(data).__name__}")


def _check_batch(batch: Any) -> None:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(f"{_YIELD_BATCHES} Received a batch of type {type(batch).__name__}")


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:
        return None
