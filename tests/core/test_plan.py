"""However the work is cut into steps, windows and batches, the matches are the same."""

import dataclasses
import math

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.core import pairs, piles, plan
from keras_coco_metrics.evaluation import chunks, warming
from tests.core.scenes import keypoint_scene, mask_scene
from tests.reference import Scene, assert_report, pycocotools_scores, random_scene


@pytest.fixture(autouse=True)
def eagerly(monkeypatch):
    """So that no trace holds the old value of a constant, nor keeps the new one."""
    monkeypatch.setattr(warming, "EAGER_BATCHES", math.inf)


@pytest.mark.parametrize("budget", [1, 100, 600])
def test_a_small_work_budget_changes_nothing(monkeypatch, budget):
    monkeypatch.setattr(plan, "WORK_BUDGET", budget)
    scene = random_scene(budget, detections=12)
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def test_small_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr(pairs, "BLOCK_TESTS", 1)
    monkeypatch.setattr(pairs, "EAGER_BLOCK_TESTS", 1)
    scene = random_scene(2, images=30)
    assert len(scene.objects) > 2 * 32
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def piled_scene(seed):
    """An ordinary scene, with a pile in two of its images. Its boxes lie about the bound of two area ranges."""
    scene, random = random_scene(seed), np.random.default_rng(seed)

    def pile(count):
        boxes = (np.array([50, 50, 32, 32]) + random.integers(-3, 4, (count, 4))).tolist()
        images = random.choice(scene.image_ids[:2], count).tolist()
        return [{"image_id": image, "category_id": 3, "bbox": box} for image, box in zip(images, boxes, strict=True)]

    objects = [
        record | {"id": 1000 + number, "area": record["bbox"][2] * record["bbox"][3], "iscrowd": int(number % 25 == 0)}
        for number, record in enumerate(pile(70))
    ]
    detections = [record | {"score": int(random.integers(20)) / 32} for record in pile(110)]
    return Scene(scene.image_ids, scene.class_ids, scene.objects + objects, scene.detections + detections)


@pytest.mark.parametrize("load_pairs", [1, 300])
def test_piles_in_loads_of_any_size(monkeypatch, load_pairs):
    monkeypatch.setattr(piles, "LOAD_PAIRS", load_pairs)
    scene = piled_scene(load_pairs)
    truth, results = scene.files()
    results = results[:: 1 if load_pairs > 1 else 4]  # a load for each detection is slow without a graph
    assert_report(kcm.evaluate(truth, results), pycocotools_scores(dataclasses.replace(scene, detections=results)))


def test_piles_in_a_graph():
    scene = piled_scene(0)
    metric = kcm.COCOMetrics(scene.class_ids, "xywh", confusion=True)
    metric.update_state(*scene.dicts())
    assert_report(metric.report(), pycocotools_scores(scene))


@pytest.mark.parametrize(
    ("iou_type", "make"), [("bbox", random_scene), ("segm", mask_scene), ("keypoints", keypoint_scene)]
)
@pytest.mark.parametrize("eager_batches", [0, math.inf])
def test_files_eagerly_and_in_a_graph(monkeypatch, iou_type, make, eager_batches):
    monkeypatch.setattr(warming, "EAGER_BATCHES", eager_batches)
    scene, settings = make(6), {"iou_thresholds": [0, 1e-9, 0.02, 0.1, 0.3, 0.5, 0.6, 0.75, 0.9, 1]}
    for least in (0, 1, 3, 6):  # the lowest threshold decides which pairs are looked at
        settings["iou_thresholds"][:least] = [settings["iou_thresholds"][least]] * least
        expected = pycocotools_scores(scene, iou_type, **settings)
        np.testing.assert_allclose(
            kcm.evaluate(*scene.files(), iou_type, **settings).precision, expected.precision, rtol=0, atol=1e-12
        )


def test_a_file_cut_into_many_batches(monkeypatch):
    monkeypatch.setattr(chunks, "BATCH_DETECTIONS", 25)  # some images alone have more
    scene = random_scene(5)
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def test_one_category_beyond_the_real_budget_in_a_graph():
    """Each of 2,100 objects is detected twice, far apart in rank, so the second finds it used in an earlier window."""
    count = 2100
    corners = np.stack(np.divmod(np.arange(count), 50), axis=1) * 20.0
    objects = np.c_[corners, np.full((count, 2), 10), np.zeros(count)]
    detections = np.c_[np.tile(objects, (2, 1)), -np.arange(2 * count)]
    assert len(objects) * len(detections) > 2 * plan.WORK_BUDGET
    metric = kcm.COCOMetrics([0], "xywh", max_detections=2 * count)
    metric.update_state(objects[None], detections[None])
    figures = {key: float(figure) for key, figure in metric.result().items()}
    assert figures["AR4200"] == 1
    assert figures["AR10"] == pytest.approx(10 / count, abs=1e-12)
    assert figures["AP"] == pytest.approx(1, abs=1e-12)
