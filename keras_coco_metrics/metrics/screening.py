"""A quick look that passes nearly all valid batches, and no others, so that they can wait to be scored.

It is no second judge: a batch that it does not pass goes through `reading.py`, which names the fault if there is one.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.metrics.inputs import WHOLE_NUMBERS_UP_TO, row_entries
from keras_coco_metrics.metrics.keys import LIST_KEYS
from keras_coco_metrics.metrics.reading import InputOptions

# Nothing that is computed from values within these bounds can overflow float64.
_SMALL, _LARGE = 1e-30, 1e30
_LABEL = packed.FULL_TRUTH.index("labels")


class Ops(NamedTuple):
    """What the look needs besides operators, from NumPy for eager calls and from TensorFlow for graphs."""

    cast: Callable[..., Any]
    all: Callable[..., Any]
    max: Callable[..., Any]
    round: Callable[..., Any]
    minimum: Callable[..., Any]
    nearest: Callable[..., Any]  # for each value, the first of some ascending ones that is no smaller, or the last


def _nearest(ascending: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    place = tf.raw_ops.LowerBound(sorted_inputs=ascending[None], values=tf.reshape(values, [1, tf.size(values)]))
    return tf.reshape(tf.gather(ascending, tf.minimum(place, tf.size(ascending) - 1)), tf.shape(values))


NUMPY = Ops(
    np.asarray,
    np.ndarray.all,
    functools.partial(np.maximum.reduce, initial=-np.inf),
    np.rint,
    np.minimum,
    lambda ascending, values: ascending.take(ascending.searchsorted(values), mode="clip"),
)
TENSORFLOW = Ops(tf.cast, tf.reduce_all, tf.reduce_max, tf.round, tf.minimum, _nearest)


def is_plainly_valid(inputs: Mapping[str, Any], options: InputOptions, class_ids: Any, ops: Ops) -> Any:
    """True only if `read_batch` finds no fault, however much `filler_of` each entry is added."""
    wide = {key: ops.cast(value, np.float64) for key, value in inputs.items()}
    conditions = [abs(value) < _LARGE for key, value in wide.items() if key.startswith("y_true")]
    conditions += [_labels_are_known(argument, wide, options, class_ids, ops) for argument in packed.ROW_COLUMNS]
    conditions += [*_about_images(wide, inputs, ops), *_about_federation(wide, options, class_ids, ops)]
    return functools.reduce(operator.and_, map(ops.all, conditions))


def _labels_are_known(argument: str, wide: dict[str, Any], options: InputOptions, class_ids: Any, ops: Ops) -> Any:
    labels = wide[argument][:, :, _LABEL] if argument in wide else wide[f"{argument}.labels"]
    known = _are_known(labels, options, class_ids, ops)
    if options.ignore_other_classes or options.ids_are_labels:  # then so is the 0 of a blank row
        return known
    entries = row_entries(argument, wide, options.geometry)
    if argument in wide:
        entries = {"own columns": wide[argument][:, :, : len(packed.ROW_COLUMNS[argument])]}
    zero = [ops.all(value == 0, tuple(range(2, len(value.shape)))) for value in entries.values()]
    return known | functools.reduce(operator.and_, zero)


def _are_known(ids: Any, options: InputOptions, class_ids: Any, ops: Ops) -> Any:
    if options.ignore_other_classes:
        return ops.round(ids) == ids
    if options.ids_are_labels:
        return ops.minimum(ops.round(ids), class_ids[-1]) == ids
    return (ops.nearest(class_ids, ids) == ids) | (ids < 0)


def _about_federation(wide: dict[str, Any], options: InputOptions, class_ids: Any, ops: Ops) -> Iterator[Any]:
    yield from (_are_known(wide[key], options, class_ids, ops) for key in LIST_KEYS if key in wide)
    if (frequency := wide.get("y_true.frequency")) is not None:
        yield ops.minimum(ops.round(frequency), len(FREQUENCIES)) == frequency


def _about_images(wide: dict[str, Any], inputs: Mapping[str, Any], ops: Ops) -> Iterator[Any]:
    if "sample_weight" in wide:
        yield (wide["sample_weight"] == 0) | (wide["sample_weight"] == 1)
    sizing = [wide[key] for key in ("y_true.image_size", "y_true.scale") if key in wide]
    image_id, id_key = wide.get("y_true.image_id"), "y_true.image_id"
    if "y_true" in wide and (width := wide["y_true"].shape[2]) > (start := len(packed.ROW_COLUMNS["y_true"])):
        columns = ops.max(wide["y_true"][:, :, start:], 1)
        sizing = [columns[:, : packed.IMAGE_COLUMNS.index("image_id")]]
        if width == len(packed.FULL_TRUTH):
            image_id, id_key = columns[:, -1], "y_true"
            yield image_id >= 0  # or a row of zeros would change it
    yield from (value > _SMALL for value in sizing)
    if image_id is not None and (exact := WHOLE_NUMBERS_UP_TO.get(tf.as_dtype(inputs[id_key].dtype))):
        yield (ops.round(image_id) == image_id) & (abs(image_id) < exact)
