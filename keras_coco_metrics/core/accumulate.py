"""Precision at each recall threshold, for every lane and class, from the logs of a tally.

Precision peaks only at hits, and few detections match anything. So only the matches are sorted; the rest are merely
counted into the gaps between them. Log rows that are all zeros change nothing, which lets static shapes pad with them.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.lanes import WORD, ResultTables
from keras_coco_metrics.core.shapes import Shapes, ascending_order, flat, pick
from keras_coco_metrics.core.tally import ImageRows, MatchRows, Tally, Totals

FLOAT32_SPARE_BITS = 29  # the low bits of a float64 that are zero if it came from a narrower type
SPARED = 2**32


class Matches(NamedTuple):
    """The detections that matched in any lane: by class, then descending score, then image and rank."""

    row: tf.Tensor  # [matches] int32: in the log of detections
    labels: tf.Tensor  # [C] int32: the classes that have a match. Static shapes add filler, which no match is in
    slot: tf.Tensor  # [matches] int32: the position of its class in `labels`
    hit: tf.Tensor  # [W, matches] int64: the lanes where it is a true positive
    spared: tf.Tensor  # [W, matches] int64: the lanes where it is in range, yet no false positive
    seen: tf.Tensor  # [A, matches] float64: the class's detections in each area range, up to and including this one
    ahead: tf.Tensor  # [detections] int32: for each logged detection, the matches that come before it


class Hits(NamedTuple):
    """Points on one lane's precision-recall curves."""

    match: tf.Tensor  # [points] int32: row of `Matches`
    slot: tf.Tensor  # [points] int32: that of the match
    precision: tf.Tensor  # [points] float64
    is_hit: tf.Tensor  # [points] int32: 0 for a match that is only spared, which is no point
    added: tf.Tensor  # [points] int32: the class's hits since its last point
    number: tf.Tensor  # [points] int32: the class's hits so far
    area: tf.Tensor  # []: the lane's area range


class LaneCurves(NamedTuple):
    """The precision-recall curves of C classes in every lane."""

    objects: tf.Tensor  # [C, A] int64
    places: tf.Tensor  # [rows] int32, ascending: each class's slot, at least once for each hit that it has in a lane
    stack: Callable[[Callable[[Hits], tf.Tensor]], tf.Tensor]  # what a function makes of each lane's points


# Gives `[C, L]` average precision.
Integrator: TypeAlias = Callable[[LaneCurves, ResultTables, Shapes], tf.Tensor]


def mean_at_recall_thresholds(curves: LaneCurves, tables: ResultTables, shapes: Shapes) -> tf.Tensor:
    """COCO's average precision: the mean of the best precision at or beyond each recall threshold."""
    peaks = peaks_at_each_recall(lambda hits: hits.precision, curves, tables, shapes)

    def further_down(left: tf.Tensor, best: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, ...]:
        best = tf.maximum(best, tf.gather(peaks, left - 1, axis=1))
        return left - 1, best, total + best

    with tf.name_scope("envelope"):
        recalls, zeros = tf.size(tables.recall_thresholds), tf.zeros_like(peaks[:, 0])
        total = tf.while_loop(lambda left, *_: left > 0, further_down, (recalls, zeros, zeros))[2]
        return tf.transpose(total) / tf.cast(recalls, tf.float64)


def area_under_envelope(curves: LaneCurves, tables: ResultTables, shapes: Shapes) -> tf.Tensor:
    """Pascal VOC's since 2010: each hit adds its step in recall, times the best precision at or beyond it."""
    objects = tf.cast(tf.maximum(curves.objects, 1), tf.float64)

    def area(hits: Hits) -> tf.Tensor:
        slot, step = hits.slot, tf.cast(hits.added, tf.float64)
        envelope = _best_from_here_on(tf.math.multiply_no_nan(hits.precision, tf.cast(hits.is_hit, tf.float64)), slot)
        sums = tf.math.unsorted_segment_sum(envelope * step, slot, tf.shape(objects)[0])
        return sums / tf.gather(objects, hits.area, axis=1)

    return tf.transpose(curves.stack(area))


