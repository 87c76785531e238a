"""Files as people have them, scored through `kcm.evaluate`."""

import json

import numpy as np
import pytest

import keras_coco_metrics as kcm
from benchmarks import shape_workloads, workloads
from tests.formats.scenes import FAR, B, annotation, document, reference_summary, result, save, without


@pytest.fixture
def average_precision(tmp_path):
    def from_files(truth, results, **options):
        paths = save(tmp_path / "gt.json", truth), save(tmp_path / "dt.json", results)
        return pytest.approx(kcm.evaluate(*paths, **options).summary["AP"], abs=1e-12)

    return from_files


def assert_summary(report, expected):
    np.testing.assert_allclose(list(report.summary.values()), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("ids", [(0, 1), (1, 1)])
def test_annotation_ids_play_no_part(average_precision, ids):
    truth = document(annotation(id=ids[0]), annotation(B, id=ids[1]))
    assert average_precision(truth, [result(), result(B)]) == 1


@pytest.mark.parametrize(("first", "second"), [("10", "2"), (1.0, 2.0), (0, 1), (5, 2**32 + 1), (2**64, 2**64 + 1)])
def test_ties_follow_sorted_image_ids(average_precision, first, second):
    for hit, miss, expected in [(first, second, 1), (second, first, 0.5)]:
        truth = document(annotation(image_id=hit), images=[second, first])
        assert average_precision(truth, [result(FAR, image_id=miss), result(image_id=hit)]) == expected


@pytest.mark.parametrize(("in_truth", "in_results"), [("1", 1), (1, "1")])
def test_an_id_as_text_matches_the_number(average_precision, in_truth, in_results):
    truth = document(annotation(image_id=in_truth), images=[in_truth])
    assert average_precision(truth, [result(image_id=in_results)]) == 1


def test_a_sparse_file_with_extra_keys(average_precision):
    truth = {
        "images": [{"id": 1, "camera": {"lens": 35}}],
        "categories": [{"id": 1}],
        "annotations": [without(annotation(iscrowd=False), "area"), annotation(B, iscrowd=True, tags=["x"])],
    }
    assert average_precision(truth, [result(B, 0.9), result(score=0.5, model="m")]) == 1


def test_results_as_a_whole_document(average_precision):
    assert average_precision(document(annotation()), document(result(FAR, 0.9), result(score=0.5))) == 0.5


def test_ignore_has_no_effect_and_a_note_says_so():
    report = kcm.evaluate(document(annotation(), annotation(B, ignore=1)), [result()])
    assert report.summary["AP"] == pytest.approx(51 / 101)
    assert any("`ignore` has no effect" in note for note in report.notes)


def test_contiguous_classes(average_precision):
    truth, results = document(annotation(category_id=90), categories=[1, 90]), [result(category_id=c) for c in (0, 1)]
    with pytest.raises(ValueError, match=r"They all fit with `contiguous_classes"):
        average_precision(truth, results)
    assert average_precision(truth, results, contiguous_classes=True) == 1


def test_swapped_files_and_normalised_boxes(average_precision):
    with pytest.raises(ValueError, match="swapped"):
        average_precision([result()], document(annotation()))
    with pytest.raises(ValueError, match="swapped"):
        average_precision(document(result()), document(annotation()))
    with pytest.raises(ValueError, match="normalised"):
        average_precision(document(annotation()), [result([0, 0, 10 / 320, 10 / 240])])


@pytest.mark.parametrize("class_agnostic", [False, True])
def test_selections_with_tied_scores_match_pycocotools(class_agnostic):
    truth, results = workloads.to_coco(workloads.make(workloads.Shape(12, 4, 6, 12, 30)), 4)
    results = [{**record, "score": round(record["score"], 1)} for record in results]
    images, categories = [9, 2, 3, 5, 7, 11], [3, 1, 2]
    report = kcm.evaluate(truth, results, image_ids=images, category_ids=categories, class_agnostic=class_agnostic)
    assert_summary(
        report, reference_summary(truth, results, imgIds=images, catIds=categories, useCats=int(not class_agnostic))
    )


@pytest.mark.parametrize(
    ("make", "iou_type"), [(shape_workloads.make_masks, "segm"), (shape_workloads.make_keypoints, "keypoints")]
)
def test_generated_shapes_match_pycocotools(make, iou_type):
    scene = make(3, images=25)
    assert_summary(kcm.evaluate(*scene, iou_type), reference_summary(*scene, iou_type))


def test_box_scoring_of_results_that_have_only_masks(shared_data):
    folder = shared_data / "coco14-fakesegm"
    expected = json.loads((folder / "expected.json").read_bytes())["bbox"]
    assert_summary(kcm.evaluate(folder / "gt.json", folder / "dt.json"), expected)
