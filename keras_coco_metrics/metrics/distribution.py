"""`tf.distribute`. Each process keeps one state for all its replicas, and processes share theirs only in `result`."""

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import tensorflow as tf

from keras_coco_metrics.core.tally import LENGTH_OF, Tally

Value = TypeVar("Value")


def once_for_all_replicas(function: Callable[[list[Any]], Value], value: Any) -> Value:
    """Calls `function` once, with the `value` of each of this process's replicas in order."""
    context = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
    if context is None:
        return function([value])

    def merged(strategy: tf.distribute.Strategy, boxes: Any) -> Value:
        return function([box.value for box in strategy.experimental_local_results(boxes)])

    # In a box, or `merge_call` would take the value apart and fold equal parts into one.
    return context.merge_call(merged, args=(SimpleNamespace(value=value),))


def multi_worker_strategy() -> tf.distribute.Strategy | None:
    """The current strategy, if it spans several processes."""
    strategy = tf.distribute.get_strategy() if tf.distribute.has_strategy() else None
    return strategy if strategy is not None and _workers(strategy) > 1 else None


def gather(strategy: tf.distribute.Strategy, value: tf.Tensor) -> tf.Tensor:
    """Every worker's `value`, joined along the first axis in worker order. All workers must call this."""
    local = len(strategy.extended.worker_devices)
    parts = strategy.experimental_distribute_values_from_function(
        lambda context: value if context.replica_id_in_sync_group % local == 0 else value[:0]
    )
    return tf.ensure_shape(strategy.gather(parts, axis=0), [None, *value.shape[1:]])  # a graph loses the inner sizes


def gather_tallies(strategy: tf.distribute.Strategy, tally: Tally) -> list[Tally]:
    """Every worker's trimmed tally."""
    workers = _workers(strategy)
    counts = tf.nest.map_structure(lambda count: gather(strategy, count[None]), tally._replace(logs={}))
    logs = {}
    for name, log in tally.trimmed().logs.items():
        # With one spare row each, since collectives cannot gather nothing.
        rows = gather(strategy, tf.pad(log, [[0, 1], *[[0, 0]] * (log.shape.rank - 1)]))
        logs[name] = tf.split(rows, counts.lengths[:, LENGTH_OF[name]] + 1, num=workers)

    def of_worker(index: int) -> Tally:
        own = tf.nest.map_structure(lambda count: count[index], counts)
        return own._replace(logs={name: parts[index] for name, parts in logs.items()}).trimmed()

    return [of_worker(index) for index in range(workers)]


def settings_differ(strategy: tf.distribute.Strategy, settings: dict[str, Any]) -> tf.Tensor:
    """For each worker, whether its settings differ from these."""
    fingerprint = tf.constant([zlib.crc32(repr(settings).encode())], tf.int64)
    return gather(strategy, fingerprint) != fingerprint


def _workers(strategy: tf.distribute.Strategy) -> int:
    return strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)
