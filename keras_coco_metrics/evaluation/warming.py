"""Runs the steps on batches from files eagerly at first, and in a graph once a process keeps coming back.

Eager ops cost a batch about 0.15 s, and tracing costs about ten times that, once.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.overlap import Overlap
from keras_coco_metrics.core.tracing import SharedFunction, any_size, on_cpu

EAGER_BATCHES = 10  # of each kind that needs a trace of its own
_batches = Counter[Hashable]()


def warmed(
    function: Callable[..., Any],
    options: tuple[Hashable, ...],
    tables: MatchTables,
    given: Any,
    specs: Callable[[Any], Any] = lambda given: tf.nest.map_structure(any_size, given),
) -> Any:
    """`function(*options, tables, given)`, where `given` is a nest of tensors."""
    kind = function, options, len(tables.caps), tables.lanes_passed.shape[1]
    _batches[kind] += 1
    if _batches[kind] <= EAGER_BATCHES:
        return _on_cpu(function, *options, tables, given)
    shared = SharedFunction(_on_cpu, (function, *options), tables, lambda tables, given: (tables.specs(), specs(given)))
    return shared(given)


def warmed_on_batch(function: Callable[..., Any], option: Hashable, tables: MatchTables, batch: Batch) -> Any:
    """`function(option, tables, batch)`"""
    fields = {"objects": batch.objects, "detections": batch.detections, "overlap": vars(batch.overlap)}
    fields |= {} if batch.federation is None else {"federation": batch.federation}
    return warmed(_with_batch, (function, option, type(batch.overlap)), tables, fields)


def _on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    with on_cpu():
        return function(*arguments)


def _with_batch(
    function: Callable[..., Any], option: Hashable, kind: type[Overlap], tables: MatchTables, fields: dict[str, Any]
) -> Any:
    fields["overlap"] = kind(**fields["overlap"])
    return function(option, tables, Batch(**fields))
