"""The category loop: matches a batch's detections to its objects, some categories at a time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.greedy import Candidates, Progress, Targets, settle
from keras_coco_metrics.core.pairs import WORK_BUDGET, Pairs, Search, fold_pairs
from keras_coco_metrics.core.ranking import Ranked
from keras_coco_metrics.core.shapes import Shapes, flat
from keras_coco_metrics.core.tables import MatchTables


@dataclasses.dataclass(frozen=True)
class Loop:
    """How the categories are walked. Every choice gives the same matches."""

    categories_per_step: int | None = None  # None takes as many as fit the work budget
    unrolled_steps: int | None = None  # set to trace that many steps with Python's `range`, for comparison


def match(
    batch: Batch, detections: Ranked, targets: Targets, tables: MatchTables, loop: Loop, shapes: Shapes
) -> Progress:
    """Matches in every lane. The result has a row for each flat position of `detections`."""
    with tf.name_scope("plan"):
        search = _search(batch, detections, tables)
        step_of_object, steps = _plan(batch.objects.label, tf.shape(detections.label)[1], tables, loop)
        source = flat(detections.source)
        nothing = tf.zeros([tf.size(source), tables.lanes_passed.shape[1]], tf.int64)
        start = Progress(taken=nothing, stamps=nothing, used=tf.zeros_like(targets.counted))

    def match_pairs(pairs: Pairs, progress: Progress) -> Progress:
        with tf.name_scope("overlap"):
            overlap = batch.geometry.overlap(pairs.object, tf.gather(source, pairs.detection))
            passes = overlap >= tables.thresholds[0]
            objects, turns, overlap = shapes.thin(passes, pairs.object, pairs.detection, overlap)
            level = tf.searchsorted(tables.thresholds, overlap, side="right")
            if pairs.real is not None:
                level = tf.where(pairs.real & passes, level, 0)
        with tf.name_scope("greedy"):
            # Only the detections in these pairs take part, which keeps each round small in a large batch.
            rows, local = shapes.renumber(turns, tf.size(source))
            nothing = tf.zeros([tf.size(rows), progress.taken.shape[1]], tf.int64)
            candidates = Candidates(objects, local, turns, overlap, level)
            done = settle(candidates, targets, Progress(nothing, nothing, progress.used), tables.lanes_passed, shapes)
            taken = shapes.add_rows(progress.taken, rows, done.taken)
            return Progress(taken, shapes.add_rows(progress.stamps, rows, done.stamps), done.used)

    def match_categories(step: tf.Tensor, progress: Progress) -> Progress:
        return fold_pairs(match_pairs, progress, search, step_of_object == step, shapes)

    with tf.name_scope("category_loop"):
        if loop.unrolled_steps is not None:
            return functools.reduce(lambda done, step: match_categories(step, done), range(loop.unrolled_steps), start)
        return (_walk if tf.executing_eagerly() else _traceable(_walk))(match_categories, steps, start)


def _walk(
    match_categories: Callable[[tf.Tensor, Progress], Progress], steps: tf.Tensor, progress: Progress
) -> Progress:
    for step in tf.range(steps):
        tf.autograph.experimental.set_loop_options(parallel_iterations=1)
        progress = match_categories(step, progress)
    return progress


@functools.cache
def _traceable(function: Callable[..., Any]) -> Callable[..., Any]:
    """AutoGraph turns a `tf.range` loop into one graph loop. Converting only that function keeps tracing quick."""
    return tf.autograph.to_graph(function, recursive=False)


def _plan(label: tf.Tensor, width: tf.Tensor, tables: MatchTables, loop: Loop) -> tuple[tf.Tensor, tf.Tensor]:
    """The step that matches each object, or -1 for padding, and the number of steps.

    That number follows from sizes alone: XLA would compile again for each batch if it depended on values.
    """
    classes = tf.size(tables.class_ids)
    if loop.categories_per_step is not None:
        return label // loop.categories_per_step, (classes - 1) // loop.categories_per_step + 1
    objects_per_step = tf.maximum(WORK_BUDGET // tf.maximum(width, 1), 1)
    objects = tf.math.unsorted_segment_sum(tf.ones_like(label), label, classes)
    step = tf.cumsum(objects, exclusive=True) // objects_per_step
    return tf.gather(tf.concat([[-1], step], axis=0), label + 1), tf.size(label) // objects_per_step + 1


def _search(batch: Batch, detections: Ranked, tables: MatchTables) -> Search:
    # Rounding to float32 never reverses an order, so it can admit a far pair but never lose a near one.
    label = tf.cast(batch.objects.label, tf.float32)
    reach = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), batch.geometry.reach(tables.thresholds[0]))
    labels = tf.cast(tf.where(detections.usable, detections.label, -1), tf.float32)
    return Search([labels, *detections.centres], [(label, label), *reach], batch.objects.image)
