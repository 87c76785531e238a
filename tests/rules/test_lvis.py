"""LVIS's rules, from files, tensors and datasets, against hotcoco's `LVISEval`."""

import dataclasses
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import chunks, warming
from tests.cli.running import command
from tests.core.scenes import mask_scene, without
from tests.formats.label_files import write_image
from tests.metrics.helpers import Replay, compiled, state_of
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.rules.references import LISTS, LVIS_CLASSES, LvisScene, hotcoco_lvis, lvis_scene

SCENE = lvis_scene(1, images=14)
A, B = [0, 0, 10, 10], [50, 50, 10, 10]


def lvis_metric(rules="lvis", **options):
    return kcm.COCOMetrics(LVIS_CLASSES, "xywh", rules=rules, **options)


def one_image(objects, detections, absent=(), not_exhaustive=()):
    """From boxes with their class, and then their score."""
    objects = [{"image_id": 1, "bbox": o[:4], "category_id": o[4], "area": o[2] * o[3], "iscrowd": 0} for o in objects]
    detections = [{"image_id": 1, "bbox": d[:4], "category_id": d[4], "score": d[5]} for d in detections]
    lists = dict(zip(LISTS, (list(absent), list(not_exhaustive)), strict=True))
    return LvisScene([1], LVIS_CLASSES, objects, detections, lists={1: lists})


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_real_annotations(shared_data, iou_type):
    folder = shared_data / "lvis-val100"
    expected = json.loads((folder / "expected.json").read_text())[iou_type]
    outcome = command("evaluate", folder / "gt.json", folder / "dt.json", "--iou-type", iou_type, "--json")
    outcome.assert_summary(list(expected.values()))
    assert (list(json.loads(outcome.out)["summary"]), json.loads(outcome.out)["rules"]) == (list(expected), "lvis")


@pytest.mark.parametrize("seed", range(3))
def test_files_agree_with_the_reference(seed, monkeypatch):
    monkeypatch.setattr(chunks, "BATCH_DETECTIONS", 200)
    monkeypatch.setattr(warming, "EAGER_BATCHES", 0)
    scene = lvis_scene(seed, scores=np.linspace(-1, 1, 9) if seed else np.linspace(0, 1, 999))
    assert_figures(kcm.evaluate(*scene.files()).summary, hotcoco_lvis(scene))
    assert_figures(kcm.evaluate(*scene.files(), max_detections=9).summary, hotcoco_lvis(scene, 9))
    fixed = kcm.evaluate(*scene.files(), rules="lvis_fixed", max_detections=15)
    assert_figures(fixed.summary, hotcoco_lvis(scene, 15, per="category_id"))


def test_masks_in_files_and_tensors():
    scene = lvis_scene(2, mask_scene)
    scene = without(
        dataclasses.replace(scene, detections=[d for d in scene.detections if len(d["segmentation"]["counts"]) > 6]),
        "bbox",
    )
    expected, metric = hotcoco_lvis(scene, iou_type="segm"), lvis_metric(iou_type="segm")
    assert_figures(kcm.evaluate(*scene.files(), "segm").summary, expected)
    assert_figures(metric(*scene.dicts()), expected)


def test_classes_that_are_not_chosen_still_share_the_cap():
    report = kcm.evaluate(*SCENE.files(), max_detections=6, category_ids=[0, 3, 6])
    assert_figures(report.summary, hotcoco_lvis(SCENE, 6, category_ids=[0, 3, 6]))


@pytest.mark.parametrize(
    ("scene", "counts"),
    [
        (one_image([[*A, 0]], [[*B, 2, 0.9], [*A, 0, 0.5]]), (1, 0, 0)),
        (one_image([[*A, 0]], [[*B, 2, 0.9], [*A, 0, 0.5]], absent=[2]), (1, 1, 0)),
        (one_image([[*A, 0]], [[*B, 0, 0.9], [*A, 0, 0.5], [*A, 0, 0.4]]), (1, 2, 0)),
        (one_image([[*A, 0]], [[*B, 0, 0.9], [*A, 0, 0.5], [*A, 0, 0.4]], not_exhaustive=[0]), (1, 0, 0)),
        (one_image([[*A, 0], [5, 5, 0, 9, 2]], [[5, 5, 0, 9, 0, 0.9], [*B, 2, 0.9], [*A, 0, 0.5]]), (1, 0, 0)),
    ],
    ids=["not checked", "absent", "exhaustive", "not exhaustive", "without area"],
)
def test_which_detections_are_judged(scene, counts):
    report = kcm.evaluate(*scene.files())
    found, outcomes = report.counts(score=0), [row["outcome"] for row in report.matches()]
    assert (found.true_positives, found.false_positives, found.misses) == counts
    assert tuple(map(outcomes.count, ["true_positive", "false_positive", "missed"])) == counts


