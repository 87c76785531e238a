"""Runs the core on a stored tally: eagerly, in a graph, under XLA, and across replicas and workers."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import counting
from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.counting import TallyOptions
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.rules import Figure
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.shapes import DYNAMIC, STATIC
from keras_coco_metrics.core.summarize import Sizes, Summary, compiled_figures_function, summary_function
from keras_coco_metrics.core.tables import match_tables, result_tables
from keras_coco_metrics.core.tally import DETECTIONS, Tally, merge
from keras_coco_metrics.core.tensorflow_internals import in_xla
from keras_coco_metrics.core.tracing import SharedFunction, is_reachable, on_cpu
from keras_coco_metrics.metrics import capacity as capacities
from keras_coco_metrics.metrics import distribution, faults, keras_internals, state_file
from keras_coco_metrics.metrics.inputs import (
    Inputs,
    detection_rows,
    form_of,
    has_image_ids,
    input_specs,
    never_empty,
    padded_shape,
    slices,
)
from keras_coco_metrics.metrics.locking import StateLock
from keras_coco_metrics.metrics.queueing import Queue
from keras_coco_metrics.metrics.reading import InputOptions, read_batch
from keras_coco_metrics.metrics.store import Store

# Running figures are exact up to this many detections. After that they are renewed each time the log has grown
# by this factor, which keeps their total cost in proportion to one exact result.
ALWAYS_EXACT = 10_000
RENEWAL_FACTOR = 4
# A larger batch is scored in slices, whose temporary tensors stay small enough for the allocator to reuse.
SLICE_DETECTIONS = 2**18


class CompiledUpdate(NamedTuple):
    """What a step that is being traced for XLA adds to each kind of log."""

    most: list[tf.Tensor]  # known when it compiles
    lengths: tf.Tensor


class Scorer:
    def __init__(
        self, settings: Settings, figures: Sequence[Figure], reading: InputOptions, options: TallyOptions, capacity: int
    ) -> None:
        self.settings, self.figures = settings, figures
        self.reading, self.options, self.capacity = reading, options, capacity
        self._strategy = distribution.multi_worker_strategy()
        self._compiled_update: CompiledUpdate | None = None
        self.lock = StateLock()
        with tf.init_scope():
            with on_cpu():
                self.match_tables, self.result_tables = match_tables(settings), result_tables(settings, figures)
            self.store = Store.create(counting.empty(settings, options), len(figures))
        bound = self.match_tables, self.store
        self.update_function = SharedFunction(update_state, (reading, options), bound, _specs)
        self._xla_update_function = SharedFunction(update_state_in_xla, (reading, options), bound, _specs, for_xla=True)
        self._xla_figures_function = compiled_figures_function(settings.rules, self.result_tables)
        self._reset_function = SharedFunction(reset_state, (), self.store, lambda store, nothing: (store, nothing))
        self.result_function = summary_function(settings.rules, self.result_tables)
        # Not as methods: with a cycle, the state would outlive the metric until the collector comes by.
        score, trace = partial(_score, self.update_function, self.store), partial(_trace, self.update_function)
        self._queue = Queue(reading, self.match_tables.class_ids, self.store.backlog, score, trace)

    def update(self, inputs: Inputs) -> None:
        distribution.once_for_all_replicas(self._update, inputs)

    def reset(self) -> None:
        def reset() -> None:
            self._queue.forget()
            if in_xla():
                self.store.reset()
            else:
                self._reset_function(())

        self.lock.run(reset)

    def flush(self) -> None:
        """Scores the images that wait. Whatever reads or adds to the tally calls this first."""
        if in_xla():
            self.stop_queueing()  # a compiled step cannot empty the queue
        else:
            self.lock.run(self._queue.flush)

    def stop_queueing(self) -> None:
        with tf.init_scope():
            self.lock.run(self._queue.close)

    def variables(self) -> list[tf.Variable]:
        """They hold the whole state, until the next update."""
        return [*tf.nest.flatten(self.store), *self.lock.run(self._queue.variables)]

    def add(self, shards: list[Tally]) -> None:
        """Appends other metrics' tallies, unless an image would be counted twice."""

        def add() -> None:
            self.flush()
            with on_cpu():
                faults.assert_none([faults.counted_twice([self.store.read(), *shards])])
            for shard in shards:
                self.store.append_shard(shard.trimmed())

        self.lock.run(add)

    def settings_record(self) -> dict[str, Any]:
        return state_file.settings_record(self.settings, self.options)

    def tally(self, all_workers: bool = True) -> Tally:
        """Everything scored so far. Raises for a fault that a compiled step recorded, or if it ran out of room."""

        def read() -> tuple[Tally, tf.Tensor]:
            self.flush()
            return self.store.read(), self.store.faults.read_value()

        tally, record = self.lock.run(read)
        checks = []
        if all_workers and self._strategy is not None:
            differ = distribution.settings_differ(self._strategy, self.settings_record())
            with tf.control_dependencies(
                [faults.assert_none([faults.Check("settings", differ, tf.range(tf.size(differ)))])]
            ):
                shards = distribution.gather_tallies(self._strategy, tf.nest.map_structure(tf.identity, tally))
            record = tf.reduce_max(distribution.gather(self._strategy, record[None]), axis=0)
            with on_cpu():
                tally, checks = merge(*shards), [faults.counted_twice(shards)]
        if tf.executing_eagerly():
            faults.raise_recorded(record.numpy())
            if checks:
                faults.assert_none(checks)
            return tally
        with tf.control_dependencies([faults.assert_none([*checks, *faults.recorded(record)])]):
            return tally._replace(totals=tf.nest.map_structure(tf.identity, tally.totals))

    def make_room(self) -> None:
        """After a pass that ran out of room. XLA compiles its step again for the new sizes."""
        self.lock.run(lambda: self.store.reserve(capacities.rooms_after_overflow(self.store.tally.lengths.numpy())))

    def summary(self, tally: Tally) -> Summary:
        return Summary(*self.result_function(tally))

    def exact_figures(self) -> tf.Tensor:
        if not in_xla():
            return self.summary(self.tally()).figures
        self._reserve(with_images=False)
        with tf.init_scope():
            sizes = capacities.result_sizes(self.store.rooms().numpy())
        return self._unless_faulty(self._compiled_figures(sizes))

    def step_figures(self) -> tf.Tensor:
        """For a step whose value Keras replaces at the end of a pass. The same step serves `test_on_batch`."""
        if keras_internals.resets_for_single_batches():
            return self.running_figures()
        return tf.cond(self.store.in_pass, self.running_figures, self.exact_figures)

    def note_pass(self, under_way: bool) -> None:
        if not keras_internals.resets_for_single_batches():
            self.store.in_pass.assign(under_way, read_value=False)

    def running_figures(self) -> tf.Tensor:
        """Cheap on every step: exact for the first batch and for small logs, then lagging. For this worker only."""
        store = self.store

        def keep() -> tf.Tensor:
            return tf.where(store.running_at > 0, store.running.read_value(), np.float64(-1))

        def renew_if_due() -> tf.Tensor:
            self.flush()
            lengths, size = store.tally.lengths.read_value(), None
            if in_xla():
                size, due = self._compiled_running_size(lengths)
            else:
                due = self._is_due(waiting=0)
            return tf.cond(due, lambda: renew(size), keep) if self.options.precision else renew(size)

        def renew(size: Sizes | None) -> tf.Tensor:
            figures = self.summary(store.read()).figures if size is None else self._compiled_figures([size])
            store.running.assign(figures, read_value=False)
            store.running_at.assign(store.tally.lengths[DETECTIONS], read_value=False)
            return figures

        if in_xla() or not self.options.precision:  # recall is cheap, and always exact
            return self._unless_faulty(renew_if_due())
        return self._unless_faulty(tf.cond(self._is_due(self._queue.rows()), renew_if_due, keep))

    def _is_due(self, waiting: tf.Tensor | int) -> tf.Tensor:
        """Whether to renew the running figures, if so many `waiting` detections were logged."""
        logged = self.store.tally.lengths[DETECTIONS]
        return (logged <= ALWAYS_EXACT) | (logged + waiting >= self.store.running_at * RENEWAL_FACTOR)

    def _compiled_running_size(self, lengths: tf.Tensor) -> tuple[Sizes, tf.Tensor]:
        """The one size of log to compile for, since each costs seconds, and whether a renewal is due.

        That size holds the step's own batch, so that the first after a reset is exact, as `test_on_batch` needs.
        """
        self._reserve(with_images=False)
        small, update = tf.reduce_all(lengths <= capacities.SMALLEST), self._compiled_update
        if update is None or not is_reachable(update.lengths):
            return capacities.SMALLEST, small
        size = [tf.maximum(*rows) for rows in zip(update.most, capacities.SMALLEST, strict=True)]
        return size, small | tf.reduce_all(lengths == update.lengths)

    def _update(self, batches: list[Inputs]) -> None:
        self._strategy = self._strategy or distribution.multi_worker_strategy()
        if in_xla():
            for inputs in batches:
                self._update_in_xla(never_empty(inputs, self.settings.geometry))
        else:
            self.lock.run(lambda: self._queue.add(batches), inputs=batches)

    def _update_in_xla(self, inputs: Inputs) -> None:
        self._reserve(with_images=has_image_ids(inputs), batch=detection_rows(inputs))
        lengths = self._xla_update_function([inputs], form_of(inputs))
        images, width = tf.unstack(padded_shape(inputs))
        self._compiled_update = CompiledUpdate([images, images * width, images * width], lengths)

    def _reserve(self, with_images: bool, batch: int | None = None) -> None:
        """One `batch` of that many detections fits in any case."""
        self.flush()
        if self.options.precision or with_images:
            images, *others = capacities.rooms_for(self.capacity)
            self.store.reserve([images, *(max(room, batch or 0) for room in others)])

    def _compiled_figures(self, sizes: Sequence[Sizes]) -> tf.Tensor:
        rows = [[tf.convert_to_tensor(count) for count in size] for size in sizes]
        return self._xla_figures_function((self.store.read(), rows), len(sizes))

    def _unless_faulty(self, figures: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reduce_any(self.store.faults > -np.inf), np.float64(np.nan), figures)


