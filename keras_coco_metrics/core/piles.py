"""Keeps matching quadratic where many objects and detections of one class all overlap each other.

In such a pile, a round of the greedy matching looks at every open pair and settles about one detection. So the pairs of
detections with many candidates are chosen from a few columns at a time, as loads in the sense of `pairs.py`. A scene
without such detections is one load.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_coco_metrics.core.greedy import Candidates, Progress
from keras_coco_metrics.core.shapes import DYNAMIC, ascending_order, pick

MANY_CANDIDATES = 12
LOAD_PAIRS = 1024  # about as many as make a round take twice as long as one without any


def fold_loads(
    choose: Callable[[Candidates, tf.Tensor, Progress], Progress],
    candidates: Candidates,
    overlap: tf.Tensor,
    progress: Progress,
    width: tf.Tensor,
) -> Progress:
    """Calls `choose` on one load after another. The turns are flat positions among `[images, width]` detections."""
    options = DYNAMIC.count(candidates.detection, tf.shape(progress.taken)[0])

    def in_loads() -> tuple[Candidates, tf.Tensor, tf.Tensor]:
        column = candidates.turn % width
        piled = tf.cast(pick(options, candidates.detection) > MANY_CANDIDATES, tf.int32)
        piled_before = tf.cumsum(tf.math.unsorted_segment_sum(piled, column, width), exclusive=True)
        loads, load_of_column = tf.unique(piled_before // LOAD_PAIRS)
        load = pick(load_of_column, column)
        order = ascending_order(load)
        ordered = tf.nest.map_structure(lambda field: pick(field, order), (candidates, overlap))
        return *ordered, tf.cumsum(tf.pad(DYNAMIC.count(load, tf.size(loads)), [[1, 0]]))

    def in_one() -> tuple[Candidates, tf.Tensor, tf.Tensor]:
        return candidates, overlap, tf.stack([0, tf.size(overlap)])

    *pairs, bounds = tf.cond(tf.reduce_any(options > MANY_CANDIDATES), in_loads, in_one)

    def one_load(load: tf.Tensor, progress: Progress) -> tuple[tf.Tensor, Progress]:
        rows = slice(bounds[load], bounds[load + 1])
        own, own_overlap = tf.nest.map_structure(lambda field: field[rows], pairs)
        return load + 1, choose(own, own_overlap, progress)

    last = tf.size(bounds) - 1
    return tf.while_loop(lambda load, _: load < last, one_load, (0, progress), parallel_iterations=1, name="loads")[1]
