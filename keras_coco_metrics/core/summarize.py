"""The summary figures of a tally, overall and per class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_coco_metrics.core import class_cap
from keras_coco_metrics.core.accumulate import curves_of, sort_matches
from keras_coco_metrics.core.lanes import ResultTables
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.shapes import DYNAMIC, STATIC, Shapes
from keras_coco_metrics.core.tally import LENGTH_OF, Tally, Totals
from keras_coco_metrics.core.tracing import SharedFunction, any_size, on_cpu

Sizes = Sequence[int | tf.Tensor]  # a number of rows for each kind of log, known when XLA compiles


class Summary(NamedTuple):
    """-1 stands where there are no objects to find."""

    figures: tf.Tensor  # [figures] float64
    per_class: tf.Tensor  # [figures, K] float64


def summary_function(rules: Rules, tables: ResultTables) -> SharedFunction:
    """`summarize` as a graph that takes a tally and gives the fields of a `Summary`."""
    return SharedFunction(result, (rules,), tables, lambda tables, tally: (tables.specs(), tally.specs()))


def compiled_figures_function(rules: Rules, tables: ResultTables) -> SharedFunction:
    """For use under XLA: a graph that takes a tally and the `sizes` of `summarize`, and gives the figures."""

    def specs(tables: ResultTables, given: tuple[Tally, Sequence[Sizes]]) -> Any:
        return tables.specs(), (given[0].specs(), tf.nest.map_structure(any_size, given[1]))

    return SharedFunction(compiled_figures, (rules,), tables, specs, for_xla=True)


def compiled_figures(rules: Rules, tables: ResultTables, given: tuple[Tally, Sequence[Sizes]]) -> tf.Tensor:
    return summarize(given[0], tables, rules, given[1]).figures


def result(rules: Rules, tables: ResultTables, tally: Tally) -> list[tf.Tensor]:
    with on_cpu():
        return list(summarize(tally, tables, rules))


def summarize(tally: Tally, tables: ResultTables, rules: Rules, sizes: Sequence[Sizes] | None = None) -> Summary:
    """Under XLA, give the ascending `sizes` of log to compile for. The result is void beyond the largest."""

    def sums_of(tally: Tally, shapes: Shapes) -> tf.Tensor:
        tally, precision = class_cap.as_counted(tally, tables, rules, shapes), None
        if "scores" in tally.logs:
            matches = sort_matches(tally, tables, shapes)
            curves = curves_of(matches, tally.totals, shapes)
            precision = matches.labels, rules.average_precision(curves, tables, shapes)
        return figure_sums(tally.totals, precision, tables, shapes)

    with tf.name_scope("accumulate"):
        if sizes is None:
            sums = sums_of(tally.trimmed(), DYNAMIC)
        elif "scores" not in tally.logs:
            sums = sums_of(tally, STATIC)
        else:
            too_small = tf.reduce_any(tally.lengths > tf.cast(tf.stack(sizes), tf.int64), axis=1)
            branches = [lambda size=size: sums_of(_start_of_logs(tally, size), STATIC) for size in sizes]
            sums = tf.switch_case(tf.reduce_sum(tf.cast(too_small, tf.int32)), branches)

    with tf.name_scope("summarize"):
        per_class = class_figures(sums, tally.totals, tables, rules)
        return Summary(mean_of_classes(per_class), per_class)


def figure_sums(
    totals: Totals, precision: tuple[tf.Tensor, tf.Tensor] | None, tables: ResultTables, shapes: Shapes
) -> tf.Tensor:
    """`[K, figures]`: the sums of what each figure averages. `precision` is `[C]` labels with their `[C, L]` AP.

    The cost follows the classes that have objects or matches, so each step names the classes that it covers.
    """

    def by_figure(labels: tf.Tensor, values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.matmul(values, rows), labels, tf.shape(totals.objects)[0])

    labels = shapes.rows_that_matter(tf.reduce_any(totals.objects > 0, axis=1))
    recalls = tf.reshape(recall(totals, labels), [tf.size(labels), tf.shape(tables.recall_rows)[0]])
    sums = by_figure(labels, recalls, tables.recall_rows)
    return sums if precision is None else sums + by_figure(*precision, tables.precision_rows)


def class_figures(sums: tf.Tensor, totals: Totals, tables: ResultTables, rules: Rules) -> tf.Tensor:
    """`[figures, K]`, -1 where a class has no part in a figure."""
    row_count = tf.reduce_sum(tables.recall_rows, axis=0) + tf.reduce_sum(tables.precision_rows, axis=0)
    scored = tf.gather(totals.objects > 0, tables.figure_areas, axis=1) & (row_count > 0)
    if rules.federated:
        of_kind = tf.pad(totals.by_frequency, [[0, 0], [1, 0]], constant_values=1) > 0
        scored &= tf.gather(of_kind, tables.figure_frequencies, axis=1)
    return tf.transpose(tf.where(scored, tf.math.divide_no_nan(sums, row_count), tf.constant(-1, tf.float64)))


def mean_of_classes(per_class: tf.Tensor) -> tf.Tensor:
    """Along the last axis, over the classes that have a part."""
    weight = tf.cast(per_class >= 0, tf.float64)
    count = tf.reduce_sum(weight, axis=-1)
    return tf.where(count > 0, tf.reduce_sum(per_class * weight, axis=-1) / count, tf.constant(-1, tf.float64))


def recall(totals: Totals, labels: tf.Tensor) -> tf.Tensor:
    """`[labels, caps, A, T]`, 0 where there are no objects."""
    (classes, areas), (cells, lanes) = (tf.unstack(tf.shape(part)) for part in (totals.objects, totals.found))
    found = tf.gather(tf.reshape(totals.found, [classes, cells // classes, areas, lanes // areas]), labels)
    objects = tf.maximum(tf.gather(totals.objects, labels), 1)[:, None, :, None]
    return tf.cast(tf.cumsum(found, axis=1), tf.float64) / tf.cast(objects, tf.float64)


def _start_of_logs(tally: Tally, size: Sizes) -> Tally:
    """Reads only the start of each log, so that the cost follows the filled rows and not the capacity."""

    def start(name: str) -> tf.Tensor:
        log = tally.logs[name][: size[LENGTH_OF[name]]]
        filled = tf.range(tf.shape(log, tf.int64)[0]) < tally.lengths[LENGTH_OF[name]]
        return tf.where(filled if log.shape.rank == 1 else filled[:, None], log, tf.zeros_like(log))

    return tally._replace(logs={name: start(name) for name in tally.logs})
