"""What holds for every public metric. A new one must be entered in `REGISTRY`."""

import doctest
import gc
import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.metrics import coco
from tests.metrics.helpers import SCENE, WIDTHS, expected, state_of
from tests.reference import CLASS_IDS, assert_figures, mean_of_scored, pycocotools_scores, random_scene

# Each metric, with the figure of pycocotools' summary that it gives by default.
REGISTRY = {kcm.COCORecall: "AR100", kcm.COCOMeanAveragePrecision: "AP", kcm.COCOMetrics: None}


@pytest.fixture(params=REGISTRY)
def kind(request):
    return request.param


@pytest.fixture
def metric(kind):
    return kind(CLASS_IDS, "xywh")


def assert_scored(metric, summary=None):
    summary, key = summary or expected(), REGISTRY[type(metric)]
    assert_figures(metric.result(), summary[key] if key else summary)


def test_every_public_metric_is_registered():
    public = [value for name, value in vars(kcm).items() if isinstance(value, type) and not name.startswith("_")]
    assert {kind for kind in public if issubclass(kind, keras.metrics.Metric)} == set(REGISTRY)


def test_docstring_examples():
    outcome = doctest.testmod(coco)
    assert outcome.failed == 0
    assert outcome.attempted >= len(REGISTRY)


def test_starts_and_resets_to_nothing(metric):
    nothing = dict.fromkeys(expected(), -1)
    assert_scored(metric, nothing)
    metric.update_state(*random_scene(1, images=30).packed())
    metric.reset_state()
    assert_scored(metric, nothing)
    metric.update_state(*SCENE.packed())
    assert_scored(metric)
    assert {value.dtype for value in tf.nest.flatten(metric.result())} == {tf.float64}


@pytest.mark.parametrize("size", [1, 4])
def test_batch_size_and_reading_on_the_way_change_nothing(metric, size):
    for batch in SCENE.batches(size):
        metric(*batch.packed())
    assert_scored(metric)


def test_padding_can_stand_anywhere_and_hold_anything(metric):
    for gap, batch in enumerate(SCENE.batches(5), 1):
        padding = [np.nan, np.inf, 3, 4, -gap, np.nan, np.nan]
        sides = [np.insert(side, [0, 1, 1] * gap, padding[: side.shape[2]], axis=1) for side in batch.packed()]
        metric.update_state(*sides)
    assert_scored(metric)


@pytest.mark.parametrize("form", ["packed", "dicts"])
def test_rows_of_zeros_are_padding(kind, form):
    metric, sides = kind(CLASS_IDS, "xywh"), getattr(SCENE, form)(WIDTHS)
    for side in sides:
        labels = side[..., 4] if form == "packed" else side["labels"]
        labels[labels < 0] = 0
    metric.update_state(*sides)
    assert_scored(metric)


def test_results_come_in_the_dtype_asked_for(kind):
    metric = kind(CLASS_IDS, "xywh", dtype="float32")
    result, key = metric(*SCENE.packed()), REGISTRY[kind]
    assert metric.dtype == "float32"
    assert (result if key else result["AP"]).numpy() == np.float32(expected()[key or "AP"])
    assert {value.dtype for value in tf.nest.flatten([result, metric.result_per_class()])} == {tf.float32}


def test_the_stateless_methods_refuse_and_leave_the_state_alone(metric):
    metric.update_state(*SCENE.packed())
    holder = keras.metrics.Metric()
    holder.reset_state = metric.reset_state  # as a metric of the user's that contains this one
    for call in (
        metric.stateless_reset_state,
        lambda: metric.stateless_update_state(metric.variables, *SCENE.packed()),
        lambda: metric.stateless_result(metric.variables),
        holder.stateless_reset_state,
    ):
        with pytest.raises(NotImplementedError, match="no stateless form"):
            call()
    assert_scored(metric)


def test_every_option_is_in_the_signature(metric):
    assert set(inspect.signature(type(metric)).parameters) == set(metric.get_config())


def test_batches_without_images_or_rows(metric):
    metric.update_state(np.zeros([0, 3, 7]), np.zeros([0, 5, 6]))
    metric.update_state(np.zeros([1, 0, 7]), np.zeros([1, 0, 6]))
    metric.update_state(np.full([2, 3, 7], -1.0), np.full([2, 3, 6], -1.0))
    metric.update_state(SCENE.packed()[0], np.zeros([len(SCENE), 0, 6]))
    assert_scored(metric, dict.fromkeys(expected(), 0))


def test_with_image_ids_order_changes_nothing(metric):
    for batch in SCENE[np.random.default_rng(0).permutation(len(SCENE))].batches(4):
        metric.update_state(*batch.dicts())
    assert_scored(metric)


def test_images_of_weight_0_are_left_out(metric):
    y_true, y_pred = (side[[5, *range(len(SCENE)), 0]] for side in SCENE.packed())
    y_true[0] = np.nan
    metric.update_state(y_true, y_pred, sample_weight=[0, *[1] * len(SCENE), 0])
    assert_scored(metric)


