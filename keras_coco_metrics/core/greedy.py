"""COCO's greedy matching, for all lanes and all pairs at once.

The rule, in each lane: detections choose in descending score. Each takes the free object that it overlaps most,
the later one on a tie, and takes an ignored object only if no counted one is free. A reusable one stays free.

Instead of one detection at a time, a round here settles every pair whose outcome is already certain: the object is
the detection's best remaining choice, and no better detection still wants it. Most scenes need two or three rounds.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.lanes import any_lane
from keras_coco_metrics.core.shapes import Shapes, pick

SIGN_BIT = -(2**63)
NEVER = 2**31 - 1


class Targets(NamedTuple):
    """Each object's part in the matching, as `[objects, W]` sets of lanes."""

    counted: tf.Tensor  # where it is not ignored
    exclusive: tf.Tensor  # where a match uses it up: all lanes, or none if it is reusable
    stamp: tf.Tensor  # what its match records in `Progress.stamps`, within the lanes won

    @classmethod
    def of(cls, reusable: tf.Tensor, counted: tf.Tensor) -> "Targets":
        """With stamps that tell the lanes in which a match is a hit."""
        return cls(counted, tf.cast(reusable[:, None], tf.int64) - 1, stamp=counted)


class Candidates(NamedTuple):
    """Pairs of object and detection. Every field is `[pairs]` int32."""

    object: tf.Tensor
    detection: tf.Tensor  # a row of `Progress.taken`
    turn: tf.Tensor  # lower for the detection that chooses first
    level: tf.Tensor  # how many thresholds the overlap reaches; 0 for a pair that is out of play


class Progress(NamedTuple):
    taken: tf.Tensor  # [detections, W]: the lanes in which the detection has its match
    stamps: tf.Tensor  # [detections, W]: within those, the stamps of its objects
    used: tf.Tensor  # [objects, W]: the lanes in which the object is gone


class Open(NamedTuple):
    """The pairs that may still match."""

    pairs: tf.Tensor  # [pairs, 4]: `Candidates` in one tensor, since each loop variable costs time in every round
    merit: tf.Tensor  # [pairs] int64: the overlap's bits, which sort as non-negative floats do
    lanes: tf.Tensor  # [pairs, W]: where both are still free


Chooser: TypeAlias = Callable[[Candidates, tf.Tensor, Targets, Progress, tf.Tensor, Shapes], Progress]


def settle(
    candidates: Candidates,
    overlap: tf.Tensor,
    targets: Targets,
    progress: Progress,
    lanes_passed: tf.Tensor,
    shapes: Shapes,
) -> Progress:
    """Matches `candidates`, carrying on from `progress`. Their detections have no match yet."""
    levels = tf.range(tf.shape(lanes_passed)[0])
    never_beyond = tf.cast(levels[:, None] < levels[1:], tf.int32) * NEVER  # [level, threshold]

    def one_round(remaining: Open, progress: Progress) -> tuple[Open, Progress]:
        pairs = Candidates(*tf.unstack(remaining.pairs, 4, axis=1))
        detections, objects = _rows(progress.taken), _rows(progress.used)
        pairs = pairs._replace(level=shapes.disarm(lambda: any_lane(remaining.lanes), pairs.level, 0))
        exclusive = pick(targets.exclusive, pairs.object)
        counted = pick(targets.counted, pairs.object)
        stamp = counted if targets.stamp is targets.counted else pick(targets.stamp, pairs.object)
        won = _best_choice(pairs, remaining, counted, detections, shapes)
        won &= ~(_wanted_earlier(pairs, never_beyond, lanes_passed, objects) & exclusive)

        # No lane is won twice, so sums are unions.
        taken = tf.math.unsorted_segment_sum(won, pairs.detection, detections)
        stamps = tf.math.unsorted_segment_sum(won & stamp, pairs.detection, detections)
        used = progress.used + tf.math.unsorted_segment_sum(won & exclusive, pairs.object, objects)
        lanes = remaining.lanes & ~(pick(taken, pairs.detection) | pick(used, pairs.object))
        remaining = Open(*shapes.thin(any_lane(lanes), remaining.pairs, remaining.merit, lanes))
        return remaining, Progress(progress.taken + taken, progress.stamps + stamps, used)

    def unsettled(remaining: Open, _: Progress) -> tf.Tensor:
        return shapes.any_left(remaining.lanes)

    lanes = pick(lanes_passed, candidates.level) & ~pick(progress.used, candidates.object)
    start = Open(tf.stack(candidates, axis=1), tf.bitcast(overlap, tf.int64), lanes), progress
    return tf.while_loop(unsettled, one_round, start, parallel_iterations=1, name="rounds")[1]