def test_the_report_of_fixed_ap_counts_only_what_is_within_the_cap():
    scene = one_image([[*A, 0], [*B, 0]], [[*A, 0, 0.9], [*A, 0, 0.8], [*B, 0, 0.7], [*A, 0, 0.6]])
    report = kcm.evaluate(*scene.files(), rules="lvis_fixed", max_detections=2)
    counts = report.counts(score=0)
    assert [(row["outcome"], row["object_id"]) for row in report.matches()] == [
        *[("true_positive", 1), ("false_positive", None), ("ignored", None), ("ignored", None), ("missed", 2)]
    ]
    assert (counts.true_positives, counts.false_positives, counts.misses) == (1, 1, 1)
    assert report.recall[0, 0, 0, 0] == report.summary["AR2"] == 0.5
    assert report.confusion_matrix(score=0).cells[:, 2].sum() == 3  # the hit, the false one and the miss
    assert "AR10000" in kcm.evaluate(*scene.files(), rules="lvis_fixed").summary


@pytest.mark.parametrize("in_graph", [False, True])
def test_batches_whose_lists_differ_in_length(in_graph):
    metric = lvis_metric(max_detections=9)
    update = metric.update_state
    if in_graph:
        specs = tf.nest.map_structure(lambda a: tf.TensorSpec([None] * a.ndim, a.dtype), SCENE.dicts())
        update = tf.function(lambda *sides: metric.update_state(*sides), input_signature=specs)
    for batch in SCENE.batches(1):
        update(*batch.dicts((8, 30)))
    with pytest.warns(RuntimeWarning, match="cap of 9 detections for each image left out"):
        assert_figures(metric.result(), hotcoco_lvis(SCENE, 9))


def test_lists_as_ragged_tensors_and_in_a_dict_for_each_image():
    y_true, y_pred = SCENE.dicts()
    own = {key: [SCENE.lists[image_id][key] for image_id in SCENE.image_ids] for key in LISTS}
    ragged = y_true | {key: tf.ragged.constant(lists, tf.int64) for key, lists in own.items()}
    each = [{key: value[row] for key, value in (y_true | own).items()} for row in range(len(SCENE))]
    for form in (ragged, each):
        assert_figures(lvis_metric()(form, y_pred), hotcoco_lvis(SCENE))


@pytest.mark.filterwarnings("ignore:.*cap of")
@pytest.mark.parametrize(("rules", "per", "xla"), [("lvis", "image_id", False), ("lvis_fixed", "category_id", True)])
def test_packed_rows_in_a_compiled_model(rules, per, xla):
    scene = lvis_scene(3, scores=np.arange(-4, 4) / 4)  # negative scores rank below the unused rows of XLA's logs
    y_true, y_pred = scene.packed()
    y_true = np.pad(y_true, [(0, 0), (0, 2), (0, 0)])  # as `padded_batch` does, which must not list class 0
    model = compiled(Replay(), lvis_metric(rules, max_detections=20, capacity=1000), jit_compile=xla)
    logs, expected = model.evaluate(y_pred, y_true, 4, 0, return_dict=True), hotcoco_lvis(scene, 20, per)
    assert_figures({key: logs[key] for key in expected}, expected)


@pytest.mark.filterwarnings("ignore:.*cap of")
def test_shards_merge_before_the_cap_of_a_class_applies(tmp_path):
    shards = [lvis_metric("lvis_fixed", max_detections=12) for _ in range(2)]
    for number, shard in enumerate(shards):
        shard.update_state(*SCENE[number::2].dicts())
    shards[0].save_state(tmp_path / "state.npz")
    whole = keras.metrics.deserialize(keras.metrics.serialize(shards[0]))
    whole.merge_state(shards[1:])
    whole.load_state(tmp_path / "state.npz")
    expected = hotcoco_lvis(SCENE, 12, per="category_id")
    assert_figures(whole.result(), expected)
    recall = kcm.COCORecall(LVIS_CLASSES, "xywh", max_detections=12, rules="lvis_fixed")
    assert_figures(recall(*SCENE.dicts()), expected["AR12"])

    other = lvis_metric(max_detections=12)
    for merge in (lambda: other.merge_state(shards[:1]), lambda: other.load_state(tmp_path / "state.npz")):
        with pytest.raises(ValueError, match="`rules` is 'lvis' in this metric, but 'lvis_fixed'"):
            merge()


