"""Masks and keypoints from tensors and from files, against live pycocotools."""

import json

import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO

import keras_coco_metrics as kcm
from tests.core.scenes import OWN_SIGMAS, keypoint_scene, mask_scene, without
from tests.reference import Scene, assert_figures, assert_report, pycocotools_scores

CASES = {
    "masks": (lambda seed: without(mask_scene(seed), "bbox"), {"iou_type": "segm"}),
    "masks sized by their boxes": (mask_scene, {"iou_type": "segm"}),
    "keypoints": (lambda seed: without(keypoint_scene(seed), "bbox"), {"iou_type": "keypoints"}),
    "keypoints sized by their boxes": (keypoint_scene, {"iou_type": "keypoints"}),
    "own sigmas": (
        lambda seed: without(keypoint_scene(seed, len(OWN_SIGMAS)), "bbox"),
        {"iou_type": "keypoints", "sigmas": OWN_SIGMAS},
    ),
}


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_scenes(seed, case):
    build, settings = CASES[case]
    scene = build(seed)
    expected = pycocotools_scores(scene, **settings)
    assert 0.02 < expected.summary["AP"] < 0.98
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", **settings)
    update = tf.function(metric.update_state)
    for batch in (scene[6:], scene[:6]):
        update(*batch.dicts((8, 30)))
    assert_report(metric.report(), expected)
    assert_report(kcm.evaluate(*scene.files(), **settings), expected)


@pytest.mark.parametrize("case", ["masks", "own sigmas"])
def test_under_xla(case):
    build, settings = CASES[case]
    scene = build(2)
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", capacity=1000, **settings)
    update = tf.function(metric.update_state, jit_compile=True)
    for batch in scene.batches(4):
        update(*batch.dicts((8, 30)))
    assert_figures(metric.result(), pycocotools_scores(scene, **settings).summary)


@pytest.mark.parametrize("case", ["masks", "own sigmas"])
def test_single_figures_from_ragged_tensors(case):
    build, settings = CASES[case]
    scene = build(3)
    expected = pycocotools_scores(scene, **settings).summary
    ragged = [
        {
            key: value if key == "image_id" else tf.RaggedTensor.from_tensor(value, (side["labels"] >= 0).sum(axis=1))
            for key, value in side.items()
        }
        for side in scene.dicts()
    ]
    assert_figures(kcm.COCOMeanAveragePrecision(scene.class_ids, "xywh", **settings)(*ragged), expected["AP"])
    assert_figures(
        kcm.COCORecall(scene.class_ids, "xywh", **settings)(*ragged), expected.get("AR100", expected.get("AR"))
    )


def test_probabilities_count_above_the_threshold_and_the_state_keeps_no_masks():
    scene = without(mask_scene(0), "bbox")
    y_true, y_pred = scene.dicts()
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", iou_type="segm")
    metric.update_state(y_true, y_pred | {"masks": np.where(y_pred["masks"], 0.5 + 1e-12, 0.5)})
    assert_figures(metric.result(), pycocotools_scores(scene, "segm").summary)
    assert sum(variable.numpy().nbytes for variable in metric.variables) < y_pred["masks"][0, :2].nbytes


def test_bool_masks_that_hold_255_as_pillows_do():
    scene = without(mask_scene(0), "bbox")
    sides = [side | {"masks": (side["masks"] * np.uint8(255)).view(bool)} for side in scene.dicts()]
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", iou_type="segm")
    assert_figures(metric(*sides), pycocotools_scores(scene, "segm").summary)


@pytest.mark.parametrize(("background", "precision"), [(np.finfo(np.float32).min, 1), (np.nan, 0)])
def test_a_mask_is_spoiled_by_nan_but_not_by_logits_whose_sum_overflows(background, precision):
    truth = np.eye(8, dtype=bool)[None, None]
    y_pred = {"masks": np.where(truth, 1, background).astype(np.float32), "labels": [[0]], "confidence": [[1.0]]}
    assert_figures(
        kcm.COCOMetrics([0], "xywh", iou_type="segm")({"masks": truth, "labels": [[0]]}, y_pred)["AP"], precision
    )


def test_labelled_points_are_counted_from_the_flags_without_num_keypoints():
    scene = keypoint_scene(4)
    y_true, y_pred = scene.dicts()
    del y_true["num_keypoints"]
    for record in scene.objects:
        record["num_keypoints"] = np.count_nonzero(record["keypoints"][2::3])
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", iou_type="keypoints")
    assert_figures(metric(y_true, y_pred), pycocotools_scores(scene, "keypoints").summary)


@pytest.mark.parametrize(
    ("case", "change", "message"),
    [
        (
            "masks",
            lambda side: side | {"masks": side["masks"][:, :, :100]},
            r"`y_pred.masks`.*height = 192 as in `y_true.masks`",
        ),
        (
            "masks",
            lambda side: {"boxes": 0, "labels": 0, "confidence": 0},
            r"iou_type='segm', `y_pred` must have.*masks",
        ),
        ("masks", lambda side: np.zeros([12, 3, 6]), "`y_pred` must be a dict"),
        (
            "keypoints",
            lambda side: side | {"keypoints": side["keypoints"][:, :, :5]},
            "points = 17 as in the metric's `sigmas`",
        ),
        ("keypoints", lambda side: side | {"keypoints": side["keypoints"][..., :2]}, r"\[batch, M, points, 3\]"),
    ],
)
def test_predictions_of_the_wrong_form(case, change, message):
    build, settings = CASES[case]
    scene = build(0)
    y_true, y_pred = scene.dicts()
    with pytest.raises(ValueError, match=message):
        kcm.COCOMetrics(scene.class_ids, "xywh", **settings).update_state(y_true, change(y_pred))


@pytest.mark.parametrize(
    ("sample", "iou_type"),
    [
        ("coco14-fakebbox", "bbox"),
        ("roboflow-medwaste", "bbox"),
        ("podm-sample", "bbox"),
        ("coco14-fakesegm", "segm"),
        ("coco17-4-keypoints", "keypoints"),
    ],
)
def test_public_samples_through_tensors(shared_data, sample, iou_type):
    folder = shared_data / sample
    truth, results = COCO(folder / "gt.json"), json.loads((folder / "dt.json").read_text())
    unused = {"bbox": ["segmentation", "keypoints"], "segm": [], "keypoints": ["segmentation"]}[iou_type]
    objects, results = (
        [{key: record[key] for key in record.keys() - unused} for record in records]
        for records in (truth.dataset["annotations"], results)
    )
    if iou_type == "segm":
        objects = [record | {"segmentation": truth.annToRLE(record)} for record in objects]
    scene = Scene(truth.getImgIds(), truth.getCatIds(), objects, results)

    metric = kcm.COCOMetrics(scene.class_ids, "xywh", iou_type=iou_type)
    for batch in scene.batches(1 if iou_type == "segm" else 32):
        y_true, y_pred = batch.dicts()
        if iou_type == "segm" and not batch.detections:
            y_pred = {"masks": y_true["masks"][:, :0], "labels": y_pred["labels"], "confidence": y_pred["confidence"]}
        metric.update_state(y_true, y_pred)
    expected = json.loads((folder / "expected.json").read_text())[iou_type]
    assert_figures(list(metric.result().values()), expected)
    assert_figures(metric.result(), kcm.evaluate(folder / "gt.json", folder / "dt.json", iou_type).summary)
