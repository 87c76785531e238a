"""Gets a Keras model's detections as `predict` would, in the form that scoring needs."""

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_coco_metrics.metrics.foreign import as_array

USUAL_SCORE_CUT = 0.05  # detectors' published COCO figures keep at least the scores above this


def leave_gpus_to_the_backend() -> None:
    """Where Keras runs on JAX or PyTorch, TensorFlow only scores, and would take all of a GPU's memory on first use."""
    if keras.backend.backend() != "tensorflow":
        with contextlib.suppress(RuntimeError):  # the program has used TensorFlow already, and so made its choice
            tf.config.set_visible_devices([], "GPU")


def prediction_function(model: keras.Model | Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function from a batch of images, of any size, to the model's decoded outputs."""
    if hasattr(model, "signatures"):
        return signature_function(model)
    if not isinstance(model, keras.Model):
        if not callable(model):
            raise ValueError(
                f"`model` must be a Keras model, a SavedModel or a function of images. Received: {model!r}"
            )
        return model
    run = {"tensorflow": _on_tensorflow, "jax": _on_jax}.get(keras.backend.backend(), _on_another_backend)(model)
    inputs = getattr(model, "inputs", None)  # a subclassed model lists none
    return _for_any_batch(run, inputs[0].shape[0] if inputs else None)


def serving_signature(saved: Any) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """Of a loaded SavedModel, with its inputs."""
    name = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if name not in saved.signatures:
        raise ValueError(f"It needs a signature named {name!r}, and has {list(saved.signatures)}.")
    return saved.signatures[name], saved.signatures[name].structured_input_signature[1]


def signature_function(saved: Any) -> Callable[[Any], Any]:
    def run(images: Any) -> Any:
        signature, inputs = serving_signature(saved)  # going through `saved` keeps its variables alive
        outputs = signature(**{name: tf.cast(images, spec.dtype) for name, spec in inputs.items()})
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs  # a signature always gives a dict

    shapes = [spec.shape for spec in serving_signature(saved)[1].values()]
    return _for_any_batch(run, shapes[0][0] if shapes and shapes[0].rank else None)


def _for_any_batch(run: Callable[[Any], Any], batch_size: int | None) -> Callable[[Any], Any]:
    """For a function of only one `batch_size`: cuts a batch to that, fills up the rest, and joins the outputs."""
    if not batch_size:
        return run

    def predict(images: Any) -> Any:
        count = keras.tree.flatten(images)[0].shape[0]
        if count == batch_size:
            return run(images)
        arrays = keras.tree.map_structure(as_array, images)
        rows = (np.arange(-(-count // batch_size) * batch_size) % count).reshape(-1, batch_size)
        outputs = [run(keras.tree.map_structure(operator.itemgetter(chosen), arrays)) for chosen in rows]
        return keras.tree.map_structure(lambda *parts: np.concatenate(list(map(as_array, parts)))[:count], *outputs)

    return predict


def _on_tensorflow(model: keras.Model) -> Callable[[Any], Any]:
    def predict(images: Any) -> Any:
        with _without_score_cut(_decoder(model)):
            return model.predict_step(_as_data(_preprocessed(model, images)))

    # KerasHub's decoders need to know the batch size, so each size gets a trace of its own.
    traced = predict if model.run_eagerly else tf.function(predict, reduce_retracing=_decoder(model) is None)
    return lambda images: traced(keras.tree.map_structure(_for_tensorflow, images))


def _as_data(images: Any) -> Any:
    """`predict_step` would take several inputs for `(x, y)`."""
    return (images,) if isinstance(images, tuple | list) else images


def _for_tensorflow(part: Any) -> Any:
    return part if part is None or tf.is_tensor(part) else tf.convert_to_tensor(as_array(part))


def _on_jax(model: keras.Model) -> Callable[[Any], Any]:
    """`predict_on_batch` would donate the weights to its step, which deletes any averaged ones that share them."""
    import jax

    def step(state: Any, images: Any) -> Any:
        with _without_score_cut(_decoder(model)):
            return model.predict_step(state, _as_data(images))[0]

    compiled = jax.jit(step) if model.jit_compile and not model.run_eagerly else step

    def predict(images: Any) -> Any:
        images = _preprocessed(model, keras.tree.map_structure(as_array, images))
        if not model.built:
            model(images)
        state = tuple(
            [each.value for each in kind] for kind in (model.trainable_variables, model.non_trainable_variables)
        )
        return keras.tree.map_structure(as_array, compiled(state, images))

    return predict


def _on_another_backend(model: keras.Model) -> Callable[[Any], Any]:
    own_function = None  # kept apart from the model's, which is compiled with the score cut

    def predict(images: Any) -> Any:
        nonlocal own_function
        images = keras.tree.map_structure(as_array, images)
        usual, model.predict_function = model.predict_function, own_function
        try:
            with _without_score_cut(_decoder(model)):
                return keras.Model.predict_on_batch(model, _preprocessed(model, images))
        finally:
            own_function, model.predict_function = model.predict_function, usual

    return predict


def predicted_format(model: keras.Model) -> str | None:
    """The format of the model's boxes, if it is a detector that says."""
    decoder_format = getattr(_decoder(model), "bounding_box_format", None)
    stated = decoder_format and getattr(model, "bounding_box_format", decoder_format)
    return "yxyx" if stated not in (None, "yxyx") and _always_gives_yxyx(model) else stated


def _always_gives_yxyx(model: keras.Model) -> bool:
    """KerasHub's D-FINE does, whatever format it states. It is asked to decode one box, in case that gets mended."""
    if not any(kind.__name__ == "DFineObjectDetector" for kind in type(model).__mro__):
        return False
    heads = {"logits": keras.ops.full([1, 1, 1], 9.0), "pred_boxes": keras.ops.array([[[0.25, 0.5, 0.25, 0.75]]])}
    found = model.decode_predictions(heads, keras.ops.zeros([1, 8, 8, 3]))
    return np.allclose(keras.ops.convert_to_numpy(found["boxes"])[0, 0], [1, 1, 7, 3])


def _decoder(model: keras.Model) -> Any:
    return getattr(model, "prediction_decoder", None)  # KerasHub's detectors have one


def _preprocessed(model: keras.Model, images: Any) -> Any:
    """KerasHub's `predict` runs a preprocessor first, which `predict_step` does not."""
    preprocessor = getattr(model, "preprocessor", None)
    if preprocessor is None or not hasattr(model, "preprocess_samples"):
        return images
    prepared = preprocessor(images)
    if prepared.shape[1:3] != images.shape[1:3]:
        raise ValueError(
            f"The model's preprocessor resizes images from {images.shape[1:3]} to {prepared.shape[1:3]}, so its boxes "
            "would not line up with `y_true`. Give it images of the size that it expects."
        )
    return prepared


@contextlib.contextmanager
def _without_score_cut(decoder: Any) -> Iterator[None]:
    """KerasHub drops scores below 0.5 by default, which cuts off the precision-recall curve and lowers AP."""
    cut = getattr(decoder, "confidence_threshold", 0.0)
    if cut <= USUAL_SCORE_CUT:
        yield
        return
    warnings.warn(
        f"The model's decoder drops detections that score below confidence_threshold={cut}, which would lower AP. "
        "It is scored without that cut; `predict` still applies it.",
        stacklevel=1,
    )
    decoder.confidence_threshold = 0.0
    try:
        yield
    finally:
        decoder.confidence_threshold = cut
