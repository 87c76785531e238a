"""What a report needs beyond the summary, read from a trimmed tally."""

from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.accumulate import Hits, best_beyond_each_recall, sort_matches
from keras_coco_metrics.core.ranking import as_float, ranks_within
from keras_coco_metrics.core.shapes import DYNAMIC, true_rows
from keras_coco_metrics.core.tables import WORD, ResultTables
from keras_coco_metrics.core.tally import DETECTIONS, MATCHES, Tally


class Logged(NamedTuple):
    """The logged detections. Every field is `[detections]`."""

    image: tf.Tensor  # int32: row of the image log
    label: tf.Tensor  # int32
    bucket: tf.Tensor  # int32
    score: tf.Tensor  # float64


def logged(tally: Tally, tables: ResultTables) -> Logged:
    per_image = tally.logs["images"][:, 1]
    tag, buckets = tf.cast(tally.logs["tags"], tf.int32), tf.shape(tables.in_range)[0]
    image = tf.searchsorted(tf.cumsum(per_image), tf.range(tf.size(tag, tf.int64)), side="right")
    return Logged(image, tag // buckets, tag % buckets, as_float(tally.logs["scores"]))


def outcomes(tally: Tally, detections: Logged, tables: ResultTables, lane: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Which detections are true positives and which false, in a lane of the first area range."""
    log = tally.logs["matches"]
    words = tf.reshape(log[:, 1:], [-1, 2, log.shape[1] // 2])[:, :, lane // WORD]
    flags = tf.bitwise.right_shift(words, lane % WORD) & 1
    hit, spared = tf.unstack(tf.math.unsorted_segment_sum(flags, log[:, 0], tf.size(detections.label)) > 0, axis=1)
    return hit, tf.gather(tables.in_range[:, 0] > 0, detections.bucket) & ~spared


def ranks(detections: Logged, classes: int) -> tf.Tensor:
    """Each detection's position within its image and class."""
    return ranks_within((tf.cast(detections.image, tf.int64) * classes + tf.cast(detections.label, tf.int64))[None])[0]


def narrowed(tally: Tally, detections: Logged, keep: tf.Tensor) -> Tally:
    """Only the logged detections in `keep`, as under a smaller cap. The counts are left as they are."""
    rows, images, matches = true_rows(keep), tally.logs["images"], tally.logs["matches"]
    matches = tf.boolean_mask(matches, tf.gather(keep, matches[:, 0]))
    new_rows = tf.searchsorted(tf.cast(rows, tf.int64), matches[:, 0], out_type=tf.int64)
    per_image = tf.cast(DYNAMIC.count(tf.gather(detections.image, rows), tf.shape(images)[0]), tf.int64)
    logs = {
        "images": tf.stack([images[:, 0], per_image, images[:, 2]], axis=1),
        "scores": tf.gather(tally.logs["scores"], rows),
        "tags": tf.gather(tally.logs["tags"], rows),
        "matches": tf.concat([new_rows[:, None], matches[:, 1:]], axis=1),
    }
    lengths = tf.tensor_scatter_nd_update(tally.lengths, [[DETECTIONS], [MATCHES]], [len(rows), len(matches)])
    return tally._replace(logs=logs, lengths=lengths)


def curves(tables: ResultTables, tally: Tally) -> list[tf.Tensor]:
    """Precision at each recall threshold, and the score where that recall is first reached. Both are `[R, L, K]`."""
    matches, score = sort_matches(tally, tables, DYNAMIC), as_float(tally.logs["scores"])
    match_score = tf.gather(score, matches.row)

    def both(hits: Hits) -> tf.Tensor:
        return tf.stack([hits.precision, tf.gather(match_score, hits.match)], axis=1)

    precision, scores = tf.unstack(
        best_beyond_each_recall(both, tf.float64.min, matches, tally, tables, DYNAMIC), 2, axis=3
    )

    # Recall 0 is reached by a class's first detection, whatever became of it.
    label = tf.cast(tally.logs["tags"], tf.int32) // tf.shape(tables.in_range)[0]
    first = tf.math.unsorted_segment_max(score, label, tf.shape(tally.objects)[0])
    scores = tf.where(tables.recall_thresholds[:, None, None] == 0, first, scores)
    return [tf.nn.relu(precision), tf.where(scores == tf.float64.min, tf.constant(0, tf.float64), scores)]
