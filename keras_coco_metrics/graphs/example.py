"""A made-up batch that suits a metric, to trace and profile it with."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.metrics.base import COCOMetric

IMAGES, OBJECTS, DETECTIONS_PER_OBJECT = 32, 10, 10
SIDE = 64  # of the square images, kept small for the sake of masks


def example_batch(metric: COCOMetric) -> tuple[dict[str, Any], dict[str, Any]]:
    """`y_true` and `y_pred`, with the detections scattered around the objects."""
    random, protocol = np.random.default_rng(0), metric._scorer.protocol
    size = np.full([IMAGES, 2], SIDE, np.float32)

    def describe(boxes: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        formatted = box_ops.from_xywh(tf.constant(boxes, tf.float32), metric._scorer.reading.bounding_box_format, size)
        fields = {"boxes": formatted, "labels": labels}
        if protocol.iou_type == "segm":
            fields["masks"] = _filled(boxes)
        if protocol.iou_type == "keypoints":
            fields["keypoints"] = _along_the_diagonal(boxes, len(protocol.sigmas))
        return fields

    boxes = random.uniform(SIDE / 8, SIDE / 2, [IMAGES, OBJECTS, 4])
    labels = random.choice(protocol.class_ids, [IMAGES, OBJECTS])
    found, found_labels = (np.repeat(values, DETECTIONS_PER_OBJECT, axis=1) for values in (boxes, labels))
    y_true = describe(boxes, labels) | {"image_size": size}
    y_pred = describe(found * random.uniform(0.7, 1.3, found.shape), found_labels)
    return y_true, y_pred | {"confidence": random.random(found_labels.shape, np.float32)}


def _filled(boxes: np.ndarray) -> np.ndarray:
    offset = np.arange(SIDE) - boxes[..., :2, None]
    inside = (offset >= 0) & (offset < boxes[..., 2:, None])
    return inside[..., 1, :, None] & inside[..., 0, None, :]


def _along_the_diagonal(boxes: np.ndarray, count: int) -> np.ndarray:
    points = boxes[..., None, :2] + np.linspace(0, 1, count)[:, None] * boxes[..., None, 2:]
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1, dtype=np.float32)
