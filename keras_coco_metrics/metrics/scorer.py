"""Runs the core on a stored tally: eagerly, in a graph, under XLA, and across replicas and workers."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import tally as tallies
from keras_coco_metrics.core.protocol import Figure, Protocol
from keras_coco_metrics.core.shapes import DYNAMIC, STATIC
from keras_coco_metrics.core.summarize import Summary, size_needed, summarize
from keras_coco_metrics.core.tables import MatchTables, ResultTables, match_tables, result_tables
from keras_coco_metrics.core.tally import DETECTIONS, Recipe, Tally
from keras_coco_metrics.metrics import distribution, faults, runtime
from keras_coco_metrics.metrics.batches import Reading, read_batch
from keras_coco_metrics.metrics.inputs import PACKED_WIDTHS, Inputs, never_empty, slices
from keras_coco_metrics.metrics.store import Store
from keras_coco_metrics.metrics.tracing import SharedFunction

# Running figures are exact up to this many detections. After that they are renewed each time the log has grown
# by this factor, which keeps their total cost in proportion to one exact result.
ALWAYS_EXACT = 10_000
RENEWAL_FACTOR = 4
# A larger batch is scored in slices, whose temporary tensors stay small enough for the allocator to reuse.
SLICE_DETECTIONS = 2**19


class Scorer:
    def __init__(
        self, protocol: Protocol, figures: Sequence[Figure], reading: Reading, recipe: Recipe, capacity: int
    ) -> None:
        self.protocol, self.figures = protocol, figures
        self.reading, self.recipe, self.capacity = reading, recipe, capacity
        self._strategy = distribution.multi_worker_strategy()
        with tf.init_scope():
            self.match_tables, self.result_tables = match_tables(protocol), result_tables(protocol, figures)
            self.store = Store.create(tallies.empty(protocol, recipe), len(figures))
        self.update_function = SharedFunction(update_state, (reading, recipe), (self.match_tables, self.store))
        self.result_function = SharedFunction(result, (), self.result_tables)

    def update(self, inputs: Inputs) -> None:
        distribution.once_for_all_replicas(self._update, inputs)

    def settings(self) -> dict[str, Any]:
        """What must be equal for two tallies to merge, as it reads back from JSON."""
        settings = dataclasses.asdict(self.protocol) | {
            "area_ranges": list(self.protocol.area_ranges.items()),  # their order matters
            "measure": "precision" if self.recipe.precision else "recall",
            "confusion": self.recipe.confusion,
            "mask_threshold": self.reading.mask_threshold if self.protocol.iou_type == "segm" else None,
        }
        return json.loads(json.dumps(settings))

    def tally(self, all_workers: bool = True) -> Tally:
        """Everything scored so far. Raises for a fault that a compiled step recorded."""
        tally, record, checks = self.store.read(), self.store.faults.read_value(), []
        if all_workers and self._strategy is not None:
            differ = distribution.settings_differ(self._strategy, self.settings())
            with tf.control_dependencies(
                [faults.assert_none([faults.Check("settings", differ, tf.range(tf.size(differ)))])]
            ):
                shards = distribution.gather_tallies(self._strategy, tf.nest.map_structure(tf.identity, tally))
            record = tf.reduce_max(distribution.gather(self._strategy, record[None]), axis=0)
            tally, checks = tallies.merge(shards), [faults.counted_twice(shards)]
        if tf.executing_eagerly():
            faults.raise_recorded(record.numpy())
            if checks:
                faults.assert_none(checks)
            return tally
        with tf.control_dependencies([faults.assert_none([*checks, *faults.recorded(record)])]):
            return tally._replace(found=tf.identity(tally.found))

    def summary(self, tally: Tally) -> Summary:
        return Summary(*self.result_function(tally))

    def exact_figures(self) -> tf.Tensor:
        if not runtime.in_xla():
            return self.summary(self.tally()).figures
        with tf.init_scope():
            self._reserve(with_images=False)
            sizes = int(size_needed(self.store.rooms())) + 1
        return self._unless_faulty(self._compiled_figures(sizes))

    def running_figures(self) -> tf.Tensor:
        """Cheap on every step: exact at first, and then allowed to lag. It covers this worker only."""
        in_xla, store = runtime.in_xla(), self.store
        if in_xla:
            self._reserve(with_images=False)
        logged = tf.cast(store.tally.lengths[DETECTIONS], tf.float64)
        last = store.running.read_value()

        def renew() -> tf.Tensor:
            figures = self._compiled_figures(sizes=1) if in_xla else self.summary(store.read()).figures
            return tf.concat([figures, [logged]], axis=0)

        # XLA would have to compile each larger size of log, so there the figures stop at the smallest.
        due = (
            size_needed(store.tally.lengths) == 0
            if in_xla
            else (logged <= ALWAYS_EXACT) | (logged >= last[-1] * RENEWAL_FACTOR)
        )
        running = tf.cond(
            due | (not self.recipe.precision),
            renew,
            lambda: tf.where(last[-1] > 0, last, np.float64(-1)),  # no figures yet, if the first batch was too large
        )
        store.running.assign(running, read_value=False)
        return self._unless_faulty(running[:-1])

    def _update(self, batches: list[Inputs]) -> None:
        self._strategy = self._strategy or distribution.multi_worker_strategy()
        if runtime.in_xla():
            for inputs in batches:
                self._update_in_xla(never_empty(inputs))
            return
        form = (len(batches), *(_form(*entry) for entry in batches[0].items()))
        if tf.executing_eagerly() and len(batches) == 1 and (parts := slices(batches[0], SLICE_DETECTIONS)):
            with self.store.undone_on_error():
                for part in parts:
                    self.update_function([part], form)
        else:
            self.update_function(batches, form)

    def _update_in_xla(self, inputs: Inputs) -> None:
        with tf.name_scope("read_inputs"):
            batch, checks = read_batch(inputs, self.reading, self.match_tables, STATIC)
        self._reserve(with_images=batch.image_id is not None)
        tally = tallies.build(batch, self.match_tables, self.recipe, STATIC)
        with tf.name_scope("store"):
            self.store.append_in_xla(tally, checks)

    def _reserve(self, with_images: bool) -> None:
        if self.recipe.precision or with_images:
            self.store.reserve(self.capacity)

    def _compiled_figures(self, sizes: int) -> tf.Tensor:
        tally = self.store.read()
        figures = summarize(tally, self.result_tables, sizes).figures
        return tf.where((size_needed(tally.lengths) < sizes) | (not self.recipe.precision), figures, np.float64(np.nan))

    def _unless_faulty(self, figures: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reduce_any(self.store.faults > -np.inf), np.float64(np.nan), figures)


def update_state(reading: Reading, recipe: Recipe, bound: tuple[MatchTables, Store], batches: list[Inputs]) -> None:
    """The traced update: one batch, or one for each replica. If any is refused, nothing is stored."""
    tables, store = bound
    with tf.name_scope("read_inputs"):
        read = [read_batch(inputs, reading, tables, DYNAMIC) for inputs in batches]
        accepted = faults.assert_none([check for _, checks in read for check in checks])
    built = [tallies.build(batch, tables, recipe, DYNAMIC) for batch, _ in read]
    with tf.name_scope("store"), tf.control_dependencies([accepted]):
        store.append(built[0] if len(built) == 1 else tallies.merge(built))


def result(tables: ResultTables, tally: Tally) -> list[tf.Tensor]:
    """The traced result."""
    return list(summarize(tally, tables))


def _form(key: str, value: tf.Tensor) -> tuple[Any, ...]:
    return key, value.dtype, value.shape[2] if key in PACKED_WIDTHS else None
