"""Checks the form of `update_state`'s arguments, and turns them into one flat dict of dense tensors.

Its keys are "y_true" or "y_pred" for a packed tensor, such as "y_true.boxes" for an entry of a dict, and
"sample_weight".
"""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.geometries.geometry import Axes, Geometry
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.tensorflow_internals import in_xla
from keras_coco_metrics.core.tracing import any_size, fixed_width
from keras_coco_metrics.metrics import foreign
from keras_coco_metrics.metrics.keys import FEDERATED_KEYS, LIST_KEYS, axes_of, holds_labels, meanings

Inputs = dict[str, tf.Tensor]

_PACKED_LAYOUTS = {
    "y_true": "[batch, N, 5] for box and class, optionally followed by is_crowd, area, image height and width, "
    "scale, image_id and LVIS's three columns",
    "y_pred": "[batch, M, 6] for box, class and score",
}
WHOLE_NUMBERS_UP_TO = {tf.bfloat16: 2**8, tf.float16: 2**11, tf.float32: 2**24, tf.float64: 2**53}

# The dtypes and shapes of eager tensors that have passed unchanged. Checking takes longer than queueing a batch.
_standard_layouts: set[Hashable] = set()
_MOST_LAYOUTS = 4096


def standardize(y_true: Any, y_pred: Any, sample_weight: Any, settings: Settings) -> Inputs:
    given = entries("y_true", y_true, settings.geometry) | entries("y_pred", y_pred, settings.geometry)
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    if settings.rules.federated:
        return _with_class_lists(_unpacked(checked(given, settings)), settings)
    inputs = checked(_without_class_lists(given, settings), settings)  # a dict's are left out before any check
    return _without_class_lists(_unpacked(inputs), settings)


def _unpacked(inputs: Inputs) -> Inputs:
    """With the federated columns of a packed `y_true` as entries of their own."""
    start, whole = len(packed.FULL_TRUTH), inputs.get("y_true")
    if whole is None or whole.shape[2] <= start:
        return inputs
    is_blank = tf.reduce_all(whole == 0, axis=2, keepdims=True)
    more = tf.unstack(tf.where(is_blank, tf.cast(-1, _signed(whole).dtype), _signed(whole)[:, :, start:]), axis=2)
    return inputs | {"y_true": whole[:, :, :start]} | dict(zip(FEDERATED_KEYS, more, strict=True))


def _with_class_lists(inputs: Inputs, settings: Settings) -> Inputs:
    if not all(key in inputs for key in LIST_KEYS):
        raise ValueError(
            f"Under rules={settings.rules.name!r}, `y_true` must have the keys {packed.CLASS_LISTS}, or be packed with "
            f"{max(packed.WIDTHS['y_true'])} columns. The datasets of `kcm.data` have them for LVIS's annotations."
        )
    return inputs | {key: _signed(inputs[key]) for key in LIST_KEYS}


def _without_class_lists(given: dict[str, Any], settings: Settings) -> dict[str, Any]:
    if given.keys().isdisjoint(FEDERATED_KEYS):
        return given
    if LIST_KEYS[0] in given:
        warnings.warn(
            f"`y_true` has LVIS's lists of classes, but the metric scores by {settings.rules.title}'s rules. The "
            'result cannot be compared with LVIS\'s published figures. For those, pass `rules="lvis"`.',
            stacklevel=1,
        )
    return {key: value for key, value in given.items() if key not in FEDERATED_KEYS}


def checked(given: dict[str, Any], settings: Settings) -> Inputs:
    """Any `entries` as dense tensors whose sizes agree."""
    geometry = settings.geometry
    if not (tf.executing_eagerly() and all(isinstance(value, tf.Tensor) for value in given.values())):
        return _checked(given, geometry, settings.class_ids[-1])
    layout = geometry, settings.class_ids[-1], *[(key, value.dtype, *value.shape) for key, value in given.items()]
    if layout in _standard_layouts:
        return given
    inputs = _checked(given, geometry, settings.class_ids[-1])
    if len(_standard_layouts) < _MOST_LAYOUTS and all(inputs[key] is value for key, value in given.items()):
        _standard_layouts.add(layout)
    return inputs


