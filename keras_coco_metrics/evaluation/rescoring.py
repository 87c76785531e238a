"""The average precision that the detections would have with other outcomes.

Each variant stands in for an area range, and each group for a bucket. So one ordinary summary gives them all.
"""

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.defaults import NO_CAP
from keras_coco_metrics.core.summarize import summary_function
from keras_coco_metrics.core.tally import ImageRows, MatchRows, Tally
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Variants


def average_precision(variants: Variants, views: TallyViews) -> tuple[np.ndarray, np.ndarray]:
    """`[V]` overall and `[V, K]`, for up to 63 variants."""
    count = variants.hit.shape[1]
    with on_cpu():
        tables = views.tables._replace(
            in_range=tf.constant(variants.hit | variants.false, tf.float64),
            recall_rows=tf.constant(np.zeros((count, count))),
            precision_rows=tf.constant(np.eye(count)),
            figure_areas=tf.range(count),
            figure_frequencies=tf.zeros(count, tf.int32),
            cap=tf.constant(NO_CAP),
        )
        overall, per_class = summary_function(views.settings.rules, tables)(_tally(variants, views.tally))
    return overall.numpy(), per_class.numpy()


def _tally(variants: Variants, original: Tally) -> Tally:
    groups, count = variants.hit.shape
    lanes = variants.hit @ (1 << np.arange(count, dtype=np.int64))
    matched = np.flatnonzero((lanes > 0)[variants.group])
    hit = lanes[variants.group[matched], None]
    images = ImageRows.of(original.logs["images"])
    per_image = np.diff(np.searchsorted(variants.row, np.cumsum(images.detections)), prepend=0)
    logs = {
        "images": images._replace(detections=per_image).log(),
        "scores": tf.constant(np.asarray(original.logs["scores"])[variants.row]),
        "tags": tf.constant((variants.label * groups + variants.group).astype(np.float32)),
        "matches": MatchRows(matched, hit, hit).log(),
    }
    objects = tf.constant(variants.objects, tf.int64)
    totals = original.totals._replace(found=tf.zeros_like(objects), objects=objects)
    return Tally(totals, original.extremes, tf.constant([len(per_image), len(variants.row), len(hit)], tf.int64), logs)
