"""Decides what each step of the category loop takes on."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.shapes import Shapes

# About how many combinations of object and detection a step tests. It bounds memory on dense scenes.
WORK_BUDGET = 2**22


@dataclasses.dataclass(frozen=True)
class Loop:
    """How the categories are walked. Every choice gives the same matches."""

    categories_per_step: int | None = None  # None takes as many as fit the work budget
    unrolled_steps: int | None = None  # set to trace that many steps with Python's `range`, for comparison


class Plan(NamedTuple):
    """Each group of categories takes one step for each window of detection columns. One window is usual."""

    group: tf.Tensor  # [objects] int32, -1 for padding
    groups: tf.Tensor
    windows: tf.Tensor
    stride: tf.Tensor  # columns in a window


def plan_steps(batch: Batch, width: tf.Tensor, tables: MatchTables, loop: Loop, shapes: Shapes) -> Plan:
    """With static shapes the number of steps follows from sizes alone, or XLA would compile again for each batch."""
    label, classes, width = batch.objects.label, tf.size(tables.class_ids), tf.maximum(width, 1)
    affordable = tf.maximum(WORK_BUDGET // width, 1)  # objects in a step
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
