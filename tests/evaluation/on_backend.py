"""Run as a program, on the backend that `KERAS_BACKEND` names. It asserts what it finds, and prints that name."""

import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from tests.evaluation import detector
from tests.metrics.helpers import SCENE, coco_metrics, expected, figures_in
from tests.reference import assert_figures


def train_with_the_callback(folder):
    options = {"image_size": (detector.SIZE,) * 2, "batch_size": 8, "image_dtype": "float32"}
    train = kcm.data.from_coco(detector.draw_scenes(folder, "train.json", range(64)), folder, cache="memory", **options)
    truth = detector.draw_scenes(folder, "val.json", range(100, 119))
    validation, model = kcm.data.from_coco(truth, folder, **options), detector.WithLoss()

    model.compile("sgd", metrics={"sides": [coco_metrics()]})
    with pytest.raises(ValueError, match=r"only while Keras runs on TensorFlow.*COCOEvaluationCallback"):
        model.fit(validation.map(lambda images, y: (images, {"sides": y, "logits": y})), verbose=0)
    with pytest.raises(ValueError, match="COCOEvaluationCallback"):
        detector.build(kcm.ScoredModel).compile(metrics=[coco_metrics()])

    model = detector.WithLoss()
    model.compile(keras.optimizers.Adam(0.005, use_ema=True, ema_momentum=0.5))
    best = keras.callbacks.ModelCheckpoint(folder / "best.weights.h5", "val_AP", 0, True, True)
    callback = kcm.COCOEvaluationCallback(validation, every=5, decode=detector.decode)
    callbacks = [best, keras.callbacks.SwapEMAWeights(swap_on_epoch=True), callback]
    train = train.augment(keras.layers.RandomFlip("horizontal"))
    history = model.fit(train, epochs=15, callbacks=callbacks, shuffle=False, verbose=0).history
    assert len(history["val_AP"]) == 3 and max(history["val_AP"]) > 0.1

    model.load_weights(folder / "best.weights.h5")
    reference = detector.pycocotools_summary(truth, kcm.predict(model, validation, detector.decode))
    assert_figures(max(history["val_AP"]), reference["AP"])
    assert_figures(kcm.evaluate_model(model, validation, detector.decode).summary, reference)
    assert_figures(figures_in(model.evaluate(validation, callbacks=[callback], verbose=0, return_dict=True)), reference)


def score_the_backends_own_tensors():
    """The scene's boxes and scores are exact in bfloat16."""

    def own(key, value):
        tensor = keras.ops.convert_to_tensor(value, "bfloat16" if key in ("boxes", "confidence") else None)
        return tensor.requires_grad_() if key == "boxes" and hasattr(tensor, "requires_grad_") else tensor

    y_true, y_pred = ({key: own(key, value) for key, value in side.items()} for side in SCENE.dicts())
    assert_figures(coco_metrics()(y_true, y_pred), expected())
    lists = [
        [{key: own(key, value[0]) for key, value in image.dicts()[side].items()} for image in SCENE.batches(1)]
        for side in range(2)
    ]
    assert_figures(coco_metrics()(*lists), expected())
    assert_figures(coco_metrics()(*map(keras.ops.convert_to_tensor, SCENE.packed(dtype=np.float32))), expected())


if __name__ == "__main__":
    assert tf.config.get_visible_devices("GPU") == []
    score_the_backends_own_tensors()
    train_with_the_callback(Path(sys.argv[1]))
    print(keras.backend.backend())
