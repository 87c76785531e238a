"""Checks the form of `update_state`'s arguments, and turns them into one flat dict of dense tensors.

Its keys are "y_true" or "y_pred" for a packed tensor, such as "y_true.boxes" for an entry of a dict, and
"sample_weight".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.protocol import Protocol

Inputs = dict[str, tf.Tensor]

PACKED_WIDTHS = {"y_true": (5, 6, 7, 9, 10, 11), "y_pred": (6,)}
_PACKED_LAYOUTS = {
    "y_true": "[batch, N, 5] for box and class, optionally followed by is_crowd, area, image height and width, "
    "scale and image_id",
    "y_pred": "[batch, M, 6] for box, class and score",
}

# The axes of each entry. Axes of one name must have one size.
_AXES: dict[str, tuple[str | int, ...]] = {
    "y_true": ("batch", "N", "columns"),
    "y_true.boxes": ("batch", "N", 4),
    "y_true.labels": ("batch", "N"),
    "y_true.is_crowd": ("batch", "N"),
    "y_true.area": ("batch", "N"),
    "y_true.image_id": ("batch",),
    "y_true.image_size": ("batch", 2),
    "y_true.scale": ("batch",),
    "y_true.masks": ("batch", "N", "height", "width"),
    "y_true.keypoints": ("batch", "N", "points", 3),
    "y_true.num_keypoints": ("batch", "N"),
    "y_pred": ("batch", "M", 6),
    "y_pred.boxes": ("batch", "M", 4),
    "y_pred.labels": ("batch", "M"),
    "y_pred.confidence": ("batch", "M"),
    "y_pred.num_detections": ("batch",),
    "y_pred.masks": ("batch", "M", "height", "width"),
    "y_pred.keypoints": ("batch", "M", "points", 3),
    "sample_weight": ("batch",),
}
_REQUIRED: dict[str, dict[str, tuple[str, ...]]] = {
    "bbox": {"y_true": ("boxes", "labels"), "y_pred": ("boxes", "labels", "confidence")},
    "segm": {"y_true": ("masks", "labels"), "y_pred": ("masks", "labels", "confidence")},
    "keypoints": {"y_true": ("keypoints", "boxes", "labels"), "y_pred": ("keypoints", "labels", "confidence")},
}
_USED_ONLY_BY = {"masks": "segm", "keypoints": "keypoints", "num_keypoints": "keypoints"}
_SYNONYMS = {"classes": "labels", "iscrowd": "is_crowd"}
WHOLE_NUMBERS_UP_TO = {tf.bfloat16: 2**8, tf.float16: 2**11, tf.float32: 2**24, tf.float64: 2**53}


def standardize(y_true: Any, y_pred: Any, sample_weight: Any, protocol: Protocol) -> Inputs:
    given = _entries("y_true", y_true, protocol.iou_type) | _entries("y_pred", y_pred, protocol.iou_type)
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    inputs = {key: _dense(key, value, len(protocol.sigmas)) for key, value in given.items()}
    _check_label_types(inputs, protocol.class_ids[-1])
    pending = [*_check_row_counts(given), *_check_sizes(inputs, len(protocol.sigmas))]
    if not pending:
        return inputs
    with tf.control_dependencies(pending):
        return {key: tf.identity(value) for key, value in inputs.items()}


def never_empty(inputs: Inputs) -> Inputs:
    """XLA cannot gather from an empty tensor, so no images become one of weight 0, and no rows one of padding."""
    first = next(iter(inputs.values()))
    if not first.shape[0] and "sample_weight" not in inputs:
        inputs = inputs | {"sample_weight": tf.ones(tf.shape(first)[:1])}

    def padded(key: str, value: tf.Tensor) -> tf.Tensor:
        # A size that is open while tracing is known when XLA compiles, so padding that is not needed costs nothing.
        unsure = [axis in ("batch", "N", "M") and not size for axis, size in zip(_AXES[key], value.shape, strict=True)]
        if not any(unsure):
            return value
        shape = [None if doubt else size for doubt, size in zip(unsure, value.shape, strict=True)]
        missing = tf.cast((tf.shape(value) == 0) & unsure, tf.int32)
        value = _signed(value) if _holds_labels(key) else value
        filler = tf.cast(-1 if _holds_labels(key) else 0, value.dtype)
        return tf.ensure_shape(tf.pad(value, missing[:, None] * [0, 1], constant_values=filler), shape)

    return {key: padded(key, value) for key, value in inputs.items()}


def slices(inputs: Inputs, detections: int) -> list[Inputs]:
    """Eager inputs as runs of images with about this many detections each. Empty if there is no need to cut them."""
    images, width = inputs["y_pred" if "y_pred" in inputs else "y_pred.labels"].shape[:2]
    step = max(detections // max(width, 1) // 16, 1) * 16  # slices at multiples of 16 stay aligned, and so are views
    starts = range(0, images, step) if images > step else []
    return [{key: value[start : start + step] for key, value in inputs.items()} for start in starts]


def _entries(argument: str, value: Any, iou_type: str) -> dict[str, Any]:
    required = _REQUIRED[iou_type][argument]
    if not isinstance(value, Mapping):
        if iou_type != "bbox":
            raise ValueError(
                f"For iou_type={iou_type!r}, `{argument}` must be a dict with the keys {required}. "
                f"Received: {type(value).__name__}"
            )
        return {argument: value}
    named = {_SYNONYMS.get(key) or key: entry for key, entry in value.items() if entry is not None}
    if not all(key in named for key in required):
        raise ValueError(
            f"For iou_type={iou_type!r}, `{argument}` must have the keys {required}. Received the keys {list(value)}"
        )
    used = (key for key in named if f"{argument}.{key}" in _AXES and _USED_ONLY_BY.get(key, iou_type) == iou_type)
    return {f"{argument}.{key}": named[key] for key in used}


def _dense(key: str, value: Any, points: int) -> tf.Tensor:
    axes = _AXES[key]
    if isinstance(value, tf.RaggedTensor):
        if len(axes) == 1:
            raise ValueError(f"`{key}` must have the shape {_layout(key)}. Received: a ragged tensor")
        value = _padded(key, value, points)
    elif not isinstance(value, tf.Tensor):
        try:
            value = tf.convert_to_tensor(np.asarray(value) if isinstance(value, list | tuple | float) else value)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{key}` must be a dense or ragged tensor of numbers. Received: {type(value).__name__} ({error})"
            ) from None
    if not (value.dtype.is_floating or value.dtype.is_integer or value.dtype.is_bool):
        raise ValueError(f"`{key}` must hold numbers. Received dtype {value.dtype.name}")

    shape = value.shape
    if shape.rank == len(axes) + 1 and shape[-1] == 1 and len(axes) < 3:  # Keras gives vectors a last axis of 1
        return value[..., 0]
    if key in PACKED_WIDTHS and shape.rank == 3 and shape[2] is None:
        return _with_known_width(key, value)
    if shape.rank != len(axes) or (key in PACKED_WIDTHS and shape[2] not in PACKED_WIDTHS[key]):
        raise ValueError(f"`{key}` must have the shape {_layout(key)}. Received: {shape}")
    return value


def _padded(key: str, value: tf.RaggedTensor, points: int) -> tf.Tensor:
    """Only the number of rows may vary between images, however many axes are stored as ragged."""
    rows, axes = value.values, _AXES[key]
    if isinstance(rows, tf.RaggedTensor) and rows.shape.rank == len(axes) - 1:
        # Without any row, the inner sizes are unknown. The usual ones will do.
        usual = [{"columns": 5, "points": points}.get(axis, 1) if isinstance(axis, str) else axis for axis in axes[2:]]
        inner = tf.where(rows.nrows() > 0, rows.bounding_shape(out_type=tf.int32)[1:], usual)
        uniform = tf.size(rows.flat_values) == rows.nrows(tf.int32) * tf.reduce_prod(inner)
        with tf.control_dependencies(_require(uniform, f"The rows of `{key}` must have one length: {_layout(key)}")):
            rows = tf.reshape(rows.flat_values, tf.concat([[rows.nrows(tf.int32)], inner], axis=0))
    if not isinstance(rows, tf.RaggedTensor) and _holds_labels(key):
        return value.with_values(_signed(rows)).to_tensor(-1)
    return value.with_values(rows).to_tensor()


def _with_known_width(key: str, value: tf.Tensor) -> tf.Tensor:
    """For a packed tensor whose number of columns is known only when the graph runs."""
    width = tf.shape(value)[2]
    if key == "y_pred":
        with tf.control_dependencies(_require(width == 6, f"`y_pred` must have the shape {_layout(key)}")):
            return tf.ensure_shape(tf.identity(value), [None, None, 6])
    message = "`y_true` must have 5 to 7 columns, or a last axis of fixed size (for ragged tensors, ragged_rank=1)"
    with tf.control_dependencies(_require((width >= 5) & (width <= 7), message)):
        absent = tf.cast([0, -1], value.dtype)[width - 5 :] + tf.zeros_like(value[:, :, :1])  # no crowd, no area
        return tf.ensure_shape(tf.concat([value, absent], axis=2), [None, None, 7])


def _check_label_types(inputs: Inputs, largest_id: int) -> None:
    for key in filter(_holds_labels, inputs):
        if largest_id > (limit := WHOLE_NUMBERS_UP_TO.get(inputs[key].dtype, largest_id)):
            wider = "float64" if largest_id > WHOLE_NUMBERS_UP_TO[tf.float32] else "float32"
            raise ValueError(
                f"`{key}` is {inputs[key].dtype.name}, which holds class ids exactly only up to {limit}, and "
                f'`class_ids` reaches {largest_id}. Build it in {wider}, for instance with dtype="{wider}" on the '
                "layers that produce it, or pass a dict with integer `labels`."
            )


def _check_row_counts(given: dict[str, Any]) -> list[tf.Operation]:
    """Padding would hide that the ragged entries of one dict disagree about an image's number of rows."""
    first: dict[str | int, tuple[str, tf.Tensor]] = {}
    pending = []
    for key, value in given.items():
        if isinstance(value, tf.RaggedTensor):
            splits = tf.cast(value.row_splits, tf.int64)
            source, expected = first.setdefault(_AXES[key][1], (key, splits))
            if source != key:
                equal = tf.reduce_all(tf.raw_ops.Equal(x=splits, y=expected, incompatible_shape_error=False))
                pending += _require(equal, f"`{key}` must have as many rows in each image as `{source}`.")
    return pending


