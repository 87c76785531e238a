"""A sample: one resized, unpadded image with its objects, as a dict of arrays."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from PIL import Image

from keras_coco_metrics.core.defaults import MEDIUM_UP_TO, SMALL_UP_TO
from keras_coco_metrics.data.cache import Arrays
from keras_coco_metrics.data.image_set import ImageSet
from keras_coco_metrics.data.images import Size, fitting_scale, resize_mask, resize_picture, scaled_size
from keras_coco_metrics.formats.columns import ObjectColumns
from keras_coco_metrics.formats.masks import bitmap
from keras_coco_metrics.formats.voc.corners import as_boxes

_AREA_BOUNDS = (np.float32(SMALL_UP_TO), np.float32(MEDIUM_UP_TO))


def signature(objects: ObjectColumns) -> dict[str, tf.TensorSpec]:
    """A sample as transforms see it. Until one does, coordinates stay float64, so that they are rounded once."""
    fields = {
        "image": tf.TensorSpec([None, None, 3], tf.uint8),
        "scale": tf.TensorSpec([], tf.float32),
        "boxes": tf.TensorSpec([None, 4], tf.float32),  # x, y, width, height
        "labels": tf.TensorSpec([None], tf.int32),
        "is_crowd": tf.TensorSpec([None], tf.bool),
        "area": tf.TensorSpec([None], tf.float32),  # in original pixels
    }
    if objects.masks is not None:
        fields["masks"] = tf.TensorSpec([None, None, None], tf.bool)
    if objects.keypoints is not None:
        fields["keypoints"] = tf.TensorSpec([None, *objects.keypoints.shape[1:]], tf.float32)
        fields["num_keypoints"] = tf.TensorSpec([None], tf.int32)
    if objects.corners is not None:
        fields["corners"] = tf.TensorSpec([None, 4, 2], tf.float32)
    return fields


def gather_annotations(objects: ObjectColumns, rows: np.ndarray) -> Arrays:
    """One image's objects in original pixels, with their masks still encoded."""
    found = {
        "boxes": objects.box[rows],
        "labels": objects.label[rows],
        "is_crowd": objects.crowd[rows],
        "area": objects.area[rows],
    }
    if objects.masks is not None:
        found["masks"] = objects.masks[rows]
    if objects.corners is not None:
        found["corners"] = objects.corners[rows]
    if objects.keypoints is not None:
        found["keypoints"] = objects.keypoints[rows]
        # The annotation's own count decides whether an object is scored, even where its flags disagree.
        labelled = np.count_nonzero(found["keypoints"][..., 2] > 0, axis=-1)
        found["num_keypoints"] = np.where(objects.unlabelled[rows], 0, np.maximum(labelled, 1))
    return found


def annotate(decoded: Arrays, annotations: Arrays, image_size: Size, image_set: ImageSet) -> Arrays:
    """Joins the result of `images.decode` and of `gather_annotations` into a sample."""
    height, width = decoded["original_size"].tolist()
    sample = {**annotations, "image": decoded["image"]}
    if image_set.relative:
        sample["boxes"] = _to_pixels(sample["boxes"], np.array([width, height, width, height]))
        if image_set.counts_from_one:
            sample["boxes"] = as_boxes(
                np.hstack([sample["boxes"][:, :2], sample["boxes"][:, :2] + sample["boxes"][:, 2:]])
            )
        sample["area"] = np.where(np.isnan(sample["area"]), sample["boxes"][:, 2:].prod(axis=1), sample["area"])
    sample["area"] = round_areas(sample["area"])
    if "masks" in sample:
        bitmaps = (bitmap(mask, height, width) for mask in sample["masks"])
        sample["masks"] = _resize_masks(bitmaps, sample["image"].shape[:2])
    return _rescale(sample, 1.0, fitting_scale((height, width), image_size))


def _to_pixels(fractions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Undoes the rounding to float32 fractions for coordinates with up to two decimals, so that 32 stays 32."""
    pixels = fractions * sides
    tidy = pixels.round(2)
    return np.where(np.abs(pixels - tidy) <= sides * np.finfo(np.float32).eps, tidy, pixels)


def resize(sample: Arrays, image_size: Size) -> Arrays:
    """Fits a sample into another size."""
    size, old_scale = sample["image"].shape[:2], float(sample["scale"])
    factor = fitting_scale(size, image_size)
    size = scaled_size(size, factor)
    resized = {**sample, "image": resize_picture(Image.fromarray(sample["image"]), size)}
    if "masks" in sample:
        resized["masks"] = _resize_masks(sample["masks"], size)
    return _rescale(resized, old_scale, float(np.float32(old_scale * factor)))


def _rescale(sample: Arrays, old_scale: float, scale: float) -> Arrays:
    factor = scale / old_scale
    scaled = {**sample, "scale": np.array(scale, np.float32), "boxes": sample["boxes"] * factor}
    if "keypoints" in sample:
        scaled["keypoints"] = sample["keypoints"] * (factor, factor, 1.0)
    if "corners" in sample:
        scaled["corners"] = sample["corners"] * factor
    return scaled


def _resize_masks(masks: Iterable[np.ndarray], size: Size) -> np.ndarray:
    return np.array([resize_mask(mask, size) for mask in masks], bool).reshape(-1, *size)


def round_areas(areas: np.ndarray) -> np.ndarray:
    """To float32, with every area on the same side of the bounds between small, medium and large."""
    rounded = areas.astype(np.float32)
    for bound in _AREA_BOUNDS:
        moved_onto_bound = (rounded == bound) & (areas != bound)
        if moved_onto_bound.any():
            direction = np.copysign(np.inf, areas[moved_onto_bound] - bound).astype(np.float32)
            rounded[moved_onto_bound] = np.nextafter(bound, direction)
    return rounded
