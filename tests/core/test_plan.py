"""However the work is cut into steps, windows and batches, the matches are the same."""

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.core import plan
from keras_coco_metrics.evaluation import chunks
from tests.reference import assert_report, pycocotools_scores, random_scene


@pytest.mark.parametrize("budget", [1, 100, 600])
def test_a_small_work_budget_changes_nothing(monkeypatch, budget):
    monkeypatch.setattr(plan, "WORK_BUDGET", budget)  # files are matched eagerly, so no trace holds the old one
    scene = random_scene(budget, detections=12)
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def test_a_file_cut_into_many_batches(monkeypatch):
    monkeypatch.setattr(chunks, "BATCH_DETECTIONS", 25)  # some images alone have more
    scene = random_scene(5)
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def test_one_category_beyond_the_real_budget_in_a_graph():
    """Each of 2,000 objects is detected twice, far apart in rank, so the second finds it used in an earlier window."""
    count = 2000
    corners = np.stack(np.divmod(np.arange(count), 50), axis=1) * 20.0
    objects = np.c_[corners, np.full((count, 2), 10), np.zeros(count)]
    detections = np.c_[np.tile(objects, (2, 1)), -np.arange(2 * count)]
    assert len(objects) * len(detections) > 2 * plan.WORK_BUDGET
    metric = kcm.COCOMetrics([0], "xywh", max_detections=2 * count)
    metric.update_state(objects[None], detections[None])
    figures = {key: float(figure) for key, figure in metric.result().items()}
    assert figures["AR4000"] == 1
    assert figures["AR10"] == pytest.approx(10 / count, abs=1e-12)
    assert figures["AP"] == pytest.approx(1, abs=1e-12)
