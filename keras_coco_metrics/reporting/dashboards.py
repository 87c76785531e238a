"""A report as events for TensorBoard's Scalars and PR Curves dashboards."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.pr_curve.summary import raw_data_pb

from keras_coco_metrics.formats.writing import StrPath
from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.counts import UNDEFINED, Ranking
from keras_coco_metrics.reporting.text import commonest, usual_overlap

CURVE_POINTS = 201


def write(report: Analyses, logdir: StrPath, step: int, max_curves: int | None) -> None:
    summary = tf.compat.v1.Summary()
    for tag, value in _scalars(report):
        if value != UNDEFINED:
            summary.value.add(tag=tag, simple_value=value)
    for curve in _curves(report, max_curves):
        summary.MergeFrom(curve)

    try:
        writer = tf.summary.create_file_writer(os.fspath(logdir))
        with writer.as_default(), tf.summary.record_if(True):
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=step)
        writer.close()
    except tf.errors.OpError as error:
        raise OSError(f"Cannot write TensorBoard events to {os.fspath(logdir)!r}: {error.message}") from error


def _group(report: Analyses) -> str:
    """Each geometry has tags of its own, so that one folder can hold several."""
    return "coco" if report.findings.iou_type == "bbox" else f"coco_{report.findings.iou_type}"


def _scalars(report: Analyses) -> Iterator[tuple[str, float]]:
    for key, value in report.summary.items():
        yield f"{_group(report)}/{key}", value
    headline = next(iter(report.summary))
    for row in report.per_class:
        yield f"{_group(report)}_class_{headline}/{_class_tag(row)}", row[headline]


def _curves(report: Analyses, limit: int | None) -> Iterator[tf.compat.v1.Summary]:
    counter = report.counter()
    thresholds = _thresholds(counter.overall)
    description = f"At {usual_overlap(report)}. Thresholds 0 to 1 stand for scores {thresholds[0]:.4g} to"
    description += f" {thresholds[-1]:.4g}. Detection has no true negatives."

    def curve(name: str, ranking: Ranking) -> tf.compat.v1.Summary:
        counts = ranking.at(thresholds)
        return raw_data_pb(
            name,
            true_positive_counts=counts.true_positives,
            false_positive_counts=counts.false_positives,
            true_negative_counts=np.zeros(CURVE_POINTS),
            false_negative_counts=counts.misses,
            precision=counts.precision.clip(0),
            recall=counts.recall.clip(0),
            num_thresholds=CURVE_POINTS,
            description=description,
        )

    yield curve(f"{_group(report)}/all_classes", counter.overall)
    for label in commonest(report.per_class, limit):
        row = report.per_class[label]
        if row["objects"]:
            yield curve(f"{_group(report)}_class_curves/{_class_tag(row)}", counter.classes[label])


def _thresholds(ranking: Ranking) -> np.ndarray:
    """The dashboard takes thresholds to run evenly from 0 to 1. Scores outside that, such as logits, widen the span."""
    scores = ranking.curve.score
    low, high = scores.min(initial=0), scores.max(initial=1)
    shares = np.arange(CURVE_POINTS) / (CURVE_POINTS - 1)  # unlike `linspace`, exactly 0.35, 0.7 and so on
    return low * (1 - shares) + high * shares


def _class_tag(row: dict[str, Any]) -> str:
    """A slash in a tag would start a new group. The id keeps classes of one name apart."""
    return re.sub(r"[^\w.-]+", "_", f"{row['name']}_{row['id']}")
