"""Scores a tally as if each image came some number of times, with its copies next to each other in id order.

That is nearly the same as weighting its rows. Only tied detections of one image and class differ: A B twice over is
A B A B, and not A A B B. So those are written out once for each copy that any draw has, with a weight of 0 or 1.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import details
from keras_coco_metrics.core.accumulate import sort_matches
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.lanes import unpack_lanes
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.survey import SurveyedObjects
from keras_coco_metrics.core.tally import ImageRows, MatchRows, Tally
from keras_coco_metrics.core.tracing import SharedFunction, any_size, on_cpu
from keras_coco_metrics.core.weighting import Addends, Weighable, weighted_summary
from keras_coco_metrics.evaluation.progress import progress_bar
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Resamples

BATCH_NUMBERS = 2**23  # about the most in a tensor, which sets how many draws are scored at once


def resampled(
    views: TallyViews,
    object_images: np.ndarray,
    objects: SurveyedObjects,
    draws: Callable[[], Iterator[np.ndarray]],
    count: int,
) -> Resamples:
    copies = max(int(draw.max()) for draw in draws())
    with on_cpu():
        tally = _weighable(views, object_images, objects, copies)
    function = SharedFunction(weighted_summary, (views.settings.rules,), (views.tables, tally), _specs)
    images, (cells, lanes) = len(views.tally.logs["images"]), views.tally.totals.found.shape
    curve_cells = lanes * len(views.settings.recall_thresholds) * len(tally.matches.labels)
    largest = max(curve_cells, cells * lanes, 2 * int(tf.size(tally.matches.seen)), images * copies)
    at_once = BATCH_NUMBERS // largest + 1

    figures, per_class, waiting = [], [], draws()
    with progress_bar(count, "resample", logged=count > 10 * at_once) as progress:
        while batch := list(itertools.islice(waiting, at_once)):
            times = np.stack(batch, axis=1)
            weights = np.concatenate([times, *(times > copy for copy in range(copies))], dtype=np.float64)
            with on_cpu():
                overall, first = function(tf.constant(weights))
            figures.append(overall.numpy())
            per_class.append(first.numpy())
            progress.add(len(batch))
    return Resamples(np.concatenate(figures), np.concatenate(per_class))


def _weighable(views: TallyViews, object_images: np.ndarray, objects: SurveyedObjects, copies: int) -> Weighable:
    """The weights have a row for each image, and then for each image's first copy, second copy and so on."""
    tally, in_range = views.tally, views.tables.in_range.numpy() > 0
    image, label, bucket, score = (column.numpy() for column in views.logged)
    classes, areas = tally.totals.objects.shape

    rows, copy = _with_ties_written_out(image, label, score, np.asarray(tally.logs["matches"])[:, 0], copies)
    matches = sort_matches(_with_rows(tally, rows, image), views.tables, DYNAMIC)
    source, ahead = image[rows] + (copy + 1) * len(tally.logs["images"]), matches.ahead.numpy()
    match_rows = matches.row.numpy()
    before_a_match = np.append(label[rows[match_rows]], -1)[ahead] == label[rows]
    row, area = np.nonzero(in_range[bucket[rows]] & before_a_match[:, None])
    counted, object_area = np.nonzero(in_range[objects.bucket])
    frequent = np.flatnonzero((objects.frequency > 0) & (objects.label >= 0))
    return Weighable(
        matches,
        tf.constant(source[match_rows], tf.int32),
        _addends(source[row], (area, ahead[row]), (areas, len(match_rows))),
        _found(views),
        _addends(object_images[counted], (objects.label[counted], object_area), (classes, areas)),
        _addends(
            object_images[frequent],
            (objects.label[frequent], objects.frequency[frequent] - 1),
            (classes, len(FREQUENCIES)),
        ),
    )


def _found(views: TallyViews) -> Addends:
    tally, caps = views.tally, views.settings.max_detections
    matches, shape = MatchRows.of(tally.logs["matches"]), tuple(tally.totals.found.shape)
    cell = views.logged.label.numpy() * len(caps)
    if len(caps) > 1:
        cell += np.searchsorted(caps, details.ranks(views.logged, shape[0] // len(caps), views.settings.rules), "right")
    match, lane = np.nonzero(unpack_lanes(matches.hit, shape[1]))
    rows = matches.row.numpy()[match]
    return _addends(views.logged.image.numpy()[rows], (cell[rows], lane), shape)


def _addends(source: np.ndarray, index: tuple[np.ndarray, np.ndarray], shape: tuple[int, ...]) -> Addends:
    both = np.sort((index[0].astype(np.int64) * shape[1] + index[1]) << 32 | source)
    return Addends(*(tf.constant(np.asarray(part).astype(np.int32)) for part in (both, both >> 32, shape)))


def _with_ties_written_out(
    image: np.ndarray, label: np.ndarray, score: np.ndarray, matched: np.ndarray, copies: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the log in a new order, and the copy that each belongs to. That is -1 for a row that stands for all."""
    opens_run = np.ones(len(image), bool)
    opens_run[1:] = (image[1:] != image[:-1]) | (score[1:] != score[:-1])
    run = np.cumsum(opens_run)
    group = run * (label.max(initial=0) + 1) + label
    near = np.flatnonzero(np.isin(run, run[matched], kind="table"))
    groups, sizes = np.unique(group[near], return_counts=True)
    tied = near[np.isin(group[near], np.intersect1d(groups[sizes > 1], group[matched]))]

    copy = np.full(len(image), -1)
    copy[tied] = 0
    rows = np.concatenate([np.arange(len(image)), np.tile(tied, copies - 1)])
    order = np.argsort(run[rows], kind="stable")
    return rows[order], np.concatenate([copy, np.repeat(np.arange(1, copies), len(tied))])[order]


def _with_rows(tally: Tally, rows: np.ndarray, image: np.ndarray) -> Tally:
    """With these rows of the logs of detections, which stay image after image. The totals are left as they are."""
    images, log = ImageRows.of(tally.logs["images"]), np.asarray(tally.logs["matches"])
    match_of = np.full(len(image), -1)
    match_of[log[:, 0]] = np.arange(len(log))
    matched = np.flatnonzero(match_of[rows] >= 0)
    logs = {name: tf.gather(tally.logs[name], rows) for name in ("scores", "tags")}
    logs["images"] = images._replace(detections=np.bincount(image[rows], minlength=len(images.id))).log()
    logs["matches"] = MatchRows.of(tf.gather(log, match_of[rows[matched]]))._replace(row=matched).log()
    return tally._replace(logs=logs)


def _specs(bound: tuple[Any, Weighable], weights: tf.Tensor) -> Any:
    tables, tally = bound
    specs = tf.nest.map_structure(any_size, tally)
    lanes = tf.TensorSpec([tally.matches.hit.shape[0], None], tf.int64)
    return (tables.specs(), specs._replace(matches=specs.matches._replace(hit=lanes, spared=lanes))), any_size(weights)
