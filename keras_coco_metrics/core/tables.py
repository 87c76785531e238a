"""A protocol as lookup tables. They are tensors, so that metrics with different settings share one traced graph.

Matching is repeated for every pair of area range and IoU threshold. Each such pair is a *lane*, numbered
`range * thresholds + threshold`, and a set of lanes is held as bits, so that one op works on all lanes at once.

The bounds of the area ranges cut the area axis into *buckets*, each wholly inside or outside every range.
Bucket 0 lies below all ranges. The last, for an infinite area, is in all of them: it is where unusable boxes go.

Sizes: K classes, T IoU thresholds, R recall thresholds, A area ranges, L = A * T lanes, W int64 words of lanes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.protocol import Figure, Protocol

WORD = 64


class MatchTables(NamedTuple):
    class_ids: tf.Tensor  # [K] float64
    thresholds: tf.Tensor  # [T] float64, ascending
    lanes_passed: tf.Tensor  # [T + 1, W]: the lanes of an overlap that reaches the n lowest thresholds
    cuts: tf.Tensor  # [buckets - 1] float64: where each bucket after the first begins
    lanes_in_range: tf.Tensor  # [buckets, W]
    in_range: tf.Tensor  # [buckets, A] int64, 0 or 1
    caps: tf.Tensor  # [caps] int32, ascending
    sigmas: tf.Tensor  # [keypoints] float64


class ResultTables(NamedTuple):
    in_range: tf.Tensor  # [buckets, A] float64, 0 or 1
    recall_thresholds: tf.Tensor  # [R] float64
    figure_rows: tf.Tensor  # [figures, (caps + 1) * L] float64: 1 for the rows of `summarize` that a figure averages
    figure_areas: tf.Tensor  # [figures] int32


def match_tables(protocol: Protocol) -> MatchTables:
    cuts, in_range = _buckets(protocol)
    thresholds = np.minimum(protocol.iou_thresholds, 1 - 1e-10)  # as in pycocotools
    ascending = np.sort(thresholds)
    passed = np.append(-np.inf, ascending)[:, None] >= thresholds
    return MatchTables(
        tf.constant(protocol.class_ids, tf.float64),
        tf.constant(ascending),
        _as_bits(np.tile(passed, len(protocol.area_ranges))),
        tf.constant(cuts),
        _as_bits(np.repeat(in_range, len(thresholds), axis=1)),
        tf.constant(in_range.astype(np.int64)),
        tf.constant(protocol.max_detections, tf.int32),
        tf.constant(protocol.sigmas, tf.float64),
    )


def result_tables(protocol: Protocol, figures: Sequence[Figure]) -> ResultTables:
    caps, areas, ious = protocol.max_detections, list(protocol.area_ranges), np.array(protocol.iou_thresholds)
    rows = np.zeros((len(figures), len(caps) + 1, len(areas), len(ious)))
    for row, figure in zip(rows, figures, strict=True):
        block = caps.index(figure.cap) if figure.measure == "AR" else len(caps)
        row[block, areas.index(figure.area)] = figure.iou is None or ious == figure.iou
    return ResultTables(
        tf.constant(_buckets(protocol)[1].astype(np.float64)),
        tf.constant(protocol.recall_thresholds, tf.float64),
        tf.constant(rows.reshape(len(figures), -1)),
        tf.constant([areas.index(figure.area) for figure in figures]),
    )


def count_reached(values: tf.Tensor, cuts: tf.Tensor) -> tf.Tensor:
    """How many of a few `cuts` each value reaches. For so few, comparing with all beats a search."""
    return tf.reduce_sum(tf.cast(cuts[:, None] <= values, tf.int32), axis=0)


def unpack_lanes(lanes: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """`[rows, W]` sets of lanes as `[rows, count]` zeros and ones."""
    lane = tf.range(tf.cast(count, tf.int64))
    words = lanes if lanes.shape[1] == 1 else tf.gather(lanes, lane // WORD, axis=1)
    return tf.bitwise.right_shift(words, lane % WORD) & 1


def _buckets(protocol: Protocol) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(list(protocol.area_ranges.values())).T
    # Both bounds are inclusive, so a range ends just after its upper one. TensorFlow reads denormals as 0.
    ends = np.maximum(np.nextafter(high, np.inf), np.finfo(np.float64).tiny)
    cuts = np.unique([*low, *ends, np.inf])
    starts = np.append(-np.inf, cuts)[:, None]
    return cuts, ((low <= starts) & (starts <= high)) | (starts == np.inf)


def _as_bits(lanes: np.ndarray) -> tf.Tensor:
    whole_words = np.pad(lanes, [(0, 0), (0, -lanes.shape[1] % WORD)])
    return tf.constant(np.packbits(whole_words, axis=1, bitorder="little").view("<i8").astype(np.int64))
