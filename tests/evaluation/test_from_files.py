import pickle

import pytest

import keras_coco_metrics as kcm


def evaluate(objects, detections, **options):
    """One image with boxes in a row. The detections cover the objects and then go on to empty places."""
    record = {"image_id": 1, "category_id": 1}
    annotations = [
        record | {"id": n + 1, "bbox": [20 * n, 0, 10, 10], "area": 100, "iscrowd": 0} for n in range(objects)
    ]
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": annotations}
    found = [record | {"bbox": [20 * n, 0, 10, 10], "score": -n} for n in range(detections)]
    return kcm.evaluate(truth, found, **options)


def test_a_note_says_when_more_objects_than_the_cap_limit_recall():
    report = evaluate(objects=150, detections=150)
    assert report.summary["AP"] == pytest.approx(67 / 101, abs=1e-12)
    (note,) = report.notes
    assert "cap of 100" in note and "150 objects" in note and "max_detections" in note


def test_a_note_counts_the_detections_that_the_cap_left_out():
    (note,) = evaluate(objects=5, detections=130).notes
    assert "left out 30" in note


def test_a_raised_cap_is_noted_as_a_departure():
    report = evaluate(objects=150, detections=150, max_detections=300)
    assert report.summary["AP"] == pytest.approx(1, abs=1e-12)
    (note,) = report.notes
    assert "300" in note and "pycocotools" in note


def test_no_note_within_the_cap():
    assert evaluate(objects=100, detections=100).notes == []


def test_a_report_can_be_returned_from_another_process():
    report = pickle.loads(pickle.dumps(evaluate(objects=4, detections=2)))
    assert report.summary["AR100"] == 0.5
    assert report.recall[0, 0, 0, -1] == 0.5
    assert report.confusion_matrix().matrix[0, 0] == 2


def test_ground_truth_without_categories_is_refused():
    with pytest.raises(ValueError, match="`categories`"):
        kcm.evaluate({"images": [{"id": 1}], "annotations": [], "categories": []}, [])
