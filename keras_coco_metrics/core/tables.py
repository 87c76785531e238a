"""Builds the lookup tables of `lanes.py` from settings."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.lanes import HIGHEST_THRESHOLD, WORD, MatchTables, ResultTables
from keras_coco_metrics.core.rules import Figure
from keras_coco_metrics.core.settings import Settings


def match_tables(settings: Settings) -> MatchTables:
    cuts, in_range = _buckets(settings)
    thresholds = np.minimum(settings.iou_thresholds, HIGHEST_THRESHOLD)
    ascending = np.sort(thresholds)
    passed = np.append(-np.inf, ascending)[:, None] >= thresholds
    return MatchTables(
        tf.constant(settings.class_ids, tf.float64),
        tf.constant(ascending),
        _as_bits(np.tile(passed, len(settings.area_ranges))),
        tf.constant(cuts),
        _as_bits(np.repeat(in_range, len(thresholds), axis=1)),
        tf.constant(in_range.astype(np.int64)),
        tf.constant(settings.max_detections, tf.int32),
    )


def result_tables(settings: Settings, figures: Sequence[Figure]) -> ResultTables:
    caps, areas, ious = settings.max_detections, list(settings.area_ranges), np.array(settings.iou_thresholds)
    recall = np.zeros((len(caps), len(areas), len(ious), len(figures)))
    precision = np.zeros_like(recall[0])
    for column, figure in enumerate(figures):
        rows = recall[caps.index(figure.cap)] if figure.measure == "AR" else precision
        rows[areas.index(figure.area), :, column] = figure.iou is None or ious == figure.iou
    return ResultTables(
        tf.constant(_buckets(settings)[1].astype(np.float64)),
        tf.constant(settings.recall_thresholds, tf.float64),
        tf.constant(recall.reshape(-1, len(figures))),
        tf.constant(precision.reshape(-1, len(figures))),
        tf.constant([areas.index(figure.area) for figure in figures]),
        tf.constant([(None, *FREQUENCIES).index(figure.frequency) for figure in figures]),
        tf.constant(caps[-1]),
    )


def _buckets(settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.array(list(settings.area_ranges.values())).T
    # Both bounds are inclusive, so a range ends just after its upper one. TensorFlow reads denormals as 0.
    ends = np.maximum(np.nextafter(high, np.inf), np.finfo(np.float64).tiny)
    cuts = np.unique([*low, *ends, np.inf])
    starts = np.append(-np.inf, cuts)[:, None]
    return cuts, ((low <= starts) & (starts <= high)) | (starts == np.inf)


def _as_bits(lanes: np.ndarray) -> tf.Tensor:
    whole_words = np.pad(lanes, [(0, 0), (0, -lanes.shape[1] % WORD)])
    return tf.constant(np.packbits(whole_words, axis=1, bitorder="little").view("<i8").astype(np.int64))
