"""The evaluation callback, in real runs of `fit`."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_coco_metrics as kcm
from tests.core.scenes import keypoint_scene
from tests.metrics.helpers import (
    SCENE,
    Replay,
    ReplayDicts,
    expected,
    replayed,
    run_recipe,
    shifted,
)
from tests.reference import CLASS_IDS, assert_figures, pycocotools_scores


class Drifting(ReplayDicts):
    """Each training step moves the boxes right by 8."""

    def train_step(self, data):
        self.shift.assign_add(8)
        return {"loss": 0.0}


def drifting(start):
    model = Drifting()
    model.shift.assign(start)
    model.compile()
    return model


def evaluated(model, data, **options):
    callback = kcm.COCOEvaluationCallback(data, CLASS_IDS, "xywh", **{"verbose": 0} | options)
    callback.set_model(model)
    return callback.evaluate()


def test_a_checkpoint_listed_first_keeps_the_best_epoch_of_reshuffled_data(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = tf.data.Dataset.from_tensor_slices((SCENE.packed(dtype=np.float32)[1], SCENE.dicts()[0]))
    model = drifting(-16)
    names = run_recipe(
        "Validation only", model=model, train=replayed(SCENE, 13), validation=examples.shuffle(13).batch(4)
    )
    summaries = [pycocotools_scores(shifted(SCENE, shift)).summary for shift in (-8, 0, 8)]
    for key in expected():
        assert_figures(names["history"].history[f"val_{key}"], [summary[key] for summary in summaries])
    assert_figures(names["report"].summary, summaries[-1])
    model.load_weights("best.weights.h5")
    assert model.shift.numpy() == 0
    assert "4/4" in capsys.readouterr().out


def test_early_stopping_and_tensorboard_see_the_figures(tmp_path, capsys):
    model = drifting(-8)
    callbacks = [
        keras.callbacks.EarlyStopping("val_AP50", restore_best_weights=True),
        keras.callbacks.TensorBoard(tmp_path, write_graph=False),
        kcm.COCOEvaluationCallback(replayed(SCENE), CLASS_IDS, "xywh", log_dir=tmp_path / "coco"),
    ]
    history = model.fit(replayed(SCENE, 13), epochs=9, verbose=0, callbacks=callbacks)
    assert (history.epoch, model.shift.numpy(), capsys.readouterr().out) == ([0, 1], 0, "")
    events = EventAccumulator(str(tmp_path / "validation")).Reload().Tensors("epoch_AP")
    assert [tf.make_ndarray(event.tensor_proto) for event in events] == pytest.approx(history.history["val_AP"])
    assert list((tmp_path / "coco").rglob("*tfevents*"))


def test_decoding_weights_and_a_py_dataset():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            y_true, y_pred = SCENE.packed(dtype=np.float32)
            return y_pred[..., ::-1], y_true, np.full(len(SCENE), index)

    assert_figures(evaluated(Replay(), Batches(), decode=lambda outputs: outputs[..., ::-1]), expected())


@pytest.mark.parametrize("label_format", ["packed", "dict"])
def test_a_pipeline_that_resizes(tmp_path, label_format):
    """Each image is of one grey, which tells the model whose detections to give."""
    truth, _ = SCENE.files()
    for grey, record in enumerate(truth["images"]):
        record["file_name"] = f"{grey}.png"
        Image.new("L", SCENE.size, grey).save(tmp_path / record["file_name"])
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    data = kcm.data.from_coco(
        tmp_path / "truth.json",
        tmp_path,
        image_size=(128, 128),
        batch_size=4,
        bounding_box_format="xywh",
        label_format=label_format,
    )
    detections = SCENE.packed()[1] * [0.5, 0.5, 0.5, 0.5, 1, 1]
    detections[..., 4] = np.searchsorted(CLASS_IDS, detections[..., 4], side="right") - 1
    model = keras.Sequential([keras.layers.Lambda(lambda images: tf.cast(tf.round(images[:, 9, 9, 0]), tf.int32))])
    callback = kcm.COCOEvaluationCallback(data, range(4), "xywh", decode=lambda grey: detections[grey], verbose=0)
    callback.set_model(model)
    assert_figures(callback.evaluate(), expected())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: replayed(SCENE).repeat(), "must end"),
        (lambda: replayed(SCENE).map(lambda images, _: images), "must yield batches"),
        (lambda: SCENE.packed(), r"For arrays, pass \[\(images, y_true\)\]"),
        (lambda: None, "must yield batches.*Received: NoneType"),
        (lambda: (batch for batch in replayed(SCENE)), "unlike a generator"),
    ],
)
def test_unusable_data_is_refused_before_any_training(build, message):
    model = drifting(0)
    with pytest.raises(ValueError, match=message):
        model.fit(replayed(SCENE), epochs=2, callbacks=[kcm.COCOEvaluationCallback(build(), CLASS_IDS, "xywh")])
    assert model.shift.numpy() == 0


def test_keypoints():
    scene = keypoint_scene(0)
    y_true, y_pred = scene.dicts()
    model = keras.Sequential([keras.layers.Identity()])
    callback = kcm.COCOEvaluationCallback(
        [(np.zeros([len(scene), 1]), y_true)], scene.class_ids, "xywh", decode=lambda _: y_pred, iou_type="keypoints"
    )
    callback.set_model(model)
    assert_figures(callback.evaluate(), pycocotools_scores(scene, "keypoints").summary)


def test_data_without_a_batch():
    with pytest.raises(ValueError, match="gave no batch"):
        evaluated(Replay(), [])
