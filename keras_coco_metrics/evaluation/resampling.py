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
from keras_coco_metrics.core.accumulate import Matches, sort_matches
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.lanes import unpack_lanes
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.survey import SurveyedObjects
from keras_coco_metrics.core.tally import MatchRows
from keras_coco_metrics.core.tracing import SharedFunction, any_size, on_cpu
from keras_coco_metrics.core.weighting import Addends, Weighable, weighted_summary
from keras_coco_metrics.evaluation.progress import progress_bar
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Resamples

BATCH_NUMBERS = 2**23  # about the most in a tensor, which sets how many draws are scored at once
FEWEST_AT_ONCE = 12


def resampled(
    views: TallyViews,
    object_images: np.ndarray,
    objects: SurveyedObjects,
    draws: Callable[[], Iterator[np.ndarray]],
    count: int,
) -> Resamples:
    copies = max(int(draw.max(initial=1)) for draw in draws())
    with on_cpu():
        tally = _weighable(views, object_images, objects, copies)
    function = SharedFunction(weighted_summary, (views.settings.rules,), (views.tables, tally), _specs)
    at_once = _draws_at_once(views, tally.matches, copies)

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
    return Resamples(np.concatenate(figures), np.concatenate(per_class), *_images_behind(views, object_images, objects))


def _draws_at_once(views: TallyViews, matches: Matches, copies: int) -> int:
    """Tensors with a row for each match gain from many, whatever their size. Those with cells for each class do not."""
    cells, lanes = views.tally.totals.found.shape
    by_classes = lanes * max(len(views.settings.recall_thresholds) * len(matches.labels), cells)
    by_rows = max(2 * int(tf.size(matches.seen)), len(views.tally.logs["images"]) * copies, 1)
    return min(max(BATCH_NUMBERS // by_rows, FEWEST_AT_ONCE), BATCH_NUMBERS // by_classes + 1)


def _images_behind(views: TallyViews, image: np.ndarray, objects: SurveyedObjects) -> tuple[np.ndarray, np.ndarray]:
    """How many images have objects for each figure, and for each class."""
    tables, classes = views.tables, len(views.tally.totals.objects)
    in_range, frequency = tables.in_range.numpy()[objects.bucket] > 0, tables.figure_frequencies.numpy()
    counts = in_range[:, tables.figure_areas.numpy()] & ((frequency == 0) | (frequency == objects.frequency[:, None]))
    pairs = np.unique((image.astype(np.int64) * classes + objects.label)[in_range[:, 0]])
    return np.array([len(np.unique(image[own])) for own in counts.T]), np.bincount(pairs % classes, minlength=classes)


def _weighable(views: TallyViews, object_images: np.ndarray, objects: SurveyedObjects, copies: int) -> Weighable:
    """The weights have a row for each image, and then for each image's first copy, second copy and so on."""
    tally, (image, label, bucket, score) = views.tally, (column.numpy() for column in views.logged)
    rows, copy = _with_ties_written_out(image, label, score, np.asarray(tally.logs["matches"])[:, 0], copies)
    matches = sort_matches(details.with_rows(tally, views.logged, tf.constant(rows)), views.tables, DYNAMIC)
    source = image[rows] + (copy + 1) * len(tally.logs["images"])
    gaps = _gaps(matches, source, label[rows], views.tables.in_range.numpy()[bucket[rows]] > 0)
    match_source = tf.constant(source[matches.row.numpy()], tf.int32)
    return Weighable(matches, match_source, gaps, _found(views), *_objects(views, object_images, objects))


def _gaps(matches: Matches, source: np.ndarray, label: np.ndarray, in_range: np.ndarray) -> Addends:
    """A detection adds to the next match of its class. After the last, it changes no figure."""
    next_match, match_labels = matches.ahead.numpy(), label[matches.row.numpy()]
    has_one = np.append(match_labels, -1)[next_match] == label
    row, area = np.nonzero(in_range & has_one[:, None])
    return _addends(source[row], (area, next_match[row]), tuple(matches.seen.shape))


def _objects(views: TallyViews, image: np.ndarray, objects: SurveyedObjects) -> tuple[Addends, Addends]:
    """By class and area range, and by class and frequency."""
    classes, areas = views.tally.totals.objects.shape
    counted, area = np.nonzero(views.tables.in_range.numpy()[objects.bucket])
    rated = np.flatnonzero((objects.frequency > 0) & (objects.label >= 0))
    return (
        _addends(image[counted], (objects.label[counted], area), (classes, areas)),
        _addends(image[rated], (objects.label[rated], objects.frequency[rated] - 1), (classes, len(FREQUENCIES))),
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


def _specs(bound: tuple[Any, Weighable], weights: tf.Tensor) -> Any:
    tables, tally = bound
    specs = tf.nest.map_structure(any_size, tally)
    lanes = tf.TensorSpec([tally.matches.hit.shape[0], None], tf.int64)
    return (tables.specs(), specs._replace(matches=specs.matches._replace(hit=lanes, spared=lanes))), any_size(weights)
