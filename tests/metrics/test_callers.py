"""Every number that a caller can keep is exact, also beyond the size at which the progress bar's value may lag."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_coco_metrics.metrics import keras_internals
from tests.metrics.helpers import Replay, ReplayDicts, coco_metrics, compiled, figures_in, replayed, run_recipe
from tests.reference import assert_figures, pycocotools_scores, random_scene

LARGE = random_scene(0, images=160, detections=200, scores=np.arange(64))
BATCH_SIZE = 20


@functools.cache
def exact(images=None):
    return pycocotools_scores(LARGE[:images]).summary


@pytest.fixture(scope="module")
def data():
    assert len(LARGE[:-BATCH_SIZE].detections) > 10_000
    return replayed(LARGE, BATCH_SIZE, widths=(None, None))


def assert_lags(figures, tolerance=1e-12):
    """Equal to the figures of the last batch that ended within 10,000 detections."""
    images = max(end for end in range(0, len(LARGE), BATCH_SIZE) if len(LARGE[:end].detections) <= 10_000)
    assert float(figures["AP"]) == pytest.approx(exact(images)["AP"], abs=tolerance, rel=0)


class Meddler(keras.callbacks.Callback):
    """Keeps the last batch's logs, and adds a key to them, as logging callbacks do."""

    def on_train_batch_end(self, batch, logs=None):
        self.last = dict(logs)
        logs["step"] = batch

    on_test_batch_end = on_train_batch_end


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_only_the_stock_steps_own_value_lags(data, run_eagerly):
    model, meddler = compiled(Replay(), coco_metrics(), run_eagerly=run_eagerly), Meddler()
    history = model.fit(data, validation_data=data, verbose=0, callbacks=[meddler]).history
    assert_lags(meddler.last, 1e-7 if run_eagerly else 1e-12)  # Keras 3.11 rounds an eager step's logs to float32
    for prefix in ("", "val_"):
        assert_figures(figures_in({key: values[0] for key, values in history.items()}, prefix), exact())
    assert_figures(figures_in(model.evaluate(data, verbose=0, return_dict=True, callbacks=[meddler])), exact())

    for on_batch in (model.train_on_batch, model.test_on_batch):
        model.reset_metrics()
        assert_figures(figures_in(on_batch(*LARGE.packed(dtype=np.float32)[::-1], return_dict=True)), exact())


class WrapsTheSteps(Replay):
    def train_step(self, data):
        return super().train_step(data) | {"extra": 0.0}

    def test_step(self, data):
        return super().test_step(data) | {"extra": 0.0}


class WrapsComputeMetrics(Replay):
    def compute_metrics(self, *arguments, **options):
        return super().compute_metrics(*arguments, **options) | {"extra": 0.0}


def test_a_step_that_wraps_the_stock_one(data):
    history = compiled(WrapsTheSteps(), coco_metrics()).fit(data, validation_data=data, verbose=0).history
    assert_figures([*history["AP"], *history["val_AP"]], [exact()["AP"]] * 2)
    logs = compiled(WrapsComputeMetrics(), coco_metrics()).evaluate(data, verbose=0, return_dict=True)
    assert_figures(figures_in(logs), exact())


def test_the_stock_step_in_the_users_own_loop(data):
    step = tf.function(compiled(Replay(), coco_metrics()).test_step)
    logs = [step(batch) for batch in data][-1]
    assert_figures(logs["AP"] if "AP50" not in logs else figures_in(logs), exact())  # some versions of Keras nest them


@pytest.mark.parametrize("recipe", ["Custom steps", "Dict outputs"])
def test_the_manuals_recipes(data, recipe):
    def losses(y_true, y_pred):
        return 0 * tf.reduce_sum(y_pred, list(range(1, y_pred.shape.rank)))

    rows = keras.Input([None, 6])
    outputs = {"boxes": rows[..., :4], "labels": rows[..., 4], "confidence": rows[..., 5]}
    names = {"images": rows, "outputs": outputs, "losses": {"boxes": losses}, "Network": ReplayDicts}
    model = run_recipe(recipe, detection_loss=lambda *_: tf.constant(0.0), **names)["model"]
    model.compute_loss = lambda *_, **__: tf.constant(0.0)
    for _ in range(2):
        assert_figures(figures_in(model.evaluate(data, verbose=0, return_dict=True)), exact())


@pytest.mark.parametrize("broken", ["_get_metrics_result_or_logs", "evaluate"])
def test_on_a_keras_that_may_keep_the_last_steps_logs_every_step_is_exact(data, broken, monkeypatch):
    original = getattr(keras.Model, broken)
    hidden = (lambda self, logs: logs) if broken.startswith("_") else lambda *given, **named: original(*given, **named)
    monkeypatch.setattr(keras.Model, broken, hidden, raising=False)
    monkeypatch.setattr(keras_internals, "refreshes_final_logs", keras_internals.refreshes_final_logs.__wrapped__)
    meddler = Meddler()
    logs = compiled(Replay(), coco_metrics()).evaluate(data, verbose=0, return_dict=True, callbacks=[meddler])
    for each in (logs, meddler.last):
        assert_figures(figures_in(each), exact())


def test_on_a_keras_whose_single_batches_add_up_those_are_exact(data, monkeypatch):
    monkeypatch.setattr(keras_internals, "resets_for_single_batches", lambda: False)
    model, meddler = compiled(Replay(), coco_metrics()), Meddler()
    model.evaluate(data, verbose=0, callbacks=[meddler])
    assert_lags(meddler.last)
    model.reset_metrics()
    model.reset_metrics = lambda: None
    assert_figures(figures_in([model.test_on_batch(*batch, return_dict=True) for batch in data][-1]), exact())


def test_result_and_running_result_in_a_function_and_eagerly(data):
    metric = coco_metrics()

    @tf.function
    def step(y_pred, y_true):
        metric.update_state(y_true, y_pred)
        return metric.running_result(), metric.result()

    running, result = [step(*batch) for batch in data][-1]
    assert_lags(running)
    assert_lags(metric.running_result())
    assert_figures(result, exact())
    assert_figures(metric.result(), exact())

    for y_pred, y_true in data.repeat(2):
        metric.update_state(y_true, y_pred)
    assert_figures(metric.running_result()["AP"], metric.result()["AP"])  # renewed, as the log has grown fourfold
