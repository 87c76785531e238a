"""Small batches wait before they are matched. Nothing that a caller can see may tell."""

import weakref

import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.tracing import SharedFunction
from keras_coco_metrics.metrics import queueing, screening
from keras_coco_metrics.metrics.inputs import standardize
from keras_coco_metrics.metrics.reading import read_batch
from tests.metrics.helpers import coco_metrics
from tests.reference import CLASS_IDS, assert_figures, pycocotools_scores, random_scene

# Few scores, so that ties make the order of the images matter.
SCENE = random_scene(3, images=60, scores=np.arange(4))
EXPECTED = pycocotools_scores(SCENE).summary


def in_graph(metric):
    specs = [tf.TensorSpec([None, None, side.shape[2]], side.dtype) for side in SCENE.packed()]
    return tf.function(metric.update_state, input_signature=specs)


@pytest.fixture
def matched(monkeypatch):
    """The number of images in each eager run of the matcher."""
    sizes, score = [], kcm.metrics.scorer._score

    def spy(update, store, batches):
        if tf.executing_eagerly():
            sizes.append(len(batches[0]["y_true"]))
        score(update, store, batches)

    monkeypatch.setattr(kcm.metrics.scorer, "_score", spy)
    return sizes


def test_small_batches_are_matched_together_and_within_the_bound(matched, monkeypatch):
    metric = coco_metrics()
    for batch in SCENE.batches(2):
        metric.update_state(*batch.packed())
    assert matched == []
    assert_figures(metric.result(), EXPECTED)
    assert matched == [60]

    image_bytes = sum(side.nbytes for side in SCENE[:1].packed((8, 30)))
    monkeypatch.setattr(queueing, "MOST_BYTES", 25 * image_bytes)
    metric.reset_state()
    for batch in SCENE.batches(2):
        metric.update_state(*batch.packed((8, 30)))
    assert_figures(metric.result(), EXPECTED)
    assert matched == [60, 24, 24, 12]


def test_any_mix_of_callers_forms_and_reads(monkeypatch):
    monkeypatch.setattr(queueing, "MOST_BYTES", 20_000)
    metric = coco_metrics()
    graph, result = in_graph(metric), tf.function(metric.result)
    updates = [
        lambda batch: metric.update_state(*batch.packed()),
        lambda batch: metric.update_state(*batch.packed(dtype=np.float32)),
        *[lambda batch: graph(*batch.packed())] * 6,
    ]
    for seed in range(4):
        random = np.random.default_rng(seed)
        metric.update_state(*SCENE[:3].packed())
        metric.reset_state()
        for number, batch in enumerate(SCENE.batches(seed + 1)):
            updates[0 if seed == 0 and number < 9 else random.integers(len(updates))](batch)
            assert sum(each.numpy().nbytes for each in metric.variables if each.shape.rank == 3) <= 20_000 or not seed
            if seed and random.random() < 0.1:
                result()
        assert_figures((result if seed % 2 else metric.result)(), EXPECTED)


def test_a_graph_that_was_traced_before_any_update_sees_all_images():
    metric = coco_metrics()
    result = tf.function(metric.result)
    assert result()["AP"] == -1
    graph = in_graph(metric)
    for number, batch in enumerate(SCENE.batches(5)):
        (graph if number % 3 else metric.update_state)(*batch.packed())
    assert_figures(result(), EXPECTED)


@pytest.mark.parametrize("caller", ["eager", "graph"])
def test_a_bad_batch_is_refused_at_once_and_costs_none_that_wait(caller):
    metric = coco_metrics()
    update = metric.update_state if caller == "eager" else in_graph(metric)
    for batch in SCENE.batches(4):
        y_true, y_pred = batch.packed((8, 30))
        update(y_true, y_pred)
        y_pred[0, 0, 4] = 999  # in the caller's own array, which the batch that waits must not share
        if batch.image_ids[0] in SCENE.image_ids[::20]:
            with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="999"):
                update(y_true, y_pred)
    assert_figures(metric.result(), EXPECTED)


def test_a_refusal_by_one_metric_costs_another_in_the_same_graph_no_image():
    """The error cancels the other's matching of the images that wait, at a moment that varies."""
    scene, metrics = SCENE.copies(4), [coco_metrics(name=name) for name in "ab"]
    step = tf.function(lambda *sides: [metric.update_state(*sides) for metric in metrics])
    batches, expected = [batch.dicts((8, 30)) for batch in scene.batches(4)], pycocotools_scores(scene).summary
    for _ in range(5):
        for metric in metrics:
            metric.reset_state()
        for number, (y_true, y_pred) in enumerate(batches):
            step(y_true, y_pred)
            if number in (25, 55):
                with pytest.raises(tf.errors.InvalidArgumentError, match="999"):
                    step(y_true | {"labels": y_true["labels"] * 0 + 999}, y_pred)
        for metric in metrics:
            assert_figures(list(map(float, metric.result().values())), list(expected.values()))