@pytest.mark.parametrize("label_format", ["packed", "dict"])
def test_a_dataset_brings_its_lists_and_its_rules(tmp_path, label_format):
    truth, _ = SCENE.files()
    for image in truth["images"]:  # version 1 has no file names
        image["coco_url"] = f"http://example.invalid/val2017/{image['id']}.png"
        write_image(tmp_path / "val2017" / f"{image['id']}.png", SCENE.size)
    dataset = kcm.data.from_coco(truth, tmp_path, (128, 128), 4, "xywh", label_format)
    y_pred = SCENE.packed()[1] * np.float32([0.5, 0.5, 0.5, 0.5, 1, 1])
    y_pred[..., 4] = np.where(y_pred[..., 4] < 0, -1, np.searchsorted(LVIS_CLASSES, y_pred[..., 4]))

    def model():
        batches = iter(np.split(y_pred, [4, 8, 12]))
        return lambda images: next(batches)

    callback = kcm.COCOEvaluationCallback(dataset, verbose=0)
    callback.set_model(model())
    assert_figures(callback.evaluate(), hotcoco_lvis(SCENE))
    assert_figures(kcm.evaluate_model(model(), dataset).summary, hotcoco_lvis(SCENE))
    assert_figures(kcm.evaluate_model(model(), dataset, rules="coco").summary, pycocotools_scores(SCENE).summary)

    renumbered = next(iter(dataset.augment(lambda sample: sample | {"labels": 5 - sample["labels"]})))[1]
    with pytest.raises(ValueError, match="a transform has changed a label"):
        callback.metric.update_state(renumbered, y_pred[:4])

    chosen = next(iter(kcm.data.from_coco(truth, tmp_path, label_format="dict").select(None, [3, 9])))[1]
    expected = [[[3, 9].index(n) for n in SCENE.lists[i][LISTS[0]] if n in (3, 9)] for i in SCENE.image_ids]
    assert [row[row >= 0].tolist() for row in chosen[LISTS[0]].numpy()] == expected


def test_cocos_rules_leave_the_lists_aside_with_a_warning():
    for inputs in (SCENE.dicts(), SCENE.packed()):
        with pytest.warns(UserWarning, match='LVIS.*rules="lvis"'):
            assert_figures(lvis_metric("coco")(*inputs), pycocotools_scores(SCENE).summary)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda y: {key: y[key] for key in ("boxes", "labels")}, "must have the keys .*neg_category_ids"),
        (lambda y: y | {LISTS[0]: y[LISTS[0]] * 0 + 77}, "lists classes that are not in `class_ids`.*77"),
        (lambda y: y | {"frequency": y["frequency"] + 3}, "`frequency` in `y_true` must be 1 for rare"),
    ],
)
def test_a_bad_batch_is_refused_by_its_own_call(change, cause):
    metric, (y_true, y_pred) = lvis_metric(), SCENE.dicts()
    before = state_of(metric)
    with pytest.raises(ValueError, match=cause):
        metric.update_state(change(y_true), y_pred)
    assert state_of(metric) == before


@pytest.mark.parametrize(
    ("scene", "options", "cause"),
    [
        (SCENE, {"rules": "LVIS"}, "`rules` must be one of coco, lvis, lvis_fixed, voc, voc07"),
        (SCENE, {"max_detections": [100, 300]}, "one number under rules='lvis'"),
        (SCENE, {"class_agnostic": True}, "cannot go with LVIS's rules"),
        (random_scene(0), {"rules": "lvis"}, "needs LVIS's ground truth"),
    ],
)
def test_what_does_not_go_with_the_rules(scene, options, cause):
    with pytest.raises(ValueError, match=cause):
        kcm.evaluate(*scene.files(), **options)


def test_a_class_without_a_frequency_is_in_none_of_the_three():
    truth, results = SCENE.files()
    for category in truth["categories"]:
        category["frequency"] = category["frequency"].replace("r", "")
    report = kcm.evaluate(truth, results)
    assert_figures(report.summary, hotcoco_lvis(SCENE) | {"APr": -1})
    assert "categories 0, 9 have no `frequency`" in report.notes[0]
