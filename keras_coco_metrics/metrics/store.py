"""A tally held in variables, whose logs are appended to in place."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.tally import IMAGES, LENGTH_OF, Tally, placed_after
from keras_coco_metrics.metrics import faults, runtime
from keras_coco_metrics.metrics.tracing import open_shape

DEFAULT_CAPACITY = 12_000_000  # an epoch of COCO train at 100 detections an image
DETECTIONS_PER_IMAGE = 8  # the image log reserves one row for this many detections
MIN_IMAGES = 2**16


class Store(NamedTuple):
    tally: Tally  # of variables
    faults: tf.Variable  # see `faults.as_record`
    running: tf.Variable  # [figures + 1] float64: the last running figures, and the logged detections behind them

    @classmethod
    def create(cls, empty: Tally, figures: int) -> "Store":
        values = cls(empty, tf.constant(faults.NO_FAULTS), tf.zeros([figures + 1], tf.float64))
        leaves = [
            runtime.plain_variable(value, open_shape(value, path[-1]), str(path[-1]))
            for path, value in runtime.flatten_with_paths(values)
        ]
        return tf.nest.pack_sequence_as(values, leaves)

    def reset(self) -> None:
        """The logs keep their room, which a compiled step relies on."""
        for variable in (*self.tally[:-1], self.running):
            variable.assign(tf.zeros_like(variable))
        self.faults.assign(faults.NO_FAULTS)

    def read(self) -> Tally:
        """The current tally, without copying the logs."""
        logs = {
            name: log.read_value() if runtime.in_xla() else log.read_value_no_copy()
            for name, log in self.tally.logs.items()
        }
        return Tally._make([*(variable.read_value() for variable in self.tally[:-1]), logs])

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Logs are only ever appended to, so restoring the counts and lengths restores the state."""
        before = [variable.read_value() for variable in self.tally[:-1]]
        try:
            yield
        except BaseException:
            for variable, value in zip(self.tally[:-1], before, strict=True):
                variable.assign(value)
            raise

    def append(self, tally: Tally) -> None:
        """Adds a trimmed tally. Logs grow by half when full."""
        starts = self.tally.lengths.read_value()
        begin, end = tf.split(starts, 3), tf.split(starts + tally.lengths, 3)
        needed = {name: end[LENGTH_OF[name]] for name in tally.logs}
        if needed:
            full = tf.reduce_any(tf.concat(list(needed.values()), 0) > tf.stack([self._room(name) for name in needed]))
            tf.cond(
                full, lambda: self._grow({name: rows[0] for name, rows in needed.items()}, slack=True), lambda: None
            )
        for name, rows in placed_after(tally, starts).items():
            handle, one = self.tally.logs[name].handle, np.ones(1, np.int64)
            tf.raw_ops.ResourceStridedSliceAssign(
                ref=handle, begin=begin[LENGTH_OF[name]], end=needed[name], strides=one, value=rows
            )
        self._add_counts(tally)

    def append_in_xla(self, tally: Tally, checks: list[faults.Check]) -> None:
        """Adds a tally unless a check failed. XLA drops writes past the reserved room, so that is a fault too."""
        accepted = tf.cast(tf.reduce_all(faults.as_record(checks) == -np.inf), tf.int64)
        tally = Tally._make([*(count * accepted for count in tally[:-1]), tally.logs])
        starts = self.tally.lengths.read_value()
        for name, rows in placed_after(tally, starts).items():
            kind = LENGTH_OF[name]
            self.tally.logs[name].scatter_update(
                tf.IndexedSlices(rows, starts[kind] + tf.range(tf.shape(rows, tf.int64)[0]))
            )
            end = starts[kind] + tally.lengths[kind]
            checks = [
                *checks,
                faults.Check("capacity", end > self._room(name), end * (DETECTIONS_PER_IMAGE if kind == IMAGES else 1)),
            ]
        self._add_counts(tally)
        self.faults.assign(tf.maximum(self.faults, faults.as_record(checks)))

    def rooms(self) -> tf.Tensor:
        """The most that `Tally.lengths` can reach before a log has to grow."""
        room = {LENGTH_OF[name]: self._room(name) for name in self.tally.logs}
        return tf.stack([room.get(kind, np.int64(0)) for kind in range(3)])

    def reserve(self, capacity: int) -> None:
        """Gives the logs the fixed room that XLA needs."""
        images = max(-(-capacity // DETECTIONS_PER_IMAGE), MIN_IMAGES)
        with tf.init_scope():
            self._grow(
                {name: images if LENGTH_OF[name] == IMAGES else capacity for name in self.tally.logs}, slack=False
            )

    def _add_counts(self, tally: Tally) -> None:
        for variable, count in zip(self.tally[:-1], tally[:-1], strict=True):
            variable.assign_add(count, read_value=False)

    def _room(self, name: str) -> tf.Tensor:
        return tf.raw_ops.VariableShape(input=self.tally.logs[name].handle, out_type=tf.int64)[0]

    def _grow(self, needed: dict[str, tf.Tensor | int], slack: bool) -> None:
        for name, rows in needed.items():
            log, room = self.tally.logs[name], self._room(name)
            extra = tf.maximum(rows - room, room // 2 if slack else 0)

            def grow(log: tf.Variable = log, extra: tf.Tensor = extra) -> None:
                padding = [[0, extra], *[[0, 0]] * (log.shape.rank - 1)]
                log.assign(tf.pad(log.read_value_no_copy(), tf.convert_to_tensor(padding, tf.int64)), read_value=False)

            tf.cond(rows > room, grow, lambda: None)
