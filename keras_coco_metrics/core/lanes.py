"""Settings as lookup tables. They are tensors, so that metrics with different settings share one traced graph.

Matching is repeated for every pair of area range and IoU threshold. Each such pair is a *lane*, numbered
`range * thresholds + threshold`, and a set of lanes is held as bits, so that one op works on all lanes at once.

The bounds of the area ranges cut the area axis into *buckets*, each wholly inside or outside every range.
Bucket 0 lies below all ranges. The last, for an infinite area, is in all of them: it is where unusable boxes go.

Sizes: K classes, T IoU thresholds, R recall thresholds, A area ranges, L = A * T lanes, W int64 words of lanes.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.tracing import any_size, fixed_width

WORD = 64
HIGHEST_THRESHOLD = 1 - 1e-10  # as in pycocotools, so that an overlap of 1 passes despite rounding


class MatchTables(NamedTuple):
    class_ids: tf.Tensor  # [K] float64
    thresholds: tf.Tensor  # [T] float64, ascending
    lanes_passed: tf.Tensor  # [T + 1, W]: the lanes of an overlap that reaches the n lowest thresholds
    cuts: tf.Tensor  # [buckets - 1] float64: where each bucket after the first begins
    lanes_in_range: tf.Tensor  # [buckets, W]
    in_range: tf.Tensor  # [buckets, A] int64, 0 or 1
    caps: tf.Tensor  # [caps] int32, ascending

    def specs(self) -> "MatchTables":
        return MatchTables(*map(any_size, self))._replace(
            lanes_passed=fixed_width(self.lanes_passed),
            lanes_in_range=fixed_width(self.lanes_in_range),
            caps=fixed_width(self.caps),
        )


class ResultTables(NamedTuple):
    in_range: tf.Tensor  # [buckets, A] float64, 0 or 1
    recall_thresholds: tf.Tensor  # [R] float64
    recall_rows: tf.Tensor  # [caps * L, figures] float64: 1 for each recall that a figure averages
    precision_rows: tf.Tensor  # [L, figures] float64: likewise for average precision
    figure_areas: tf.Tensor  # [figures] int32
    figure_frequencies: tf.Tensor  # [figures] int32: see `FREQUENCIES`; 0 for a figure of all classes
    cap: tf.Tensor  # [] int32: the largest

    def specs(self) -> "ResultTables":
        return ResultTables(*map(any_size, self))


def count_reached(values: tf.Tensor, cuts: tf.Tensor) -> tf.Tensor:
    """How many of at most 127 `cuts` each value reaches. For so few, comparing with all beats a search."""
    return tf.cast(tf.reduce_sum(tf.cast(cuts[:, None] <= values, tf.int8), axis=0), tf.int32)


def unpack_lanes(lanes: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`[rows, W]` sets of lanes as `[rows, count]` zeros and ones."""
    lane = tf.range(tf.cast(count, tf.int64))
    words = lanes if lanes.shape[1] == 1 else tf.gather(lanes, lane // WORD, axis=1)
    return tf.bitwise.right_shift(words, lane % WORD) & 1


def any_lane(lanes: tf.Tensor) -> tf.Tensor:
    """Whether each row of `[rows, W]` has a lane."""
    return tf.cast(tf.squeeze(lanes, 1), tf.bool) if lanes.shape[1] == 1 else tf.reduce_any(lanes != 0, axis=1)
