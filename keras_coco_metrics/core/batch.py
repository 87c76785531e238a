"""A batch of images as the matcher takes it, whatever form it came in."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.overlap import Geometry

NO_ID = np.iinfo(np.int64).min


class Objects(NamedTuple):
    """Ground truth, one row per object, in input order. Static shapes keep N rows for every image."""

    image: tf.Tensor  # [objects] int32
    label: tf.Tensor  # [objects] int32: position in the class ids, or -1 for padding
    area: tf.Tensor  # [objects] float64
    crowd: tf.Tensor  # [objects] bool: can be matched many times
    ignored: tf.Tensor  # [objects] bool: counts in no area range, as every crowd


class Detections(NamedTuple):
    """Detections padded to M an image. `score` has that shape; the rest are flattened."""

    score: tf.Tensor  # [images, M] float64
    label: tf.Tensor  # [images * M] int32, or -1 for padding
    area: tf.Tensor  # [images * M] float64; infinite to count in every area range
    usable: tf.Tensor  # [images * M] bool: false for one that cannot be a hit


class Batch(NamedTuple):
    objects: Objects
    detections: Detections
    geometry: Geometry
    image_id: tf.Tensor | None  # [images] int64
    counted: tf.Tensor | None  # [images] bool: false for an image to leave out, whose rows are all padding
    non_finite: tf.Tensor  # [] int64: detections with NaN or infinity in them
