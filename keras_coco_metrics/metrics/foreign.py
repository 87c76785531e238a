"""Inputs as other libraries hold them, turned into what the rest of the reading expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.geometries.geometry import Geometry
from keras_coco_metrics.metrics.keys import axes_of, holds_labels, meanings


def is_one_dict_an_image(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(image, Mapping) for image in value)


def as_array(value: Any) -> np.ndarray:
    """From Python, NumPy, JAX or PyTorch, on any device and with or without gradients."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    value = value.detach().cpu()
    if str(value.dtype) == "torch.bfloat16":  # which NumPy itself lacks
        return value.float().numpy().astype(tf.bfloat16.as_numpy_dtype)
    return value.numpy()


def padded_entries(argument: str, images: Sequence[Mapping[Any, Any]], geometry: Geometry) -> dict[str, np.ndarray]:
    """The entries of a list with one dict an image, as torchmetrics and torchvision use, padded into a batch."""
    if not tf.executing_eagerly() and any(map(tf.is_symbolic_tensor, tf.nest.flatten(images))):
        raise ValueError(f"Inside a graph, `{argument}` must be one tensor or one dict, not a list of dicts.")
    keys = [meanings(argument, tuple(key for key in image if image[key] is not None), geometry) for image in images]
    batch = {}
    for entry in dict.fromkeys(entry for own in keys for entry in own):
        if lacking := [number for number, own in enumerate(keys) if entry not in own]:
            raise ValueError(f"`{entry}` must be given for every image or for none. Image {lacking[0]} lacks it.")
        rank = len(axes_of(geometry)[entry]) - 1
        arrays = [_of_rank(as_array(image[own[entry]]), rank, entry) for image, own in zip(images, keys, strict=True)]
        if axes_of(geometry)[entry][1:2] == axes_of(geometry)[argument][1:2]:
            _check_rows(
                entry, arrays, [len(image[own[f"{argument}.labels"]]) for image, own in zip(images, keys, strict=True)]
            )
        batch[entry] = _padded(entry, arrays, axes_of(geometry)[entry][1:], geometry)
    return batch


def _of_rank(array: np.ndarray, rank: int, entry: str) -> np.ndarray:
    """torchvision gives an image id one axis, and masks a channel. An image without rows may have any empty shape."""
    if array.ndim == rank + 1 and array.shape[min(rank, 1)] == 1:
        return array.squeeze(min(rank, 1))
    if array.ndim != rank and array.size == 0:
        return array.reshape([0] * rank)
    if array.ndim != rank:
        raise ValueError(f"For one image, `{entry}` must have {rank} axes. Received the shape {array.shape}")
    return array


def _check_rows(entry: str, arrays: list[np.ndarray], rows: list[int]) -> None:
    for number, (array, count) in enumerate(zip(arrays, rows, strict=True)):
        if len(array) != count:
            raise ValueError(f"`{entry}` must have a row for each label. Image {number} has {len(array)} for {count}.")


def _padded(entry: str, arrays: list[np.ndarray], axes: Sequence[str | int], geometry: Geometry) -> np.ndarray:
    """Axes that have a name and no fixed size may differ between images."""
    filled = [array for array in arrays if array.size] or arrays
    sizes = {axis: size for axis, (_, size) in geometry.axis_sizes().items()}
    fixed = [axis if isinstance(axis, int) else sizes.get(axis) for axis in axes]
    for array in arrays:
        if array.size and any(size not in (None, own) for size, own in zip(fixed, array.shape, strict=True)):
            layout = ", ".join(str(size or axis) for size, axis in zip(fixed, axes, strict=True))
            raise ValueError(f"For one image, `{entry}` must have the shape [{layout}]. Received: {array.shape}")
    shape = [size or max(array.shape[position] for array in arrays) for position, size in enumerate(fixed)]
    dtype, is_labels = np.result_type(*filled), holds_labels(entry)
    batch = np.full(
        [len(arrays), *shape], -1 if is_labels else 0, np.int64 if is_labels and dtype.kind in "bu" else dtype
    )
    for number, array in enumerate(arrays):
        if array.size:
            batch[number, ...][tuple(map(slice, array.shape))] = array
    return batch


def with_masks_of_one_size(given: dict[str, Any], geometry: Geometry) -> dict[str, Any]:
    """A side without any mask has no height and width of its own."""
    for key in geometry.bulky:
        entries = [f"{argument}.{key}" for argument in ("y_true", "y_pred")]
        for entry, other in zip(entries, entries[::-1], strict=True):
            if isinstance(given.get(entry), np.ndarray) and other in given and not given[entry].size:
                given = given | {entry: given[entry].reshape(*given[entry].shape[:2], *given[other].shape[2:])}
    return given