@pytest.mark.parametrize("is_scored", [False, True])
def test_ctrl_c_while_the_images_that_wait_are_scored(monkeypatch, is_scored):
    metric = coco_metrics()
    metric.update_state(*SCENE.packed())
    score = SharedFunction.__call__

    def interrupted(*arguments):
        if is_scored:
            score(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SharedFunction, "__call__", interrupted)
        metric.result()
    assert_figures(metric.result(), EXPECTED)


def test_a_graph_takes_a_batch_of_no_images_and_no_rows():
    metric, (y_true, y_pred) = coco_metrics(), SCENE.dicts()
    step = tf.function(metric.update_state)
    step(*({key: value[:0, :0] if value.ndim > 1 else value[:0] for key, value in s.items()} for s in (y_true, y_pred)))
    assert metric.result()["AP"] == -1


def test_the_state_goes_with_the_metric():
    metric = coco_metrics()
    metric.update_state(*SCENE.packed())
    scorer = weakref.ref(metric._scorer)
    del metric
    assert scorer() is None


def test_merges_files_and_reports_see_the_images_that_wait(tmp_path):
    first, second, third = (coco_metrics() for _ in range(3))
    for metric, part in zip((first, second, third), SCENE.batches(20), strict=True):
        for batch in part.batches(3):
            metric.update_state(*batch.packed())
    third.save_state(tmp_path / "state")
    first.merge_state([second])
    first.load_state(tmp_path / "state")
    assert_figures(first.report().summary, EXPECTED)


@pytest.mark.parametrize(
    ("class_ids", "options"), [(range(4), {}), (CLASS_IDS, {}), (CLASS_IDS, {"ignore_other_classes": True})]
)
@pytest.mark.parametrize("form", ["packed", "dicts"])
def test_the_screen_passes_no_batch_with_a_fault(class_ids, options, form):
    scorer = kcm.COCOMetrics(class_ids, "rel_xyxy", **options)._scorer
    random, ids, outcomes = np.random.default_rng(0), scorer.match_tables.class_ids, set()
    odd = [np.nan, np.inf, -np.inf, -1, 0, 0.5, 999, -0.5, 1e300, 1e-320, 2.0**53]

    @tf.function(autograph=False)
    def judge(inputs):
        checks = read_batch(inputs, scorer.reading, scorer.match_tables, DYNAMIC)[1]
        passed = screening.is_plainly_valid(inputs, scorer.reading, ids, screening.TENSORFLOW)
        return passed, tf.reduce_any([tf.reduce_any(check.bad) for check in checks])

    for trial in range(300):
        y_true = np.tile([0.1, 0.1, 0.5, 0.5, class_ids[1], 0, -1, 48, 64, 0.5, 7], (2, 1, 1))
        y_pred = np.tile([0.1, 0.1, 0.5, 0.5, class_ids[2], 0.9], (2, 2, 1))
        y_pred[1, 1], weight = 0, np.ones(2)
        if trial:
            spoilt = [y_true, y_true, y_pred, weight][random.integers(4)]
            spoilt.flat[random.integers(spoilt.size)] = random.choice(odd)
        if form == "dicts":
            rows = {"boxes": y_true[..., :4], "labels": y_true[..., 4], "is_crowd": y_true[..., 5]}
            y_true = rows | {"image_size": y_true[:, 0, 7:9], "scale": y_true[:, 0, 9], "image_id": y_true[:, 0, 10]}
            y_pred = {"boxes": y_pred[..., :4], "labels": y_pred[..., 4], "confidence": y_pred[..., 5]}
        inputs = standardize(y_true, y_pred, weight, scorer.settings)
        passed, faulty = map(bool, judge(inputs))
        arrays = {key: value.numpy() for key, value in inputs.items()}
        in_numpy = screening.is_plainly_valid(arrays, scorer.reading, ids.numpy(), screening.NUMPY)
        assert not ((passed or in_numpy) and faulty), inputs
        assert (passed and in_numpy) or trial
        outcomes.add((passed, faulty))
    assert {(True, False), (False, True)} <= outcomes