def _checked(given: dict[str, Any], geometry: Geometry, largest_id: int) -> Inputs:
    given = foreign.with_masks_of_one_size(given, geometry)
    inputs = {key: _dense(key, value, geometry) for key, value in given.items()}
    _check_label_types(inputs, largest_id)
    pending = [*_check_row_counts(given, geometry), *_check_sizes(inputs, geometry)]
    if not pending:
        return inputs
    with tf.control_dependencies(pending):
        return {key: tf.identity(value) for key, value in inputs.items()}


def input_specs(inputs: Inputs) -> dict[str, tf.TensorSpec]:
    """What to trace an update with."""
    return {key: fixed_width(value) if key in packed.WIDTHS else any_size(value) for key, value in inputs.items()}


def form_of(inputs: Inputs) -> Hashable:
    """Equal where `input_specs` are, and quicker to tell."""
    return tuple((key, value.dtype, key in packed.WIDTHS and value.shape[2]) for key, value in inputs.items())


def padded_shape(inputs: Inputs) -> tf.Tensor:
    """The number of images, and of rows for the detections of each."""
    return tf.shape(labels_of("y_pred", inputs))[:2]


def detection_rows(inputs: Inputs) -> int | None:
    """The product of those two, if it is known while tracing."""
    return labels_of("y_pred", inputs).shape[:2].num_elements()


def has_image_ids(inputs: Inputs) -> bool:
    return "y_true.image_id" in inputs or ("y_true" in inputs and inputs["y_true"].shape[2] == len(packed.FULL_TRUTH))


def never_empty(inputs: Inputs, geometry: Geometry) -> Inputs:
    """XLA cannot gather from an empty tensor, so no images become one of weight 0, and no rows one of padding."""
    first = next(iter(inputs.values()))
    if not first.shape[0] and "sample_weight" not in inputs:
        inputs = inputs | {"sample_weight": tf.ones(tf.shape(first)[:1])}

    def padded(key: str, value: tf.Tensor) -> tf.Tensor:
        # A size that is open while tracing is known when XLA compiles, so padding that is not needed costs nothing.
        sizes = zip(axes_of(geometry)[key], value.shape, strict=True)
        unsure = [(axis in ("batch", "N", "M") or key in LIST_KEYS) and not size for axis, size in sizes]
        if not any(unsure):
            return value
        shape = [None if doubt else size for doubt, size in zip(unsure, value.shape, strict=True)]
        missing = tf.cast((tf.shape(value) == 0) & unsure, tf.int32)
        value = _signed(value) if holds_labels(key) else value
        filler = tf.cast(-1 if holds_labels(key) else 0, value.dtype)
        return tf.ensure_shape(tf.pad(value, missing[:, None] * [0, 1], constant_values=filler), shape)

    return {key: padded(key, value) for key, value in inputs.items()}


