"""Which object each detection took. A tally does not keep that, so those who ask pay for a matching of their own."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.entrants import Entrants
from keras_coco_metrics.core.greedy import Targets
from keras_coco_metrics.core.lanes import HIGHEST_THRESHOLD, MatchTables
from keras_coco_metrics.core.match import match, object_buckets
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, Shapes, flat, true_rows


class Partners(NamedTuple):
    """The matches in the first area range, at one IoU threshold. Every field has a row for each ranked detection."""

    object: tf.Tensor  # int32: row of `Batch.objects`, or -1 for none
    hit: tf.Tensor  # bool: that object counts


class Verdicts(NamedTuple):
    """The same for each detection in input order, padding included. Every field is `[images * M]`."""

    object: tf.Tensor  # int32: row of `Batch.objects`, or -1 for none
    overlap: tf.Tensor  # float64: with that object, or 0
    hit: tf.Tensor  # bool
    false: tf.Tensor  # bool. One beyond the cap, outside the area range or on an ignored object is neither


def partners(
    batch: Batch, detections: Ranked, threshold: float, tables: MatchTables, rules: Rules, shapes: Shapes
) -> Partners:
    """Matches with all 64 lanes alike, so that a match stamps a whole number: its object's row, plus one."""
    counts = tf.gather(tables.in_range[:, 0], object_buckets(batch.objects, tables))
    numbers = tf.range(1, tf.size(counts, tf.int64) + 1)
    one_threshold = tables._replace(
        thresholds=tf.constant([min(threshold, HIGHEST_THRESHOLD)], tf.float64),
        lanes_passed=tf.constant([[0], [-1]], tf.int64),
    )
    targets = Targets.of(batch.objects, -counts[:, None])._replace(stamp=numbers[:, None])
    matched = match(batch, detections, targets, one_threshold, rules, Loop(), shapes)
    number = tf.math.unsorted_segment_sum(matched.progress.stamps[:, 0], matched.row, tf.size(detections.label))
    return Partners(tf.cast(number, tf.int32) - 1, tf.gather(tf.pad(counts, [[1, 0]]), number) > 0)


def verdicts(batch: Batch, threshold: float, tables: MatchTables, rules: Rules) -> Verdicts:
    batch, detections, _ = Entrants.of(batch, tables, rules, DYNAMIC)
    found, source = partners(batch, detections, threshold, tables, rules, DYNAMIC), flat(detections.source)
    in_play = (flat(detections.label) >= 0) & (tf.gather(tables.in_range[:, 0], flat(detections.bucket)) > 0)

    def in_input_order(values: tf.Tensor, source: tf.Tensor = source) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, source, tf.size(batch.detections.label))

    def flags(values: tf.Tensor) -> tf.Tensor:
        return in_input_order(tf.cast(values, tf.int32)) > 0

    paired = true_rows(found.object >= 0)
    paired_source = tf.gather(source, paired)
    return Verdicts(
        in_input_order(found.object + 1) - 1,
        in_input_order(batch.overlap.of(tf.gather(found.object, paired), paired_source), paired_source),
        flags(found.hit),
        flags(in_play & (found.object < 0)),
    )
