"""A tally held in variables, whose logs are appended to in place."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.fingerprints import NO_FINGERPRINT
from keras_coco_metrics.core.tally import IMAGES, KINDS, LENGTH_OF, ImageRows, Tally
from keras_coco_metrics.core.tensorflow_internals import in_xla, plain_variable, read_without_copy
from keras_coco_metrics.core.tracing import any_size, current_shape, with_paths
from keras_coco_metrics.metrics import capacity, faults, repeats


class Store(NamedTuple):
    tally: Tally  # of variables
    seen: tf.Variable  # the table of `repeats`, with every fingerprint in the log of images
    seen_too_much: tf.Variable  # [] bool: it has others too, from an update that was cut short
    backlog: tf.Variable  # [4] int64: see `buffers.Backlog`
    faults: tf.Variable  # see `faults.as_record`
    running: tf.Variable  # [figures] float64: the last running figures
    running_at: tf.Variable  # [] int64: the logged detections behind them
    in_pass: tf.Variable  # [] bool: Keras's `fit` or `evaluate` is under way

    @classmethod
    def create(cls, empty: Tally, figures: int) -> "Store":
        seen, running = repeats.cleared(0), tf.zeros([figures], tf.float64)
        backlog, no_faults = tf.zeros([4], tf.int64), tf.constant(faults.NO_FAULTS)
        no = tf.constant(False)
        values = cls(empty, seen, no, backlog, no_faults, running, tf.zeros([], tf.int64), no)
        fixed = tf.nest.map_structure(tf.TensorSpec.from_tensor, values)
        specs = fixed._replace(tally=empty.specs(), seen=any_size(seen), running=any_size(running))
        leaves = [
            plain_variable(value, spec.shape, str(path[-1]))
            for (path, value), spec in zip(with_paths(values), tf.nest.flatten(specs), strict=True)
        ]
        return tf.nest.pack_sequence_as(values, leaves)

    def reset(self) -> None:
        """The logs keep their room, which a compiled step relies on."""
        for variable in (*self._counters(), self.seen, self.running, self.running_at):
            _clear(variable)
        self.faults.assign(faults.NO_FAULTS)

    def read(self) -> Tally:
        """The current tally, without copying anything large."""
        return tf.nest.map_structure(read_without_copy, self.tally)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Logs are only ever appended to, so restoring the totals and lengths restores the tally."""
        before = [variable.read_value() for variable in self._counters()]
        try:
            yield
        except BaseException:
            for variable, value in zip(self._counters(), before, strict=True):
                variable.assign(value)
            repeats.enter(self.seen, self._start_seen_again(repeats.slots_in(self.seen)))
            raise

    def first_sightings(self, batch: Batch) -> tf.Tensor:
        """Which of a batch's images are new. They count as seen once the batch is appended, which comes next."""
        if batch.counted is None:
            return self._see(batch.fingerprint)
        return self._see(tf.where(batch.counted, batch.fingerprint, np.int64(NO_FINGERPRINT)))

    def append(self, tally: Tally, is_seen: bool) -> None:
        """Adds a trimmed tally, whose images may just have been `seen`. Logs grow by half when full."""
        if is_seen:
            self.seen_too_much.assign(False, read_value=False)
        starts = self.tally.lengths.read_value()
        begin, end = tf.split(starts, len(KINDS)), tf.split(starts + tally.lengths, len(KINDS))
        needed = {name: end[LENGTH_OF[name]] for name in tally.logs}
        if needed:
            one_of_each_kind = {LENGTH_OF[name]: name for name in needed}.values()
            rooms = tf.stack([self._room(name) for name in one_of_each_kind])
            full = tf.reduce_any(tf.concat([needed[name] for name in one_of_each_kind], 0) > rooms)
            tf.cond(
                full, lambda: self._grow({name: rows[0] for name, rows in needed.items()}, slack=True), lambda: None
            )
        for name, rows in tally.logs_after(starts).items():
            _write(self.tally.logs[name], begin[LENGTH_OF[name]], needed[name], rows)
        self._add_counts(tally)

    def append_shard(self, shard: Tally) -> None:
        """Adds the trimmed tally of another metric."""
        self._see(ImageRows.of(shard.logs["images"]).fingerprint)
        self.append(shard, is_seen=True)

    def append_in_xla(self, tally: Tally, checks: list[faults.Check]) -> None:
        """Adds a tally and records the checks that failed.

        XLA drops writes past the reserved room, so that is a fault too. The lengths go on, and tell what was needed.
        """
        starts = self.tally.lengths.read_value()
        for name, rows in tally.logs_after(starts).items():
            place = starts[LENGTH_OF[name]] + tf.range(tf.shape(rows, tf.int64)[0])
            self.tally.logs[name].scatter_update(tf.IndexedSlices(rows, place))
        self._add_counts(tally)
        ends = starts + tally.lengths
        fits = faults.Check("capacity", tf.reduce_any(ends > self.rooms()), capacity.capacity_for(ends))
        self.faults.assign(tf.maximum(self.faults, faults.as_record([*checks, fits])))

    def rooms(self) -> tf.Tensor:
        """The most that `Tally.lengths` can reach before a log has to grow."""
        room = {LENGTH_OF[name]: self._room(name) for name in self.tally.logs}
        return tf.stack([room.get(kind, np.int64(0)) for kind in KINDS])

    def reserve(self, rooms: Sequence[int]) -> None:
        """Gives each kind of log the fixed room that XLA needs, unless it has more."""
        with tf.init_scope():
            self._grow({name: rooms[LENGTH_OF[name]] for name in self.tally.logs}, slack=False)
            if repeats.slots_in(self.seen) < (slots := repeats.SLOTS_PER_IMAGE * self._room("images")):
                repeats.enter(self.seen, self._start_seen_again(slots))

    def _see(self, fingerprints: tf.Tensor) -> tf.Tensor:
        images, slots = self.tally.lengths[IMAGES] + tf.size(fingerprints, tf.int64), repeats.slots_in(self.seen)
        if in_xla():
            full = images > slots  # only when the log of images has long run out of room
            return repeats.enter(self.seen, tf.where(full, np.int64(NO_FINGERPRINT), fingerprints)) | full
        least = repeats.SLOTS_PER_IMAGE * images
        is_due = (least > slots) | self.seen_too_much
        with tf.control_dependencies([is_due]):
            marked = self.seen_too_much.assign(True, read_value=False)
        with tf.control_dependencies([marked]):
            earlier = tf.cond(
                is_due, lambda: self._start_seen_again(tf.maximum(2 * least, slots)), lambda: fingerprints[:0]
            )
            return repeats.enter(self.seen, tf.concat([earlier, fingerprints], axis=0))[tf.size(earlier) :]

    def _start_seen_again(self, slots: tf.Tensor) -> tf.Tensor:
        """Empties the table at this size, and gives the fingerprints that have to be entered again."""
        self.seen.assign(repeats.cleared(slots), read_value=False)
        log = read_without_copy(self.tally.logs["images"])[: self.tally.lengths[IMAGES]]
        return ImageRows.of(log).fingerprint

    def _counters(self) -> list[tf.Variable]:
        return [*self.tally.totals, self.tally.extremes, self.tally.lengths, self.backlog]

    def _add_counts(self, tally: Tally) -> None:
        for variable, count in zip(self.tally.totals, tally.totals, strict=True):
            if isinstance(count, tf.IndexedSlices):
                tf.raw_ops.ResourceScatterAdd(resource=variable.handle, indices=count.indices, updates=count.values)
            else:
                variable.assign_add(count, read_value=False)
        self.tally.lengths.assign_add(tally.lengths, read_value=False)
        self.tally.extremes.assign(tf.maximum(self.tally.extremes, tally.extremes), read_value=False)

    def _room(self, name: str) -> tf.Tensor:
        return current_shape(self.tally.logs[name])[0]

    def _grow(self, needed: dict[str, tf.Tensor | int], slack: bool) -> None:
        for name, rows in needed.items():
            log, room = self.tally.logs[name], self._room(name)
            extra = tf.maximum(rows - room, room // 2 if slack else 0)

            def grow(log: tf.Variable = log, room: tf.Tensor = room, extra: tf.Tensor = extra) -> None:
                # The new rows are left as the system hands them over, so they take no memory until they are filled.
                filled, shape = read_without_copy(log), tf.cast([room + extra, *log.shape[1:]], tf.int32)
                log.assign(tf.raw_ops.Empty(shape=shape, dtype=log.dtype), read_value=False)
                _write(log, np.zeros(1, np.int64), room[None], filled)

            tf.cond(rows > room, grow, lambda: None)


def _write(log: tf.Variable, begin: tf.Tensor, end: tf.Tensor, rows: tf.Tensor) -> None:
    tf.raw_ops.ResourceStridedSliceAssign(
        ref=log.handle, begin=begin, end=end, strides=np.ones(1, np.int64), value=rows
    )


def _clear(variable: tf.Variable) -> None:
    """In place, since a second copy of the totals of many classes would be large."""
    zero = tf.zeros([], variable.dtype)
    if variable.shape.rank == 0:
        variable.assign(zero, read_value=False)
    else:
        tf.raw_ops.ResourceScatterUpdate(
            resource=variable.handle, indices=tf.range(current_shape(variable)[0]), updates=zero
        )
