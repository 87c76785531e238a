"""Matches the batches of files eagerly at first, and in a graph once a process keeps coming back.

Eager ops cost a batch about 0.15 s, and tracing costs about ten times that, once.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core import counting
from keras_coco_metrics.core.batch import Batch
from keras_coco_metrics.core.counting import TallyOptions
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.overlap import Overlap
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.tally import Tally
from keras_coco_metrics.core.tracing import SharedFunction, any_size, on_cpu

EAGER_BATCHES = 10  # of each kind that needs a trace of its own
_batches = Counter[Hashable]()


def count_in_files(batch: Batch, tables: MatchTables, options: TallyOptions) -> Tally:
    kind = type(batch.overlap), options, len(tables.caps), tables.lanes_passed.shape[1]
    _batches[kind] += 1
    if _batches[kind] <= EAGER_BATCHES:
        return counting.count(batch, tables, options, DYNAMIC)
    function = SharedFunction(
        _count, kind[:2], tables, lambda tables, given: (tables.specs(), tf.nest.map_structure(any_size, given))
    )
    fields = {"objects": batch.objects, "detections": batch.detections, "overlap": vars(batch.overlap)}
    return function(fields if batch.federation is None else fields | {"federation": batch.federation})


def _count(kind: type[Overlap], options: TallyOptions, tables: MatchTables, fields: dict[str, Any]) -> Tally:
    fields["overlap"] = kind(**fields["overlap"])
    with on_cpu():
        return counting.count(Batch(**fields), tables, options, DYNAMIC)
