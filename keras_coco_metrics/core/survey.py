"""What a tally does not keep of a batch: its objects, and which of them lie near each detection, whatever the class.

From that follow the object that each detection took, at any threshold, and what each false positive was aimed at.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.entrants import Entrants
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.match import object_buckets, search_among
from keras_coco_metrics.core.pairs import pairs_in_window
from keras_coco_metrics.core.plan import Loop, plan_steps
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, flat, pick, without_padding

BACKGROUND_IOU = 0.1  # up to this overlap, a detection has nothing to do with an object


class SurveyedObjects(NamedTuple):
    """Every field is `[objects]`, with the rows of `Batch.objects`."""

    label: tf.Tensor  # int32; -1 for one that plays no part
    bucket: tf.Tensor  # int32
    reusable: tf.Tensor  # bool
    frequency: tf.Tensor  # int32: see `FREQUENCIES`; 0 unless the rules are federated


class NearPairs(NamedTuple):
    """Every field is `[pairs]`, in no set order."""

    object: tf.Tensor  # int32
    detection: tf.Tensor  # int32: position in `Survey.source`
    overlap: tf.Tensor  # float64


class Survey(NamedTuple):
    objects: SurveyedObjects
    source: tf.Tensor  # [detections] int32: the flat position in the input of each that a tally logs, in that order
    pairs: NearPairs


def survey(rules: Rules, tables: MatchTables, batch: Batch) -> Survey:
    """Lists the pairs that reach `BACKGROUND_IOU` or the lowest threshold."""
    batch = batch._replace(overlap=batch.overlap.for_low_thresholds())
    batch, detections, _ = Entrants.of(batch, tables, rules, DYNAMIC)
    objects, source, logged = batch.objects, flat(detections.source), flat(detections.label) >= 0
    least = tf.minimum(tables.thresholds[0], BACKGROUND_IOU)

    pooled = batch._replace(objects=objects._replace(label=tf.minimum(objects.label, 0)))
    search = search_among(pooled, detections._replace(label=tf.minimum(detections.label, 0)), least)
    plan = plan_steps(pooled, tf.shape(detections.label)[1], tables, Loop(), DYNAMIC)

    def in_window(window: tf.Tensor, found: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        pairs = pairs_in_window(search, objects.label >= 0, window * plan.stride, (window + 1) * plan.stride)
        overlap = batch.overlap.of(pairs.object, pick(source, pairs.detection))
        near = DYNAMIC.thin(overlap >= least, pairs.object, pairs.detection, overlap)
        return window + 1, [each.write(window, column) for each, column in zip(found, near, strict=True)]

    found = [
        tf.TensorArray(dtype, plan.windows, element_shape=[None], infer_shape=False)
        for dtype in (tf.int32, tf.int32, tf.float64)
    ]
    found = tf.while_loop(lambda window, _: window < plan.windows, in_window, (0, found), parallel_iterations=1)[1]
    near_object, near_detection, overlap = (each.concat() for each in found)
    kept, near_detection, _ = without_padding({"source": source}, logged, near_detection, DYNAMIC)
    frequency = tf.zeros_like(objects.label) if batch.federation is None else batch.federation.frequency
    return Survey(
        SurveyedObjects(objects.label, object_buckets(objects, tables), objects.reusable, frequency),
        kept["source"],
        NearPairs(near_object, near_detection, overlap),
    )
