import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import shape_workloads
from keras_coco_metrics.formats.coco.output import write_detections
from tests.formats.scenes import (
    A,
    annotation,
    document,
    load_reference,
    read,
    rectangle,
    result,
    save,
    without,
)

TRUTH = document(annotation(segmentation=rectangle(*A), keypoints=[1, 1, 2, 5, 5, 2]))
MASK, POINTS = rectangle(2, 3, 4, 5), [1, 2, 1, 7, 9, 0]


def assert_sized_like_pycocotools(truth, results, iou_type):
    _, detections = read(truth, results, iou_type)
    expected = load_reference(truth, results)[1].dataset["annotations"]
    np.testing.assert_array_equal(detections.box, [record["bbox"] for record in expected])
    np.testing.assert_array_equal(detections.area, [record["area"] for record in expected])


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("first_has_a_box", [True, False])
def test_the_first_result_decides_what_sizes_them_all(iou_type, first_has_a_box):
    full = result(segmentation=MASK, keypoints=POINTS, area=1)
    assert_sized_like_pycocotools(TRUTH, [full if first_has_a_box else without(full, "bbox"), full], iou_type)


@pytest.mark.parametrize("iou_type", ["bbox", "keypoints"])
def test_results_without_a_box_or_mask_are_sized_by_all_their_points(iou_type):
    assert_sized_like_pycocotools(TRUTH, [result([], keypoints=POINTS), result(keypoints=POINTS)], iou_type)


@pytest.mark.parametrize(
    ("make", "iou_type"), [(shape_workloads.make_masks, "segm"), (shape_workloads.make_keypoints, "keypoints")]
)
def test_generated_shapes_are_sized_like_pycocotools(make, iou_type):
    scene = make(0, images=30)
    assert_sized_like_pycocotools(*scene, iou_type)
    assert_sized_like_pycocotools(*scene, "bbox")


@pytest.mark.parametrize("points", [1, 5, 6, 17, 133])
def test_keypoints_keep_every_digit(tmp_path, points):
    values = np.random.default_rng(points).normal(0, 100, (40, points, 3))
    results = [result(keypoints=row.ravel().tolist()) for row in values]
    truth = document(annotation(keypoints=[1] * 3 * points))
    np.testing.assert_array_equal(read(truth, save(tmp_path / "r.json", results), "keypoints")[1].keypoints, values)


def test_results_of_mixed_kinds_use_what_they_have():
    _, detections = read(TRUTH, [result(), result(None, segmentation=MASK), result(None, keypoints=POINTS)])
    assert detections.box.tolist() == [A, [2, 3, 4, 5], [1, 2, 6, 7]]
    assert detections.area.tolist() == [100, 20, 42]


def test_a_negative_side_counts_by_its_length():
    notes = []
    _, detections = read(TRUTH, [result([9, 9, -2, -3]), result([50, 50, -10, 10])], notes=notes)
    assert detections.area.tolist() == [6, 100]
    assert len(notes) == 1 and "results[1]: the box has a negative side" in notes[0]


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_no_results(tmp_path, iou_type):
    _, detections = read(TRUTH, save(tmp_path / "none.json", []), iou_type)
    assert detections.box.shape == (0, 4) and detections.score.shape == (0,)
    assert iou_type != "keypoints" or detections.keypoints.shape == (0, 2, 3)


def test_without_objects_the_categories_give_the_number_of_keypoints():
    data = {**document(), "categories": [{"id": 1, "keypoints": ["head", "tail"]}]}
    truth, detections = read(data, [result(keypoints=POINTS)], "keypoints")
    assert (truth.objects.keypoints.shape, detections.keypoints.shape) == ((0, 2, 3), (1, 2, 3))


@pytest.mark.parametrize(
    ("known", "given", "rows"),
    [
        ([1, 2], ["2", 1.0, "0001", "2.0"], [1, 0, 0, 1]),
        (["000001", "000002"], [2, "000001"], [1, 0]),
        (["01", "1"], ["1", "01"], [1, 0]),
        ([2**63, 2**63 + 1], [2**63 + 1, str(2**63)], [1, 0]),
    ],
)
def test_image_ids_match_across_spellings(tmp_path, known, given, rows):
    results = save(tmp_path / "r.json", [result(image_id=image_id) for image_id in given])
    assert read(document(images=known), results)[1].image.tolist() == rows


