"""LVIS's labels are federated: each image has been checked for only some of the classes.

A detection is judged only if its class has an object in the image or is listed as absent. Where the class is not
exhaustively labelled, it can be a hit but no false positive. As in LVIS's own evaluator, an object or a detection
without area plays no part, though such a detection uses up a place under the cap.
"""

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch, Federation, Objects
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.shapes import Shapes, ascending_order, flat, pick

# The last bit of a key. It is 0 for a class that is not exhaustively labelled, so a search finds that first.
_CHECKED = 1


def narrowed(batch: Batch, detections: Ranked, keep_unjudged: bool, shapes: Shapes) -> tuple[Batch, Ranked]:
    """Once the cap has been applied. Detections that are not judged become padding, or else stay and count nowhere."""
    assert batch.federation is not None
    objects = batch.objects._replace(label=tf.where(batch.objects.area > 0, batch.objects.label, -1))
    keys = _sorted_keys(objects, batch.federation)
    wanted = _key(tf.range(tf.shape(detections.label)[0])[:, None], detections.label)
    found = tf.reshape(pick(keys, shapes.search(keys, flat(wanted))), tf.shape(wanted)) - wanted

    broken = ~pick(batch.detections.finite, detections.source)  # which is a false positive under any rules
    judged = (found <= _CHECKED) & (pick(batch.detections.area, detections.source) != 0)
    return batch._replace(objects=objects), detections._replace(
        label=detections.label if keep_unjudged else tf.where(judged | broken, detections.label, -1),
        usable=detections.usable & judged,
        bucket=tf.where((judged & (found == _CHECKED)) | broken, detections.bucket, 0),
    )


def objects_by_frequency(batch: Batch, classes: tf.Tensor) -> tf.Tensor:
    """`[K, frequencies]`: how many of a class's objects say that it is rare, common or frequent."""
    if batch.federation is None:
        return tf.zeros([1, len(FREQUENCIES)], tf.int64)
    flags = tf.one_hot(batch.federation.frequency - 1, len(FREQUENCIES), dtype=tf.int64)
    return tf.math.unsorted_segment_sum(flags, batch.objects.label, classes)


def _sorted_keys(objects: Objects, lists: Federation) -> tf.Tensor:
    """One for each pair of image and class that has been checked, and a last that every search can find."""
    listed = _key(lists.image, lists.label) + _CHECKED - tf.cast(lists.not_exhaustive, tf.int64)
    keys = tf.concat([_key(objects.image, objects.label) + _CHECKED, listed, [2**62]], axis=0)
    return pick(keys, ascending_order(keys))


def _key(image: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    return tf.cast(image, tf.int64) * 2**32 + tf.cast(2 * label, tf.int64)
