"""The summary of a tally whose rows each count some number of times, under B sets of weights at once.

The order of the detections does not depend on their weights, so they are sorted once. The sets lie along the last axis,
where they cost the least. For the integration, each class under each set is a class of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core import accumulate, summarize
from keras_coco_metrics.core.accumulate import SPARED, Hits, LaneCurves, LaneRows, Matches
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.lanes import ResultTables
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, flat, pick, run_numbers, true_rows
from keras_coco_metrics.core.tally import Totals
from keras_coco_metrics.core.tracing import on_cpu


class Addends(NamedTuple):
    """Which weights add up to each entry of a table."""

    source: tf.Tensor  # [addends] int32: row of the weights
    entry: tf.Tensor  # [addends] int32, ascending: flat position in the table
    shape: tf.Tensor  # [2] int32: of the table

    def sums(self, weights: tf.Tensor) -> tf.Tensor:
        """`[*shape, B]`"""
        sums = tf.sparse.segment_sum(weights, self.source, self.entry, num_segments=tf.reduce_prod(self.shape))
        return tf.reshape(sums, [self.shape[0], self.shape[1], tf.shape(weights)[1]])


class Weighable(NamedTuple):
    """A tally, with the row of the weights that each part of it takes."""

    matches: Matches
    match_source: tf.Tensor  # [matches] int32
    gaps: Addends  # [A, matches]: the class's detections in range since its last match, this one included
    found: Addends  # like the fields of `Totals`
    objects: Addends
    by_frequency: Addends


def weighted_summary(rules: Rules, bound: tuple[ResultTables, Weighable], weights: tf.Tensor) -> list[tf.Tensor]:
    """From `[rows, B]` whole numbers as float64: `[B, figures]`, and the first figure for each class as `[B, K]`."""
    (tables, tally), sets = bound, tf.shape(weights)[1]
    classes, lanes = tally.objects.shape[0], tally.found.shape[1]

    def total(addends: Addends, columns: tf.Tensor | int) -> tf.Tensor:
        return tf.reshape(tf.transpose(tf.cast(addends.sums(weights), tf.int64), [2, 0, 1]), [-1, columns])

    with on_cpu():
        objects = total(tally.objects, tally.objects.shape[1])
        totals = Totals(total(tally.found, lanes), objects, None, None, total(tally.by_frequency, len(FREQUENCIES)))
        labels = flat(tf.range(sets)[:, None] * classes + tally.matches.labels)
        precision = rules.average_precision(_curves(tally, pick(objects, labels), weights), tables, DYNAMIC)
        sums = summarize.figure_sums(totals, (labels, precision), tables, DYNAMIC)
        per_class = tf.reshape(summarize.class_figures(sums, totals, tables, rules), [-1, sets, classes])
        return [tf.transpose(summarize.mean_of_classes(per_class)), per_class[0]]


def _curves(tally: Weighable, objects: tf.Tensor, weights: tf.Tensor) -> LaneCurves:
    matches, (count, sets) = tally.matches, tf.unstack([tf.size(tally.matches.row), tf.shape(weights)[1]])
    all_slots = tf.range(tf.size(matches.labels))
    match_weights = tf.pad(tf.cast(tf.gather(weights, tally.match_source), tf.int64), [[1, 0], [0, 0]])
    first_match = pick(tf.searchsorted(matches.slot, all_slots), matches.slot)
    seen = tf.pad(tf.cumsum(tally.gaps.sums(weights), axis=1), [[0, 0], [1, 0], [0, 0]])
    seen = tf.reshape(seen[:, 1:] - tf.gather(seen, first_match, axis=1), [-1, sets])

    def points(lane: LaneRows) -> Hits:
        # Until a false positive comes, recall and precision both rise. So only the last point before one matters.
        false = tf.cast(pick(flat(matches.seen), lane.match + lane.area * count), tf.int64)
        false -= tf.cumsum(lane.counts // SPARED)
        last = true_rows(_changes_next(false) | _changes_next(lane.slot))
        slot, match = pick(lane.slot, last), pick(lane.match, last)

        counts, rows = (tf.pad(column, [[1, 0]]) for column in (lane.counts, lane.match + 1))
        running = tf.cumsum(counts[:, None] * tf.gather(match_weights, rows))
        start = pick(tf.searchsorted(lane.slot, all_slots), slot)
        at_last, at_start, at_previous = (
            tf.gather(running, rows) for rows in (last + 1, start, tf.pad(last + 1, [[1, 0]])[:-1])
        )
        number, precision = accumulate.hits_and_precision(
            at_last - at_start, tf.gather(seen, match + lane.area * count)
        )
        columns = precision, number, tf.cast(at_last - at_previous, tf.int32)
        precision, number, added = (flat(tf.transpose(column)) for column in columns)
        slots = flat(tf.range(sets)[:, None] * tf.size(all_slots) + slot)
        return Hits(tf.tile(match, [sets]), slots, precision, tf.minimum(number, 1), added, number, lane.area)

    def stack(function: Callable[[Hits], tf.Tensor]) -> tf.Tensor:
        return accumulate.for_each_lane(lambda lane: function(points(lane)), matches, tally.found.shape[1], DYNAMIC)

    return LaneCurves(objects, run_numbers(tf.reduce_max(objects, axis=1) + 1), stack)


def _changes_next(values: tf.Tensor) -> tf.Tensor:
    return values != tf.pad(values, [[0, 1]], constant_values=-1)[1:]
