"""Turns a batch into a tally: ranks the detections, matches them and counts the outcome."""

import dataclasses

import tensorflow as tf

from keras_coco_metrics.core.batch import NO_ID, Batch
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.entrants import Entrants
from keras_coco_metrics.core.federation import objects_by_frequency
from keras_coco_metrics.core.fingerprints import NO_FINGERPRINT
from keras_coco_metrics.core.greedy import Targets
from keras_coco_metrics.core.lanes import WORD, MatchTables, any_lane, unpack_lanes
from keras_coco_metrics.core.match import match, object_buckets
from keras_coco_metrics.core.partners import partners
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.core.ranking import Ranked, is_wide, ranks_at
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.shapes import Shapes, flat, pick, without_padding
from keras_coco_metrics.core.tally import (
    DETECTIONS,
    IGNORED_PARTNER,
    IMAGES,
    KINDS,
    MATCHES,
    NO_PARTNER,
    Extremes,
    ImageRows,
    MatchRows,
    Tally,
    Totals,
)

CONFUSION_IOU = 0.5


@dataclasses.dataclass(frozen=True)
class TallyOptions:
    """The choices that change which ops build a tally."""

    rules: Rules
    precision: bool  # log the detections
    confusion: bool = False
    loop: Loop = Loop()  # noqa: RUF009 (immutable)


