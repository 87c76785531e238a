"""The category loop: matches a batch's detections to its objects, some categories at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.greedy import Candidates, Progress, Targets, settle
from keras_coco_metrics.core.pairs import WORK_BUDGET, Pairs, Search, coarse, fold_buffers, pairs_in_window
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.shapes import Shapes, flat
from keras_coco_metrics.core.tables import MatchTables


@dataclasses.dataclass(frozen=True)
class Loop:
    """How the categories are walked. Every choice gives the same matches."""

    categories_per_step: int | None = None  # None takes as many as fit the work budget
    unrolled_steps: int | None = None  # set to trace that many steps with Python's `range`, for comparison


class Matched(NamedTuple):
    """The outcome for each detection that had a candidate object, in no set order. Static shapes list them all."""

    row: tf.Tensor  # [rows] int32: flat position among the ranked detections
    progress: Progress  # with these rows


class Plan(NamedTuple):
    """Each group of categories takes one step for each window of detection columns. One window is usual."""

    group: tf.Tensor  # [objects] int32, -1 for padding
    groups: tf.Tensor
    windows: tf.Tensor
    stride: tf.Tensor  # columns in a window


def match(
    batch: Batch, detections: Ranked, targets: Targets, tables: MatchTables, loop: Loop, shapes: Shapes
) -> Matched:
    with tf.name_scope("plan"):
        search, source = _search(batch, detections, tables), flat(detections.source)
        plan = _plan(batch, tf.shape(detections.label)[1], tables, loop, shapes)
        start = _unmatched(
            tf.range(tf.size(source) if shapes.static else tf.minimum(plan.stride, 0)), tf.zeros_like(targets.counted)
        )

    def match_pairs(pairs: Pairs, state: Matched) -> Matched:
        with tf.name_scope("overlap"):
            overlap = batch.geometry.overlap(pairs.object, tf.gather(source, pairs.detection))
            passes = overlap >= tables.thresholds[0]
            objects, turns, overlap = shapes.thin(passes, pairs.object, pairs.detection, overlap)
            level = tf.searchsorted(tables.thresholds, overlap, side="right")
        with tf.name_scope("greedy"):
            if shapes.static:
                candidates = Candidates(objects, turns, turns, tf.where(pairs.real & passes, level, 0))
                return state._replace(
                    progress=settle(candidates, overlap, targets, state.progress, tables.lanes_passed, shapes)
                )
            # Only the detections in these pairs take part, which keeps each round small in a large batch.
            rows, local = tf.unique(turns)
            fresh = _unmatched(rows, state.progress.used).progress
            done = settle(
                Candidates(objects, local, turns, level), overlap, targets, fresh, tables.lanes_passed, shapes
            )
            taken, stamps = (tf.concat(parts, 0) for parts in zip(state.progress[:2], done[:2], strict=True))
            return Matched(tf.concat([state.row, rows], 0), Progress(taken, stamps, done.used))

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
            return functools.reduce(
                lambda state, step: match_categories(step, state), range(loop.unrolled_steps), start
            )
        walk = _walk if tf.executing_eagerly() else _traceable(_walk)
        return walk(match_categories, plan.groups * plan.windows, start)


def _unmatched(rows: tf.Tensor, used: tf.Tensor) -> Matched:
    nothing = tf.zeros([tf.size(rows), used.shape[1]], tf.int64)
    return Matched(rows, Progress(nothing, nothing, used))


def _walk(match_categories: Callable[[tf.Tensor, Matched], Matched], steps: tf.Tensor, state: Matched) -> Matched:
    for step in tf.range(steps):
        tf.autograph.experimental.set_loop_options(parallel_iterations=2)
        state = match_categories(step, state)
    return state


@functools.cache
def _traceable(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGraph turns a `tf.range` loop into one graph loop. Converting only that function keeps tracing quick."""
    return tf.autograph.to_graph(function, recursive=False)


def _plan(batch: Batch, width: tf.Tensor, tables: MatchTables, loop: Loop, shapes: Shapes) -> Plan:
    """With static shapes the number of steps follows from sizes alone, or XLA would compile again for each batch."""
    label, classes, width = batch.objects.label, tf.size(tables.class_ids), tf.maximum(width, 1)
    affordable = tf.maximum(WORK_BUDGET // batch.geometry.pair_cost // width, 1)  # objects in a step
    one = tf.constant(1)

    def in_windows(group: tf.Tensor, groups: tf.Tensor) -> Plan:
        largest = tf.reduce_max(shapes.count(group + 1, groups + 2)[1:])
        stride = tf.maximum(width // (largest // (2 * affordable) + 1), 1)
        return Plan(group, groups, (width + stride - 1) // stride, stride)

    def all_at_once() -> Plan:
        return Plan(tf.minimum(label, 0), one, one, width)

    def by_budget() -> Plan:
        objects_before = tf.cumsum(shapes.count(label + 1, classes + 1)[1:], exclusive=True)
        # `unique` numbers the groups without gaps, after the entry for padding.
        group_of_class = tf.unique(tf.pad(objects_before // affordable, [[1, 0]], constant_values=-1)).idx - 1
        group = tf.gather(group_of_class, label + 1)
        return in_windows(group, tf.reduce_max(group) + 1)

    # With static shapes, the pair buffer bounds the work.
    if loop.categories_per_step is None:
        return all_at_once() if shapes.static else tf.cond(tf.size(label) <= affordable, all_at_once, by_budget)
    group, groups = label // loop.categories_per_step, (classes - 1) // loop.categories_per_step + 1
    whole = shapes.static or loop.unrolled_steps is not None
    return Plan(group, groups, one, width) if whole else in_windows(group, groups)


def _search(batch: Batch, detections: Ranked, tables: MatchTables) -> Search:
    label = tf.where(detections.usable, detections.label, -1)
    search = Search(batch.objects.image, batch.objects.label, label, None, None)
    if not detections.centres:
        return search
    return search._replace(
        centre=tf.stack(detections.centres), reach=coarse(batch.geometry.reach(tables.thresholds[0]))
    )
