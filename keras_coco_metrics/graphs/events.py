"""Writes a metric's graphs for TensorBoard."""

import os
import shlex
from typing import Any

import tensorflow as tf

from keras_coco_metrics.graphs import profiling
from keras_coco_metrics.graphs.example import example_batch
from keras_coco_metrics.graphs.picture import as_blocks
from keras_coco_metrics.graphs.traces import (
    GraphSize,
    Trace,
    cost_of_tracing,
    trace_result,
    trace_update,
    unrolled_loop,
    with_loop,
)
from keras_coco_metrics.metrics.base import BaseMetric

MOST_UNROLLED_CLASSES = 100


def write_graphs(
    metric: BaseMetric,
    logdir: str | os.PathLike[str],
    *,
    unrolled: bool = False,
    profile: bool = False,
    batch: tuple[Any, Any] | None = None,
) -> dict[str, GraphSize]:
    """Writes the graphs of update and result as TensorBoard runs, and prints their sizes and how to open them.

    Args:
        metric: Any of the COCO metrics. Its state stays as it is.
        logdir: The folder for the runs.
        unrolled: Trace the category loop with Python's `range`, for comparison. It takes up to 100 classes.
        profile: Also record a profiler trace of a few steps, and print the time that each block takes.
        batch: The `(y_true, y_pred)` to trace and profile with. By default, 32 made-up images.

    Returns:
        The size of each graph, under the name of its run: "update" or "update_unrolled", and "result".
    """
    if not isinstance(metric, BaseMetric):
        raise ValueError(f"`metric` must be one of the COCO metrics. Received: {metric!r}")
    logdir, classes = os.fspath(logdir), len(metric._scorer.settings.class_ids)
    y_true, y_pred = example_batch(metric) if batch is None else batch
    if unrolled and classes > MOST_UNROLLED_CLASSES:
        raise ValueError(_cost_of_unrolling(metric, classes, y_true, y_pred))

    metric = with_loop(metric, unrolled_loop(classes) if unrolled else metric._scorer.options.loop)
    suffix = "_unrolled" if unrolled else ""
    traces = {f"update{suffix}": trace_update(metric, y_true, y_pred), "result": trace_result(metric)}
    sizes = {run: GraphSize.of(trace.function) for run, trace in traces.items()}
    for run, trace in traces.items():
        _write(trace, tf.io.gfile.join(logdir, run))
        print(f"{run}: {sizes[run]}")
    if profile:
        _profile(metric, y_true, y_pred, tf.io.gfile.join(logdir, f"profile{suffix}"))
    print(f"Open with: tensorboard --logdir {shlex.quote(logdir)}")
    return sizes


def _write(trace: Trace, folder: str) -> None:
    try:
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default(), tf.summary.record_if(True):
            tf.summary.graph(as_blocks(trace))
        writer.close()
    except tf.errors.OpError as error:
        raise OSError(f"Cannot write the graph to {folder!r}: {error.message}") from error


def _profile(metric: BaseMetric, y_true: Any, y_pred: Any, folder: str) -> None:
    seconds = profiling.record(metric, y_true, y_pred, folder)
    print("Time in ops for one update and result, with the profiler on:")
    for block in sorted(seconds, key=seconds.__getitem__, reverse=True):
        print(f"  {block:<12}{seconds[block] * 1000:8.2f} ms")
    print("TensorBoard's Profile tab shows each op. It needs: pip install xprof")


def _cost_of_unrolling(metric: BaseMetric, classes: int, y_true: Any, y_pred: Any) -> str:
    """Each class adds one copy of the loop's body, so two short traces give the size of a long one."""
    short, _ = cost_of_tracing(metric, unrolled_loop(1), y_true, y_pred)
    longer, seconds = cost_of_tracing(metric, unrolled_loop(2), y_true, y_pred)
    size = GraphSize(*(one + (two - one) * (classes - 1) for one, two in zip(short, longer, strict=True)))
    return (
        f"Unrolling takes at most {MOST_UNROLLED_CLASSES} classes. Received: {classes:,}. By an estimate from traces "
        f"of 1 and 2 classes, that graph would have {size} and take {seconds * size.nodes / longer.nodes:,.0f} s to "
        "trace. Use fewer classes, or leave the loop rolled: its graph is the same for any number."
    )
