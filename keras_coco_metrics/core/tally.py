"""What is kept of the images scored so far: an immutable value that can be built from a batch and merged."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import NO_ID, Batch
from keras_coco_metrics.core.greedy import Targets, any_lane
from keras_coco_metrics.core.match import match
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.protocol import Protocol
from keras_coco_metrics.core.ranking import Ranked, is_wide, rank_detections, ranks_at
from keras_coco_metrics.core.shapes import Shapes, flat
from keras_coco_metrics.core.tables import WORD, MatchTables, count_reached, unpack_lanes

CONFUSION_IOU = 0.5
NO_PARTNER, CROWD_PARTNER = -1, -2

# Which entry of `Tally.lengths` gives the number of filled rows in each log.
IMAGES, DETECTIONS, MATCHES = range(3)
LENGTH_OF = {"images": IMAGES, "scores": DETECTIONS, "tags": DETECTIONS, "partners": DETECTIONS, "matches": MATCHES}


class Tally(NamedTuple):
    """Counts, which are all that recall needs, and logs, which precision needs. Logs may end in unused rows.

    images    [images, 3] int64: id or `NO_ID`, logged detections, counted objects
    scores    [detections] int64, from `sortable`: image after image, best first
    tags      [detections] float32: label * buckets + bucket. TensorFlow keeps int32 variables off GPUs
    partners  [detections] float32: the label of the object matched across classes, for the confusion matrix
    matches   [matches, 1 + 2 W] int64: for each detection that matched in any lane, its row in `scores`,
              the lanes where it is a hit, and the lanes where it is in range but no false positive
    """

    found: tf.Tensor  # [K, caps, L] int64: hits, each under the smallest cap that admits it
    objects: tf.Tensor  # [K, A] int64
    non_finite: tf.Tensor  # [] int64
    lengths: tf.Tensor  # [3] int64
    logs: dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The choices that change which ops build a tally."""

    precision: bool  # log the detections
    confusion: bool = False
    loop: Loop = Loop()  # noqa: RUF009 (immutable)


