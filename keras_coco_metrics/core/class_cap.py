"""A cap for each class over the whole dataset, as in LVIS's "fixed AP". It can be applied only once all images are in.

Detections choose in descending score, so those within the cap have the matches that they would have had alone.
"""

import tensorflow as tf

from keras_coco_metrics.core.accumulate import sort_key
from keras_coco_metrics.core.lanes import ResultTables, unpack_lanes
from keras_coco_metrics.core.rules import CLASS, Rules
from keras_coco_metrics.core.shapes import Shapes, ascending_order, pick
from keras_coco_metrics.core.tally import DETECTIONS, IGNORED_PARTNER, MatchRows, Tally


def as_counted(tally: Tally, tables: ResultTables, rules: Rules, shapes: Shapes) -> Tally:
    """A tally without unused rows, or with zeros there. Detections beyond the cap stay in it, and count nowhere."""
    if rules.cap_scope != CLASS:
        return tally
    buckets, (classes, lanes) = tf.shape(tables.in_range)[0], tf.unstack(tf.shape(tally.totals.found))
    label = tf.cast(tally.logs["tags"], tf.int32) // buckets
    beyond = _beyond_cap(tally, label, tables.cap, shapes)

    matches = MatchRows.of(tally.logs["matches"])
    is_lost = pick(beyond, matches.row)
    lost, lost_label = shapes.thin(is_lost, matches.hit, tf.where(is_lost, pick(label, matches.row), -1))
    found = tally.totals.found - tf.math.unsorted_segment_sum(unpack_lanes(lost, lanes), lost_label, classes)
    stays = tf.cast(~is_lost, tf.int64)[:, None]
    logs = {
        "tags": tf.where(beyond, tf.cast(label * buckets, tf.float32), tally.logs["tags"]),
        "matches": MatchRows(matches.row, matches.hit * stays, matches.spared * stays).log(),
    }
    if "partners" in tally.logs:
        logs["partners"] = tf.where(beyond, float(IGNORED_PARTNER), tally.logs["partners"])
    return tally._replace(totals=tally.totals._replace(found=found), logs=tally.logs | logs)


def _beyond_cap(tally: Tally, label: tf.Tensor, cap: tf.Tensor, shapes: Shapes) -> tf.Tensor:
    is_real = tf.range(tf.size(label, tf.int64)) < tally.lengths[DETECTIONS]
    per_class = tf.math.unsorted_segment_sum(tf.cast(is_real, tf.int32), label, tf.shape(tally.totals.objects)[0])
    contested = is_real & pick(per_class > cap, label)

    def by_rank() -> tf.Tensor:
        rows = shapes.rows_that_matter(contested)
        key = tf.where(contested, sort_key(tally, label, rows, shapes), tf.int64.max)
        rows = pick(rows, ascending_order(pick(key, rows)))
        first_of_class = tf.cumsum(tf.where(per_class > cap, per_class, 0), exclusive=True)
        rank = tf.range(tf.size(rows)) - pick(first_of_class, pick(label, rows))
        return contested & (tf.math.unsorted_segment_sum(rank, rows, tf.size(label)) >= cap)

    return tf.cond(tf.reduce_any(contested), by_rank, lambda: contested)
