"""Loads a saved detector as a function of images, along with what it needs them to be."""

import re
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_coco_metrics.evaluation.inference import API_BOX_FORMAT, API_KEY
from keras_coco_metrics.evaluation.predictor import predicted_format, prediction_function, serving_signature

USUAL_IMAGE_SIZE = (640, 640)
USUAL_BATCH_SIZE = 16
# Terminal styles, stack frames, a layer's whole configuration, and advice that only Python code can follow.
_PADDING = re.compile(r'\x1b\[\d+m|in user code:|File ".*\n.*|(Full object config|If you trust the source).*')


class SavedDetector(NamedTuple):
    predict: Callable[[tf.Tensor], Any]  # takes up to `batch_size` images of any dtype
    image_size: tuple[int, int]
    batch_size: int
    bounding_box_format: str
    is_format_stated: bool  # by the model or the caller, and not merely the usual one


class _Loaded(NamedTuple):
    call: Callable[[tf.Tensor], Any]
    inputs: list[Any]  # each with a shape and a dtype
    bounding_box_format: str | None
    usual_format: str = "xyxy"


def load(
    path: str,
    image_size: tuple[int, int] | None = None,
    batch_size: int | None = None,
    bounding_box_format: str | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> SavedDetector:
    """Loads a `.keras` file, with safe loading on, or a SavedModel. What the model does not fix, the arguments do."""
    loaded = _open(path)
    shapes = [tf.TensorShape(spec.shape) for spec in loaded.inputs]
    if len(shapes) != 1 or not shapes[0].is_compatible_with([None, None, None, 3]):
        received = ", ".join(map(str, shapes)) or "no input"
        raise ValueError(
            f"{path}: must take one input, images of shape [batch, height, width, 3]. It takes {received}."
        )
    fixed_batch, height, width, _ = shapes[0].with_rank(4).as_list()

    def settle(option: str, own: Any, given: Any, usual: Any) -> Any:
        if own is not None and given not in (None, own):
            raise ValueError(f"{path}: has its own {option}, {own}. Received: {given}")
        return next(value for value in (own, given, usual) if value is not None)

    def predict(images: tf.Tensor) -> Any:
        try:
            outputs = loaded.call(tf.cast(images, loaded.inputs[0].dtype))
        except Exception as error:  # a model can fail in any way
            raise ValueError(f"{path}: failed on images of shape {images.shape}. {_gist(error)}") from None
        try:
            return outputs if decode is None else decode(outputs)
        except Exception as error:  # and so can the user's function
            raise ValueError(f"`decode` failed on the model's output. {type(error).__name__}: {_gist(error)}") from None

    # What the model says of its boxes does not hold for those that `decode` makes.
    own_format, usual_format = (loaded.bounding_box_format, loaded.usual_format) if decode is None else (None, "xyxy")
    given_height, given_width = image_size or (None, None)
    return SavedDetector(
        predict,
        (
            settle("image height", height, given_height, USUAL_IMAGE_SIZE[0]),
            settle("image width", width, given_width, USUAL_IMAGE_SIZE[1]),
        ),
        settle("batch size", fixed_batch, batch_size, USUAL_BATCH_SIZE),
        settle("box format", own_format, bounding_box_format, usual_format),
        is_format_stated=bool(own_format or bounding_box_format),
    )


def _open(path: str) -> _Loaded:
    if not tf.io.gfile.exists(path):
        raise ValueError(f"{path}: No such file or directory")
    is_saved_model = tf.saved_model.contains_saved_model(path)
    if not (is_saved_model or path.endswith(".keras")):
        raise ValueError(f"{path}: must be a .keras file, or a SavedModel folder that holds saved_model.pb.")
    try:
        return _open_saved_model(path) if is_saved_model else _open_keras(path)
    except Exception as error:  # the loaders pass on whatever a damaged or foreign file makes them raise
        advice = "" if is_saved_model else " If it has layers of its own, name their module with --import."
        raise ValueError(f"{path}: cannot be loaded. {_gist(error)}{advice}") from None


def _open_keras(path: str) -> _Loaded:
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    inputs = getattr(model, "inputs", None) or [tf.TensorSpec(None, tf.float32)]  # a subclassed model lists none
    return _Loaded(prediction_function(model), inputs, predicted_format(model))


def _open_saved_model(path: str) -> _Loaded:
    saved = tf.saved_model.load(path)
    signature, inputs = serving_signature(saved)
    usual_format = API_BOX_FORMAT if API_KEY in signature.structured_outputs else "xyxy"
    return _Loaded(prediction_function(saved), list(inputs.values()), None, usual_format)


def _gist(error: Exception) -> str:
    """The cause, without the stack traces and configurations that Keras and TensorFlow put around it."""
    while isinstance(inner := error.__context__, Exception) and str(inner) and str(inner) in str(error):
        error = inner
    return textwrap.shorten(_PADDING.sub("", getattr(error, "message", None) or str(error)), 400)
