"""Cases that generated scenes do not reach: near ties, extreme sizes, and limits of the settings."""

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import chunks
from tests.reference import Scene, assert_figures, assert_report, pycocotools_scores

BOX = [0, 0, 10, 10]


def gt(box, **fields):
    return {"bbox": box, "image_id": 1, "category_id": 0, "iscrowd": 0, "area": box[2] * box[3]} | fields


def dt(box, score=1, **fields):
    return {"bbox": box, "image_id": 1, "category_id": 0, "score": score} | fields


def checked_report(objects, detections, **settings):
    """The report from files, once it agrees with pycocotools."""
    scene = Scene([1], [0], objects, detections)
    report = kcm.evaluate(*scene.files(), **settings)
    assert_report(report, pycocotools_scores(scene, **settings))
    return report


def test_ious_that_are_equal_only_in_float32_are_no_tie():
    later = [4 + 1e-9, 0, 10, 10]
    report = checked_report([gt(BOX), gt(later)], [dt([2, 0, 10, 10], 0.9), dt(later, 0.8)])
    assert_figures(report.summary["AP50"], 1)


def test_an_area_range_can_end_at_0():
    objects = [gt(BOX, area=0), gt([50, 50, 10, 10])]
    report = checked_report(objects, [dt(BOX)], area_ranges={"none": (0, 0)})
    assert report.recall[0, 0, :, -1].tolist() == [0.5, 1]


def test_an_exact_pose_hits_an_object_of_area_0():
    pose = [5, 5, 2] * 17
    objects = [gt(BOX, area=0, keypoints=pose, num_keypoints=17)]
    assert_figures(checked_report(objects, [dt(BOX, keypoints=pose)], iou_type="keypoints").summary["AP"], 1)


def test_resized_masks_are_sized_in_original_pixels():
    """Two squares of side 20, enlarged four times. Both are small, so the miss lowers APs."""
    masks = np.zeros([1, 2, 80, 160], bool)
    masks[0, 0, :, :80] = masks[0, 1, :, 80:] = True
    y_true = {"masks": masks[:, :1], "labels": [[0]], "scale": [4.0]}
    y_pred = {"masks": masks, "labels": [[0, 0]], "confidence": [[0.5, 0.9]]}
    result = kcm.COCOMetrics([0], "xywh", iou_type="segm")(y_true, y_pred)
    assert_figures([result["APs"], result["APm"]], [0.5, -1])


def test_a_scene_shows_the_hit_that_was_counted_at_threshold_1():
    report = checked_report([gt(BOX)], [dt([0, 0, 10, 10 - 5e-10])], iou_thresholds=[0.5, 1])
    assert report.recall[1, 0, 0, -1] == 1
    assert [row["outcome"] for row in report.matches(iou=1)] == ["true_positive"]


@pytest.mark.parametrize("fullest", [1, 2, 3])
def test_the_note_on_the_cap_draws_on_every_batch_of_a_file(monkeypatch, fullest):
    monkeypatch.setattr(chunks, "BATCH_DETECTIONS", 1)
    images = [1, 2, 3]
    objects = [gt([20 * place, 0, 10, 10], image_id=fullest) for place in range(5)]
    scene = Scene(images, [0], objects, [dt(BOX, image_id=image) for image in images])
    notes = kcm.evaluate(*scene.files(), max_detections=2).notes
    assert any("an image has 5 objects of one class" in note for note in notes)
