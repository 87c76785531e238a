"""Each script runs twice, on pycocotools' class and on this package's, and must see the same."""

import contextlib
import copy
import io
import re

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval as Reference

from keras_coco_metrics.evaluation.cocoeval import COCOeval
from keras_coco_metrics.evaluation.from_files import evaluate
from tests.core.scenes import OWN_SIGMAS, keypoint_scene, mask_scene, without
from tests.formats.scenes import B, annotation, document, load_reference, result
from tests.reference import TOLERANCE, random_scene

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BOXES = random_scene(3)
IMAGES = BOXES.image_ids


def steps(evaluation, **params):
    vars(evaluation.params).update(copy.deepcopy(params))
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


def run(kind, files, iou_type, script):
    evaluation = kind(*load_reference(*files), iou_type)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        script(evaluation)
    return evaluation, re.sub(r"t=\d+\.\d\ds", "t=", printed.getvalue()).splitlines()


def assert_same_arrays(ours, theirs):
    assert list(ours.eval) == list(theirs.eval)
    assert ours.eval["counts"] == theirs.eval["counts"]
    for key in ("precision", "recall", "scores"):
        np.testing.assert_allclose(ours.eval[key], theirs.eval[key], err_msg=key, strict=True, **TOLERANCE)


def compare(files, iou_type="bbox", script=None, **params):
    script = script or (lambda evaluation: steps(evaluation, **params))
    (ours, printed), (theirs, expected) = (run(kind, files, iou_type, script) for kind in (COCOeval, Reference))
    assert printed == expected
    assert_same_arrays(ours, theirs)
    np.testing.assert_allclose(ours.stats, theirs.stats, strict=True, **TOLERANCE)
    np.testing.assert_equal(vars(ours.params), vars(theirs.params))
    return ours


@pytest.mark.parametrize(
    ("scene", "iou_type"),
    [
        (BOXES, "bbox"),
        (mask_scene(1), "segm"),
        (without(mask_scene(1), "bbox"), "segm"),
        (without(mask_scene(1), "bbox"), "bbox"),
        (keypoint_scene(2), "keypoints"),
        (without(keypoint_scene(2), "bbox"), "keypoints"),
    ],
)
def test_printout_and_arrays(scene, iou_type):
    ours = compare(scene.files(), iou_type)
    assert ours.stats[0] > 0
    assert ours.eval["params"] is ours.params
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", ours.eval["date"])
    np.testing.assert_allclose(list(ours.report.summary.values()), ours.stats, **TOLERANCE)
    np.testing.assert_allclose(evaluate(ours.cocoGt, ours.cocoDt, iou_type).precision, ours.eval["precision"])


@pytest.mark.parametrize(
    "params",
    [
        {"imgIds": np.array([IMAGES[5], IMAGES[1], IMAGES[5], 10**6, IMAGES[2]])},
        {"imgIds": np.array(IMAGES[:6], np.float64), "catIds": 3},
        {"catIds": [np.int64(9), 77, 0, 9, 1]},
        {"useCats": 0},
        {"useCats": 0, "catIds": [9, 77, 3]},
        {"iouThrs": np.array([0.75, 0.3]), "recThrs": np.linspace(0, 1, 11)},
        {"maxDets": [100, 2, 5]},
        {"maxDets": [100, 100, 100]},
        {"maxDets": np.array([1, 2, 3, 100])},
        {"areaRng": [[100, 5000], [0, 400], [400, 1600], [400, 1600], [1600, np.inf]]},
        {"areaRng": [[0, 256], [0, 1e10], [256, 1024]], "areaRngLbl": ["tiny", "all", "small"]},
        {"areaRng": [[0, 1024]], "areaRngLbl": ["small"]},
        {"useSegm": 0, "iouType": "segm"},
    ],
    ids=lambda params: "+".join(params),
)
def test_params(params):
    compare(BOXES.files(), **params)


