"""Showing a window of a sample at some size, which is what a crop, a zoom, a shift and a resize all do."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.data.transforms import Tensors

_THINNEST_REMAINDER = 1.0  # in new pixels; an object that is cut to less has left the picture


class Window(NamedTuple):
    """A rectangle in the pixels of a sample's image. It may reach beyond the image."""

    start: tf.Tensor  # [2]: x and y
    extent: tf.Tensor  # [2]: width and height


def extent_of(image: tf.Tensor) -> tf.Tensor:
    """Width and height, as int32."""
    return tf.reverse(tf.shape(image)[:2], [0])


def resize_window(
    sample: Tensors,
    window: Window,
    new_extent: tf.Tensor,
    interpolation: str = "bilinear",
    antialias: bool = False,
    fill_value: float = 0.0,
) -> Tensors:
    """Stretches a window of whole pixels, given as int32, to `new_extent`."""
    start, end = tf.maximum(window.start, 0), tf.minimum(window.start + window.extent, extent_of(sample["image"]))
    before, after = start - window.start, window.start + window.extent - end
    image = tf.cast(sample["image"][start[1] : end[1], start[0] : end[0]], tf.float32)
    image = tf.pad(image, [[before[1], after[1]], [before[0], after[0]], [0, 0]], constant_values=float(fill_value))
    image = tf.image.resize(image, tf.reverse(new_extent, [0]), interpolation, antialias=antialias)
    return _with_image(sample, image, window)


def slide_window(sample: Tensors, window: Window, interpolation: str, fill_value: float) -> Tensors:
    """Stretches any window, given as float32, to the size that the image has."""
    step = window.extent / tf.cast(extent_of(sample["image"]), tf.float32)
    first = window.start + (step - 1) / 2  # the op counts from the centre of the first pixel
    images = tf.raw_ops.ImageProjectiveTransformV3(
        images=tf.cast(sample["image"][None], tf.float32),
        transforms=[[step[0], 0.0, first[0], 0.0, step[1], first[1], 0.0, 0.0]],
        output_shape=tf.shape(sample["image"])[:2],
        fill_value=float(fill_value),
        interpolation=interpolation.upper(),
    )
    return _with_image(sample, images[0], window)


def to_pixels(image: tf.Tensor) -> tf.Tensor:
    """From floats to the nearest uint8."""
    return tf.cast(tf.clip_by_value(image + 0.5, 0.0, 255.0), tf.uint8)


def _with_image(sample: Tensors, image: tf.Tensor, window: Window) -> Tensors:
    """The sample whose picture is `image`, a view of `window`, with its objects where that picture shows them."""
    if "corners" in sample:
        raise ValueError(
            "A rotated box that is cut or stretched is no rotated box, so of Keras's layers only `RandomFlip` and "
            "those that change colours suit this dataset. For another size, use `dataset.resize`."
        )
    window = Window(*(tf.cast(part, tf.float64) for part in window))
    factors = tf.cast(extent_of(image), tf.float64) / window.extent
    boxes, shares = _cut_boxes(sample, window, factors)
    objects = {name: value for name, value in sample.items() if name not in ("image", "scale")}
    objects["boxes"] = tf.concat([(boxes[:, :2] - window.start) * factors, boxes[:, 2:] * factors], axis=-1)
    if "masks" in sample:
        shares = _mask_shares(sample["masks"], window, shares)
        objects["masks"] = _move_masks(sample["masks"], window, extent_of(image))
    if "keypoints" in sample:
        objects |= _move_keypoints(sample, window, factors)
    objects["area"] = tf.cast(sample["area"], tf.float64) * shares
    kept = tf.where(shares > 0)[:, 0]
    return {
        **{name: tf.gather(value, kept) for name, value in objects.items()},
        "image": to_pixels(image),
        # The metrics size a detection as its area over the square of `scale`, so this mean keeps every size.
        "scale": tf.cast(sample["scale"], tf.float64) * tf.sqrt(tf.reduce_prod(factors)),
    }


def _visible_bounds(image: tf.Tensor, window: Window) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the window cuts the image. Elsewhere the bound is infinite, so labels that overhang the image stay."""
    end, far = window.start + window.extent, tf.constant(float("inf"), tf.float64)
    return (
        tf.where(window.start > 0, window.start, -far),
        tf.where(end < tf.cast(extent_of(image), tf.float64), end, far),
    )


def _cut_boxes(sample: Tensors, window: Window, factors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The part of each box inside the window, and its share of the box: exactly 1 for a box that is not cut."""
    lowest, highest = _visible_bounds(sample["image"], window)
    start, extent = tf.split(tf.cast(sample["boxes"], tf.float64), 2, axis=-1)
    is_cut = (start < lowest) | (start + extent > highest)
    new_start = tf.maximum(start, lowest)
    new_extent = tf.where(is_cut, tf.minimum(start + extent, highest) - new_start, extent)
    shares = tf.where(new_extent * factors >= _THINNEST_REMAINDER, new_extent / extent, 0)
    return tf.concat([new_start, new_extent], axis=-1), tf.reduce_prod(tf.where(is_cut, shares, 1), axis=-1)


def _mask_shares(masks: tf.Tensor, window: Window, box_shares: tf.Tensor) -> tf.Tensor:
    """The share of each mask's pixels that the window holds. An empty mask has its box's share."""
    start, end = (
        tf.maximum(tf.cast(tf.round(corner), tf.int32), 0) for corner in (window.start, window.start + window.extent)
    )
    inside, whole = (
        tf.cast(tf.reduce_sum(tf.cast(part, tf.int32), [1, 2]), tf.float64)
        for part in (masks[:, start[1] : end[1], start[0] : end[0]], masks)
    )
    return tf.where((whole > 0) & (box_shares > 0), inside / whole, box_shares)


def _move_masks(masks: tf.Tensor, window: Window, new_extent: tf.Tensor) -> tf.Tensor:
    """Each new pixel takes the value under its centre."""
    masks = tf.pad(masks, [[0, 0], [1, 1], [1, 1]])  # a blank rim, for the pixels beyond the image
    for side, axis in ((0, 2), (1, 1)):
        count = tf.cast(new_extent[side], tf.float64)
        centres = window.start[side] + (tf.range(count) + 0.5) * window.extent[side] / count
        under = tf.clip_by_value(tf.cast(tf.floor(centres), tf.int32) + 1, 0, tf.shape(masks)[axis] - 1)
        masks = tf.gather(masks, under, axis=axis)
    return masks


def _move_keypoints(sample: Tensors, window: Window, factors: tf.Tensor) -> Tensors:
    """A keypoint that leaves the picture becomes unlabelled: three zeros, as in COCO's files."""
    lowest, highest = _visible_bounds(sample["image"], window)
    points, visibility = tf.split(tf.cast(sample["keypoints"], tf.float64), [2, 1], axis=-1)
    labelled = visibility > 0
    stays = labelled & tf.reduce_all((points >= lowest) & (points < highest), axis=-1, keepdims=True)
    lost, left = (tf.reduce_sum(tf.cast(flags, tf.int32), [1, 2]) for flags in (labelled & ~stays, stays))
    return {
        "keypoints": tf.where(stays, tf.concat([(points - window.start) * factors, visibility], axis=-1), 0),
        "num_keypoints": tf.where(lost > 0, tf.minimum(left, sample["num_keypoints"]), sample["num_keypoints"]),
    }
