"""A callback whose model gives recorded detections."""

import numpy as np

import keras_coco_metrics as kcm
from tests.reference import CLASS_IDS


def callback_on(batches, class_ids=CLASS_IDS, **options):
    """Batches are `(y_true, y_pred)`, or have weights too."""
    outputs = iter([batch[1] for batch in batches])
    data = [(np.zeros([len(y_true["labels"]), 1]), y_true, *weights) for y_true, _, *weights in batches]
    callback = kcm.COCOEvaluationCallback(data, class_ids, "xywh", verbose=0, **options)
    callback.set_model(lambda _: next(outputs))
    callback.evaluate()
    return callback