def test_own_sigmas_even_where_no_object_is_left():
    truth, results = keypoint_scene(4, points=4).files()
    compare((truth, results), "keypoints", kpt_oks_sigmas=np.array(OWN_SIGMAS), maxDets=[2, 20, 30])
    truth["annotations"] = [record for record in truth["annotations"] if record["category_id"] == 1]
    compare((truth, results), "keypoints", kpt_oks_sigmas=np.array(OWN_SIGMAS), catIds=[2])


def test_string_image_ids():
    truth, results = BOXES.files()
    for record in truth["images"] + truth["annotations"] + results:
        key = "image_id" if "image_id" in record else "id"
        record[key] = str(record[key])
    compare((truth, results))


def test_a_loop_over_the_categories():
    def script(evaluation):
        for category_id in evaluation.cocoGt.getCatIds():
            steps(evaluation, catIds=[category_id])

    compare(BOXES.files(), script=script)


def test_results_set_later_and_edited_between_runs():
    def script(evaluation):
        steps(evaluation)
        evaluation.cocoDt = evaluation.cocoGt.loadRes(BOXES[:6].files()[1])
        steps(evaluation)
        for record in evaluation.cocoDt.anns.values():
            record["area"] /= 4
        steps(evaluation)
        evaluation.cocoDt = COCO()
        steps(evaluation)

    compare(BOXES.files(), script=script)


def test_keywords_and_defaults():
    truth, results = load_reference(*BOXES.files())
    for arguments in ({}, {"cocoGt": truth, "iouType": "keypoints"}, {"cocoDt": results, "iouType": "bbox"}):
        ours, theirs = COCOeval(**arguments), Reference(**arguments)
        np.testing.assert_equal(vars(ours.params), vars(theirs.params))
        assert (ours.eval, ours.stats, ours.report) == ({}, [], None)


@pytest.mark.parametrize(
    "change",
    [{"recThrs": np.linspace(0, 1, 11)}, {"maxDets": [10, 1]}, {"imgIds": IMAGES[:4], "catIds": [0, 3]}],
    ids=lambda change: "+".join(change),
)
def test_params_changed_before_accumulate(change):
    def script(evaluation):
        evaluation.evaluate()
        params = copy.deepcopy(evaluation.params)
        vars(params).update(change)
        evaluation.accumulate(params)

    compare(BOXES.files(), script=script)


def test_categories_changed_before_accumulate_go_by_id():
    ours = COCOeval(*load_reference(*BOXES.files()), "bbox")
    ours.evaluate()
    ours.params.catIds = [4]
    with pytest.warns(UserWarning, match="changed after"):
        ours.accumulate()
    assert_same_arrays(ours, steps(Reference(*load_reference(*BOXES.files()), "bbox"), catIds=[4]))


def test_accumulate_twice_and_summarize_edited_arrays():
    def script(evaluation):
        steps(evaluation, useCats=0).eval["recall"][:] = 0
        evaluation.accumulate()
        evaluation.eval["precision"][:5] = -1
        evaluation.summarize()

    compare(BOXES.files(), script=script)


@pytest.mark.parametrize(("limits", "theirs"), [([1, 10, 300], "prints -1"), ([100, 300, 1000], "takes it at 100")])
def test_only_the_first_line_departs_at_other_max_detections(limits, theirs):
    def script(evaluation):
        steps(evaluation, maxDets=limits)

    reference, expected = run(Reference, BOXES.files(), "bbox", script)
    with pytest.warns(UserWarning, match=theirs):
        ours, printed = run(COCOeval, BOXES.files(), "bbox", script)
    assert_same_arrays(ours, reference)
    assert printed[:-12] + printed[-11:] == expected[:-12] + expected[-11:]
    precision = reference.eval["precision"][..., 0, -1]
    assert ours.stats[0] == pytest.approx(precision[precision > -1].mean(), abs=1e-12)
    assert f"maxDets={limits[-1]} " in printed[-12]


def test_keypoints_at_other_max_detections_print_minus_one():
    with pytest.warns(UserWarning, match="lacks 20"):
        assert (compare(keypoint_scene(2).files(), "keypoints", maxDets=[30]).stats == -1).all()


