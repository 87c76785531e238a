"""Bad values in a batch. An ordinary graph raises at once. XLA cannot, so the state records them for `result`."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.defaults import RELABELLED
from keras_coco_metrics.core.shapes import flat
from keras_coco_metrics.core.tally import Tally, shared_image_ids

_OTHER_CLASSES = "Check the numbering, or pass `ignore_other_classes=True` to leave such rows out. Received the labels"
MESSAGES = {
    "true_label": f"`y_true` has labels that are not in `class_ids`. {_OTHER_CLASSES}",
    "predicted_label": f"`y_pred` has labels that are not in `class_ids`. {_OTHER_CLASSES}",
    "listed_label": f"`y_true` lists classes that are not in `class_ids`. {_OTHER_CLASSES}",
    "frequency": "`frequency` in `y_true` must be 1 for rare, 2 for common, 3 for frequent or 0 for unknown. A dataset "
    f"gives {RELABELLED} where a transform has changed a label, since LVIS's lists of classes then no longer fit: use "
    "`select`, or renumber the labels and the lists together with `map`. Received",
    "truth": "`y_true` must be finite, apart from padding rows. Received NaN or infinity in objects with the labels",
    "weight": "`sample_weight` must be 0 or 1 for each image. Received",
    "sizing": "The image sizes and scales in `y_true` must be positive and finite. Received",
    "image_id": "Image ids in `y_true` must be whole numbers that their dtype holds exactly (below 2**24 in float32). "
    "Pass larger ones in a dict, as an int64 `image_id`. Received",
    "settings": "All workers must build the metric with the same settings. They differ on the workers",
    "twice": "An image would be counted twice, so the shards overlap. More than one has the image ids",
    "capacity": "The detections exceed the room reserved for XLA. Build the metric with a `capacity` of at least",
}
NO_FAULTS = np.full(len(MESSAGES), -np.inf)
_MARKED = re.compile(r"<kcm>(.*)</kcm>")


class OutOfRoom(ValueError):
    """Compiled steps have filled the room reserved for them, and found no other fault."""


class Check(NamedTuple):
    fault: str  # a key of MESSAGES
    bad: tf.Tensor  # bool
    values: tf.Tensor  # of the same shape: what the message shows


def counted_twice(shards: list[Tally]) -> Check:
    ids = shared_image_ids(shards)
    return Check("twice", tf.ones_like(ids, tf.bool), ids)


def refusal(checks: list[Check]) -> tf.Tensor:
    """The first failed check's message, or an empty string."""
    failed = tf.stack([tf.reduce_any(check.bad) for check in checks])

    def message() -> tf.Tensor:
        messages = [tf.strings.join([MESSAGES[check.fault], " ", _listing(check)]) for check in checks]
        return tf.strings.join(["<kcm>", tf.gather(tf.stack(messages), tf.argmax(failed)), "</kcm>"])

    return tf.cond(tf.reduce_any(failed), message, lambda: tf.constant(""))


def refuse(message: tf.Tensor) -> tf.Operation | None:
    """Fails with a `refusal`, unless that is empty."""
    return tf.raw_ops.Assert(condition=message == "", data=[message])


def assert_none(checks: list[Check]) -> tf.Operation | None:
    return refuse(refusal(checks))


@contextlib.contextmanager
def as_value_errors() -> Iterator[None]:
    """Turns the failure of `refuse` into a `ValueError` with only its message."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if marked := _MARKED.search(error.message):
            raise ValueError(marked.group(1)) from None
        raise


def as_record(checks: list[Check]) -> tf.Tensor:
    """For each kind of fault, the largest bad value, or minus infinity if there is none."""
    worst = []
    for check in checks:
        values = tf.cast(check.values, tf.float64)
        values = tf.where(values > -np.inf, values, np.float64(np.inf))
        worst.append(tf.reduce_max(tf.where(check.bad, values, np.float64(-np.inf))))
    kinds = np.array([[check.fault == fault for check in checks] for fault in MESSAGES])
    return tf.reduce_max(tf.where(kinds, tf.stack(worst), np.float64(-np.inf)), axis=1)


def recorded(record: tf.Tensor) -> list[Check]:
    """The checks that fail for what `as_record` gave."""
    return [
        Check(fault, value > -np.inf, value)
        for fault, value in zip(MESSAGES, tf.unstack(record, len(MESSAGES)), strict=True)
    ]


def raise_recorded(record: np.ndarray) -> None:
    for (fault, message), value in zip(MESSAGES.items(), record, strict=True):
        if value > -np.inf:
            error = OutOfRoom if fault == "capacity" else ValueError
            raise error(f"{message} {value:.15g}. This came up in an XLA-compiled step; `reset_state()` clears it.")


def _listing(check: Check) -> tf.Tensor:
    values = tf.cast(tf.gather(flat(check.values), tf.where(flat(check.bad))[:, 0]), tf.float64)
    texts = tf.unique(
        tf.strings.as_string(-tf.math.top_k(-values, tf.size(values)).values, precision=15, shortest=True)
    ).y
    return tf.strings.reduce_join(texts[:20], separator=", ")
