"""The evaluation callback, in real runs of `fit`."""

import csv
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
    coco_metrics,
    compiled,
    expected,
    figures_in,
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
    names = run_recipe("Other data", model=model, train=replayed(SCENE, 13), validation=examples.shuffle(13).batch(4))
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
    with pytest.raises(ValueError, match="must be the dataset's, 'xywh'"):
        kcm.COCOEvaluationCallback(data, bounding_box_format="yxyx")
    callback = kcm.COCOEvaluationCallback(data, range(4), "xywh", decode=lambda grey: detections[grey], verbose=0)
    callback.set_model(model)
    assert_figures(callback.evaluate(), expected())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: replayed(SCENE).repeat(), "must end"),
        (lambda: type("Endless", (keras.utils.PyDataset,), {"num_batches": None})(), "must end"),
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


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"decode": lambda found: found | {"labels": found["labels"] + 50}}, ValueError, "`y_pred` has labels"),
        ({"decode": lambda found: found["logits"]}, KeyError, "logits"),
        ({"iou_type": "segm"}, ValueError, "must be a dict"),
        ({"log_dir": f"{__file__}/logs"}, OSError, "logs"),
    ],
)
def test_whatever_would_fail_does_before_any_training(options, error, message):
    model = drifting(0)
    with pytest.raises(error, match=message):
        model.fit(
            replayed(SCENE), callbacks=[kcm.COCOEvaluationCallback(replayed(SCENE), CLASS_IDS, "xywh", **options)]
        )
    assert model.shift.numpy() == 0


def test_steps_of_repeating_batches_in_keras_own_form():
    examples = {"images": SCENE.packed(dtype=np.float32)[1], "bounding_boxes": SCENE.dicts()[0]}
    data = tf.data.Dataset.from_tensor_slices(examples).repeat().batch(5)
    for source in (data, data.as_numpy_iterator()):
        callback = kcm.COCOEvaluationCallback(source, CLASS_IDS, "xywh", steps=3)
        history = drifting(-16).fit(replayed(SCENE, 13), epochs=2, verbose=0, callbacks=[callback]).history
        assert_figures(history["val_AP"][1], expected()["AP"])


def test_a_generator_loses_no_batch_to_the_trial():
    callback = kcm.COCOEvaluationCallback(iter(replayed(SCENE)), CLASS_IDS, "xywh")
    history = drifting(-8).fit(replayed(SCENE, 13), verbose=0, callbacks=[callback]).history
    assert_figures(history["val_AP"], [expected()["AP"]])


@pytest.mark.parametrize(("every", "frequency"), [(2, 1), (1, 2), (1, [2, 4])])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.filterwarnings("error:.*val_AP")
def test_skipped_epochs_leave_the_best_checkpoint_alone(every, frequency, first, tmp_path):
    model, callback = drifting(-16), kcm.COCOEvaluationCallback(replayed(SCENE), CLASS_IDS, "xywh", every=every)
    others = [
        keras.callbacks.ModelCheckpoint(tmp_path / "best.weights.h5", "val_AP", 0, True, True),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.weights.h5", "val_AP", 0, False, True),
        keras.callbacks.EarlyStopping("val_AP", patience=2),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    callbacks = [callback, *others] if first else [*others, callback]
    history = model.fit(
        replayed(SCENE, 13), epochs=5, validation_freq=frequency, verbose=0, callbacks=callbacks
    ).history
    assert_figures(history["val_AP"], [pycocotools_scores(shifted(SCENE, shift)).summary["AP"] for shift in (0, 16)])
    for name, shift in (("best", 0), ("last", 24)):
        model.load_weights(tmp_path / f"{name}.weights.h5")
        assert model.shift.numpy() == shift
    with open(tmp_path / "log.csv") as log:
        column = [row["val_AP"] for row in csv.DictReader(log)]
    assert column == ["NA", str(history["val_AP"][0]), "NA", str(history["val_AP"][1]), "NA"]


def test_skipped_epochs_keep_the_columns_of_keras_own_validation(tmp_path):
    data, log = replayed(SCENE, 13), tmp_path / "log.csv"
    callbacks = [keras.callbacks.CSVLogger(log), kcm.COCOEvaluationCallback(data, CLASS_IDS, "xywh")]
    compiled(Replay()).fit(data, validation_data=data, validation_freq=2, epochs=2, verbose=0, callbacks=callbacks)
    assert [row["val_loss"] for row in csv.DictReader(log.read_text().splitlines())] == ["NA", "0.0"]


def test_a_generator_that_runs_dry_costs_no_epoch():
    batches = list(replayed(SCENE))
    callback = kcm.COCOEvaluationCallback(iter(batches + batches[:2]), CLASS_IDS, "xywh", steps=4)
    with pytest.warns(UserWarning, match="Epoch [23] is not scored"):
        history = drifting(-8).fit(replayed(SCENE, 13), epochs=3, verbose=0, callbacks=[callback])
    assert history.epoch == [0, 1, 2]
    assert_figures(history.history["val_AP"], [expected()["AP"]])


def test_a_model_with_two_inputs():
    parts = keras.Input([None, 4]), keras.Input([None, 2])
    data = replayed(SCENE).map(lambda rows, y_true: ((rows[..., :4], rows[..., 4:]), y_true))
    assert_figures(evaluated(keras.Model(parts, keras.layers.Concatenate()(parts)), data), expected())


def test_in_evaluate():
    callback = kcm.COCOEvaluationCallback(replayed(SCENE), CLASS_IDS, "xywh")
    logs = compiled(Replay()).evaluate(replayed(SCENE), verbose=0, return_dict=True, callbacks=[callback])
    assert_figures(figures_in(logs), expected())
    with pytest.raises(ValueError, match="would both log `AP`"):
        compiled(Replay(), coco_metrics()).evaluate(replayed(SCENE), verbose=0, callbacks=[callback])


def test_a_model_with_a_fixed_batch_size():
    assert_figures(
        evaluated(keras.Sequential([keras.Input([None, 6], 4), keras.layers.Identity()]), replayed(SCENE)), expected()
    )


def test_only_this_packages_datasets_know_their_classes():
    with pytest.raises(ValueError, match="`class_ids` and `bounding_box_format` are needed"):
        kcm.COCOEvaluationCallback(replayed(SCENE))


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
