"""What Keras's flips, crops, zooms, shifts and resizes do to a sample.

Only a layer's settings are used. Its own code moves no keypoints or instance masks, keeps the objects that leave the
picture, and in several cases puts boxes beside their pixels, as `RandomCrop` does for an image smaller than the crop.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.data.layer_seeds import LayerSeeds
from keras_coco_metrics.data.transforms import COCO_MIRRORED_KEYPOINTS, Tensors, flip_left_right, mirror
from keras_coco_metrics.data.windows import Window, extent_of, resize_window, slide_window


def _random_flip(layer: Any, seeds: LayerSeeds, sample: Tensors) -> Tensors:
    if layer.mode not in ("horizontal", "vertical", "horizontal_and_vertical"):
        raise ValueError(f'`RandomFlip` needs "horizontal", "vertical" or both as its `mode`. Received: {layer.mode!r}')
    if "keypoints" in sample and sample["keypoints"].shape[1] != len(COCO_MIRRORED_KEYPOINTS):
        raise ValueError(
            "`RandomFlip` knows left from right only for COCO's 17 keypoints. "
            f"Received: {sample['keypoints'].shape[1]}. "
            "Use `functools.partial(kcm.data.random_flip_left_right, mirrored_keypoints=...)`."
        )
    flips = seeds.uniform() < 0.5
    if "horizontal" in layer.mode:
        sample = tf.cond(flips[0], lambda: flip_left_right(sample), lambda: sample)
    if "vertical" in layer.mode:
        sample = tf.cond(flips[1], lambda: mirror(sample, 1, COCO_MIRRORED_KEYPOINTS), lambda: sample)
    return sample


def _random_zoom(layer: Any, seeds: LayerSeeds, sample: Tensors) -> Tensors:
    if layer.width_factor is None:
        changes = seeds.uniform(layer.height_lower, layer.height_upper)[0]
    else:
        changes = _draw_factors(layer, seeds)
    extent = tf.cast(extent_of(sample["image"]), tf.float32)
    return _slide(layer, sample, Window(-changes * extent / 2, (1 + changes) * extent))


def _random_translation(layer: Any, seeds: LayerSeeds, sample: Tensors) -> Tensors:
    extent = tf.cast(extent_of(sample["image"]), tf.float32)
    return _slide(layer, sample, Window(-_draw_factors(layer, seeds) * extent, extent))


def _draw_factors(layer: Any, seeds: LayerSeeds) -> tf.Tensor:
    return seeds.uniform([layer.width_lower, layer.height_lower], [layer.width_upper, layer.height_upper])


def _slide(layer: Any, sample: Tensors, window: Window) -> Tensors:
    """Ignores `fill_mode`: reflecting, wrapping or smearing the image would show objects that have no label."""
    return slide_window(sample, window, layer.interpolation, layer.fill_value)


def _random_crop(layer: Any, seeds: LayerSeeds, sample: Tensors) -> Tensors:
    target, extent = tf.constant([layer.width, layer.height]), extent_of(sample["image"])
    crop = _crop_extent(extent, target)
    start = tf.cast(seeds.uniform() * tf.cast(extent - crop + 1, tf.float32), tf.int32)
    return resize_window(sample, Window(start, crop), target)


def _center_crop(layer: Any, _: LayerSeeds, sample: Tensors) -> Tensors:
    target, extent = tf.constant([layer.width, layer.height]), extent_of(sample["image"])
    crop = _crop_extent(extent, target)
    return resize_window(sample, Window((extent - crop) // 2, crop), target)


def _resizing(layer: Any, _: LayerSeeds, sample: Tensors) -> Tensors:
    if layer.crop_to_aspect_ratio and layer.pad_to_aspect_ratio:
        raise ValueError("`Resizing` takes `crop_to_aspect_ratio` or `pad_to_aspect_ratio`. Received: both")
    target, extent = tf.constant([layer.width, layer.height]), extent_of(sample["image"])
    window = Window(tf.zeros_like(extent), extent)
    if layer.crop_to_aspect_ratio:
        crop = _largest_inside(extent, target)
        window = Window((extent - crop) // 2, crop)
    elif layer.pad_to_aspect_ratio:
        margin = tf.maximum(_in_proportion(extent, target) - extent, 0) // 2
        window = Window(-margin, extent + 2 * margin)
    return resize_window(sample, window, target, layer.interpolation, layer.antialias, layer.fill_value)


def _crop_extent(extent: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """An image too small for the crop gives its largest part of the same shape, which is then enlarged."""
    return tf.minimum(target, _largest_inside(extent, target))


def _largest_inside(extent: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(_in_proportion(extent, target), 1, extent)


def _in_proportion(extent: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """The width that suits the image's height and the height that suits its width, at the target's aspect ratio."""
    return tf.reverse(extent, [0]) * target // tf.reverse(target, [0])


FIXING_THE_SIZE = {"CenterCrop": _center_crop, "RandomCrop": _random_crop, "Resizing": _resizing}
GEOMETRIC: dict[str, Callable[[Any, LayerSeeds, Tensors], Tensors]] = {
    "RandomFlip": _random_flip,
    "RandomTranslation": _random_translation,
    "RandomZoom": _random_zoom,
    **FIXING_THE_SIZE,
}
