"""A metric's `decode`: the user's function from a model's raw output to detections."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import in_xla

Decode = Callable[[Any], Any]

_REGISTER = "Make it a layer, or a function under `@keras.saving.register_keras_serializable()`"


class Decoder:
    """Holds the function out of Keras's sight, which would count a layer's weights among the metric's."""

    def __init__(self, function: Decode | None) -> None:
        if not (function is None or callable(function)):
            raise ValueError(f"`decode` must be a function of the model's output, or None. Received: {function!r}")
        self.function = function

    def __call__(self, outputs: Any) -> Any:
        if self.function is None:
            return outputs
        detections = self.function(outputs)
        if in_xla():
            _check_compilable(self.function, outputs)
        return detections

    def to_config(self) -> Any:
        """Never fails, since that would cost a checkpoint."""
        if self.function is None or isinstance(self.function, _Unavailable):
            return self.function and self.function.config
        if getattr(self.function, "weights", None):
            return f"a layer with weights, {self.function!r}"  # they would not be saved with it
        if getattr(self.function, "__name__", None) == "<lambda>":
            return "a lambda"  # Keras would try to save all that it refers to
        try:
            return keras.saving.serialize_keras_object(self.function)
        except Exception:  # its `get_config` can fail in any way
            return repr(self.function)


def decode_from_config(config: Any) -> Decode | None:
    """One that cannot be rebuilt fails when it is used, so that the model around it still opens."""
    if config is None or callable(config):
        return config
    if isinstance(config, str):
        return _Unavailable(config, f"It was not saved, being {config}. {_REGISTER}, without weights")
    try:
        return keras.saving.deserialize_keras_object(config)
    except (TypeError, ValueError, ImportError):
        name = config.get("registered_name") if config.get("class_name") != "function" else config.get("config")
        return _Unavailable(config, f"{name!r} cannot be found. {_REGISTER}, and import that before loading")


class _Unavailable:
    def __init__(self, config: Any, cause: str) -> None:
        self.config, self._cause = config, cause

    def __call__(self, _: Any) -> Any:
        raise ValueError(f"This metric was loaded without its `decode`. {self._cause}; or compile with a new metric.")


def _check_compilable(function: Decode, outputs: Any) -> None:
    """Tries it alone, on zeros, since XLA's own error for the whole step names neither `decode` nor a remedy."""
    with tf.init_scope():
        zeros = keras.tree.map_structure(lambda part: tf.zeros([size or 1 for size in part.shape], part.dtype), outputs)
        try:
            tf.function(function, jit_compile=True, autograph=False).experimental_get_compiler_ir(zeros)("hlo")
        except (ValueError, tf.errors.OpError) as error:
            unsupported = "unsupported operations" in str(error)
            if unsupported or all(part.shape.is_fully_defined() for part in keras.tree.flatten(outputs)):
                cause = str(error).partition(" on XLA_")[2].partition(": ")[2] if unsupported else str(error)
                raise ValueError(
                    "XLA cannot compile `decode`. Either compile the model with `jit_compile=False`, or score with "
                    "`COCOEvaluationCallback(..., decode=...)`, which runs outside the step. On a machine with a GPU, "
                    f"Keras uses XLA by default. The cause: {cause.strip()[:160]}"
                ) from None