@pytest.mark.parametrize("params", [{"imgIds": [10**6]}, {"catIds": [77, 78]}])
def test_nothing_to_score(params):
    with pytest.warns(UserWarning, match="every metric is -1"):
        assert compare(BOXES.files(), **params).report is None


def test_ground_truth_set_later_needs_its_ids():
    ours = COCOeval(iouType="bbox")
    ours.cocoGt, ours.cocoDt = load_reference(*BOXES.files())
    with pytest.warns(UserWarning, match=r"`params\.imgIds` has no id"):
        assert (steps(ours).stats == -1).all()
    steps(ours, imgIds=set(IMAGES), catIds=BOXES.class_ids)
    assert_same_arrays(ours, steps(Reference(ours.cocoGt, ours.cocoDt, "bbox")))


def test_ground_truth_without_annotations():
    compare((document(), [result()]))


def test_unknown_categories_are_left_out_with_a_warning():
    files = document(annotation()), [result(B, category_id=5), result(score=0.5)]
    with pytest.warns(UserWarning, match="`category_id`: 5"):
        compare(files)
    assert compare(files, useCats=0, catIds=[1, 5]).stats[0] == pytest.approx(0.5)


def test_a_departure_warns_the_caller_and_names_the_record():
    truth = document(annotation(B, category_id=2), annotation(id=0), categories=(1, 2))
    with pytest.warns(UserWarning, match=r"cocoGt: annotations\[1\]: the id is 0") as caught:
        ours = steps(COCOeval(*load_reference(truth, [result()]), "bbox"), catIds=[1])
    assert caught[0].filename == __file__
    assert ours.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("score", [float("nan"), "high"])
def test_an_error_names_the_record_among_all(score):
    files = document(annotation(), categories=(1, 2)), [result(category_id=2), result(), result(score=score)]
    with pytest.raises(ValueError, match=r"cocoDt: results\[2\]"):
        steps(COCOeval(*load_reference(*files), "bbox"), catIds=[1])


def test_the_coco_objects_are_left_unchanged():
    truth, results = mask_scene(1).files()
    truth["annotations"][0]["segmentation"] = [[0, 0, 0, 9, 9, 9]]
    objects = load_reference(truth, results)
    before = copy.deepcopy([vars(each) for each in objects])
    steps(COCOeval(*objects), imgIds=[*(image["id"] for image in truth["images"]), 10**6])
    assert [vars(each) for each in objects] == before


def test_a_copy_keeps_the_scores():
    ours = steps(COCOeval(*load_reference(*BOXES.files()), "bbox"))
    assert_same_arrays(copy.deepcopy(ours), ours)


def test_what_is_not_kept_points_to_the_report():
    ours = steps(COCOeval(*load_reference(*BOXES.files()), "bbox"))
    for name in ("evalImgs", "ious", "computeIoU", "_gts"):
        with pytest.raises(AttributeError, match=rf"`{name}`.*report\.matches\(iou\)"):
            getattr(ours, name)
    with pytest.raises(AttributeError, match="evalImgs"):
        ours.evalImgs = []
    with pytest.raises(TypeError, match="overrides `computeIoU`"):
        type("Rotated", (COCOeval,), {"computeIoU": lambda *arguments: []})
    assert IMAGES[0] in {row["image_id"] for row in ours.report.matches(0.5)}


def test_misuse():
    objects = load_reference(document(annotation(segmentation=[[0, 0, 0, 9, 9, 9]])), [result()])
    with pytest.raises(RuntimeError, match=r"evaluate\(\) first"):
        COCOeval(*objects).accumulate()
    with pytest.raises(RuntimeError, match=r"accumulate\(\) first"):
        COCOeval(*objects).summarize()
    with pytest.raises(TypeError, match=r"`cocoDt` must be.*kcm\.evaluate"):
        COCOeval(objects[0], "results.json").evaluate()
    with pytest.raises(ValueError, match="rectangle that `loadRes` makes"):
        COCOeval(*objects).evaluate()
    with pytest.raises(IndexError, match="needs three"):
        steps(COCOeval(*objects, "bbox"), maxDets=[100])
