import dataclasses
import json
from collections import Counter

import hotcoco
import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.reference import assert_figures, mean_of_scored, pycocotools_scores, random_scene
from tests.reporting import tide
from tests.reporting.scenes import FAR, A, B, coco_files
from tests.rules.references import plain_voc


def counts(report):
    return {name: kind.count for name, kind in report.errors().items()}


def ap50_by_class(scene, iou_type):
    scores = pycocotools_scores(scene, iou_type, iou_thresholds=[0.5], area_ranges={})
    return scores.precision[0, :, :, 0, -1].mean(axis=0)


@pytest.mark.parametrize("name", ["podm-sample", "roboflow-medwaste"])
def test_counts_are_those_of_tidecv(shared_data, name):
    folder = shared_data / name
    report = kcm.evaluate(folder / "gt.json", folder / "dt.json")
    assert counts(report) == json.loads((folder / "errors.json").read_text())["counts"]


@pytest.mark.parametrize("seed", range(2))
def test_counts_are_those_of_hotcoco_where_there_are_no_crowds_or_ties(seed):
    rng = np.random.default_rng(seed)
    truth, results = random_scene(seed, images=30, scores=rng.random(9999)).files()
    for record in truth["annotations"] + results:
        record |= {"iscrowd": 0, "bbox": (record["bbox"] + rng.random(4)).tolist()}
    indexed = hotcoco.COCO(truth)
    job = hotcoco.COCOeval(indexed, indexed.loadRes(results), "bbox")
    job.evaluate()
    expected = map(job.tide_errors()["counts"].get, ["Cls", "Loc", "Both", "Dupe", "Bkg", "Miss"])
    assert counts(kcm.evaluate(truth, results)) == dict(zip(tide.KINDS, expected, strict=True))


@pytest.mark.parametrize(("iou_type", "seed"), [("bbox", 0), ("bbox", 1), ("bbox", 2), ("segm", 3), ("keypoints", 4)])
def test_each_gain_is_what_pycocotools_finds_once_the_files_are_fixed(iou_type, seed):
    scene = tide.MAKERS[iou_type](seed)
    found, counted = tide.fates(scene, iou_type)
    kinds, missed = tide.errors(scene, found, counted)
    by_class = Counter((kind, scene.detections[row]["category_id"]) for row, (kind, _) in kinds.items())
    by_class.update(("missed", scene.objects[thing]["category_id"]) for thing in missed)

    errors, before = kcm.evaluate(*scene.files(), iou_type).errors(), ap50_by_class(scene, iou_type)
    assert list(errors) == tide.KINDS and sum(kind.ap_gain > 0 for kind in errors.values()) >= 5
    for name, kind in errors.items():
        after = ap50_by_class(tide.fixed(scene, found, counted, name), iou_type)
        assert_figures(kind.ap_gain, mean_of_scored(after) - mean_of_scored(before))
        assert_figures([row["ap_gain"] for row in kind.per_class], np.where(after < 0, -1, after - before))
        assert [row["count"] for row in kind.per_class] == [by_class[name, each] for each in scene.class_ids]
        assert kind.count == sum(by_class[name, each] for each in scene.class_ids)


def test_gains_go_by_the_reports_own_rules():
    """No two objects of an image are near each other here, so VOC's matching is COCO's."""
    scene = random_scene(5, images=60, objects=1, detections=4)
    scene = dataclasses.replace(scene, objects=[record | {"iscrowd": 0} for record in scene.objects])
    found, counted = tide.fates(scene)
    for name, kind in kcm.evaluate(*scene.files(), rules="voc").errors().items():
        assert_figures(kind.ap_gain, plain_voc(tide.fixed(scene, found, counted, name))["AP"] - plain_voc(scene)["AP"])


def test_a_class_whose_objects_are_all_missed_has_no_ap_left_to_gain():
    errors = kcm.evaluate(*coco_files([(1, 1, A), (1, 2, B)], [(1, 1, A, 0.9), (1, 1, FAR, 0.95)])).errors()
    assert_figures([row["ap_gain"] for row in errors["missed"].per_class], [0, -1])
    assert_figures([errors[name].ap_gain for name in ("missed", "background")], [0.25, 0.25])


def test_without_detections_everything_is_missed():
    report = kcm.evaluate(*coco_files([(1, 1, A)], []))
    assert counts(report) == dict.fromkeys(tide.KINDS, 0) | {"missed": 1}
    assert [kind.ap_gain for kind in report.errors().values()] == [0, 0, 0, 0, 0, -1]
