"""Puts each image's detections in the order in which they choose, and applies the largest cap."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.lanes import MatchTables, count_reached
from keras_coco_metrics.core.pairs import coarse
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import Shapes, ascending_order, descending_order, flat, pick

LOWEST = np.iinfo(np.int64).min
# Up to this many detections an image, counting the rivals of each match is quicker than sorting by class.
# Their number fits int8.
NARROW = 128


class Ranked(NamedTuple):
    """Detections by descending score, ties in input order. Every field is `[images, M]`."""

    label: tf.Tensor  # int32; -1 for padding and for detections beyond the cap
    score: tf.Tensor  # int64, from `sortable`
    bucket: tf.Tensor  # int32
    source: tf.Tensor  # int32: the detection's flat position in the input
    usable: tf.Tensor  # bool: false for one that cannot be a hit
    centres: list[tf.Tensor]  # from `coarse`
    rank: tf.Tensor  # int32: position among those that share its cap; filled in only for wide batches


def rank_detections(batch: Batch, tables: MatchTables, rules: Rules, shapes: Shapes) -> tuple[Ranked, tf.Tensor]:
    """The detections, and how many of them the cap left out."""
    given, shape = batch.detections, tf.shape(batch.detections.score)
    label, well_formed = tf.reshape(given.label, shape), batch.overlap.well_formed()
    detections = Ranked(
        label=label,
        score=tf.where(label < 0, tf.constant(LOWEST), sortable(given.score)),
        bucket=tf.reshape(count_reached(given.area, tables.cuts), shape),
        source=tf.reshape(tf.range(tf.size(label)), shape),
        usable=tf.reshape(given.finite if well_formed is None else given.finite & well_formed, shape),
        centres=[tf.reshape(coarse(centre), shape) for centre in batch.overlap.centres()],
        rank=label,
    )
    in_order = tf.reduce_all(detections.score[:, :-1] >= detections.score[:, 1:])
    ranked = tf.cond(in_order, lambda: detections, lambda: _sort(detections))
    return tf.cond(is_wide(batch, tables), lambda: _cut(ranked, tables.caps[-1], rules, shapes), lambda: (ranked, 0))


def ranks_at(detections: Ranked, rows: tf.Tensor, was_wide: tf.Tensor, rules: Rules) -> tf.Tensor:
    """The position of the detections at flat `rows` among those that share their cap."""

    def count_rivals() -> tf.Tensor:
        width, group = tf.shape(detections.label)[1], rules.cap_group(detections.label)
        # XLA compiles this branch for wide batches too, and would reserve room for the square of their width.
        columns = tf.minimum(width, NARROW)
        same_group = tf.gather(group[:, :columns], rows // width) == pick(flat(group), rows)[:, None]
        ahead = tf.gather(tf.sequence_mask(tf.range(width), columns), rows % width)
        return tf.cast(tf.reduce_sum(tf.cast(same_group & ahead, tf.int8), axis=1), tf.int32)

    return tf.cond(was_wide, lambda: pick(flat(detections.rank), rows), count_rivals)


def is_wide(batch: Batch, tables: MatchTables) -> tf.Tensor:
    """Whether to rank all detections. With only one cap, ranks serve for nothing but to apply it."""
    most = tables.caps[-1] if tables.caps.shape[0] == 1 else tf.minimum(tables.caps[-1], NARROW)
    return tf.shape(batch.detections.score)[1] > most


def ranks_within(groups: tf.Tensor, shapes: Shapes) -> tf.Tensor:
    """For each entry of `[rows, M]` integers, the number of equal entries before it in its row."""
    order = ascending_order(groups)
    place = order + tf.shape(groups)[1] * tf.range(tf.shape(groups)[0])[:, None]
    grouped = pick(flat(groups), place)
    rank = tf.range(tf.shape(groups)[1]) - shapes.search(grouped, grouped)
    return tf.reshape(pick(flat(rank), tf.math.invert_permutation(flat(place))), tf.shape(groups))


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
    return tf.nest.map_structure(lambda field: pick(flat(field), rows), detections)


def _cut(detections: Ranked, cap: tf.Tensor, rules: Rules, shapes: Shapes) -> tuple[Ranked, tf.Tensor]:
    rank = ranks_within(rules.cap_group(detections.label), shapes)
    beyond = (rank >= cap) & (detections.label >= 0)
    cut = detections._replace(label=tf.where(beyond, -1, detections.label), rank=rank)
    columns = shapes.columns_that_matter(cut.label >= 0)
    return tf.nest.map_structure(lambda field: field[:, columns], cut), tf.reduce_sum(tf.cast(beyond, tf.int32))
