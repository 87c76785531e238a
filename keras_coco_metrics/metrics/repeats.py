"""Tells the images that have come before, by a hash table of their fingerprints that is updated in place.

A slot holds a fingerprint, or 0 while it is free. A fingerprint goes in the first free slot from its own on. The
last slot is no part of the table: it takes the writes that must have no effect, since XLA cannot drop rows.
"""

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.fingerprints import NO_FINGERPRINT
from keras_coco_metrics.core.tracing import current_shape

SLOTS_PER_IMAGE = 2  # at the least
_WINDOW = 8  # slots that are looked at together, so that one round nearly always settles a batch


def enter(table: tf.Variable, fingerprints: tf.Tensor) -> tf.Tensor:
    """Adds fingerprints to a table that has room for them. Gives true for the first of each that was not in it."""
    spare = slots_in(table)
    ticket = tf.range(tf.size(fingerprints, tf.int64), 0, -1)  # the highest wins a slot that several ask for
    steps = np.arange(_WINDOW, dtype=np.int64)

    def one_round(waiting: tf.Tensor, new: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        window = table.sparse_read((start[:, None] + steps) % spare)
        stops = (window == 0) | (window == fingerprints[:, None])
        slot = (start + tf.reduce_min(tf.where(stops, steps, _WINDOW), axis=1)) % spare
        held = table.sparse_read(slot)
        asks = waiting & (held == 0)
        table.scatter_max(tf.IndexedSlices(ticket, tf.where(asks, slot, spare)))
        won = asks & (table.sparse_read(slot) == ticket)
        table.scatter_update(tf.IndexedSlices(fingerprints, tf.where(won, slot, spare)))
        return waiting & ~won & (held != fingerprints), new | won, slot

    waiting = fingerprints != NO_FINGERPRINT
    start = waiting, tf.zeros_like(waiting), fingerprints
    return tf.while_loop(lambda waiting, *_: tf.reduce_any(waiting), one_round, start, parallel_iterations=1)[1]


def slots_in(table: tf.Variable) -> tf.Tensor:
    return current_shape(table)[0] - 1


def cleared(slots: tf.Tensor | int) -> tf.Tensor:
    """The contents of an empty table."""
    return tf.zeros([slots + 1], tf.int64)