def slices(inputs: Inputs, detections: int) -> list[Inputs]:
    """Eager inputs as runs of images with about this many detections each. Empty if there is no need to cut them."""
    images, width = labels_of("y_pred", inputs).shape[:2]
    step = max(detections // max(width, 1) // 16, 1) * 16  # slices at multiples of 16 stay aligned, and so are views
    starts = range(0, images, step) if images > step else []
    return [{key: value[start : start + step] for key, value in inputs.items()} for start in starts]


def labels_of(argument: str, inputs: Inputs) -> tf.Tensor:
    """The tensor that holds the labels of "y_true" or "y_pred". It starts with the axes of images and of rows."""
    return inputs[argument if argument in inputs else f"{argument}.labels"]


def row_entries(argument: str, inputs: Inputs, geometry: Geometry) -> dict[str, tf.Tensor]:
    """The entries of one side that have a value for each row, under their own keys, or else the one "packed"."""
    if argument in inputs:
        return {"packed": inputs[argument]}
    axes = axes_of(geometry)
    per_row = (key for key in inputs if key.startswith(f"{argument}.") and axes[key][1:2] == axes[argument][1:2])
    return {key.partition(".")[2]: inputs[key] for key in per_row}


def entries(argument: str, value: Any, geometry: Geometry) -> dict[str, Any]:
    """What `y_true` or `y_pred` holds, under the keys of `Inputs`."""
    if foreign.is_one_dict_an_image(value):
        return foreign.padded_entries(argument, value, geometry)
    if hasattr(value, "_asdict"):  # a named tuple, as TensorFlow's NMS gives
        value = value._asdict()
    if isinstance(value, Mapping):
        keys = tuple(key for key, entry in value.items() if entry is not None)
        return {entry: value[key] for entry, key in meanings(argument, keys, geometry).items()}
    if not geometry.only_boxes:
        raise ValueError(
            f"For iou_type={geometry.name!r}, `{argument}` must be a dict with the keys {geometry.required[argument]}. "
            f"Received: {type(value).__name__}"
        )
    return {argument: value}


def _dense(key: str, value: Any, geometry: Geometry) -> tf.Tensor:
    axes = axes_of(geometry)[key]
    if isinstance(value, tf.RaggedTensor):
        if len(axes) == 1:
            raise ValueError(f"`{key}` must have the shape {_layout(key, axes)}. Received: a ragged tensor")
        if in_xla():
            raise ValueError(
                f"`{key}` is ragged, which XLA cannot compile. Either pad it to a fixed number of rows, as "
                "`to_tensor(-1, shape=...)` does, or compile the model with `jit_compile=False`. On a machine with a "
                "GPU, Keras uses XLA by default."
            )
        value = _padded(key, value, geometry)
    elif not isinstance(value, tf.Tensor):
        try:
            value = tf.convert_to_tensor(
                value if tf.is_tensor(value) or isinstance(value, keras.Variable) else foreign.as_array(value)
            )
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"`{key}` must be a dense or ragged tensor of numbers. Received: {type(value).__name__} ({error})"
            ) from None
    if not (value.dtype.is_floating or value.dtype.is_integer or value.dtype.is_bool):
        raise ValueError(f"`{key}` must hold numbers. Received dtype {value.dtype.name}")

    shape = value.shape
    if shape.rank == len(axes) + 1 and shape[-1] == 1 and len(axes) < 3:  # Keras gives vectors a last axis of 1
        return value[..., 0]
    if key in packed.WIDTHS and shape.rank == 3 and shape[2] is None:
        return _with_known_width(key, value, axes)
    if shape.rank != len(axes) or (key in packed.WIDTHS and shape[2] not in packed.WIDTHS[key]):
        raise ValueError(f"`{key}` must have the shape {_layout(key, axes)}. Received: {shape}")
    return value


def _padded(key: str, value: tf.RaggedTensor, geometry: Geometry) -> tf.Tensor:
    """Only the number of rows may vary between images, however many axes are stored as ragged."""
    rows, axes = value.values, axes_of(geometry)[key]
    if isinstance(rows, tf.RaggedTensor) and rows.shape.rank == len(axes) - 1:
        # Without any row, the inner sizes are unknown. The usual ones will do.
        sizes = {"columns": min(packed.WIDTHS["y_true"])} | {axis: n for axis, (_, n) in geometry.axis_sizes().items()}
        usual = [sizes.get(axis, 1) if isinstance(axis, str) else axis for axis in axes[2:]]
        inner = tf.where(rows.nrows() > 0, rows.bounding_shape(out_type=tf.int32)[1:], usual)
        uniform = tf.size(rows.flat_values) == rows.nrows(tf.int32) * tf.reduce_prod(inner)
        with tf.control_dependencies(
            _require(uniform, f"The rows of `{key}` must have one length: {_layout(key, axes)}")
        ):
            rows = tf.reshape(rows.flat_values, tf.concat([[rows.nrows(tf.int32)], inner], axis=0))
    if not isinstance(rows, tf.RaggedTensor) and holds_labels(key):
        return value.with_values(_signed(rows)).to_tensor(-1)
    return value.with_values(rows).to_tensor()


