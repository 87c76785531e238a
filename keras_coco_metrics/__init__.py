"""Exact, fast COCO detection metrics for Keras."""

from keras_coco_metrics import data
from keras_coco_metrics.evaluation.from_files import evaluate
from keras_coco_metrics.graphs import write_graphs
from keras_coco_metrics.metrics.callback import COCOEvaluationCallback
from keras_coco_metrics.metrics.coco import COCOMeanAveragePrecision, COCOMetrics, COCORecall
from keras_coco_metrics.reporting.report import Report

__all__ = [
    "COCOEvaluationCallback",
    "COCOMeanAveragePrecision",
    "COCOMetrics",
    "COCORecall",
    "Report",
    "data",
    "evaluate",
    "write_graphs",
]