def test_an_ambiguous_image_id_is_not_guessed():
    with pytest.raises(ValueError, match="Unknown image ids: 1"):
        read(document(images=["01", "001"]), [result()])


@pytest.mark.parametrize(("field", "option"), [("image_id", "images"), ("category_id", "categories")])
def test_unknown_ids_are_refused_or_left_out(field, option):
    results, notes = [result(score=0.1), result(**{field: 77})], []
    with pytest.raises(ValueError, match=rf"results\[1\].*ids: 77.*--ignore-unknown-{option}"):
        read(TRUTH, results)
    _, detections = read(TRUTH, results, notes=notes, **{f"ignore_unknown_{option}": True})
    assert detections.score.tolist() == [0.1]
    assert len(notes) == 1 and "77" in notes[0]


def test_contiguous_classes():
    truth, results = document(categories=[90, 1, 13]), [result(category_id=index) for index in (2, 0, 1)]
    with pytest.raises(ValueError, match=r"They all fit with `contiguous_classes=True` \(--contiguous-classes\)\."):
        read(truth, results)
    assert read(truth, results, contiguous_classes=True)[1].label.tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match=r"read with `contiguous_classes=True`.*They all fit with neither"):
        read(truth, [result(category_id=13)], contiguous_classes=True)
    with pytest.raises(ValueError, match=r"They all fit with `class_offset=-1`.* with `contiguous_classes=True`"):
        read(truth, [result(category_id=3)])


def test_normalised_ground_truth_gets_a_note():
    notes = []
    read(document(annotation([0.1, 0.1, 0.5, 0.5])), [result()], notes=notes)
    assert len(notes) == 1 and "ground truth's boxes seem to be normalised" in notes[0]


@pytest.mark.parametrize(
    ("true_box", "boxes"),
    [
        ([0.1, 0.1, 0.5, 0.5], [[0.1, 0.1, 0.5, 0.5]]),  # both normalised
        (A, [[0, 0, 1, 1]]),
        (A, [[0, 0, 0, 0]]),
        (A, [[0.1, 0.1, 0.5, 0.5], A]),
    ],
)
def test_small_boxes_are_not_taken_for_normalised_ones(true_box, boxes):
    assert read(document(annotation(true_box)), [result(box) for box in boxes])[1].box.tolist() == boxes


@pytest.mark.parametrize(
    ("results", "iou_type", "message"),
    [
        ([result(), without(result(), "score")], "bbox", r"results\[1\] \(image 1\).*`score`"),
        ([result(), result(score=np.inf)], "bbox", r"results\[1\].*infinite"),
        ([result([np.nan] * 4)], "bbox", "NaN or infinity in `bbox`"),
        ([result([1, 2, 3]), result([1, 2, 3, 4, 5])], "bbox", r"results\[0\].* 3 numbers"),
        ([result(None)], "bbox", "has no `bbox`"),
        ([result([0.1, 0.2, 0.3, 0.4])], "bbox", "normalised"),
        (TRUTH, "bbox", "swapped"),
        ({"predictions": []}, "bbox", "the keys 'predictions'"),
        ([result()], "segm", "Are these box results"),
        ([result()], "keypoints", "has no `keypoints`"),
        ([result(keypoints=[1, 2, 3])], "keypoints", "has 1 keypoints, but the ground truth has 2"),
        ([result(keypoints=[np.nan] * 6)], "keypoints", "NaN or infinity in `keypoints`"),
    ],
)
def test_errors(results, iou_type, message):
    with pytest.raises(ValueError, match=message):
        read(TRUTH, results, iou_type)


def test_written_results_have_the_original_ids_and_every_digit(tmp_path):
    rng = np.random.default_rng(0)
    results = [
        result(rng.lognormal(0, 9, 4).tolist(), rng.normal(), image_id=image_id, category_id=category_id)
        for image_id in ("b", "a")
        for category_id in (90, 4)
    ]
    truth, detections = read(document(images="ab", categories=[4, 90]), results)
    write_detections(tmp_path / "out.json", truth, detections)
    assert json.loads((tmp_path / "out.json").read_bytes()) == results
    with pytest.raises(ValueError, match="image 'b' has NaN"):
        write_detections(tmp_path / "out.json", truth, replace(detections, score=detections.score * np.nan))