def _with_known_width(key: str, value: tf.Tensor, axes: Axes) -> tf.Tensor:
    """For a packed tensor whose number of columns is known only when the graph runs."""
    width, least, most = tf.shape(value)[2], min(packed.WIDTHS[key]), len(packed.ROW_COLUMNS[key])
    message = f"`{key}` must have the shape {_layout(key, axes)}"
    if least < most:
        message = (
            f"`{key}` must have {least} to {most} columns, or a last axis of fixed size "
            "(for ragged tensors, ragged_rank=1)"
        )
    with tf.control_dependencies(_require((width >= least) & (width <= most), message)):
        defaults = [packed.IF_ABSENT[name] for name in packed.ROW_COLUMNS[key][least:]]
        absent = tf.cast(defaults, value.dtype)[width - least :] + tf.zeros_like(value[:, :, :1])
        return tf.ensure_shape(tf.concat([value, absent], axis=2), [None, None, most])


def _check_label_types(inputs: Inputs, largest_id: int) -> None:
    for key in filter(holds_labels, inputs):
        if largest_id > (limit := WHOLE_NUMBERS_UP_TO.get(inputs[key].dtype, largest_id)):
            wider = "float64" if largest_id > WHOLE_NUMBERS_UP_TO[tf.float32] else "float32"
            raise ValueError(
                f"`{key}` is {inputs[key].dtype.name}, which holds class ids exactly only up to {limit}, and "
                f'`class_ids` reaches {largest_id}. Build it in {wider}, for instance with dtype="{wider}" on the '
                "layers that produce it, or pass a dict with integer `labels`."
            )


def _check_row_counts(given: dict[str, Any], geometry: Geometry) -> list[tf.Operation]:
    """Padding would hide that the ragged entries of one dict disagree about an image's number of rows."""
    first: dict[str | int, tuple[str, tf.Tensor]] = {}
    pending = []
    for key, value in given.items():
        if isinstance(value, tf.RaggedTensor):
            splits = tf.cast(value.row_splits, tf.int64)
            source, expected = first.setdefault(axes_of(geometry)[key][1], (key, splits))
            if source != key:
                equal = tf.reduce_all(tf.raw_ops.Equal(x=splits, y=expected, incompatible_shape_error=False))
                pending += _require(equal, f"`{key}` must have as many rows in each image as `{source}`.")
    return pending


def _check_sizes(inputs: Inputs, geometry: Geometry) -> list[tf.Operation]:
    """Sizes that are unknown while tracing are compared when the graph runs."""
    first: dict[Any, tuple[str, Any]] = {**geometry.axis_sizes()}
    pending = []
    for key, value in inputs.items():
        axes = axes_of(geometry)[key]
        for position, (axis, size) in enumerate(zip(axes, value.shape, strict=True)):
            size = tf.shape(value)[position] if size is None else size
            source, expected = first.setdefault(axis, (f"`{key}`", size) if isinstance(axis, str) else ("", axis))
            if size is expected or (isinstance(size, int) and isinstance(expected, int) and size == expected):
                continue
            known = f" = {expected}" if isinstance(expected, int) else ""
            agreement = f", with {axis}{known} as in {source}" if source else ""
            if key.endswith(".boxes") and (axis, value.shape[2]) == (4, 5):
                agreement = '. Rotated boxes need iou_type="rotated"'
            pending += _require(
                size == expected,
                f"`{key}` must have the shape {_layout(key, axes)}{agreement}. Received: {value.shape}",
            )
    return pending


def _require(condition: tf.Tensor | bool, message: str) -> list[tf.Operation]:
    """Raises now if the answer is known, and otherwise returns an op that raises when the graph runs."""
    if tf.is_symbolic_tensor(condition):
        return [tf.debugging.Assert(condition, [message])]
    if not condition:
        raise ValueError(message)
    return []


def _signed(labels: tf.Tensor) -> tf.Tensor:
    """In a dtype that holds -1, the label of padding."""
    return labels if labels.dtype.is_floating else tf.cast(labels, tf.int64)


def _layout(key: str, axes: Axes) -> str:
    return _PACKED_LAYOUTS.get(key) or f"[{', '.join(map(str, axes))}]"
