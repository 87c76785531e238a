"""COCO's greedy matching, for all lanes and all pairs at once.

The rule, in each lane: detections choose in descending score. Each takes the free object that it overlaps most,
the later one on a tie, and takes an ignored object only if no counted one is free. A crowd stays free.

Instead of one detection at a time, a round here settles every pair whose outcome is already certain: the object is
the detection's best remaining choice, and no better detection still wants it. Most scenes need two or three rounds.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.ranking import LOWEST
from keras_coco_metrics.core.shapes import Shapes

NEVER = 2**31 - 1


class Targets(NamedTuple):
    """Each object's part in the matching, as `[objects, W]` sets of lanes."""

    counted: tf.Tensor  # where it is not ignored
    exclusive: tf.Tensor  # where a match uses it up: all lanes, or none for a crowd
    stamp: tf.Tensor  # what its match records in `Progress.stamps`, within the lanes won


class Candidates(NamedTuple):
    """Pairs of object and detection."""

    object: tf.Tensor  # [pairs] int32
    detection: tf.Tensor  # [pairs] int32: a row of `Progress.taken`
    turn: tf.Tensor  # [pairs] int32: lower for the detection that chooses first
    overlap: tf.Tensor  # [pairs] float64
    level: tf.Tensor  # [pairs] int32: how many thresholds the overlap reaches


class Progress(NamedTuple):
    taken: tf.Tensor  # [detections, W]: lanes in which the detection has its match
    stamps: tf.Tensor  # [detections, W]
    used: tf.Tensor  # [objects, W]: lanes in which the object is gone


def settle(
    pairs: Candidates, targets: Targets, progress: Progress, lanes_passed: tf.Tensor, shapes: Shapes
) -> Progress:
    """Matches `pairs`, carrying on from `progress`."""
    detections, objects = tf.shape(progress.taken)[0], tf.shape(progress.used)[0]

    def still_open(pairs: Candidates, progress: Progress) -> tuple[Candidates, tf.Tensor, Progress]:
        closed = tf.gather(progress.taken, pairs.detection) | tf.gather(progress.used, pairs.object)
        lanes = tf.gather(lanes_passed, pairs.level) & ~closed
        is_open = _any(lanes)
        lanes, *columns = shapes.thin(is_open, lanes, *pairs)
        pairs = Candidates(*columns)
        if shapes.static:
            pairs = pairs._replace(level=tf.where(is_open, pairs.level, 0))
        return pairs, lanes, progress

    def one_round(pairs: Candidates, lanes: tf.Tensor, progress: Progress) -> tuple[Candidates, tf.Tensor, Progress]:
        exclusive = tf.gather(targets.exclusive, pairs.object)
        chosen = _best_choice(pairs, lanes, tf.gather(targets.counted, pairs.object), detections, shapes)
        won = chosen & ~(_wanted_earlier(pairs, lanes_passed, objects) & exclusive)
        # No lane is won twice, so sums are unions.
        by_detection = tf.concat([won, won & tf.gather(targets.stamp, pairs.object)], axis=1)
        taken, stamps = tf.split(tf.math.unsorted_segment_sum(by_detection, pairs.detection, detections), 2, axis=1)
        used = tf.math.unsorted_segment_sum(won & exclusive, pairs.object, objects)
        return still_open(pairs, Progress(progress.taken + taken, progress.stamps + stamps, progress.used + used))

    start = still_open(pairs, progress)
    any_length = tf.nest.map_structure(
        lambda x: x.shape if shapes.static else tf.TensorShape([None, *x.shape[1:]]), start
    )
    return tf.while_loop(lambda pairs, *_: tf.reduce_max(pairs.level) > 0, one_round, start, any_length, name="rounds")[
        2
    ]


def _best_choice(
    pairs: Candidates, lanes: tf.Tensor, counted: tf.Tensor, detections: tf.Tensor, shapes: Shapes
) -> tf.Tensor:
    """The open lanes in which the object is certainly the detection's best choice."""

    def highest(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.math.unsorted_segment_max(values, pairs.detection, detections), pairs.detection)

    # The bits of a non-negative float sort like the float. The sign bit puts pairs without counted lanes last.
    counted &= lanes
    has_counted = _any(counted)
    merit = tf.bitcast(pairs.overlap, tf.int64)
    merit = tf.where(has_counted, merit, merit | LOWEST)
    present = tf.ones_like(pairs.level)
    if shapes.static:
        present = tf.sign(pairs.level)
        merit = tf.where(pairs.level > 0, merit, tf.constant(LOWEST))
    best = pairs.object == highest(tf.where(merit == highest(merit), (pairs.object + 1) * present - 1, -1))

    # Where the best object is ignored, another one may count. Those lanes wait, unless there is no other.
    alone = tf.gather(tf.math.unsorted_segment_sum(present, pairs.detection, detections), pairs.detection) == 1
    certain = tf.where((has_counted & ~alone)[:, None], counted, lanes)
    return tf.where(best[:, None], certain, tf.constant(0, tf.int64))


def _wanted_earlier(pairs: Candidates, lanes_passed: tf.Tensor, objects: tf.Tensor) -> tf.Tensor:
    """The lanes in which a detection with an earlier turn may still take the pair's object."""
    turn = pairs.turn[:, None]
    reaches = pairs.level[:, None] >= tf.range(1, tf.shape(lanes_passed)[0])
    first_turn = tf.math.unsorted_segment_min(tf.where(reaches, turn, NEVER), pairs.object, objects)
    contested = tf.reduce_sum(tf.cast(tf.gather(first_turn, pairs.object) < turn, tf.int32), axis=1)
    return tf.gather(lanes_passed, contested)


def _any(lanes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(lanes != 0, axis=1)
