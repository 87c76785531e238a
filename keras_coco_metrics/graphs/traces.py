"""Traces a metric's update and result, with any form of the category loop, and measures the graphs."""

import dataclasses
import time
from typing import Any, NamedTuple, TypeVar

from keras_coco_metrics.core import tracing
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.metrics.base import BaseMetric
from keras_coco_metrics.metrics.inputs import standardize
from keras_coco_metrics.metrics.scorer import Scorer

Metric = TypeVar("Metric", bound=BaseMetric)


class GraphSize(NamedTuple):
    nodes: int  # including those in the bodies of loops and branches
    bytes: int  # when serialized

    @classmethod
    def of(cls, function: Any) -> "GraphSize":
        """Measures a concrete function."""
        graph = function.graph.as_graph_def()
        return cls(len(graph.node) + sum(len(body.node_def) for body in graph.library.function), graph.ByteSize())

    def __str__(self) -> str:
        return f"{self.nodes:,} nodes, {self.bytes / 1e6:,.2f} MB"


class Trace(NamedTuple):
    function: Any  # a concrete function
    arguments: list[str]  # a name for each of its inputs, such as "tables/thresholds"


def unrolled_loop(classes: int) -> Loop:
    """One copy of the loop's body for each class, as Python's `range` gives."""
    return Loop(categories_per_step=1, unrolled_steps=classes)


def with_loop(metric: Metric, loop: Loop) -> Metric:
    """An empty metric with the same settings, which walks the categories in another way, for every batch."""
    copy = metric.from_config(metric.get_config() | {"decode": None})  # the graphs begin after it
    scorer = copy._scorer
    options = dataclasses.replace(scorer.options, loop=loop)
    copy._scorer = Scorer(scorer.settings, scorer.figures, scorer.reading, options, scorer.capacity)
    copy._scorer.stop_queueing()
    return copy


def trace_update(metric: BaseMetric, y_true: Any, y_pred: Any) -> Trace:
    """The function that `update_state` runs for inputs of this form. Nothing is scored."""
    scorer = metric._scorer
    inputs = standardize(y_true, y_pred, None, scorer.settings)
    function = scorer.update_function.concrete([inputs], form=tuple((k, v.shape, v.dtype) for k, v in inputs.items()))
    return Trace(function, _names(tables=scorer.match_tables, state=scorer.store, inputs=inputs))


def cost_of_tracing(metric: BaseMetric, loop: Loop, y_true: Any, y_pred: Any) -> tuple[GraphSize, float]:
    """The size of the update with this loop, and the seconds that it takes to trace."""
    metric = with_loop(metric, loop)
    tracing.forget_traces()  # an earlier trace would otherwise be shared, and take no time
    start = time.perf_counter()
    trace = trace_update(metric, y_true, y_pred)
    seconds = time.perf_counter() - start
    return GraphSize.of(trace.function), seconds


def trace_result(metric: BaseMetric) -> Trace:
    """The function that `result` runs."""
    scorer = metric._scorer
    tally = scorer.store.read()
    return Trace(scorer.result_function.concrete(tally), _names(tables=scorer.result_tables, state=tally))


def _names(**groups: Any) -> list[str]:
    return [
        "/".join(map(str, [group, *path])) for group, values in groups.items() for path, _ in tracing.with_paths(values)
    ]
