import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_coco_metrics as kcm
from keras_coco_metrics.reporting.text import threshold
from tests.reporting.scenes import CLASS_IDS, A, coco_files


def pycocotools_evaluation(files, iou_type="bbox", class_ids=None):
    truth = COCO()
    truth.dataset, results = copy.deepcopy(files)
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), iou_type)
    evaluation.params.catIds = class_ids or evaluation.params.catIds
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def test_summary_lines_are_pycocotools(random_case, capsys):
    files, report = random_case
    pycocotools_evaluation(files)
    assert report.summary_text().split("\n") == capsys.readouterr().out.splitlines()[-12:]
    assert str(report).startswith(report.summary_text() + "\n")


def test_keypoint_summary_lines_are_pycocotools(capsys):
    box = [0, 0, 100, 100]
    truth, results = coco_files([(1, 1, box)], [(1, 1, box, 0.9)], names=["person"])
    truth["annotations"][0] |= {"keypoints": [50, 50, 2] * 17, "num_keypoints": 17}
    results[0]["keypoints"] = [55, 55, 1] * 17
    pycocotools_evaluation((truth, results), "keypoints")
    printed = capsys.readouterr().out.splitlines()[-10:]
    assert kcm.evaluate(truth, results, iou_type="keypoints").summary_text().split("\n") == printed


def test_each_class_has_the_figures_of_pycocotools_on_it_alone(random_case):
    files, report = random_case
    for row, class_id in zip(report.per_class, CLASS_IDS, strict=True):
        objects = sum(a["category_id"] == class_id and not a["iscrowd"] for a in files[0]["annotations"])
        assert (row["id"], row["name"], row["objects"]) == (class_id, f"class {class_id}", objects)
        expected = pycocotools_evaluation(files, class_ids=[class_id]).stats
        np.testing.assert_allclose([row[key] for key in report.summary], expected, rtol=0, atol=1e-12)


def test_class_table(pets):
    heading, cat, _, newt = (line.split() for line in pets.class_table().splitlines())
    assert heading == ["id", "name", "objects", *pets.summary]
    assert cat[:4] == ["1", "cat", "2", f"{51 / 101:.3f}"]
    assert newt == ["3", "newt", "0", *"-" * 12]


def test_a_limited_table_keeps_the_commonest_classes_and_says_so(pets):
    _, row, remark = pets.class_table(1).splitlines()
    assert "cat" in row
    assert "1 commonest of 3 classes" in remark


def test_wide_characters_keep_the_columns_aligned():
    _, plain, wide = kcm.evaluate(*coco_files([], [], names=["abcdef", "猫と犬"])).class_table().splitlines()
    assert plain.split("abcdef")[1] == wide.split("猫と犬")[1]


def test_names_cannot_drive_a_terminal():
    printed = str(kcm.evaluate(*coco_files([(1, 1, A)], [], names=["é\x1b[2J\r\n\x9b\u202e"])))
    assert r"é\x1b[2J\r\n\x9b\u202e" in printed
    assert printed.replace("\n", "").isprintable()


def test_a_printed_threshold_is_never_above_the_score():
    rng = np.random.default_rng(0)
    for score in rng.normal(size=500) * 10.0 ** rng.integers(-8, 8, 500):
        assert float(threshold(score)) <= score
        assert float(threshold(score)) == pytest.approx(score, rel=1e-3)
    assert threshold(0.7) == "0.7"
