"""Functions that change one sample, and the fingerprints under which their results are cached."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.data.cache import Arrays
from keras_coco_metrics.data.graph_digest import fingerprint
from keras_coco_metrics.data.randomness import trace_without_draws
from keras_coco_metrics.data.shutdown import finishing_before_exit

Tensors = dict[str, tf.Tensor]
Transform = Callable[[Tensors], Tensors]

COCO_MIRRORED_KEYPOINTS = (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)


class Step(NamedTuple):
    apply: Callable[[Arrays], Arrays]
    fingerprint: str | None  # None for a step that runs on every pass
    only_resizes: bool = False


def trace(function: Transform, signature: dict[str, tf.TensorSpec], cached: bool, trusted: bool = False) -> Step:
    """Freezes `function` as a graph, so that what runs is exactly what the fingerprint describes.

    A `trusted` function is known to draw from TensorFlow alone, so it is not watched, which would slow the trace.
    """
    if not callable(function):
        raise ValueError(
            f"`function` must be a function of one sample, a Keras layer or a list. Received: {function!r}"
        )
    if isinstance(function, tf.types.experimental.PolymorphicFunction):
        function = function.python_function  # an earlier trace of it would hide what it draws
    graph = _to_graph(function, signature) if trusted else trace_without_draws(lambda: _to_graph(function, signature))

    def apply(sample: Arrays) -> Arrays:
        with finishing_before_exit(), tf.device("CPU"):
            tensors = {name: tf.constant(sample[name], spec.dtype) for name, spec in signature.items()}
            result = {name: np.asarray(tensor.numpy()) for name, tensor in graph(tensors).items()}
        _check_lengths(result)
        if "corners" in result:
            _check_corners(result, tensors)
        return result

    return Step(apply, fingerprint(graph) if cached else None)


def _to_graph(function: Transform, signature: dict[str, tf.TensorSpec]) -> tf.types.experimental.ConcreteFunction:
    converted = tf.function(lambda sample: function(dict(sample)))

    def checked(sample: Tensors) -> Tensors:
        return _conform(converted(sample), signature)

    with tf.device("CPU"):
        return tf.function(checked, autograph=False).get_concrete_function(signature)


def _conform(result: Tensors, signature: dict[str, tf.TensorSpec]) -> Tensors:
    if not isinstance(result, dict) or set(result) != set(signature):
        received = sorted(result) if isinstance(result, dict) else type(result).__name__
        raise ValueError(f"A transform must return a dict with the keys {sorted(signature)}. Received: {received}")
    if result["image"].dtype != tf.uint8:
        raise ValueError(
            f"A transform must return a uint8 image. Received: {result['image'].dtype.name}. "
            "Use `tf.saturate_cast(image, tf.uint8)` on values from 0 to 255, and normalise in the model."
        )
    for name, spec in signature.items():
        if not spec.shape.is_compatible_with(result[name].shape):
            raise ValueError(f"A transform must return `{name}` of shape {spec.shape}. Received: {result[name].shape}")
    return {name: tf.ensure_shape(tf.cast(result[name], spec.dtype), spec.shape) for name, spec in signature.items()}


def _check_lengths(sample: Arrays) -> None:
    lengths = {name: len(array) for name, array in sample.items() if name not in ("image", "scale")}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"a transform must keep or drop an object in every field, but the lengths are {lengths}")
    if "masks" in sample and sample["masks"].shape[1:] != sample["image"].shape[:2]:
        raise ValueError(f"a transform gave masks {sample['masks'].shape} for an image {sample['image'].shape}")


def _check_corners(result: Arrays, given: Tensors) -> None:
    if np.array_equal(result["corners"], given["corners"]) and not np.allclose(
        result["boxes"], given["boxes"], atol=0.01
    ):
        raise ValueError("a transform moved `boxes` but not `corners`, from which the rotated boxes are made")


def flip_left_right(sample: Tensors, mirrored_keypoints: Sequence[int] = COCO_MIRRORED_KEYPOINTS) -> Tensors:
    """Mirrors a sample's image, boxes, masks, keypoints and corners.

    Args:
        sample: What `transform` and `augment` pass to their function.
        mirrored_keypoints: For each keypoint, the one that it becomes, as a left eye becomes a right eye.
    """
    return mirror(sample, 0, mirrored_keypoints)


def mirror(sample: Tensors, side: int, mirrored_keypoints: Sequence[int]) -> Tensors:
    """Reverses x if `side` is 0, and y if it is 1. Either way, what was an object's left becomes its right."""
    length = tf.cast(tf.shape(sample["image"])[1 - side], tf.float32)
    boxes = tf.unstack(sample["boxes"], axis=-1)
    boxes[side] = length - boxes[side] - boxes[side + 2]
    flipped = {"image": tf.reverse(sample["image"], [1 - side]), "boxes": tf.stack(boxes, axis=-1)}
    if "masks" in sample:
        flipped["masks"] = tf.reverse(sample["masks"], [2 - side])
    if "corners" in sample:
        axes = tf.unstack(sample["corners"], axis=-1)
        axes[side] = length - axes[side]
        flipped["corners"] = tf.stack(axes, axis=-1)
    if "keypoints" in sample:
        points = sample["keypoints"].shape[1]
        if sorted(mirrored_keypoints) != list(range(points)):
            raise ValueError(
                f"`mirrored_keypoints` must list each of the {points} keypoints once. Received: {mirrored_keypoints}"
            )
        columns = tf.unstack(tf.gather(sample["keypoints"], mirrored_keypoints, axis=1), axis=-1)
        columns[side] = tf.where(columns[2] > 0, length - columns[side], columns[side])
        flipped["keypoints"] = tf.stack(columns, axis=-1)
    return {**sample, **flipped}


def random_flip_left_right(sample: Tensors, mirrored_keypoints: Sequence[int] = COCO_MIRRORED_KEYPOINTS) -> Tensors:
    """`flip_left_right` half of the time, for `augment`."""
    return tf.cond(tf.random.uniform([]) < 0.5, lambda: flip_left_right(sample, mirrored_keypoints), lambda: sample)