def _check_sizes(inputs: Inputs, points: int) -> list[tf.Operation]:
    """Sizes that are unknown while tracing are compared when the graph runs."""
    first: dict[str | int, tuple[str, Any]] = {"points": ("the metric's `sigmas`", points)}
    pending = []
    for key, value in inputs.items():
        for position, (axis, size) in enumerate(zip(_AXES[key], value.shape, strict=True)):
            size = tf.shape(value)[position] if size is None else size
            source, expected = first.setdefault(axis, (f"`{key}`", size) if isinstance(axis, str) else ("", axis))
            if size is expected or (isinstance(size, int) and isinstance(expected, int) and size == expected):
                continue
            known = f" = {expected}" if isinstance(expected, int) else ""
            agreement = f", with {axis}{known} as in {source}" if source else ""
            pending += _require(
                size == expected, f"`{key}` must have the shape {_layout(key)}{agreement}. Received: {value.shape}"
            )
    return pending


def _require(condition: tf.Tensor | bool, message: str) -> list[tf.Operation]:
    """Raises now if the answer is known, and otherwise returns an op that raises when the graph runs."""
    if tf.is_symbolic_tensor(condition):
        return [tf.debugging.Assert(condition, [message])]
    if not condition:
        raise ValueError(message)
    return []


def _holds_labels(key: str) -> bool:
    return key in PACKED_WIDTHS or key.endswith(".labels")


def _signed(labels: tf.Tensor) -> tf.Tensor:
    """In a dtype that holds -1, the label of padding."""
    return labels if labels.dtype.is_floating else tf.cast(labels, tf.int64)


def _layout(key: str) -> str:
    return _PACKED_LAYOUTS.get(key) or f"[{', '.join(map(str, _AXES[key]))}]"
