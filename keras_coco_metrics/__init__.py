"""Exact, fast COCO detection metrics for Keras."""

from keras_coco_metrics import data
from keras_coco_metrics.evaluation.callback import COCOEvaluationCallback
from keras_coco_metrics.evaluation.cocoeval import COCOeval
from keras_coco_metrics.evaluation.comparing import compare
from keras_coco_metrics.evaluation.from_files import evaluate
from keras_coco_metrics.evaluation.from_models import evaluate_model, predict
from keras_coco_metrics.evaluation.predictor import leave_gpus_to_the_backend
from keras_coco_metrics.graphs import write_graphs
from keras_coco_metrics.metrics.coco import COCOMeanAveragePrecision, COCOMetrics, COCORecall
from keras_coco_metrics.metrics.scored_model import ScoredModel
from keras_coco_metrics.reporting.comparison import Comparison
from keras_coco_metrics.reporting.report import Report

__all__ = [
    "COCOEvaluationCallback",
    "COCOMeanAveragePrecision",
    "COCOMetrics",
    "COCORecall",
    "COCOeval",
    "Comparison",
    "Report",
    "ScoredModel",
    "compare",
    "data",
    "evaluate",
    "evaluate_model",
    "predict",
    "write_graphs",
]

leave_gpus_to_the_backend()