def sort_matches(tally: Tally, tables: ResultTables, shapes: Shapes) -> Matches:
    with tf.name_scope("sort"):
        classes, buckets = tf.shape(tally.totals.objects)[0], tf.shape(tables.in_range)[0]
        tag, logged = tf.cast(tally.logs["tags"], tf.int32), MatchRows.of(tally.logs["matches"])
        row = tf.cast(logged.row, tf.int32)
        key = sort_key(tally, tag // buckets, row, shapes)
        order = ascending_order(pick(key, row))
        row = pick(row, order)
        label = pick(tag, row) // buckets
        opens_class = label != tf.pad(label, [[1, 0]], constant_values=-1)[:-1]
        labels = pick(label, shapes.pack(opens_class)[0][:classes])
        slot = tf.cumsum(tf.cast(opens_class, tf.int32)) - 1

    with tf.name_scope("count_between_matches"):
        # Each class has one gap that ends at each of its matches, and one more for what follows the last.
        gaps = tf.size(row) + classes
        ahead = shapes.search(pick(key, row), key)
        per_gap = shapes.count(ahead * buckets + tag, gaps * buckets)
        per_gap = tf.matmul(tables.in_range, tf.cast(tf.reshape(per_gap, [gaps, buckets]), tf.float64), True, True)
        running = tf.pad(tf.cumsum(per_gap, axis=1), [[0, 0], [1, 0]])
        first_gap = shapes.search(label, tf.range(classes)) + tf.range(classes)
        own_gap = tf.range(tf.size(row)) + label
        seen = tf.gather(running, own_gap + 1, axis=1) - tf.gather(running, pick(first_gap, label), axis=1)

    hit, spared = (tf.transpose(pick(lanes, order)) for lanes in (logged.hit, logged.spared))
    return Matches(row, labels, slot, hit, spared, seen, ahead)


def peaks_at_each_recall(
    value_of: Callable[[Hits], tf.Tensor], curves: LaneCurves, tables: ResultTables, shapes: Shapes
) -> tf.Tensor:
    """`[L, R, C]`: the highest value among the hits that reach each recall threshold but not the next.

    Where there is none, it is the lowest float.
    """
    classes, recalls = tf.shape(curves.objects)[0], tf.size(tables.recall_thresholds)
    first_place = shapes.search(curves.places, tf.range(classes))
    cells = flat(_cell_of_nth_hit(curves, first_place, tables, shapes))

    def peaks_in_cells(hits: Hits) -> tf.Tensor:
        # The cell is negative, and so left out, for all but hits.
        first = pick(first_place + hits.area * tf.size(curves.places), hits.slot)
        cell, value = (pick(cells, first + hits.number - hits.is_hit) + 1) * hits.is_hit - 1, value_of(hits)
        peaks = tf.math.unsorted_segment_max(value, cell, recalls * classes)
        return tf.reshape(peaks, [recalls, classes, *value.shape[1:]])

    return curves.stack(peaks_in_cells)


def curves_of(matches: Matches, totals: Totals, shapes: Shapes) -> LaneCurves:
    """Those of the classes in `matches.labels`."""
    all_classes, seen = tf.range(tf.size(matches.labels)), flat(matches.seen)

    def points(lane: LaneRows) -> Hits:
        running = tf.cumsum(lane.counts)
        running -= pick(pick(tf.pad(running, [[1, 0]]), shapes.search(lane.slot, all_classes)), lane.slot)
        number, precision = hits_and_precision(running, pick(seen, lane.match + lane.area * tf.size(matches.row)))
        is_hit = tf.cast(lane.counts, tf.int32)
        return Hits(lane.match, lane.slot, precision, is_hit, is_hit, number, lane.area)

    def stack(function: Callable[[Hits], tf.Tensor]) -> tf.Tensor:
        return for_each_lane(lambda lane: function(points(lane)), matches, tf.shape(totals.found)[1], shapes)

    return LaneCurves(pick(totals.objects, matches.labels), matches.slot, stack)


class LaneRows(NamedTuple):
    """The matches that are a hit, or are spared, in one lane."""

    match: tf.Tensor  # [rows] int32: row of `Matches`
    slot: tf.Tensor  # [rows] int32
    counts: tf.Tensor  # [rows] int64: 1 for a hit, plus `SPARED`. Running sums are slow, so one carries both
    area: tf.Tensor  # []: the lane's area range


def for_each_lane(
    function: Callable[[LaneRows], tf.Tensor], matches: Matches, lanes: tf.Tensor, shapes: Shapes
) -> tf.Tensor:
    areas, involved, words = tf.shape(matches.seen)[0], matches.hit | matches.spared, matches.hit.shape[0]

    def one_lane(lane: tf.Tensor) -> tf.Tensor:
        area, bit = lane // (lanes // areas), tf.cast(lane % WORD, tf.int64)

        def word(lanes: tf.Tensor) -> tf.Tensor:
            return tf.squeeze(lanes, 0) if words == 1 else tf.gather(lanes, lane // WORD)

        match = shapes.rows_that_matter(word(involved) & tf.bitwise.left_shift(tf.constant(1, tf.int64), bit))
        hit, spared = (
            tf.bitwise.right_shift(pick(word(lanes), match), bit) & 1 for lanes in (matches.hit, matches.spared)
        )
        return function(LaneRows(match, pick(matches.slot, match), hit + spared * SPARED, area))

    with tf.name_scope("curves"):
        return tf.map_fn(one_lane, tf.range(lanes), fn_output_signature=tf.float64)


def hits_and_precision(running: tf.Tensor, seen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """From a class's sums so far: of `LaneRows.counts`, and of its detections in the lane's area range."""
    hits = tf.cast(running, tf.int32)
    true, false = tf.cast(hits, tf.float64), seen - tf.cast(tf.bitwise.right_shift(running, 32), tf.float64)
    return hits, true / (false + true + np.spacing(1))


def _best_from_here_on(values: tf.Tensor, slot: tf.Tensor) -> tf.Tensor:
    """The highest of each value and the later ones of its slot. Each round looks twice as far."""
    rows = tf.range(tf.size(values))

    def further(best: tf.Tensor, reach: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ahead = tf.minimum(rows + reach, tf.size(rows) - 1)
        return tf.where(pick(slot, ahead) == slot, tf.maximum(best, pick(best, ahead)), best), 2 * reach

    return tf.while_loop(lambda _, reach: reach < tf.size(rows), further, (values, 1))[0]


def _cell_of_nth_hit(curves: LaneCurves, first_place: tf.Tensor, tables: ResultTables, shapes: Shapes) -> tf.Tensor:
    """`[A, places]`: in a class's nth place, the last recall threshold that n hits reach, and the class.

    As one index into `[R, C]`. It is negative where they reach none.
    """
    objects = tf.transpose(tf.cast(pick(curves.objects, curves.places), tf.float64))
    hits = tf.cast(tf.range(1, tf.size(curves.places) + 1) - pick(first_place, curves.places), tf.float64)
    reached = shapes.search(tables.recall_thresholds, flat(hits / objects), "right") - 1
    return tf.reshape(reached, tf.shape(objects)) * tf.size(first_place) + curves.places


def sort_key(tally: Tally, label: tf.Tensor, match_rows: tf.Tensor, shapes: Shapes) -> tf.Tensor:
    """One int64 for each detection that orders it, against any match, by class, descending score and position."""
    score = tally.logs["scores"]
    count, classes = tf.maximum(tf.size(score, tf.int64), 1), tf.shape(tally.totals.objects, tf.int64)[0]
    label, room = tf.cast(label, tf.int64), 2**62 // count
    coarse = tf.bitwise.right_shift(score, FLOAT32_SPARE_BITS)
    best = tf.reduce_max(coarse)
    span = best - tf.reduce_min(coarse) + 1

    def by_places() -> tf.Tensor:
        places = _places(~score, match_rows, shapes)
        spread = 2 * tf.size(match_rows, tf.int64) + 2
        key = label * spread + places
        return tf.cond(spread < room // classes, lambda: key, lambda: _places(key, match_rows, shapes))

    # Scores from float32 are short enough to share the key with the rest. Others are replaced by their places.
    fits = (span < room // classes) & tf.reduce_all(coarse * 2**FLOAT32_SPARE_BITS == score)
    key = tf.cond(fits, lambda: label * span + (best - coarse), by_places)
    return key * count + _positions(ImageRows.of(tally.logs["images"]), count)


def _places(values: tf.Tensor, match_rows: tf.Tensor, shapes: Shapes) -> tf.Tensor:
    """Small numbers that compare with those of the matches as `values` do: odd if equal to one, even if between."""
    landmarks = pick(values, match_rows)
    landmarks = tf.concat([pick(landmarks, ascending_order(landmarks)), [tf.int64.max]], axis=0)
    place = shapes.search(landmarks, values)
    return 2 * tf.cast(place, tf.int64) + tf.cast(pick(landmarks, place) == values, tf.int64)


def _positions(images: ImageRows, count: tf.Tensor) -> tf.Tensor:
    """Where each logged detection would stand had the images come in id order."""
    ids, logged = images.id, images.detections

    def reorder() -> tf.Tensor:
        order = ascending_order(ids)
        start = tf.cumsum(logged, exclusive=True)
        sorted_start = tf.math.unsorted_segment_sum(
            tf.cumsum(tf.gather(logged, order), exclusive=True), order, tf.size(ids)
        )
        shift = sorted_start - start
        jumps = tf.math.unsorted_segment_sum(shift - tf.pad(shift, [[1, 0]])[:-1], start, count + 1)
        return tf.range(count) + tf.cumsum(jumps)[:-1]

    return tf.cond(tf.reduce_all(ids[:-1] <= ids[1:]), lambda: tf.range(count), reorder)
