"""Seeded scenes full of ties, through the metric and through files, compared cell by cell with live pycocotools."""

import itertools

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.reference import assert_figures, assert_report, plain_curve, pycocotools_scores, random_scene

SCENES = {
    "sparse": {},
    "dense": {"images": 3, "class_ids": [2, 5], "objects": 40, "detections": 120},
    "wide": {"images": 3, "class_ids": [1, 7], "objects": 20, "detections": 400},
    "many classes": {"class_ids": range(0, 300, 3), "objects": 20},
    "classes from 0": {"class_ids": range(3)},
    "one score": {"scores": [0.5]},
    "scores equal in float32": {"scores": 0.5 + np.arange(20) * 2.0**-52},
    "extreme scores": {"scores": [-1.7e308, -1e40, -3.0, -1e-300, -0.0, 0.0, 1e-300, 7.0, 1e40, 1.7e308]},
}
SETTINGS = {
    "thresholds 0 and 1": {"iou_thresholds": [0, 0.1, 0.5, 1]},
    "unsorted and repeated thresholds": {"iou_thresholds": [0.75, 0.2, 0.9, 0.5, 0.2]},
    "64 lanes": {"iou_thresholds": np.linspace(0.25, 1, 16)},
    "84 lanes": {"iou_thresholds": np.linspace(0, 1, 21)},
    "recall thresholds": {"recall_thresholds": [0, 0.1, 1 / 3, 0.5, 0.99, 1]},
    "area ranges": {"area_ranges": {"tiny": (0, 256), "exact": (1024, 1024), "broad": (400, 9216), "no": (1, 2)}},
    "narrowed whole range": {"area_ranges": {"all": (400, 5000), "large": (5000, np.inf)}},
    "low caps": {"max_detections": [1, 2, 3]},
    "high caps": {"max_detections": [5, 130, 300]},
}


def assert_both_paths_agree_with_pycocotools(scene, **settings):
    expected = pycocotools_scores(scene, **settings)
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", **settings)
    for batch in scene.batches(5):
        metric.update_state(*batch.packed())
    report = metric.report()
    assert_report(report, expected)
    assert_figures(metric.result(), report.summary)
    assert_report(kcm.evaluate(*scene.files(), **settings), expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", SCENES)
def test_scenes(kind, seed):
    assert_both_paths_agree_with_pycocotools(random_scene(seed, **SCENES[kind]))


@pytest.mark.parametrize("kind", ["sparse", "wide"])
@pytest.mark.parametrize("settings", SETTINGS)
def test_settings(settings, kind):
    assert_both_paths_agree_with_pycocotools(random_scene(10, **SCENES[kind]), **SETTINGS[settings])


@pytest.mark.parametrize("seed", range(3))
def test_boxes_off_the_grid(seed):
    scene, rng = random_scene(seed), np.random.default_rng(seed)
    for record in scene.objects + scene.detections:
        record["bbox"] = (np.array(record["bbox"]) * 1.1 + rng.choice([0, 0.01, 1 / 3], 4)).tolist()
    assert_both_paths_agree_with_pycocotools(scene)


def test_more_pairs_than_one_step_of_the_category_loop_takes():
    scene = random_scene(1, images=5, class_ids=[1, 2, 6], objects=400, detections=500)
    assert_both_paths_agree_with_pycocotools(scene, iou_thresholds=[0, 0.7], area_ranges={})


@pytest.mark.parametrize("categories_per_step", [1, 3])
def test_any_number_of_categories_a_step(categories_per_step):
    scene = random_scene(4)
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", categories_per_step=categories_per_step)
    metric.update_state(*scene.packed())
    assert_report(metric.report(), pycocotools_scores(scene))


def test_the_plain_loops_state_what_the_matcher_computes():
    scene, thresholds, caps = random_scene(5, objects=14), [0, 0.5, 0.8, 1], [2, 100]
    ranges = {"all": (0, 1e10), "medium": (1024, 9216)}
    report = kcm.evaluate(*scene.files(), iou_thresholds=thresholds, area_ranges=ranges, max_detections=caps)
    axes = (thresholds, scene.class_ids, ranges.values(), caps)
    for (t, threshold), (k, class_id), (a, bounds), (m, cap) in itertools.product(*map(enumerate, axes)):
        precision, recall = plain_curve(scene, class_id, threshold, bounds, cap)
        assert_figures(report.precision[t, :, k, a, m], precision)
        assert_figures(report.recall[t, k, a, m], recall)
