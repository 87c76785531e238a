"""`ScoredModel`, and `decode`: whole dicts in, cheap steps, exact final logs, and saving."""

import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, expected, figures_in, no_loss, replayed
from tests.metrics.test_callers import BATCH_SIZE, LARGE, Meddler, WrapsTheSteps, assert_lags, exact
from tests.reference import CLASS_IDS, assert_figures


def with_dict_labels(scene, batch_size):
    """Without image ids, and in float32, which holds the scenes exactly."""
    y_true = {key: np.float32(value) for key, value in scene.dicts()[0].items() if key != "image_id"}
    return tf.data.Dataset.from_tensor_slices((scene.packed(dtype=np.float32)[1], y_true)).batch(batch_size)


def as_heads(rows):
    return {"corners": rows[..., :4], "rest": rows[..., 4:]}


@keras.saving.register_keras_serializable("tests")
def from_heads(heads):
    return {"boxes": heads["corners"], "labels": heads["rest"][..., 0], "scores": heads["rest"][..., 1]}


@keras.saving.register_keras_serializable("tests")
class FromHeads(keras.layers.Layer):
    def call(self, heads):
        return from_heads(heads)


@keras.saving.register_keras_serializable("tests")
class Heads(kcm.ScoredModel):
    def build(self, _):
        self.unused = self.add_weight(shape=(), initializer="zeros")

    def call(self, rows):
        return as_heads(rows)

    def compute_loss(self, *_, **__):
        return 0 * self.unused


STEPS = {
    "adds a key": (lambda model, logs: logs | {"extra": 1.0}, {"AP": "AP", "AR1": "AR1"}),
    "drops and renames": (lambda model, logs: {"mAP": logs["AP"]}, {"mAP": "AP"}),
    "nests": (lambda model, logs: {each.name: each.result() for each in model.metrics} | {"x": 1}, {"AR1": "AR1"}),
}


def with_step(change):
    class Custom(Heads):
        def train_step(self, data):
            return change(self, super().train_step(data))

        def test_step(self, data):
            return change(self, super().test_step(data))

    model = Custom()
    model.compile("sgd", metrics=[coco_metrics(decode=from_heads)])
    return model


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.filterwarnings("error:.*exactly on every step")
def test_steps_of_the_users_stay_cheap_and_end_exact(step):
    change, keys = STEPS[step]
    data, meddler = with_dict_labels(LARGE, BATCH_SIZE), Meddler()
    history = with_step(change).fit(data, validation_data=data, verbose=0, callbacks=[meddler]).history
    assert_lags({"AP": meddler.last.get("AP", meddler.last.get("mAP"))})
    for key, figure in keys.items():
        assert_figures([*history[key], *history[f"val_{key}"]], [exact()[figure]] * 2)


def test_a_value_that_a_step_computes_with_is_exact():
    model = with_step(lambda _, logs: logs | {"percent": 100 * logs["AP"]})
    with pytest.warns(UserWarning, match="exactly on every step"):
        logs = model.evaluate(with_dict_labels(LARGE, BATCH_SIZE), verbose=0, return_dict=True)
    assert_figures([logs["percent"] / 100, logs["AP"]], [exact()["AP"]] * 2)


def test_a_plain_model_that_pays_for_exact_steps_is_told_once():
    model, data = compiled(WrapsTheSteps(), coco_metrics()), replayed(SCENE)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(data, validation_data=data, epochs=2, verbose=0)
    assert sum("kcm.ScoredModel" in str(warning.message) for warning in caught) == 1


def test_weights_other_metrics_and_monitors():
    model, (rows, y_true) = Heads(), next(iter(with_dict_labels(SCENE.copies(2), 99)))
    recall = kcm.COCORecall(CLASS_IDS, "xywh", name="recall", decode=from_heads)
    model.compile("sgd", metrics=[recall], weighted_metrics=[coco_metrics(decode=from_heads)])
    data = tf.data.Dataset.from_tensors((rows, y_true, np.float32(np.arange(len(rows)) < len(SCENE))))
    stop = keras.callbacks.EarlyStopping("val_AP50")
    history = model.fit(data, validation_data=data, epochs=5, verbose=0, callbacks=[stop]).history
    assert_figures(history["val_AP"] + history["recall"], [expected()["AP"]] * 2 + [expected()["AR100"]] * 2)

    model.compile("sgd", metrics=[recall])
    assert sorted(model.evaluate(data, verbose=0, return_dict=True)) == ["loss", "recall"]
    with pytest.raises(ValueError, match="would both log `AP`"):
        model.compile("sgd", metrics=[coco_metrics(), coco_metrics()])


@keras.saving.register_keras_serializable("tests")
class FunctionalSubclass(kcm.ScoredModel):
    pass


def functional(kind=kcm.ScoredModel):
    rows = keras.Input([None, 6])
    return kind(rows, as_heads(rows))


def evaluated(model):
    y_true, y_pred = SCENE.packed(dtype=np.float32)
    model.compute_loss = lambda *_, **__: tf.constant(0.0)
    return model.evaluate(y_pred, y_true, verbose=0, return_dict=True)


@pytest.mark.parametrize(
    ("build", "decode"),
    [(functional, from_heads), (functools.partial(functional, FunctionalSubclass), FromHeads()), (Heads, from_heads)],
)
def test_saving_keeps_the_class_the_metrics_and_decode(build, decode, tmp_path):
    model = build()
    model(np.zeros([1, 1, 6], "f"))
    model.compile("sgd", metrics=[coco_metrics(decode=decode)])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded) is type(model) and isinstance(loaded, kcm.ScoredModel)
    assert_figures(figures_in(evaluated(loaded)), expected())
    assert not issubclass(Heads, keras.Function)  # functional use of the class has left its other subclasses alone


def unregistered(heads):
    return from_heads(heads)


@pytest.mark.parametrize(
    "decode",
    [unregistered, functools.partial(from_heads), (lambda kept: lambda heads: kept and from_heads(heads))(object())],
)
def test_a_decode_that_cannot_be_saved_costs_no_checkpoint(decode, tmp_path):
    model = functional()
    model.compile("sgd", metrics=[coco_metrics(decode=decode)])
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"loaded without its `decode`.*register_keras_serializable"):
        evaluated(keras.saving.load_model(tmp_path / "model.keras"))


def test_in_a_plain_model_the_loss_gets_the_heads_and_the_metric_boxes():
    model = compiled(Replay(), coco_metrics(decode=lambda rows: rows[..., ::-1]))
    data = replayed(SCENE).map(lambda rows, y_true: (rows[..., ::-1], y_true))
    assert_figures(figures_in(model.evaluate(data, verbose=0, return_dict=True)), expected())


def test_a_decode_that_xla_cannot_compile():
    def decode(rows):
        return tf.image.combined_non_max_suppression(rows[:, :, None, :4], rows[..., 5:], 5, 5)

    model = Replay()
    model.compile(loss=no_loss, metrics=[coco_metrics(decode=decode)], jit_compile=True)
    with pytest.raises(ValueError, match=r"XLA cannot compile `decode`.*jit_compile=False.*CombinedNonMaxSuppression"):
        model.evaluate(replayed(SCENE), verbose=0)
