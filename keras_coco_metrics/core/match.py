"""The category loop: matches a batch's detections to its objects, some categories at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch, Objects
from keras_coco_metrics.core.greedy import Candidates, Progress, Targets
from keras_coco_metrics.core.lanes import MatchTables, count_reached
from keras_coco_metrics.core.pairs import Pairs, Search, coarse, each_bound, fold_buffers, pairs_in_window
from keras_coco_metrics.core.piles import fold_loads
from keras_coco_metrics.core.plan import Loop, plan_steps
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import Shapes, flat, pick


class Matched(NamedTuple):
    """The outcome for each detection that had a candidate object, in no set order. Static shapes list them all."""

    row: tf.Tensor  # [rows] int32: flat position among the ranked detections
    progress: Progress  # with these rows


def match(
    batch: Batch, detections: Ranked, targets: Targets, tables: MatchTables, rules: Rules, loop: Loop, shapes: Shapes
) -> Matched:
    with tf.name_scope("plan"):
        search = search_among(batch, detections, tables.thresholds[0])
        source = flat(detections.source)
        plan = plan_steps(batch, tf.shape(detections.label)[1], tables, loop, shapes)
        # Static shapes keep a row for every detection. Dynamic ones start with none, and a size that is known
        # only at run time lets the loop add to them.
        rows = tf.range(tf.size(source) if shapes.static else tf.minimum(plan.stride, 0))
        start = Matched(rows, _unmatched(rows, tf.zeros_like(targets.counted)))

    def measure(pairs: Pairs) -> tuple[Candidates, tf.Tensor]:
        with tf.name_scope("overlap"):
            overlap = batch.overlap.of(pairs.object, pick(source, pairs.detection))
            passes = overlap >= tables.thresholds[0]
            objects, turns, overlap = shapes.thin(passes, pairs.object, pairs.detection, overlap)
            level = tf.searchsorted(tables.thresholds, overlap, side="right")
            return Candidates(objects, turns, turns, shapes.disarm(lambda: pairs.real & passes, level, 0)), overlap

    def choose(candidates: Candidates, overlap: tf.Tensor, progress: Progress) -> Progress:
        return rules.choose(candidates, overlap, targets, progress, tables.lanes_passed, shapes)

    def in_buffers(step: tf.Tensor, state: Matched) -> Matched:
        def one_load(pairs: Pairs, state: Matched) -> Matched:
            measured = measure(pairs)
            with tf.name_scope("greedy"):
                return Matched(state.row, choose(*measured, state.progress))

        return fold_buffers(one_load, state, search, plan.group == step)

    def in_one_window(step: tf.Tensor, state: Matched) -> Matched:
        with tf.name_scope("find_pairs"):
            first = step % plan.windows * plan.stride
            pairs = pairs_in_window(search, plan.group == step // plan.windows, first, first + plan.stride)
        candidates, overlap = measure(pairs)
        with tf.name_scope("greedy"):
            # Only the detections in these pairs take part, which keeps each round small in a large batch.
            rows, positions = tf.unique(candidates.detection)
            candidates, start = candidates._replace(detection=positions), _unmatched(rows, state.progress.used)
            return _extended(state, rows, fold_loads(choose, candidates, overlap, start, tf.shape(search.label)[1]))

    match_categories = in_buffers if shapes.static else in_one_window
    with tf.name_scope("category_loop"):
        if loop.unrolled_steps is not None:
            return _walk_unrolled(match_categories, loop.unrolled_steps, start)
        walk = _walk if tf.executing_eagerly() else _traceable(_walk)
        return walk(match_categories, plan.groups * plan.windows, start)


def object_buckets(objects: Objects, tables: MatchTables) -> tf.Tensor:
    """Ignored objects and padding go in bucket 0, which is in no area range."""
    return tf.where(objects.ignored | (objects.label < 0), 0, count_reached(objects.area, tables.cuts))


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


def search_among(batch: Batch, detections: Ranked, threshold: tf.Tensor) -> Search:
    reach = each_bound(coarse, batch.overlap.reach(threshold))
    label = tf.where(detections.usable, detections.label, -1)
    return Search(batch.objects.image, batch.objects.label, label, detections.centres, reach)


def _unmatched(rows: tf.Tensor, used: tf.Tensor) -> Progress:
    nothing = tf.zeros([tf.size(rows), used.shape[1]], tf.int64)
    return Progress(nothing, nothing, used)


def _extended(state: Matched, rows: tf.Tensor, more: Progress) -> Matched:
    taken = tf.concat([state.progress.taken, more.taken], axis=0)
    stamps = tf.concat([state.progress.stamps, more.stamps], axis=0)
    return Matched(tf.concat([state.row, rows], axis=0), Progress(taken, stamps, more.used))