def empty(settings: Settings, options: TallyOptions) -> Tally:
    classes, areas = len(settings.class_ids), len(settings.area_ranges)
    lanes = areas * len(settings.iou_thresholds)

    def zeros(*shape: int) -> tf.Tensor:
        return tf.zeros(shape, tf.int64)

    logs = {"images": zeros(0, len(ImageRows._fields))}
    if options.precision:
        no_lanes = zeros(0, -(-lanes // WORD))
        logs |= {"scores": zeros(0), "tags": tf.zeros(0), "matches": MatchRows(zeros(0), no_lanes, no_lanes).log()}
    if options.confusion:
        logs["partners"] = tf.zeros(0)
    found = zeros(classes * len(settings.max_detections), lanes)
    by_frequency = zeros(classes if options.rules.federated else 1, len(FREQUENCIES))
    totals = Totals(found, zeros(classes, areas), zeros(), zeros(), by_frequency)
    return Tally(totals, tf.zeros(len(Extremes._fields), tf.float64), zeros(len(KINDS)), logs)


def count(batch: Batch, tables: MatchTables, options: TallyOptions, shapes: Shapes) -> Tally:
    rules = options.rules
    with tf.name_scope("rank"):
        batch, detections, beyond_cap = Entrants.of(batch, tables, rules, shapes)
    objects = batch.objects
    with tf.name_scope("match"):
        bucket = object_buckets(objects, tables)
        counted = pick(tables.lanes_in_range, bucket)
        matched = match(batch, detections, Targets.of(objects.reusable, counted), tables, rules, options.loop, shapes)
    with tf.name_scope("tally"):
        packed, match_count = shapes.pack(any_lane(matched.progress.taken))
        rows, taken, hits = (
            pick(column, packed) for column in (matched.row, matched.progress.taken, matched.progress.stamps)
        )
        in_range = pick(tables.in_range, bucket)
        totals = Totals(
            _count_hits(batch, detections, rows, hits, match_count, tables, rules, shapes),
            tf.math.unsorted_segment_sum(in_range, objects.label, tf.size(tables.class_ids)),
            tf.cast(_how_many((batch.detections.label >= 0) & ~batch.detections.finite), tf.int64),
            tf.cast(beyond_cap, tf.int64),
            objects_by_frequency(batch, tf.size(tables.class_ids)),
        )

        logs, lengths = {}, [0] * len(KINDS)
        if options.precision or batch.image_id is not None:
            logs["images"], lengths[IMAGES] = _image_log(batch, detections, in_range[:, 0], shapes)
        if options.precision:
            tag = detections.label * tf.shape(tables.in_range)[0] + detections.bucket
            columns = {"scores": flat(detections.score), "tags": flat(tf.cast(tag, tf.float32))}
            if options.confusion:
                columns["partners"] = _partner_labels(batch, detections, tables, rules, shapes)
            columns, log_rows, lengths[DETECTIONS] = without_padding(columns, flat(detections.label) >= 0, rows, shapes)
            spared = taken & pick(tables.lanes_in_range, pick(flat(detections.bucket), rows))
            logs |= columns | {"matches": MatchRows(tf.cast(log_rows, tf.int64), hits, spared).log()}
            lengths[MATCHES] = match_count
        return Tally(totals, _extremes(batch, tables, rules, shapes), tf.cast(tf.stack(lengths), tf.int64), logs)


def _count_hits(
    batch: Batch,
    detections: Ranked,
    rows: tf.Tensor,
    hits: tf.Tensor,
    count: tf.Tensor,
    tables: MatchTables,
    rules: Rules,
    shapes: Shapes,
) -> tf.IndexedSlices:
    cell = pick(flat(detections.label), rows) * tables.caps.shape[0]
    if tables.caps.shape[0] != 1:
        cell += tf.searchsorted(tables.caps, ranks_at(detections, rows, is_wide(batch, tables), rules), side="right")
    cell = shapes.disarm(lambda: tf.range(tf.size(rows)) < count, cell, -1)  # XLA drops a write outside a tensor
    return tf.IndexedSlices(unpack_lanes(hits, tf.size(tables.thresholds) * tf.shape(tables.in_range)[1]), cell)


def _how_many(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32))


def _extremes(batch: Batch, tables: MatchTables, rules: Rules, shapes: Shapes) -> tf.Tensor:
    objects = batch.objects
    to_find = (objects.label >= 0) & ~objects.ignored

    def an_image_has_more_than_the_cap() -> tf.Tensor:
        images = tf.shape(batch.detections.score)[0]
        return tf.reduce_any(
            tf.math.unsorted_segment_sum(tf.cast(to_find, tf.int32), objects.image, images) > tables.caps[-1]
        )

    group = tf.bitcast(tf.stack([objects.image, rules.cap_group(objects.label)], axis=1), tf.int64)
    most = shapes.if_needed(an_image_has_more_than_the_cap, lambda: shapes.most_alike(group, to_find), 0)
    return tf.stack(Extremes(tf.cast(most, tf.float64), *(batch.largest_coordinates or (0.0, 0.0))))


def _image_log(batch: Batch, detections: Ranked, counts: tf.Tensor, shapes: Shapes) -> tuple[tf.Tensor, tf.Tensor]:
    logged = tf.cast(tf.reduce_sum(tf.cast(detections.label >= 0, tf.int32), axis=1), tf.int64)
    images = tf.size(logged)

    def given(column: tf.Tensor | None, otherwise: int) -> tf.Tensor:
        return tf.fill(tf.shape(logged), tf.constant(otherwise, tf.int64)) if column is None else column

    objects = tf.math.unsorted_segment_sum(counts, batch.objects.image, images)
    log = ImageRows(given(batch.image_id, NO_ID), logged, objects, given(batch.fingerprint, NO_FINGERPRINT)).log()
    if batch.counted is None:
        return log, images
    rows, count = shapes.pack(batch.counted)
    return pick(log, rows), count


def _partner_labels(batch: Batch, detections: Ranked, tables: MatchTables, rules: Rules, shapes: Shapes) -> tf.Tensor:
    """Matches again with all classes pooled."""
    objects = batch.objects
    pooled = batch._replace(objects=objects._replace(label=tf.minimum(objects.label, 0)))
    found = partners(
        pooled, detections._replace(label=tf.minimum(detections.label, 0)), CONFUSION_IOU, tables, rules, shapes
    )
    label = pick(tf.pad(objects.label, [[1, 0]], constant_values=NO_PARTNER), found.object + 1)
    return tf.cast(tf.where((found.object < 0) | found.hit, label, IGNORED_PARTNER), tf.float32)