def _trace(update: SharedFunction, inputs: Inputs) -> None:
    update.concrete([inputs], (1, form_of(inputs)))


def _score(update: SharedFunction, store: Store, batches: list[Inputs]) -> tf.Operation | None:
    form = (len(batches), form_of(batches[0]))
    if tf.executing_eagerly() and len(batches) == 1 and (parts := slices(batches[0], SLICE_DETECTIONS)):
        with store.undone_on_error():
            for part in parts:
                faults.refuse(update([part], form))
        return None
    return faults.refuse(update(batches, form))


def update_state(
    reading: InputOptions, options: TallyOptions, bound: tuple[MatchTables, Store], batches: list[Inputs]
) -> tf.Tensor:
    """The traced update: one batch, or one for each replica. If any is refused, nothing is stored.

    It gives the `faults.refusal`. Raised in here, that would cancel other metrics, whose errors could then hide it.
    """
    tables, store = bound
    with tf.name_scope("read_inputs"), on_cpu():
        read = [read_batch(inputs, reading, tables, DYNAMIC)[:2] for inputs in batches]
        refusal = faults.refusal([check for _, checks in read for check in checks])
        accepted = refusal == ""

    def score(batch: Batch) -> None:
        if batch.image_id is not None:
            with tf.name_scope("repeats"):
                none = tf.zeros_like(batch.image_id, tf.bool)
                batch = batch.only(tf.cond(accepted, partial(store.first_sightings, batch), lambda: none))
        with on_cpu():
            tally = counting.count(batch, tables, options, DYNAMIC)

        def write() -> None:
            store.append(tally, is_seen=batch.image_id is not None)
            store.backlog.assign(tf.zeros_like(store.backlog), read_value=False)  # nothing waits once a batch is scored

        # An error elsewhere in a graph cancels the loops. So the writes, which have none, wait for all of them.
        counted = [part for part in tf.nest.flatten(tally, expand_composites=True) if part is not None]
        with tf.name_scope("store"), tf.control_dependencies(counted):
            tf.cond(tf.identity(accepted), write, lambda: None)

    for batch, _ in read:
        score(batch)
    return refusal


def update_state_in_xla(
    reading: InputOptions, options: TallyOptions, bound: tuple[MatchTables, Store], batches: list[Inputs]
) -> tf.Tensor:
    """The same for one batch, with static shapes and nothing refused. Gives the lengths that it added."""
    (tables, store), (inputs,) = bound, batches
    with tf.name_scope("read_inputs"):
        batch, checks = read_batch(inputs, reading, tables, STATIC)[:2]
    if batch.image_id is not None:
        with tf.name_scope("repeats"):
            batch = batch.only(store.first_sightings(batch))
    tally = counting.count(batch, tables, options, STATIC)
    with tf.name_scope("store"):
        store.append_in_xla(tally, checks)
    return tally.lengths


def reset_state(store: Store, _: tuple[()]) -> None:
    """The traced reset."""
    store.reset()


def _specs(bound: tuple[MatchTables, Store], batches: list[Inputs]) -> Any:
    tables, store = bound
    return (tables.specs(), store), [input_specs(inputs) for inputs in batches]
