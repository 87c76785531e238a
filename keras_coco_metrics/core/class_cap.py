"""A cap for each class over the whole dataset, as in LVIS's "fixed AP". It can be applied only once all images are in.

Detections choose in descending score, so those within the cap have the matches that they would have had alone.
"""

import tensorflow as tf

from keras_coco_metrics.core.accumulate import sort_key
from keras_coco_metrics.core.lanes import ResultTables, unpack_lanes
from keras_coco_metrics.core.rules import CLASS, Rules
from keras_coco_metrics.core.shapes import Shapes, ascending_order, pick
from keras_coco_metrics.core.tally import DETECTIONS, IGNORED_PARTNER, MatchRows, Tally

_SAMPLE = 2**15  # about the most detections that are sorted to find where the caps lie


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

    def places(marks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The first and last place that each can have in its class, judged against some rows. Those have the last."""
        key = tf.where(contested, sort_key(tally, label, marks, shapes), tf.int64.max)
        mark_keys = pick(key, marks)
        gap = shapes.search(pick(mark_keys, ascending_order(mark_keys)), key)
        sizes = shapes.count(gap, tf.size(marks) + 1)
        earlier_classes = pick(tf.cumsum(tf.where(per_class > cap, per_class, 0), exclusive=True), label)
        first = pick(tf.cumsum(sizes, exclusive=True), gap) - earlier_classes
        return first, first + pick(sizes, gap) - 1

    def by_rank() -> tf.Tensor:
        # A sample settles all but those near the cap, which is far quicker than sorting them all.
        rows = shapes.rows_that_matter(contested)
        first, last = places(pick(rows, tf.range(0, tf.size(rows), tf.size(rows) // _SAMPLE + 3)))
        unsure = contested & (first < cap) & (last >= cap)
        return contested & (tf.where(unsure, places(shapes.rows_that_matter(unsure))[1], first) >= cap)

    return tf.cond(tf.reduce_any(contested), by_rank, lambda: contested)