def settle_on_best_overlap(
    candidates: Candidates,
    overlap: tf.Tensor,
    targets: Targets,
    progress: Progress,
    lanes_passed: tf.Tensor,
    shapes: Shapes,
) -> Progress:
    """Pascal VOC's rule: a detection has only one choice, the object that it overlaps most, the first on a tie.

    It stays unmatched if that is taken. An ignored object is never used up.
    """
    merit = shapes.disarm(lambda: candidates.level > 0, overlap, np.float64(-1))
    best = _is_best(merit, NEVER - candidates.object, candidates.detection, _rows(progress.taken))
    candidates = candidates._replace(level=shapes.disarm(lambda: best, candidates.level, 0))
    *columns, overlap = shapes.thin(best, *candidates, overlap)
    targets = targets._replace(exclusive=targets.exclusive & targets.counted)
    return settle(Candidates(*columns), overlap, targets, progress, lanes_passed, shapes)


def _rows(lanes: tf.Tensor) -> tf.Tensor:
    return tf.size(lanes) if lanes.shape[1] == 1 else tf.shape(lanes)[0]


def _best_choice(
    pairs: Candidates, remaining: Open, counted: tf.Tensor, detections: tf.Tensor, shapes: Shapes
) -> tf.Tensor:
    """The open lanes in which the object is certainly the detection's best choice."""
    # Pairs that are out of play, which only static shapes keep, are set aside under a detection of their own.
    owner, owners = shapes.disarm(lambda: pairs.level > 0, pairs.detection, detections), detections + 1

    counted &= remaining.lanes
    has_counted = any_lane(counted)
    merit = tf.where(has_counted, remaining.merit, remaining.merit | SIGN_BIT)  # which puts the others last
    best = _is_best(merit, pairs.object, owner, owners)

    # Where the best object is ignored, another one may count. Those lanes wait, unless there is no other.
    has_other = pick(tf.math.unsorted_segment_sum(pairs.level, owner, owners), owner) > pairs.level
    certain = tf.where((has_counted & has_other)[:, None], counted, remaining.lanes)
    return certain * tf.cast(best[:, None], tf.int64)


def _is_best(merit: tf.Tensor, preference: tf.Tensor, owner: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    """Which pair has its owner's highest merit. On a tie, that with the highest non-negative `preference`."""

    def highest(values: tf.Tensor) -> tf.Tensor:
        return pick(tf.math.unsorted_segment_max(values, owner, owners), owner)

    return preference == highest(tf.where(merit == highest(merit), preference, -1))


def _wanted_earlier(
    pairs: Candidates, never_beyond: tf.Tensor, lanes_passed: tf.Tensor, objects: tf.Tensor
) -> tf.Tensor:
    """The lanes in which a detection with an earlier turn may still take the pair's object."""
    turn = pairs.turn[:, None]
    turns = tf.maximum(pick(never_beyond, pairs.level), turn)
    first_turn = pick(tf.math.unsorted_segment_min(turns, pairs.object, objects), pairs.object)
    return pick(lanes_passed, tf.reduce_sum(tf.cast(first_turn < turn, tf.int32), axis=1))
