"""What the three metrics share."""

import os
import warnings
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes, tally
from keras_coco_metrics.core.batch import NO_ID
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.protocol import AREA_RANGES, Figure, Protocol, positive_integer
from keras_coco_metrics.core.tally import Recipe, Tally
from keras_coco_metrics.metrics import distribution, faults, runtime, state_file
from keras_coco_metrics.metrics.batches import Reading
from keras_coco_metrics.metrics.inputs import standardize
from keras_coco_metrics.metrics.scorer import Scorer
from keras_coco_metrics.metrics.store import DEFAULT_CAPACITY

Result: TypeAlias = tf.Tensor | dict[str, tf.Tensor]


class COCOMetric(keras.metrics.Metric):
    """The base of the metrics. Its keyword arguments are the options that all of them take.

    Args:
        ignore_other_classes: Leave out rows whose class is not in `class_ids`, instead of raising an error.
        image_size: `(height, width)` of all images, for relative box formats when `y_true` does not carry it.
        mask_threshold: A pixel of a float mask is set if its value is above this.
        categories_per_step: How many categories each iteration of the category loop takes. By default, as many
            as fit a work budget. The results are the same.
        capacity: The most detections that the metric can hold under XLA, where its room is fixed.
    """

    _direction = "up"  # tells `ModelCheckpoint` and `EarlyStopping` that higher is better

    def __init__(
        self,
        protocol: Protocol,
        figures: Sequence[Figure],
        bounding_box_format: str,
        name: str | None,
        confusion: bool,
        /,
        *,
        ignore_other_classes: bool = False,
        image_size: Sequence[int] | None = None,
        mask_threshold: float = 0.5,
        categories_per_step: int | None = None,
        capacity: int = DEFAULT_CAPACITY,
    ) -> None:
        if not isinstance(name, str | None):
            raise ValueError(f"`name` must be a string or None. Received: {name!r}")
        super().__init__(name=name, dtype="float64")
        boxes.check_format(bounding_box_format)
        if not isinstance(mask_threshold, int | float | np.floating) or not np.isfinite(mask_threshold):
            raise ValueError(f"`mask_threshold` must be a finite number. Received: {mask_threshold!r}")
        if categories_per_step is not None:
            categories_per_step = positive_integer("categories_per_step", categories_per_step)
        reading = Reading(
            bounding_box_format,
            protocol.iou_type,
            ids_are_labels=protocol.class_ids[-1] == len(protocol.class_ids) - 1,
            ignore_other_classes=bool(ignore_other_classes),
            sizes_matter=boxes.is_relative(bounding_box_format) and _depends_on_size(protocol),
            image_size=_image_size(image_size),
            mask_threshold=float(mask_threshold),
        )
        recipe = Recipe(any(figure.measure == "AP" for figure in figures), bool(confusion), Loop(categories_per_step))
        self._scorer = Scorer(protocol, figures, reading, recipe, positive_integer("capacity", capacity))
        self._warned: set[str] = set()

    @tf.autograph.experimental.do_not_convert
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Scores a batch of images. `sample_weight` is 1 for each image to count and 0 for each to leave out."""
        with faults.as_value_errors():
            self._scorer.update(standardize(y_true, y_pred, sample_weight, self._scorer.protocol))

    @tf.autograph.experimental.do_not_convert
    def result(self) -> Result:
        """The exact float64 value over all images so far, or -1 where there is no ground truth."""

        def figures(replica_calls: list[list[CodeType]]) -> tf.Tensor:
            # A replica may run in a thread of its own, and then the rest of its callers are in this one.
            if runtime.feeds_only_the_progress_bar(replica_calls[0] + runtime.callers()):
                return self._scorer.running_figures()
            if tf.executing_eagerly():
                return self._scorer.summary(self._checked_tally()).figures
            return self._scorer.exact_figures()

        return self._present(distribution.once_for_all_replicas(figures, runtime.callers()))

    @tf.autograph.experimental.do_not_convert
    def running_result(self) -> Result:
        """Like `result()`, but cheap enough for every step. Beyond 10,000 detections it lags behind."""
        return self._present(distribution.once_for_all_replicas(lambda _: self._scorer.running_figures(), None))

    def result_per_class(self) -> Result:
        """Like `result()`, with one value for each class, in ascending order of class id."""
        return self._present(self._scorer.summary(self._checked_tally()).per_class)

    @tf.autograph.experimental.do_not_convert
    def reset_state(self) -> None:
        self._scorer.store.reset()

    def merge_state(self, others: Iterable["COCOMetric"]) -> None:
        """Adds the images that other metrics with the same settings have scored, as if they came next."""
        others = [others] if isinstance(others, COCOMetric) else list(others)
        for index, other in enumerate(others):
            if not isinstance(other, COCOMetric):
                raise ValueError(f"`others` must hold COCO metrics. Received: {other!r}")
            if other is self or other in others[:index]:
                raise ValueError(f"The images of {other.name!r} would be counted twice: it is in the merge twice.")
            state_file.check_same_settings(
                self._scorer.settings(), other._scorer.settings(), f"the metric {other.name!r}"
            )
        self._add([other._checked_tally(all_workers=False) for other in others])

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes what has been scored so far to a file."""
        state_file.save(path, self._scorer.settings(), self._checked_tally())

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Adds the images in a file from `save_state` to those scored so far, like `merge_state`."""
        self._add([state_file.load(path, self._scorer.settings(), self._scorer.store.read())])

    def export(self, path: str | os.PathLike[str], y_true: Any, y_pred: Any) -> None:
        """Writes a SavedModel with `update_state`, `result` and `reset_state`, which runs without this package.

        `y_true` and `y_pred` are the `tf.TensorSpec`s of the inputs, or dicts of them. The export starts empty.
        """
        metric, module = self.from_config(self.get_config()), tf.Module()
        module.state = metric.variables
        module.update_state = tf.function(
            lambda truth, found: metric.update_state(truth, found), input_signature=[y_true, y_pred], autograph=False
        )
        module.result = tf.function(lambda: metric.result(), input_signature=[], autograph=False)
        module.reset_state = tf.function(lambda: metric.reset_state(), input_signature=[], autograph=False)
        tf.saved_model.save(module, os.fspath(path))

    @property
    def variables(self) -> list[tf.Variable]:
        """Plain TensorFlow variables, since logs change size. Keras does not save them with a model."""
        return tf.nest.flatten(self._scorer.store)

    def get_config(self) -> dict[str, Any]:
        protocol, reading = self._scorer.protocol, self._scorer.reading
        return {
            "name": self.name,
            "class_ids": list(protocol.class_ids),
            "bounding_box_format": reading.bounding_box_format,
            "iou_type": protocol.iou_type,
            "iou_thresholds": list(protocol.iou_thresholds),
            "sigmas": list(protocol.sigmas) or None,
            "ignore_other_classes": reading.ignore_other_classes,
            "image_size": reading.image_size and list(reading.image_size),
            "mask_threshold": reading.mask_threshold,
            "categories_per_step": self._scorer.recipe.loop.categories_per_step,
            "capacity": self._scorer.capacity,
        }

    def _present(self, figures: tf.Tensor) -> Result:
        return figures[0]

    def _checked_tally(self, all_workers: bool = True) -> Tally:
        with faults.as_value_errors():
            scored = self._scorer.tally(all_workers)
        if tf.executing_eagerly():
            for kind, note in notes_on(scored).items():
                if kind not in self._warned:
                    self._warned.add(kind)
                    warnings.warn(f"{self.name}: {note}", RuntimeWarning, stacklevel=2)
        return scored

    def _add(self, shards: list[Tally]) -> None:
        shards = [tally.trimmed(shard) for shard in shards]
        with faults.as_value_errors():
            faults.assert_none([faults.counted_twice([tally.trimmed(self._scorer.store.read()), *shards])])
        for shard in shards:
            self._scorer.store.append(shard)


def notes_on(scored: Tally) -> dict[str, str]:
    """What the user should know about the input behind a tally, by kind."""
    notes = {}
    if count := int(scored.non_finite):
        notes["non_finite"] = non_finite_note(count)
    ids = scored.logs["images"][: int(scored.lengths[tally.IMAGES])].numpy()[:, 0]
    ids, counts = np.unique(ids[ids != NO_ID], return_counts=True)
    if len(repeated := ids[counts > 1]):
        notes["repeated"] = (
            f"{len(repeated)} of the image ids came more than once, such as {repeated[0]}, and count each time. "
            "Give repeats a `sample_weight` of 0 to leave them out."
        )
    return notes


def non_finite_note(count: int) -> str:
    return f"{count} of the detections had NaN or infinite values, and count as false positives."


def _depends_on_size(protocol: Protocol) -> bool:
    return protocol.iou_type == "keypoints" or set(protocol.area_ranges.values()) != {AREA_RANGES["all"]}


def _image_size(given: Any) -> tuple[int, int] | None:
    if given is None:
        return None
    if np.array(given, dtype=object).shape != (2,):
        raise ValueError(f"`image_size` must be a pair (height, width). Received: {given!r}")
    return positive_integer("image_size[0]", given[0]), positive_integer("image_size[1]", given[1])
