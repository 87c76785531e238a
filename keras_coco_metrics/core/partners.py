"""Which object each detection took. A tally does not keep that, so those who ask pay for a matching of their own."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.greedy import Candidates, Progress, Targets
from keras_coco_metrics.core.lanes import HIGHEST_THRESHOLD, MatchTables
from keras_coco_metrics.core.match import match, object_buckets
from keras_coco_metrics.core.piles import fold_loads
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, Shapes, flat, pick
from keras_coco_metrics.core.survey import NearPairs, SurveyedObjects


class Partners(NamedTuple):
    """The matches in the first area range, at one IoU threshold. Every field has a row for each ranked detection."""

    object: tf.Tensor  # int32: row of `Batch.objects`, or -1 for none
    hit: tf.Tensor  # bool: that object counts


def partners(
    batch: Batch, detections: Ranked, threshold: float, tables: MatchTables, rules: Rules, shapes: Shapes
) -> Partners:
    counts = tf.gather(tables.in_range[:, 0], object_buckets(batch.objects, tables))
    one_threshold = tables._replace(
        thresholds=tf.constant([min(threshold, HIGHEST_THRESHOLD)], tf.float64), lanes_passed=_all_lanes_alike()
    )
    matched = match(batch, detections, _numbered(batch.objects.reusable, counts), one_threshold, rules, Loop(), shapes)
    number = tf.math.unsorted_segment_sum(matched.progress.stamps[:, 0], matched.row, tf.size(detections.label))
    return Partners(tf.cast(number, tf.int32) - 1, tf.gather(tf.pad(counts, [[1, 0]]), number) > 0)


def taken_pairs(
    rules: Rules, tables: MatchTables, given: tuple[SurveyedObjects, NearPairs, tf.Tensor]
) -> list[tf.Tensor]:
    """Flags the matches among pairs that all reach a threshold. Each has its detection's position in the image."""
    objects, pairs, turn = given
    targets = _numbered(objects.reusable, tf.gather(tables.in_range[:, 0], objects.bucket))
    detections, position = tf.unique(pairs.detection)
    nothing = tf.zeros([tf.size(detections), 1], tf.int64)

    def choose(candidates: Candidates, overlap: tf.Tensor, progress: Progress) -> Progress:
        return rules.choose(candidates, overlap, targets, progress, _all_lanes_alike(), DYNAMIC)

    candidates = Candidates(pairs.object, position, turn, tf.ones_like(turn))
    start = Progress(nothing, nothing, tf.zeros_like(targets.counted))
    stamps = fold_loads(choose, candidates, pairs.overlap, start, tf.nn.relu(tf.reduce_max(turn)) + 1).stamps
    return [tf.cast(pick(flat(stamps), position), tf.int32) - 1 == pairs.object]


def _all_lanes_alike() -> tf.Tensor:
    return tf.constant([[0], [-1]], tf.int64)


def _numbered(reusable: tf.Tensor, counts: tf.Tensor) -> Targets:
    """With all 64 lanes alike, a match stamps a whole number: its object's row, plus one."""
    numbers = tf.range(1, tf.size(counts, tf.int64) + 1)
    return Targets.of(reusable, -counts[:, None])._replace(stamp=numbers[:, None])
