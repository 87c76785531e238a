"""What a report needs beyond the summary, read from a trimmed tally."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.accumulate import Hits, curves_of, peaks_at_each_recall, sort_matches
from keras_coco_metrics.core.lanes import WORD, ResultTables
from keras_coco_metrics.core.ranking import as_float, ranks_within
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, run_numbers, true_rows
from keras_coco_metrics.core.tally import DETECTIONS, MATCHES, ImageRows, MatchRows, Tally
from keras_coco_metrics.core.tracing import SharedFunction, on_cpu


class Logged(NamedTuple):
    """The logged detections. Every field is `[detections]`."""

    image: tf.Tensor  # int32: row of the image log
    label: tf.Tensor  # int32
    bucket: tf.Tensor  # int32
    score: tf.Tensor  # float64


def logged(tally: Tally, tables: ResultTables) -> Logged:
    per_image = ImageRows.of(tally.logs["images"]).detections
    tag, buckets = tf.cast(tally.logs["tags"], tf.int32), tf.shape(tables.in_range)[0]
    label = tag // buckets
    return Logged(run_numbers(per_image), label, tag - label * buckets, as_float(tally.logs["scores"]))


def outcomes(tally: Tally, detections: Logged, tables: ResultTables, lane: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Which detections are true positives and which false, in a lane of the first area range."""
    matches = MatchRows.of(tally.logs["matches"])

    def flags(lanes: tf.Tensor) -> tf.Tensor:
        bits = tf.bitwise.right_shift(lanes[:, lane // WORD], lane % WORD) & 1
        return tf.math.unsorted_segment_sum(bits, matches.row, tf.size(detections.label)) > 0

    return flags(matches.hit), tf.gather(tables.in_range[:, 0] > 0, detections.bucket) & ~flags(matches.spared)


def ranks(detections: Logged, classes: int, rules: Rules) -> tf.Tensor:
    """Each detection's position among those that share its cap."""
    group = tf.cast(detections.image, tf.int64) * classes + tf.cast(rules.cap_group(detections.label), tf.int64)
    return ranks_within(group[None], DYNAMIC)[0]


def with_rows(tally: Tally, detections: Logged, rows: tf.Tensor) -> Tally:
    """Only these logged detections, which stay image after image and may repeat. The totals are left as they are."""
    images, log = ImageRows.of(tally.logs["images"]), tally.logs["matches"]
    numbers = tf.range(1, tf.shape(log)[0] + 1)
    match_number = tf.gather(
        tf.math.unsorted_segment_sum(numbers, MatchRows.of(log).row, tf.size(detections.label)), rows
    )
    matched = true_rows(match_number > 0)
    matches = MatchRows.of(tf.gather(log, tf.gather(match_number, matched) - 1))
    per_image = tf.cast(DYNAMIC.count(tf.gather(detections.image, rows), tf.size(images.id)), tf.int64)
    logs = {
        "images": images._replace(detections=per_image).log(),
        "scores": tf.gather(tally.logs["scores"], rows),
        "tags": tf.gather(tally.logs["tags"], rows),
        "matches": matches._replace(row=tf.cast(matched, tf.int64)).log(),
    }
    lengths = tf.tensor_scatter_nd_update(tally.lengths, [[DETECTIONS], [MATCHES]], [len(rows), len(matched)])
    return tally._replace(logs=logs, lengths=lengths)


class SampledCurves(NamedTuple):
    labels: tf.Tensor  # [C]: the classes that have a match. The others have zeros
    precision: tf.Tensor  # [R, L, C]: at each recall threshold
    scores: tf.Tensor  # [R, L, C]: where that recall is first reached
    first_scores: tf.Tensor  # [K]: of each class's first detection, which reaches recall 0 whatever became of it


def curves(tally: Tally, tables: ResultTables) -> SampledCurves:
    function = SharedFunction(_curves, (), tables, lambda tables, tally: (tables.specs(), tally.specs()))
    return SampledCurves(*function(tally))


def _curves(tables: ResultTables, tally: Tally) -> list[tf.Tensor]:
    with on_cpu():
        matches, score = sort_matches(tally, tables, DYNAMIC), as_float(tally.logs["scores"])
        match_score = tf.gather(score, matches.row)

        def both(hits: Hits) -> tf.Tensor:
            return tf.stack([hits.precision, tf.gather(match_score, hits.match)], axis=1)

        def zero_if_none(best: tf.Tensor) -> tf.Tensor:
            return tf.where(best == tf.float64.min, tf.constant(0, tf.float64), best)

        peaks = peaks_at_each_recall(both, curves_of(matches, tally.totals, DYNAMIC), tables, DYNAMIC)
        recalls, last = tf.range(tf.shape(peaks)[1]), peaks[:, -1]
        best = tf.scan(lambda best, at: tf.maximum(best, tf.gather(peaks, at, axis=1)), recalls, last, reverse=True)
        label = tf.cast(tally.logs["tags"], tf.int32) // tf.shape(tables.in_range)[0]
        first = tf.math.unsorted_segment_max(score, label, tf.shape(tally.totals.objects)[0])
        return [matches.labels, *tf.unstack(zero_if_none(best), 2, axis=3), zero_if_none(first)]
