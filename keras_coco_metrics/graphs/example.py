"""A made-up batch that suits a metric, to trace and profile it with."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.core import packed
from keras_coco_metrics.metrics.base import BaseMetric

IMAGES, OBJECTS, DETECTIONS_PER_OBJECT = 32, 10, 10
SIDE = 64  # of the square images, kept small for the sake of masks


def example_batch(metric: BaseMetric) -> tuple[dict[str, Any], dict[str, Any]]:
    """`y_true` and `y_pred`, with the detections scattered around the objects."""
    random, settings = np.random.default_rng(0), metric._scorer.settings
    size = np.full([IMAGES, 2], SIDE, np.float32)

    def describe(boxes: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        formatted = box_ops.from_xywh(tf.constant(boxes, tf.float32), metric._scorer.reading.bounding_box_format, size)
        return {"boxes": formatted, "labels": labels} | settings.geometry.example(boxes, SIDE)

    boxes = random.uniform(SIDE / 8, SIDE / 2, [IMAGES, OBJECTS, 4])
    labels = random.choice(settings.class_ids, [IMAGES, OBJECTS])
    found, found_labels = (np.repeat(values, DETECTIONS_PER_OBJECT, axis=1) for values in (boxes, labels))
    y_true = describe(boxes, labels) | {"image_size": size}
    if settings.rules.federated:
        y_true |= {key: random.choice(settings.class_ids, [IMAGES, 1]) for key in packed.CLASS_LISTS}
    y_pred = describe(found * random.uniform(0.7, 1.3, found.shape), found_labels)
    return y_true, y_pred | {"confidence": random.random(found_labels.shape, np.float32)}
