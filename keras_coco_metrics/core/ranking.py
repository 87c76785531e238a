"""Puts each image's detections in the order in which they choose, and cuts each class to the largest cap."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.pairs import coarse
from keras_coco_metrics.core.shapes import Shapes, ascending_order, descending_order, flat
from keras_coco_metrics.core.tables import MatchTables, count_reached

LOWEST = np.iinfo(np.int64).min
# Up to this many detections an image, counting the rivals of each match is quicker than sorting by class.
NARROW = 128


class Ranked(NamedTuple):
    """Detections by descending score, ties in input order. Every field is `[images, M]`."""

    label: tf.Tensor  # int32; -1 for padding and for detections beyond the cap
    score: tf.Tensor  # int64, from `sortable`
    bucket: tf.Tensor  # int32
    source: tf.Tensor  # int32: the detection's number in the geometry
    usable: tf.Tensor  # bool
    centres: list[tf.Tensor]  # from `coarse`
    rank: tf.Tensor  # int32: position within the image and class; filled in only for wide batches


def rank_detections(batch: Batch, tables: MatchTables, shapes: Shapes) -> Ranked:
    given, shape = batch.detections, tf.shape(batch.detections.score)
    label = tf.reshape(given.label, shape)
    detections = Ranked(
        label=label,
        score=tf.where(label < 0, tf.constant(LOWEST), sortable(given.score)),
        bucket=tf.reshape(count_reached(given.area, tables.cuts), shape),
        source=tf.reshape(tf.range(tf.size(label)), shape),
        usable=tf.reshape(given.usable, shape),
        centres=[tf.reshape(coarse(centre), shape) for centre in batch.geometry.centres()],
        rank=label,
    )
    in_order = tf.reduce_all(detections.score[:, :-1] >= detections.score[:, 1:])
    ranked = tf.cond(in_order, lambda: detections, lambda: _sort(detections))
    return tf.cond(is_wide(batch, tables), lambda: _cut(ranked, tables.caps[-1], shapes), lambda: ranked)


def ranks_at(detections: Ranked, rows: tf.Tensor, was_wide: tf.Tensor) -> tf.Tensor:
    """The position within their image and class of the detections at flat `rows`."""

    def count_rivals() -> tf.Tensor:
        width = tf.shape(detections.label)[1]
        same_class = tf.gather(detections.label, rows // width) == tf.gather(flat(detections.label), rows)[:, None]
        ahead = tf.gather(tf.sequence_mask(tf.range(width), width), rows % width)
        return tf.reduce_sum(tf.cast(same_class & ahead, tf.int32), axis=1)

    return tf.cond(was_wide, lambda: tf.gather(flat(detections.rank), rows), count_rivals)


def is_wide(batch: Batch, tables: MatchTables) -> tf.Tensor:
    return tf.shape(batch.detections.score)[1] > tf.minimum(tables.caps[-1], NARROW)


def ranks_within(groups: tf.Tensor) -> tf.Tensor:
    """For each entry of `[rows, M]` integers, the number of equal entries before it in its row."""
    order = ascending_order(groups)
    place = order + tf.shape(groups)[1] * tf.range(tf.shape(groups)[0])[:, None]
    grouped = tf.gather(flat(groups), place)
    rank = tf.range(tf.shape(groups)[1]) - tf.searchsorted(grouped, grouped)
    return tf.reshape(tf.gather(flat(rank), tf.math.invert_permutation(flat(place))), tf.shape(groups))


def sortable(score: tf.Tensor) -> tf.Tensor:
    """Float64 scores as int64 in the same order. Both zeros become 0, and NaN ranks with minus infinity."""
    return _flip_negatives(tf.bitcast(tf.where(tf.math.is_nan(score), np.float64(-np.inf), score), tf.int64))


def as_float(score: tf.Tensor) -> tf.Tensor:
    """Undoes `sortable`."""
    return tf.bitcast(_flip_negatives(score), tf.float64)


def _flip_negatives(bits: tf.Tensor) -> tf.Tensor:
    return tf.where(bits < 0, tf.constant(LOWEST) - bits, bits)


def _sort(detections: Ranked) -> Ranked:
    rows = tf.gather(detections.source, descending_order(detections.score), batch_dims=1)
    return tf.nest.map_structure(lambda field: tf.gather(flat(field), rows), detections)


def _cut(detections: Ranked, cap: tf.Tensor, shapes: Shapes) -> Ranked:
    rank = ranks_within(detections.label)
    cut = detections._replace(label=tf.where(rank < cap, detections.label, -1), rank=rank)
    if shapes.static:
        return cut
    in_use = tf.cast(tf.reduce_any(cut.label >= 0, axis=0), tf.int32)
    width = tf.nn.relu(tf.reduce_max(in_use * tf.range(1, tf.size(in_use) + 1)))
    return tf.nest.map_structure(lambda field: field[:, :width], cut)
