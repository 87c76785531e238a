"""Compiled steps. Compiling is slow, so the tests share functions and shapes."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.metrics import capacity
from tests.metrics.helpers import (
    SCENE,
    Replay,
    ReplayDicts,
    coco_metrics,
    compiled,
    expected,
    figures_in,
    replayed,
    run_python,
    run_recipe,
)
from tests.metrics.test_callers import LARGE, exact
from tests.reference import CLASS_IDS, Scene, assert_figures, assert_report, pycocotools_scores, random_scene
from tests.reporting.scenes import loop_confusion

CAPACITY, IMAGES, ROOMY = 3000, 4, (64, 160)
THRESHOLDS = np.linspace(0.5, 0.95, 10)


@pytest.fixture(scope="module")
def shared():
    metric = coco_metrics(capacity=CAPACITY, confusion=True)

    @tf.function(jit_compile=True)
    def step(y_true, y_pred, weight):
        metric.update_state(y_true, y_pred, weight)
        return metric.result()

    return metric, step


@pytest.fixture
def metric(shared):
    shared[0].reset_state()
    return shared[0]


@pytest.fixture
def feed(shared, metric):
    """Scores a scene in compiled steps of one shape, filling the last with images of weight 0."""

    def run(scene, change=lambda y_true, y_pred: None):
        for batch in scene.batches(IMAGES):
            rows = np.arange(IMAGES)
            sides = [{key: value[rows % len(batch)] for key, value in side.items()} for side in batch.dicts(ROOMY)]
            change(*sides)
            result = shared[1](*sides, rows < len(batch))
        return result

    return run


@pytest.mark.parametrize("seed", range(3))
def test_scenes_in_any_order(metric, feed, seed):
    scene = random_scene(seed, images=14, detections=160, scores=[-1e300, -1, 0, 0.5, 0.5 + 2**-52, 1e300])
    reference = pycocotools_scores(scene)
    assert_figures(feed(scene[::-1]), reference.summary)
    assert_report(metric.report(), reference)
    confusion = loop_confusion(scene.files(), -1, scene.image_ids, scene.class_ids)
    np.testing.assert_array_equal(metric.report().confusion_matrix(-1).matrix, confusion)


def test_more_candidate_pairs_than_the_work_buffer(feed):
    scene, rng = random_scene(0, images=4, class_ids=[0, 3], objects=64, detections=160), np.random.default_rng(0)
    for record in scene.objects + scene.detections:
        record["bbox"] = [*rng.integers(0, 6, 2), *rng.integers(30, 36, 2)]  # every two overlap by more than 0.5
    found, truth = (
        [(record["image_id"], record["category_id"]) for record in side] for side in (scene.detections, scene.objects)
    )
    assert max(found.count(group) * truth.count(group) for group in truth) > 1024
    assert_figures(
        feed(scene), pycocotools_scores(Scene(scene.image_ids, CLASS_IDS, scene.objects, scene.detections)).summary
    )


def test_ious_on_thresholds_round_as_in_pycocotools(feed):
    """Each IoU is a threshold up to rounding, so a fused multiply-add would move some across."""
    rng, objects, detections = np.random.default_rng(0), [], []
    for index in range(1200):
        x, y, width, height = np.round(rng.uniform(20, 90, 4), 2) + np.array([index % 50 * 200, 0, 0, 0])
        place = {"image_id": index // 50, "category_id": 0}
        objects.append(place | {"bbox": [x, y, width, height], "area": 100, "iscrowd": 0})
        detections.append(place | {"bbox": [x, y, width, height * rng.choice(THRESHOLDS)], "score": rng.random()})
    scene = Scene(list(range(24)), CLASS_IDS, objects, detections)
    assert_figures(feed(scene), pycocotools_scores(scene).summary)


def test_beyond_capacity_there_is_no_figure(metric, feed):
    scene = random_scene(0, images=72, detections=100)
    assert np.isnan(list(feed(scene).values())).all()
    with pytest.raises(ValueError, match=f"`capacity` of at least {len(scene.detections)}"):
        metric.result()
    metric.reset_state()
    assert_figures(feed(SCENE), expected())


@pytest.mark.parametrize(
    ("side", "key", "value", "message"),
    [
        (0, "labels", 90, "`y_true` has labels.* 90"),
        (1, "labels", 2, "`y_pred` has labels.* 2"),
        (0, "boxes", np.nan, "finite"),
    ],
)
def test_a_fault_stays_until_reset(metric, feed, side, key, value, message, tmp_path):
    feed(SCENE[:4], lambda *sides: sides[side][key].fill(value))
    assert np.isnan(list(feed(SCENE[4:]).values())).all()
    readers = (metric.result, metric.report, lambda: metric.save_state(tmp_path / "state"))
    for read in (*readers, lambda: coco_metrics(confusion=True).merge_state([metric])):
        with pytest.raises(ValueError, match=message):
            read()


def test_non_finite_detections_are_false_positives(metric, feed):
    assert feed(SCENE, lambda _, y_pred: y_pred["boxes"].fill(np.nan))["AP"] == 0
    with pytest.warns(RuntimeWarning, match=f"{len(SCENE.detections)} of the detections"):
        assert metric.result()["AR100"] == 0


def test_repeats_count_once(metric, feed):
    feed(SCENE[:2])
    metric.update_state(*SCENE[1:5].dicts())
    feed(SCENE[3:])
    assert_figures(feed(SCENE[::-1]), expected())
    twice = [{key: value[[0, 1, 0, 1]] for key, value in side.items()} for side in SCENE.dicts(ROOMY)]
    metric.reset_state()
    feed(SCENE[:4], lambda *sides: [side.update(new) for side, new in zip(sides, twice, strict=True)])
    assert metric.report().image_ids == SCENE.image_ids[:2]


def test_the_cap_is_noted(metric, feed):
    record = {"image_id": 1, "category_id": 0, "bbox": [0, 0, 9, 9]}
    feed(Scene([1], CLASS_IDS, [record | {"area": 81, "iscrowd": 0}], [record | {"score": 1}] * 130))
    with pytest.warns(RuntimeWarning, match="left out 30 of the detections"):
        metric.result()


def test_ragged_input_names_both_remedies():
    step = tf.function(coco_metrics().update_state, jit_compile=True)
    with pytest.raises(ValueError, match=r"`y_true` is ragged.*pad it.*`jit_compile=False`"):
        step(tf.ragged.constant([[[0.0, 0, 9, 9, 0]], []], ragged_rank=1), tf.zeros([2, 1, 6]))


def test_a_batch_beyond_the_running_value_and_the_capacity_is_exact():
    model = compiled(Replay(), coco_metrics(capacity=CAPACITY), jit_compile=True)
    scene = SCENE.copies(200)
    assert len(scene.detections) > 2**15
    logs = model.test_on_batch(
        *(np.tile(side, [200, 1, 1]) for side in SCENE.packed(dtype="f")[::-1]), return_dict=True
    )
    assert_figures(figures_in(logs), pycocotools_scores(scene).summary)


def test_running_out_of_room_costs_no_epoch_and_no_checkpoint(tmp_path):
    model = compiled(
        Replay(), kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", name="AP", capacity=400), jit_compile=True
    )
    train, validation = (replayed(SCENE, 13).repeat(copies) for copies in (3, 6))
    with pytest.raises(ValueError, match="`capacity` of at least"):
        model.evaluate(train, verbose=0)

    best = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", "val_AP", 0, True, True)
    with pytest.warns(RuntimeWarning, match="results are NaN, and the next will have the room") as caught:
        history = model.fit(train, validation_data=validation, epochs=3, verbose=0, callbacks=[best]).history
    assert sum(warning.category is RuntimeWarning for warning in caught) == 2
    for key, copies in (("AP", 3), ("val_AP", 6)):
        assert np.isnan(history[key][0])
        assert_figures(history[key][1:], [pycocotools_scores(SCENE.copies(copies)).summary["AP"]] * 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.weights.h5", "2.weights.h5"]


@pytest.mark.parametrize("seed", range(3))
def test_the_capacity_that_the_error_asks_for_is_enough(seed):
    for lengths in (10 ** np.random.default_rng(seed).uniform(0, 8, (50, 3))).astype(np.int64):
        lengths[1:] = max(lengths[1:]), min(lengths[1:])
        assert (capacity.rooms_for(int(capacity.capacity_for(tf.constant(lengths)))) >= lengths).all()
        assert (capacity.rooms_after_overflow(lengths) >= lengths).all()
    assert (np.array(capacity.rooms_for(capacity.DEFAULT_CAPACITY)) >= [118_287, 118_287 * 100, 2 * 860_001]).all()


def test_compiled_and_plain_updates_and_merges_mix(metric, feed):
    other = coco_metrics(confusion=True)
    other.update_state(*SCENE[:3].dicts())
    feed(SCENE[3:6])
    metric.merge_state([other])
    metric.update_state(*SCENE[6:9].dicts())
    assert_figures(feed(SCENE[9:]), expected())


def test_fit_and_evaluate_with_default_arguments_compile_once_a_shape(tmp_path):
    dump = {"XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_module_re=one_step_on_data --xla_dump_hlo_as_text"}
    outcomes = json.loads(*run_python(["-m", "tests.metrics.programs", "compiled_fit"], environments=[dump]))
    assert_figures(outcomes["AP"], [expected()["AP"]] * 2)
    assert 200 * len(SCENE.detections) > 2**15
    assert_figures(figures_in(outcomes["many"]), pycocotools_scores(SCENE.copies(200)).summary)
    assert len(list(tmp_path.glob("*.before_optimizations.txt"))) == 3  # full and short in `fit`, and `evaluate`
    assert "`y_true` has labels that are not in `class_ids`" in outcomes["fault"]
    assert outcomes["room"] >= 12_000_000
    assert outcomes["bytes"] <= 200e6
    assert sum(variable.numpy().nbytes for variable in coco_metrics().variables) < 10**5


def test_a_custom_step():
    model = run_recipe("Custom steps", Network=ReplayDicts, detection_loss=lambda *_: tf.constant(0.0))["model"]
    model.jit_compile = True
    assert_figures(figures_in(model.evaluate(replayed(LARGE, 20, (None, None)), verbose=0, return_dict=True)), exact())


def test_recall_with_sizes_that_are_open_while_tracing_and_turn_out_empty():
    metric = kcm.COCORecall(CLASS_IDS, "xywh")
    specs = [tf.TensorSpec([None, None, width], tf.float64) for width in (7, 6)]
    step = tf.function(lambda *sides: metric(*sides), input_signature=specs, jit_compile=True)
    step(np.zeros([2, 0, 7]), np.zeros([2, 0, 6]))
    step(np.zeros([0, 2, 7]), np.zeros([0, 2, 6]))
    assert_figures(step(*SCENE.packed()), expected()["AR100"])
    assert sum(variable.numpy().nbytes for variable in metric.variables) < 10**5