def empty(protocol: Protocol, recipe: Recipe) -> Tally:
    classes, areas = len(protocol.class_ids), len(protocol.area_ranges)
    lanes = areas * len(protocol.iou_thresholds)
    logs = {"images": np.zeros([0, 3], np.int64)}
    if recipe.precision:
        words = -(-lanes // WORD)
        logs |= {
            "scores": np.zeros(0, np.int64),
            "tags": np.zeros(0, np.float32),
            "matches": np.zeros([0, 1 + 2 * words], np.int64),
        }
    if recipe.confusion:
        logs["partners"] = np.zeros(0, np.float32)
    counts = [
        np.zeros(shape, np.int64)
        for shape in ([classes, len(protocol.max_detections), lanes], [classes, areas], [], [3])
    ]
    return tf.nest.map_structure(tf.constant, Tally._make([*counts, logs]))


def build(batch: Batch, tables: MatchTables, recipe: Recipe, shapes: Shapes) -> Tally:
    with tf.name_scope("rank"):
        detections = rank_detections(batch, tables, shapes)
    with tf.name_scope("match"):
        objects = batch.objects
        bucket = tf.where(objects.ignored | (objects.label < 0), 0, count_reached(objects.area, tables.cuts))
        counted = tf.gather(tables.lanes_in_range, bucket)
        exclusive = tf.cast(objects.crowd[:, None], tf.int64) - 1
        matched = match(batch, detections, Targets(counted, exclusive, stamp=counted), tables, recipe.loop, shapes)
    with tf.name_scope("tally"):
        taken, hits = matched.progress.taken, matched.progress.stamps
        packed, match_count = shapes.pack(any_lane(taken))
        rows, taken, hits = (tf.gather(column, packed) for column in (matched.row, taken, hits))
        in_range = tf.gather(tables.in_range, bucket)
        found = _count_hits(batch, detections, rows, hits, match_count, tables)
        totals = tf.math.unsorted_segment_sum(in_range, objects.label, tf.size(tables.class_ids))

        logs, lengths = {}, [0, 0, 0]
        if recipe.precision or batch.image_id is not None:
            logs["images"], lengths[IMAGES] = _image_log(batch, detections, in_range[:, 0], shapes)
        if recipe.precision:
            tag = detections.label * tf.shape(tables.in_range)[0] + detections.bucket
            columns = {"scores": flat(detections.score), "tags": flat(tf.cast(tag, tf.float32))}
            if recipe.confusion:
                columns["partners"] = _partners(batch, detections, bucket, tables, shapes)
            columns, log_rows, lengths[DETECTIONS] = _without_padding(
                columns, flat(detections.label) >= 0, rows, shapes
            )
            spared = taken & tf.gather(tables.lanes_in_range, tf.gather(flat(detections.bucket), rows))
            logs |= columns | {"matches": tf.concat([tf.cast(log_rows, tf.int64)[:, None], hits, spared], axis=1)}
            lengths[MATCHES] = match_count
    return Tally(found, totals, batch.non_finite, tf.cast(tf.stack(lengths), tf.int64), logs)


def placed_after(tally: Tally, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
    """The logs of `tally` as they read when appended to logs of these `lengths`."""
    if "matches" not in tally.logs:
        return tally.logs
    matches = tally.logs["matches"]
    return tally.logs | {"matches": matches + lengths[DETECTIONS] * np.eye(1, int(matches.shape[1]), dtype=np.int64)}


def trimmed(tally: Tally) -> Tally:
    """Without the unused rows."""
    return tally._replace(logs={name: log[: tally.lengths[LENGTH_OF[name]]] for name, log in tally.logs.items()})


def merge(tallies: Sequence[Tally]) -> Tally:
    """Joins trimmed tallies, as if their images had come one after another."""
    starts = tf.cumsum(tf.stack([tally.lengths for tally in tallies]), exclusive=True)
    logs = [placed_after(tally, starts[index]) for index, tally in enumerate(tallies)]
    counts = [tf.add_n(list(field)) for field in list(zip(*tallies, strict=True))[:-1]]
    return Tally._make([*counts, {name: tf.concat([log[name] for log in logs], axis=0) for name in logs[0]}])


def shared_image_ids(tallies: Sequence[Tally]) -> tf.Tensor:
    """The image ids that occur in more than one of the trimmed tallies."""
    each = [tf.unique(tally.logs["images"][:, 0]).y for tally in tallies]
    ids, _, counts = tf.unique_with_counts(tf.concat(each, axis=0))
    return tf.boolean_mask(ids, (counts > 1) & (ids != NO_ID))


def _count_hits(
    batch: Batch, detections: Ranked, rows: tf.Tensor, hits: tf.Tensor, count: tf.Tensor, tables: MatchTables
) -> tf.Tensor:
    classes, caps = tf.size(tables.class_ids), tf.size(tables.caps)
    lanes = tf.size(tables.thresholds) * tf.shape(tables.in_range)[1]
    cell = tf.gather(flat(detections.label), rows) * caps
    if tables.caps.shape[0] != 1:
        cell += tf.searchsorted(tables.caps, ranks_at(detections, rows, is_wide(batch, tables)), side="right")
    cell = tf.where(tf.range(tf.size(rows)) < count, cell, -1)
    return tf.reshape(
        tf.math.unsorted_segment_sum(unpack_lanes(hits, lanes), cell, classes * caps), [classes, caps, lanes]
    )


def _without_padding(
    columns: dict[str, tf.Tensor], real: tf.Tensor, rows: tf.Tensor, shapes: Shapes
) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
    """The `real` rows of `columns`, where `rows` end up among them, and their number."""

    def drop() -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
        kept, count = shapes.pack(real)
        moved = tf.gather(tf.cumsum(tf.cast(real, tf.int32), exclusive=True), rows)
        return {name: tf.gather(column, kept) for name, column in columns.items()}, moved, count

    return tf.cond(tf.reduce_all(real), lambda: (columns, rows, tf.size(real)), drop)


def _image_log(batch: Batch, detections: Ranked, counts: tf.Tensor, shapes: Shapes) -> tuple[tf.Tensor, tf.Tensor]:
    logged = tf.cast(tf.reduce_sum(tf.cast(detections.label >= 0, tf.int32), axis=1), tf.int64)
    images = tf.size(logged)
    ids = tf.fill([images], tf.constant(NO_ID)) if batch.image_id is None else batch.image_id
    log = tf.stack([ids, logged, tf.math.unsorted_segment_sum(counts, batch.objects.image, images)], axis=1)
    if batch.counted is None:
        return log, images
    rows, count = shapes.pack(batch.counted)
    return tf.gather(log, rows), count


def _partners(batch: Batch, detections: Ranked, bucket: tf.Tensor, tables: MatchTables, shapes: Shapes) -> tf.Tensor:
    """Matches again with all classes pooled. All 64 lanes are alike, so a match stamps a whole number: the label."""
    objects = batch.objects
    counts = tf.gather(tables.in_range[:, 0], bucket)[:, None]
    partner = tf.where(counts > 0, tf.cast(objects.label[:, None], tf.int64), tf.constant(CROWD_PARTNER, tf.int64))
    targets = Targets(-counts, tf.cast(objects.crowd[:, None], tf.int64) - 1, stamp=partner - NO_PARTNER)
    matched = match(
        batch._replace(objects=objects._replace(label=tf.minimum(objects.label, 0))),
        detections._replace(label=tf.minimum(detections.label, 0)),
        targets,
        tables._replace(
            thresholds=tf.constant([CONFUSION_IOU], tf.float64), lanes_passed=tf.constant([[0], [-1]], tf.int64)
        ),
        Loop(),
        shapes,
    )
    stamps = tf.math.unsorted_segment_sum(matched.progress.stamps[:, 0], matched.row, tf.size(detections.label))
    return tf.cast(stamps + NO_PARTNER, tf.float32)
