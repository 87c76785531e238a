"""The callback among other callbacks and metrics: whose weights it scores, who sees its keys, and clashes."""

import csv
import json

import keras
import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.evaluation.test_callback import drifting
from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, expected, no_loss, replayed, shifted
from tests.reference import CLASS_IDS, assert_figures, pycocotools_scores


def callback(**options):
    return kcm.COCOEvaluationCallback(replayed(SCENE, 13), CLASS_IDS, "xywh", **options)


def ap_at(*shifts):
    return [pycocotools_scores(shifted(SCENE, shift)).summary["AP"] for shift in shifts]


@pytest.mark.parametrize(
    ("swap_on_epoch", "order"),
    [(False, "swap coco best"), (False, "best swap coco"), (True, "coco swap best"), (True, "swap best coco")],
)
def test_the_averaged_weights_are_scored(swap_on_epoch, order, tmp_path):
    """Each step adds 8, so the weights are 8, 16 and 24 above the start, and their average 8, 12 and 18."""
    model = Replay()
    model.shift.assign(-12)
    model.compile(
        keras.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5),
        lambda *_: -8 * (model.shift - keras.ops.stop_gradient(model.shift)),
        metrics=[kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", name="compiled")],
    )
    path = tmp_path / "best.weights.h5"
    callbacks = {
        "swap": keras.callbacks.SwapEMAWeights(swap_on_epoch),
        "coco": callback(),
        "best": keras.callbacks.ModelCheckpoint(path, "val_AP", save_best_only=True, save_weights_only=True),
    }
    data, listed = replayed(SCENE, 13), [callbacks[name] for name in order.split()]
    history = model.fit(data, validation_data=data, epochs=3, verbose=0, callbacks=listed).history
    assert_figures(history["val_AP"], ap_at(-4, 0, 6))
    assert_figures(history["val_compiled"], history["val_AP"])
    assert_figures(history["compiled"], ap_at(-12, -4, 4))  # training went on from the raw weights
    model.load_weights(path)
    assert model.shift.numpy() == (0 if swap_on_epoch else 4)


def test_a_callback_that_changes_the_weights_keeps_its_turn(tmp_path):
    model = drifting(0)

    class Rewind(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            logs["rewound"] = logs["loss"] + 1
            model.shift.assign(0)

    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.weights.h5", save_weights_only=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "{val_AP:.3f}.weights.h5", save_weights_only=True),
        Rewind(),
        callback(),
    ]
    history = model.fit(replayed(SCENE, 13), epochs=2, verbose=0, callbacks=callbacks).history
    assert_figures(history["val_AP"], ap_at(0, 0))
    assert history["rewound"] == [1, 1]
    with open(tmp_path / "log.csv") as log:
        assert_figures([float(row["val_AP"]) for row in csv.DictReader(log)], ap_at(0, 0))
    assert (tmp_path / f"{expected()['AP']:.3f}.weights.h5").exists()
    model.load_weights(tmp_path / "last.weights.h5")
    assert model.shift.numpy() == 8  # this one reads no key of the callback's, and so stayed ahead of `Rewind`


@pytest.mark.parametrize(
    "read",
    [
        lambda logs: logs["val_AP"],
        lambda logs: logs.get("val_AP"),
        lambda logs: {**logs}["val_AP"],
        lambda logs: json.loads(json.dumps(logs))["val_AP"],
        lambda logs: dict(logs.copy().items())["val_AP"] if "val_AP" in logs else None,
    ],
)
def test_a_callback_of_the_users_that_stands_before_gets_the_keys(read):
    values, first, second = [], callback(), callback(name="second")
    passes = []
    first.evaluate = lambda evaluate=first.evaluate: passes.append(1) or evaluate()
    reader = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: values.append(read(logs)))
    history = drifting(-8).fit(replayed(SCENE, 13), epochs=2, verbose=0, callbacks=[reader, first, second]).history
    for each in (values, history["val_AP"], history["val_second_AP"]):
        assert_figures(each, ap_at(0, 8))
    assert len(passes) == 2


def test_two_callbacks_need_names():
    model = drifting(0)
    with pytest.raises(ValueError, match=r"Two callbacks would both log `val_AP`.*`name`"):
        model.fit(replayed(SCENE), verbose=0, callbacks=[callback(), callback()])
    assert model.shift.numpy() == 0


def test_a_callback_and_a_compiled_metric_need_names_only_if_both_validate():
    model, data = compiled(Replay(), coco_metrics()), replayed(SCENE, 13)
    with pytest.raises(ValueError, match=r"The callback and the metric 'AP' would both log `val_AP`"):
        model.fit(data, validation_data=data, verbose=0, callbacks=[callback()])
    assert int(model.optimizer.iterations) == 0
    history = model.fit(data, verbose=0, callbacks=[callback()]).history
    assert_figures([*history["AP"], *history["val_AP"]], ap_at(0, 0))


def two_outputs(good, poor):
    rows = keras.Input((None, 6))
    moved = rows + np.float32([8, 0, 0, 0, 0, 0])
    model = keras.Model(
        rows, {"good": keras.layers.Identity(name="good")(rows), "poor": keras.layers.Identity(name="poor")(moved)}
    )
    model.compile(loss={"good": no_loss, "poor": no_loss}, metrics={"good": [good], "poor": [poor]})
    y_true, y_pred = SCENE.packed(dtype=np.float32)
    return model.evaluate(y_pred, {"good": y_true, "poor": y_true}, verbose=0, return_dict=True)


def test_the_metrics_of_two_outputs_need_names():
    shared = coco_metrics(name="shared")
    for pair in [(coco_metrics(), coco_metrics()), (shared, shared)]:
        with pytest.raises(ValueError, match=r"would both log `(shared_)?AP`.*`name`"):
            two_outputs(*pair)
    logs = two_outputs(coco_metrics(name="good"), coco_metrics(name="poor"))
    assert_figures([logs["good_AP"], logs["poor_AP"]], ap_at(0, 8))


def test_a_single_metric_named_like_a_key():
    model = Replay()
    model.compile(loss=no_loss, metrics=[coco_metrics(), kcm.COCORecall(CLASS_IDS, "xywh", name="AR100")])
    with pytest.raises(ValueError, match="would both log `AR100`"):
        model.evaluate(replayed(SCENE), verbose=0)
