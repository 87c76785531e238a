import csv
from collections import Counter

import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.core import plan
from keras_coco_metrics.evaluation import chunks, warming
from tests.reference import random_scene
from tests.reporting import tide
from tests.reporting.scenes import FAR, A, B, coco_files


def assert_matches(rows, scene, iou_type="bbox", threshold=0):
    found, counted = tide.fates(scene, iou_type, threshold)
    kinds, missed = tide.errors(scene, found, counted, 0.5 + threshold / 20)
    by_detection = {row["detection_id"]: row for row in rows if row["outcome"] != "missed"}
    assert sorted(by_detection) == list(range(len(scene.detections)))
    for number, row in by_detection.items():
        fate, (kind, nearest) = found.get(number, tide.Fate("ignored", None, {})), kinds.get(number, (None, None))
        record = scene.detections[number]
        expected = {"image_id": record["image_id"], "class_id": record["category_id"], "score": record["score"]}
        expected |= {"outcome": fate.outcome, "error": kind}
        for prefix, key, thing in [("object", "overlap", fate.thing), ("nearest", "nearest_overlap", nearest)]:
            expected |= {f"{prefix}_id": None if thing is None else thing + 1, key: fate.overlaps.get(thing)}
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-12)
    unfound = counted - {fate.thing for fate in found.values()}
    listed = [(row["object_id"] - 1, row["error"]) for row in rows if row["outcome"] == "missed"]
    assert sorted(listed) == [(thing, "missed" if thing in missed else None) for thing in sorted(unfound)]


@pytest.mark.parametrize("iou_type", tide.MAKERS)
@pytest.mark.parametrize("threshold", [0, 5])
def test_each_detection_takes_the_object_that_it_does_in_pycocotools(iou_type, threshold):
    scene = tide.MAKERS[iou_type](threshold)
    rows = kcm.evaluate(*scene.files(), iou_type).matches(0.5 + threshold / 20)
    assert {row["outcome"] for row in rows} == {"true_positive", "false_positive", "ignored", "missed"}
    assert_matches(rows, scene, iou_type, threshold)


@pytest.mark.parametrize("eager_batches", [0, 1000])
def test_in_many_chunks_and_windows(eager_batches, monkeypatch):
    monkeypatch.setattr(warming, "EAGER_BATCHES", eager_batches)
    monkeypatch.setattr(chunks, "BATCH_DETECTIONS", 600)
    monkeypatch.setattr(plan, "WORK_BUDGET", 2000 if eager_batches else plan.WORK_BUDGET)
    scene = random_scene(7, images=6, class_ids=[1, 2], objects=30, detections=260)
    assert max(Counter((each["image_id"], each["category_id"]) for each in scene.detections).values()) > 100
    assert_matches(kcm.evaluate(*scene.files()).matches(), scene)


def test_rows_name_the_records_of_the_files_whatever_is_selected():
    truth, results = coco_files(
        [(1, 1, A), (2, 1, A), (2, 2, B)],
        [(1, 1, A, 0.9), (2, 1, FAR, 0.3), (2, 1, B, 0.8)],
        images=({}, {"file_name": "b.png"}),
    )
    truth["annotations"] = [each | {"id": f"n{each['id']}"} for each in truth["annotations"]]
    first, *others = kcm.evaluate(truth, results, image_ids=[2]).matches()
    assert first == {
        **{"image_id": 2, "file_name": "b.png", "outcome": "false_positive", "error": "classification"},
        **{"class_id": 1, "class_name": "cat", "detection_id": 2, "score": 0.8, "object_id": None, "overlap": None},
        **{
            "nearest_id": "n3",
            "nearest_class_id": 2,
            "nearest_overlap": 1,
            "x": 50,
            "y": 50,
            "width": 10,
            "height": 10,
        },
    }
    assert [(row["error"], row["detection_id"], row["object_id"], row["x"]) for row in others] == [
        *[("background", 1, None, 200), ("missed", None, "n2", 0), (None, None, "n3", 50)]
    ]


def test_at_a_threshold_of_zero_a_detection_takes_an_object_that_it_does_not_touch():
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, FAR, 0.5)]), iou_thresholds=[0])
    assert [(row["outcome"], row["object_id"], row["overlap"]) for row in report.matches()] == [("true_positive", 1, 0)]


def test_csv_holds_the_rows_with_names_as_text(tmp_path):
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, B, 0.5)], names=["=1+1"], images=[{"file_name": "@a"}]))
    report.save_csv(tmp_path / "matches.csv", per="match")
    report.save_csv(tmp_path / "images.csv", per="image")
    matches, images = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("matches.csv", "images.csv")
    )
    keys = "file_name", "class_name", "outcome", "score"
    assert [[row[key] for key in keys] for row in matches] == [
        ["'@a", "'=1+1", "false_positive", "0.5"],
        ["'@a", "'=1+1", "missed", ""],
    ]
    assert [row["file_name"] for row in images] == ["'@a"]
    with pytest.raises(ValueError, match="`score` must be None"):
        report.save_csv(tmp_path / "matches.csv", per="match", score=0.3)
