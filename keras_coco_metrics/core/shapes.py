"""The few steps whose best form depends on whether tensor sizes may depend on data.

Ordinary graphs drop the rows that need no more work. XLA fixes every size at compile time, so there those rows stay.
All other code is written to give the same result either way.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Shapes:
    static: bool

    def thin(self, mask: tf.Tensor, *columns: tf.Tensor) -> list[tf.Tensor]:
        """Drops the rows outside `mask` where that is possible. They must do no harm if they stay."""
        if self.static:
            return list(columns)
        rows = true_rows(mask)
        return [pick(column, rows) for column in columns]

    def disarm(self, mask: Callable[[], tf.Tensor], values: tf.Tensor, harmless: Any) -> tf.Tensor:
        """`values`, with a harmless one in the rows outside the `mask` that `thin` has had to keep."""
        return tf.where(mask(), values, harmless) if self.static else values

    def any_left(self, values: tf.Tensor) -> tf.Tensor:
        """Whether anything but zeros is left after rows of zeros have been thinned out."""
        return tf.reduce_any(values != 0) if self.static else tf.size(values) > 0

    def rows_that_matter(self, mask: tf.Tensor) -> tf.Tensor:
        """The rows that `thin` would keep."""
        return tf.range(tf.size(mask)) if self.static else true_rows(mask)

    def columns_that_matter(self, mask: tf.Tensor) -> slice:
        """Leaves off the columns of `[rows, columns]` after the last that has anything in `mask`, if possible."""
        if self.static:
            return slice(None)
        in_use = tf.cast(tf.reduce_any(mask, axis=0), tf.int32)
        return slice(tf.nn.relu(tf.reduce_max(in_use * tf.range(1, tf.size(in_use) + 1))))

    def pack(self, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rows in `mask`, in order, and their number. Static shapes add filler after them."""
        if not self.static:
            rows = true_rows(mask)
            return rows, tf.size(rows)
        size, kept = tf.size(mask), tf.cast(mask, tf.int32)
        place = tf.where(mask, tf.cumsum(kept) - 1, -1)
        return tf.math.unsorted_segment_sum(tf.range(size), place, size), tf.reduce_sum(kept)

    def places_in_pack(self, mask: tf.Tensor, packed: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Where some `rows` of the `mask` stand among those that `pack` gave for it."""
        if self.static:
            return pick(tf.cumsum(tf.cast(mask, tf.int32), exclusive=True), rows)
        return tf.searchsorted(packed, rows)

    def count(self, values: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """How often each integer below `size` occurs."""
        if self.static:
            return tf.math.unsorted_segment_sum(tf.ones_like(values), values, size)
        return tf.raw_ops.Bincount(arr=values, size=size, weights=tf.zeros([0], tf.int32))

    def if_needed(self, needed: Callable[[], tf.Tensor], compute: Callable[[], tf.Tensor], otherwise: Any) -> tf.Tensor:
        """For a step that seldom matters. In a graph, a branch costs more than a few ops do.

        In XLA it costs nothing, and keeps the compiler from repeating the step inside each of its users.
        """
        return tf.cond(needed(), compute, lambda: otherwise) if self.static else compute()

    def most_alike(self, values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """How often the commonest of the integers in `mask` occurs."""
        groups = (
            self.search(tf.gather(values, ascending_order(values)), values) if self.static else tf.unique(values).idx
        )
        return tf.reduce_max(tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), groups, tf.size(values)))

    def search(self, ascending: tf.Tensor, values: tf.Tensor, side: str = "left") -> tf.Tensor:
        """`tf.searchsorted`. XLA's own compares every value with every entry, so there we bisect."""
        if not self.static:
            return tf.searchsorted(ascending, values, side=side)
        size, batch_dims = tf.shape(ascending)[-1], ascending.shape.rank - 1
        precedes = tf.less if side == "left" else tf.less_equal

        def halve(low: tf.Tensor, span: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            half = (span + 1) // 2
            probe = tf.minimum(low + half, size)
            entry = tf.gather(ascending, probe - 1, batch_dims=batch_dims)
            return tf.where(precedes(entry, values), probe, low), span - half

        return tf.while_loop(lambda _, span: span > 0, halve, (tf.zeros_like(values, tf.int32), size))[0]


DYNAMIC, STATIC = Shapes(static=False), Shapes(static=True)


def true_rows(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.squeeze(tf.where(mask), 1), tf.int32)


def without_padding(
    columns: dict[str, tf.Tensor], real: tf.Tensor, rows: tf.Tensor, shapes: Shapes
) -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
    """The `real` rows of `columns`, where `rows` end up among them, and their number."""

    def drop() -> tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]:
        kept, count = shapes.pack(real)
        moved = shapes.places_in_pack(real, kept, rows)
        return {name: pick(column, kept) for name, column in columns.items()}, moved, count

    return tf.cond(tf.reduce_all(real), lambda: (columns, rows, tf.size(real)), drop)


def run_numbers(lengths: tf.Tensor) -> tf.Tensor:
    """0, 1, 2 and so on as int32, each as often as its length says. `tf.repeat` takes several times as long."""
    ends = tf.cumsum(tf.cast(lengths, tf.int32))
    return tf.cumsum(DYNAMIC.count(ends, tf.reduce_sum(ends[-1:]) + 1))[:-1]


def pick(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` along the first axis, which on a CPU takes twice as long for short rows."""
    return tf.gather_nd(values, tf.expand_dims(rows, -1))


def flat(tensor: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tensor, [-1])


def descending_order(keys: tf.Tensor) -> tf.Tensor:
    """A stable argsort along the last axis, largest first. `tf.argsort` takes more ops and can overflow."""
    return tf.math.top_k(keys, tf.shape(keys)[-1]).indices


def ascending_order(keys: tf.Tensor) -> tf.Tensor:
    return descending_order(tf.bitwise.invert(keys))
