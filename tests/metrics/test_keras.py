"""Real runs of `fit` and `evaluate`, and saving."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from tests.metrics.helpers import (
    ROOT,
    SCENE,
    Replay,
    coco_metrics,
    compiled,
    expected,
    figures_in,
    no_loss,
    replayed,
    run_python,
    run_recipe,
    shifted,
)
from tests.reference import CLASS_IDS, assert_figures, pycocotools_scores


def test_checkpoints_and_early_stopping_follow_ap(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Replay()
    model.shift.assign(-16)

    def drift(y_true, y_pred):
        """Has a gradient of -800, which moves the boxes right by 8 in each step of SGD."""
        return -800 * (model.shift - keras.ops.stop_gradient(model.shift))

    names = run_recipe(
        "Compile and checkpoints", model=model, loss=drift, train=replayed(SCENE, 13), validation=replayed(SCENE)
    )
    history = names["history"].history
    by_shift = {shift: pycocotools_scores(shifted(SCENE, shift)).summary for shift in (-16, -8, 0, 8, 16)}
    assert_figures(history["AP"], [by_shift[shift]["AP"] for shift in (-16, -8, 0, 8)])
    assert_figures(history["val_AP"], [by_shift[shift]["AP"] for shift in (-8, 0, 8, 16)])
    assert_figures(figures_in(names["scores"]), by_shift[16])
    model.load_weights("best.weights.h5")
    assert model.shift.numpy() == 0


def test_several_weighted_metrics_share_a_model():
    metrics = [
        coco_metrics(name="boxes"),
        kcm.COCORecall(CLASS_IDS, "xywh", name="recall"),
        kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", name="precision"),
    ]
    model = compiled(Replay(), weighted_metrics=metrics, steps_per_execution=3)
    y_true, y_pred = (side[np.arange(16) % 13] for side in SCENE.packed(dtype=np.float32))
    weights = np.arange(16) < 13
    logs = model.evaluate(y_pred, y_true, 4, verbose=0, sample_weight=weights.astype(np.float32), return_dict=True)
    assert_figures(figures_in(logs, "boxes_"), expected())
    assert_figures([logs["recall"], logs["precision"]], [expected()["AR100"], expected()["AP"]])


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_metric_that_is_compiled_again_starts_empty(run_eagerly):
    model, metric = Replay(), coco_metrics()
    for shift in (8, 0):
        model.shift.assign(shift)
        logs = compiled(model, metric, run_eagerly=run_eagerly).evaluate(replayed(SCENE), verbose=0, return_dict=True)
        assert_figures(figures_in(logs), pycocotools_scores(shifted(SCENE, shift)).summary)


def test_ragged_labels_through_evaluate():
    data = replayed(SCENE).map(lambda found, truth: (found, tf.ragged.boolean_mask(truth, truth[..., 4] >= 0)))
    assert_figures(
        figures_in(compiled(Replay(), coco_metrics()).evaluate(data, verbose=0, return_dict=True)), expected()
    )


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    """The scene's boxes and scores are exact in both types, and its areas are not."""
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = compiled(keras.Sequential([keras.Input([None, 6]), keras.layers.Activation("linear")]), coco_metrics())
        logs = model.evaluate(replayed(SCENE), verbose=0, return_dict=True)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert model(np.zeros([1, 1, 6])).dtype.name == policy.removeprefix("mixed_")
    assert_figures(figures_in(logs), expected())


LOAD_MODEL = """
import json, keras, numpy, keras_coco_metrics
keras.saving.register_keras_serializable("tests", "no_loss")(lambda y_true, y_pred: y_pred[:, 0, 0] * 0)
model, data = keras.models.load_model("model.keras"), numpy.load("data.npz")
print(json.dumps(model.evaluate(data["y_pred"], data["y_true"], verbose=0, return_dict=True)))
"""
RUN_EXPORT = """
import json, sys
sys.modules["keras_coco_metrics"] = None
import numpy, tensorflow
metric, data = tensorflow.saved_model.load("coco_metrics"), numpy.load("data.npz")
metric.update_state(data["y_true"][:3], data["y_pred"][:3, :5])
metric.reset_state()
for part in (slice(0, 2), slice(2, 9), slice(9, None)):
    metric.update_state(data["y_true"][part], data["y_pred"][part])
print(json.dumps({key: float(value) for key, value in metric.result().items()}))
"""


def test_a_saved_model_and_an_export_in_fresh_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y_true, y_pred = SCENE.packed(dtype=np.float32)
    np.savez("data.npz", y_true=y_true, y_pred=y_pred)
    run_recipe("Saving")

    model = keras.Sequential([keras.Input([None, 6]), keras.layers.Activation("linear")])
    recall, precision = (
        kcm.COCORecall(CLASS_IDS, "xywh", name="r"),
        kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", name="p"),
    )
    model.compile(loss=no_loss, metrics=[coco_metrics(), recall, precision])
    sizes = []
    for copies in (1, 50):
        model.evaluate(replayed(SCENE, 13).repeat(copies), verbose=0)
        model.save("model.keras")
        sizes.append((tmp_path / "model.keras").stat().st_size)
    assert sizes[0] == sizes[1]

    lines = run_python(
        ["-c", LOAD_MODEL], ["-c", RUN_EXPORT], environments=[{"PYTHONPATH": str(ROOT)}, {}], cwd=tmp_path
    )
    loaded, exported = map(json.loads, lines)
    assert_figures(figures_in(loaded), expected())
    assert_figures([loaded["r"], loaded["p"]], [expected()["AR100"], expected()["AP"]])
    assert_figures(exported, expected())
