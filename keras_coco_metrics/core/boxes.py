"""The nine box formats of `keras.utils.bounding_boxes`, to and from COCO's x, y, width and height."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

FORMATS = (
    "xyxy",
    "yxyx",
    "xywh",
    "center_xywh",
    "center_yxhw",
    "rel_xyxy",
    "rel_yxyx",
    "rel_xywh",
    "rel_center_xywh",
)
# The most that a few roundings can add up to, as a share of a box's far corner.
_FLOAT32_ROUNDING, _FLOAT64_ROUNDING = 2.0**-22, 2.0**-50


class Boxes(NamedTuple):
    """Boxes in pixels, as four float64 tensors of one shape."""

    x: tf.Tensor
    y: tf.Tensor
    width: tf.Tensor
    height: tf.Tensor

    def area(self) -> tf.Tensor:
        return tf.abs(self.width * self.height)

    def upright(self) -> tf.Tensor:
        """False for an inverted box."""
        return tf.minimum(self.width, self.height) >= 0

    def finite(self) -> tf.Tensor:
        return tf.math.is_finite(self.x + self.y + self.width + self.height)


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise ValueError(f"`bounding_box_format` must be one of {', '.join(FORMATS)}. Received: {name!r}")


def is_relative(bounding_box_format: str) -> bool:
    return bounding_box_format.startswith("rel_")


def to_xywh(columns: list[tf.Tensor], bounding_box_format: str, image_size: list[tf.Tensor] | None) -> Boxes:
    """Converts four coordinate tensors. Height and width in `image_size` must broadcast against them."""
    x, y, width, height = _x_first(columns, bounding_box_format)
    if is_relative(bounding_box_format) and image_size is not None:
        rows, cols = image_size
        x, y, width, height = x * cols, y * rows, width * cols, height * rows
    if _has_corners(bounding_box_format):
        width, height = width - x, height - y
    if "center" in bounding_box_format:
        x, y = x - width / 2, y - height / 2
    return Boxes(x, y, width, height)


def from_xywh(boxes: tf.Tensor, bounding_box_format: str, image_size: tf.Tensor) -> tf.Tensor:
    """Converts `[..., N, 4]` boxes in images of `[..., 2]` height and width."""
    x, y, width, height = tf.unstack(boxes, 4, axis=-1)
    if "center" in bounding_box_format:
        x, y = x + width / 2, y + height / 2
    if _has_corners(bounding_box_format):
        width, height = x + width, y + height
    if is_relative(bounding_box_format):
        rows, cols = tf.split(tf.cast(image_size, x.dtype), 2, axis=-1)
        x, y, width, height = x / cols, y / rows, width / cols, height / rows
    return tf.stack(_x_first([x, y, width, height], bounding_box_format), axis=-1)


def in_original_pixels(
    columns: list[tf.Tensor],
    dtype: tf.DType,
    bounding_box_format: str,
    image_size: list[tf.Tensor] | None,
    scale: tf.Tensor | None,
) -> Boxes:
    """Converts float64 coordinates that were given as `dtype`, in an image resized by `scale`.

    Resizing or normalising turns a side of 32 into 32.000001, which would leave the "small" range. So a coordinate
    within that rounding error of a hundredth of a pixel, the grid of COCO's own boxes, returns to it. Coordinates
    that are given in original pixels are the ones that pycocotools would get, and stay as they are.
    """
    boxes = to_xywh(columns, bounding_box_format, image_size)
    was_normalised = is_relative(bounding_box_format) and image_size is not None
    if scale is None and not was_normalised:
        return boxes
    rounding = np.float64(was_normalised * (_FLOAT64_ROUNDING if dtype == tf.float64 else _FLOAT32_ROUNDING))
    original = tf.stack(boxes)
    if scale is not None:
        original, rounding = original / scale, tf.where(scale == 1, rounding, np.float64(_FLOAT32_ROUNDING))
    x, y, width, height = tf.unstack(tf.abs(original), 4)
    error = tf.maximum(x + width, y + height) * rounding
    # The divisor is a tensor so that no optimizer swaps the division for an inexact product with 0.01.
    nearest = tf.round(original * 100) / tf.maximum(tf.minimum(error, 100), 100)
    return Boxes(*tf.unstack(tf.where(tf.abs(nearest - original) < error, nearest, original), 4))


def _has_corners(bounding_box_format: str) -> bool:
    return bounding_box_format.endswith(("xyxy", "yxyx"))


def _x_first(columns: list[tf.Tensor], bounding_box_format: str) -> list[tf.Tensor]:
    """Swaps the axes of the formats that put y first. Swapping twice changes nothing."""
    first, second, third, fourth = columns
    return [second, first, fourth, third] if bounding_box_format.endswith(("yxyx", "yxhw")) else columns
