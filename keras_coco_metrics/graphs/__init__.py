"""The graphs that the metrics trace: their sizes, their pictures in TensorBoard, and where their time goes."""

from keras_coco_metrics.graphs.events import write_graphs

__all__ = ["write_graphs"]
