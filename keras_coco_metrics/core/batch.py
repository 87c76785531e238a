"""A batch of images as the matcher takes it, whatever form it came in."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.overlap import Overlap

NO_ID = np.iinfo(np.int64).min


class Objects(NamedTuple):
    """Ground truth, one row per object, in input order. Static shapes keep N rows for every image."""

    image: tf.Tensor  # [objects] int32
    label: tf.Tensor  # [objects] int32: position in the class ids, or -1 for padding
    area: tf.Tensor  # [objects] float64
    ignored: tf.Tensor  # [objects] bool: counts in no area range
    reusable: tf.Tensor  # [objects] bool: can be matched many times


class Detections(NamedTuple):
    """Detections padded to M an image. `score` has that shape; the rest are flattened."""

    score: tf.Tensor  # [images, M] float64
    label: tf.Tensor  # [images * M] int32, or -1 for padding
    area: tf.Tensor  # [images * M] float64; infinite to count in every area range
    finite: tf.Tensor  # [images * M] bool: false for one with NaN or infinity in it, which cannot be a hit

    @classmethod
    def judged(cls, score: tf.Tensor, label: tf.Tensor, area: tf.Tensor, finite_shape: tf.Tensor) -> "Detections":
        """A detection with NaN or infinity in it becomes a false positive."""
        area = tf.where(finite_shape, area, np.float64(np.inf))
        return cls(score, label, area, finite_shape & tf.math.is_finite(tf.reshape(score, [-1])))


class Federation(NamedTuple):
    """What LVIS's rules need besides: the classes that images list, a row each, and how frequent each object's is."""

    image: tf.Tensor  # [rows] int32
    label: tf.Tensor  # [rows] int32, or -1 for padding
    not_exhaustive: tf.Tensor  # [rows] bool: some objects of the class may have no label. Otherwise there are none
    frequency: tf.Tensor  # [objects] int32: see `FREQUENCIES`


class Batch(NamedTuple):
    objects: Objects
    detections: Detections
    overlap: Overlap
    federation: Federation | None = None
    image_id: tf.Tensor | None = None  # [images] int64
    fingerprint: tf.Tensor | None = None  # [images] int64, from `fingerprints`; there if `image_id` is
    counted: tf.Tensor | None = None  # [images] bool: false for an image to leave out, whose rows are all padding
    largest_coordinates: tuple[tf.Tensor, tf.Tensor] | None = None  # as given: of the objects, and of the detections

    def only(self, images: tf.Tensor) -> "Batch":
        """With every image left out that is not among the flagged `images`."""
        objects, detections = self.objects, self.detections
        labels = tf.where(images[:, None], tf.reshape(detections.label, tf.shape(detections.score)), -1)
        return self._replace(
            objects=objects._replace(label=tf.where(tf.gather(images, objects.image), objects.label, -1)),
            detections=detections._replace(label=tf.reshape(labels, [-1])),
            counted=images if self.counted is None else images & self.counted,
        )
