"""The category loop: matches a batch's detections to its objects, some categories at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.greedy import Candidates, Progress, Targets, settle
from keras_coco_metrics.core.pairs import Pairs, Search, coarse, fold_buffers, pairs_in_window
from keras_coco_metrics.core.plan import Loop, plan_steps
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.shapes import Shapes, flat
from keras_coco_metrics.core.tables import MatchTables


class Matched(NamedTuple):
    """The outcome for each detection that had a candidate object, in no set order. Static shapes list them all."""

    row: tf.Tensor  # [rows] int32: flat position among the ranked detections
    progress: Progress  # with these rows


def match(
    batch: Batch, detections: Ranked, targets: Targets, tables: MatchTables, loop: Loop, shapes: Shapes
) -> Matched:
    with tf.name_scope("plan"):
        search, source = _search(batch, detections, tables), flat(detections.source)
        plan = plan_steps(batch, tf.shape(detections.label)[1], tables, loop, shapes)
        # With dynamic shapes the rows start empty. A size known only at run time lets the loop add to them.
        rows = tf.range(tf.size(source) if shapes.static else tf.minimum(plan.stride, 0))
        start = Matched(rows, _unmatched(rows, tf.zeros_like(targets.counted)))

    def match_pairs(pairs: Pairs, state: Matched) -> Matched:
        with tf.name_scope("overlap"):
            overlap = batch.geometry.overlap(pairs.object, tf.gather(source, pairs.detection))
            passes = overlap >= tables.thresholds[0]
            objects, turns, overlap = shapes.thin(passes, pairs.object, pairs.detection, overlap)
            level = tf.searchsorted(tables.thresholds, overlap, side="right")

        def greedy(rows: tf.Tensor, level: tf.Tensor, progress: Progress) -> Progress:
            candidates = Candidates(objects, rows, turns, level)
            return settle(candidates, overlap, targets, progress, tables.lanes_passed, shapes)

        with tf.name_scope("greedy"):
            if shapes.static:
                return Matched(state.row, greedy(turns, tf.where(pairs.real & passes, level, 0), state.progress))
            # Only the detections in these pairs take part, which keeps each round small in a large batch.
            rows, positions = tf.unique(turns)
            return _extended(state, rows, greedy(positions, level, _unmatched(rows, state.progress.used)))

    def match_categories(step: tf.Tensor, state: Matched) -> Matched:
        chosen = plan.group == step // plan.windows
        if shapes.static:
            return fold_buffers(match_pairs, state, search, chosen)
        with tf.name_scope("find_pairs"):
            first = step % plan.windows * plan.stride
            pairs = pairs_in_window(search, chosen, first, first + plan.stride)
        return match_pairs(pairs, state)

    with tf.name_scope("category_loop"):
        if loop.unrolled_steps is not None:
            return _walk_unrolled(match_categories, loop.unrolled_steps, start)
        walk = _walk if tf.executing_eagerly() else _traceable(_walk)
        return walk(match_categories, plan.groups * plan.windows, start)


def _walk(match_categories: Callable[[tf.Tensor, Matched], Matched], steps: tf.Tensor, state: Matched) -> Matched:
    for step in tf.range(steps):
        tf.autograph.experimental.set_loop_options(parallel_iterations=2)
        state = match_categories(step, state)
    return state


def _walk_unrolled(match_categories: Callable[[int, Matched], Matched], steps: int, state: Matched) -> Matched:
    for step in range(steps):
        state = match_categories(step, state)
    return state


@functools.cache
def _traceable(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGraph turns a `tf.range` loop into one graph loop. Converting only that function keeps tracing quick."""
    return tf.autograph.to_graph(function, recursive=False)


def _search(batch: Batch, detections: Ranked, tables: MatchTables) -> Search:
    centre = reach = None
    if detections.centres:
        centre, reach = tf.stack(detections.centres), coarse(batch.geometry.reach(tables.thresholds[0]))
    label = tf.where(detections.usable, detections.label, -1)
    return Search(batch.objects.image, batch.objects.label, label, centre, reach)


def _unmatched(rows: tf.Tensor, used: tf.Tensor) -> Progress:
    nothing = tf.zeros([tf.size(rows), used.shape[1]], tf.int64)
    return Progress(nothing, nothing, used)


def _extended(state: Matched, rows: tf.Tensor, more: Progress) -> Matched:
    taken = tf.concat([state.progress.taken, more.taken], axis=0)
    stamps = tf.concat([state.progress.stamps, more.stamps], axis=0)
    return Matched(tf.concat([state.row, rows], axis=0), Progress(taken, stamps, more.used))