def test_merged_and_saved_shards(kind, metric, tmp_path):
    shards = [kind(CLASS_IDS, "xywh") for _ in range(4)]
    for start, shard in enumerate(shards[:3]):
        shard.update_state(*SCENE[start::3].dicts())
    shards[1].save_state(tmp_path / "shard")
    metric.merge_state([shards[2], shards[3], shards[0]])
    metric.load_state(tmp_path / "shard")
    assert_scored(metric)
    assert_scored(shards[2], pycocotools_scores(SCENE[2::3]).summary)

    before = state_of(metric)
    for count_again in (lambda: metric.merge_state([shards[0]]), lambda: metric.load_state(tmp_path / "shard")):
        with pytest.raises(ValueError, match="counted twice"):
            count_again()
    assert state_of(metric) == before


def test_without_image_ids_shards_follow_each_other(kind, metric):
    other = kind(CLASS_IDS, "xywh")
    metric.update_state(*SCENE[:4].packed())
    other.update_state(*SCENE[4:9].packed())
    metric.merge_state([other])
    metric.update_state(*SCENE[9:].packed())
    assert_scored(metric)


@pytest.mark.parametrize(
    ("argument", "column", "value", "message"),
    [
        (0, 4, 90, "`y_true` has labels that are not in `class_ids`.* 90$"),
        (1, 4, 2, "`y_pred` has labels that are not in `class_ids`.* 2$"),
        (1, 4, 3.5, "`y_pred` has labels .* 3.5$"),
        (0, 4, np.nan, "`y_true` has labels .*nan$"),
        (0, 2, np.nan, "`y_true` must be finite.* labels 0$"),
        (0, 6, np.inf, "`y_true` must be finite.* labels 0$"),
    ],
)
def test_a_refused_batch_leaves_the_state_as_it_was(metric, argument, column, value, message):
    metric.update_state(*SCENE.packed())
    before, sides = state_of(metric), SCENE.packed()
    sides[argument][1, 0, 4] = 0
    sides[argument][1, 0, column] = value
    with pytest.raises(ValueError, match=message):
        metric.update_state(*sides)
    assert state_of(metric) == before


def test_weights_other_than_0_and_1_are_refused(metric):
    with pytest.raises(ValueError, match=r"`sample_weight` must be 0 or 1.* 0\.5$"):
        metric.update_state(*SCENE[:2].packed(), sample_weight=[1, 0.5])


def test_per_class(metric):
    metric.update_state(*SCENE.packed())
    reference, actual = pycocotools_scores(SCENE), metric.result_per_class()
    key = REGISTRY[type(metric)]
    for name, values in {"AP": reference.precision, "AR100": reference.recall}.items():
        if key in (None, name):
            per_class = [mean_of_scored(values[..., label, 0, -1]) for label in range(len(CLASS_IDS))]
            assert_figures(actual if key else actual[name], per_class)


def test_config_survives_json(kind):
    options = {
        "name": "mine",
        "iou_type": "keypoints",
        "sigmas": [0.1, 0.2],
        "iou_thresholds": [0.3, 0.1],
        "ignore_other_classes": True,
        "image_size": [48, 64],
        "mask_threshold": 0.25,
        "categories_per_step": 2,
        "capacity": 99,
        "dtype": "float32",
    }
    metric = kind(np.array([5, 2]), "rel_xyxy", max_detections=7, **options)
    copy = keras.metrics.deserialize(json.loads(json.dumps(keras.metrics.serialize(metric))))
    assert type(copy) is kind
    assert copy.get_config() == metric.get_config()
    assert options.items() <= copy.get_config().items()


def test_new_sizes_cause_no_trace(metric, monkeypatch):
    metric(*SCENE[:1].packed())
    monkeypatch.setattr(tf.Graph, "__init__", lambda *_: pytest.fail("a new graph was traced"))
    for extra, batch in enumerate([SCENE[1:3], SCENE[3:6], SCENE[6:]]):
        metric(*batch.packed([width + extra for width in WIDTHS]))
    assert_scored(metric)


def test_a_metric_outlives_the_one_that_was_traced_first():
    for _ in range(2):
        gc.collect()
        metric = kcm.COCORecall(CLASS_IDS, "xywh", mask_threshold=0.125)  # no other test has made this trace
        tf.function(metric.update_state)(*SCENE.packed())
        assert_scored(metric)
        del metric


def test_the_graph_loops_over_categories_in_stock_ops(kind):
    def ops(classes):
        metric = kind(range(classes), "xywh")
        specs = [tf.TensorSpec([None, None, width], tf.float64) for width in (7, 6)]
        graph = tf.function(lambda *sides: metric(*sides)).get_concrete_function(*specs).graph.as_graph_def()
        return [node.op for node in graph.node] + [node.op for body in graph.library.function for node in body.node_def]

    few = ops(2)
    assert len(few) == len(ops(10_000))
    assert any(op.endswith("While") for op in few)
    assert not any("PyFunc" in op for op in few)
