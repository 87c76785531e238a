"""Results find their images and categories by what the files mean, and never by a guess."""

import dataclasses
import json
import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.formats.label_files import CLASSES, coco_truth, named_scene, write, write_voc, write_yolo
from tests.formats.scenes import A, B, annotation, document, read, rectangle, reference_summary, result, save, without
from tests.reference import assert_figures, pycocotools_scores

SCENE = named_scene(2)


def named(*file_names, categories=(1,)):
    truth = document(annotation(), images=range(1, len(file_names) + 1), categories=categories)
    truth["images"] = [image | {"file_name": name} for image, name in zip(truth["images"], file_names, strict=True)]
    return truth


@pytest.mark.parametrize("results", ["coco", "document", "yolo", "voc"])
@pytest.mark.parametrize("labels", ["coco", "yolo", "voc"])
def test_any_ground_truth_goes_with_any_results(tmp_path, labels, results):
    yolo, voc = write_yolo(tmp_path / "yolo", SCENE), write_voc(tmp_path / "voc", SCENE)
    numbers = {name: 50 - row for row, name in enumerate(SCENE.image_ids)}
    own_tables = {
        "images": [{"id": number, "file_name": f"C:\\run\\{name}.JPG"} for name, number in numbers.items()],
        "categories": [{"id": 3 - label, "name": name.title().replace("_", " ")} for label, name in enumerate(CLASSES)],
        "annotations": [
            record | {"image_id": numbers[record["image_id"]], "category_id": 3 - record["category_id"]}
            for record in SCENE.detections
        ],
    }
    found = {
        "coco": SCENE.detections,
        "document": save(tmp_path / "dt.json", own_tables),
        "yolo": yolo[1],
        "voc": voc[1],
    }
    options = {"class_names": CLASSES, "class_offset": int(results in ("coco", "yolo"))} if labels == "voc" else {}
    truth = {"coco": coco_truth(SCENE), "yolo": yolo[0], "voc": voc[0]}[labels]
    report = kcm.evaluate(truth, found[results], **options)
    assert_figures(report.summary, pycocotools_scores(SCENE).summary)
    assert not [note for note in report.notes if "class" in note.partition(": ")[2]]


@pytest.mark.parametrize(
    ("file_names", "fields", "row"),
    [
        (["shed.jpg", "yard.jpg"], {"image_id": "yard"}, 1),
        (["a/shed.jpg", "a\\yard.jpg"], {"image_id": "/data/val/yard.png"}, 1),
        (["x.rf.1f.jpg", "x.rf.ab2.jpg"], {"image_id": "x.rf.ab2"}, 1),
        (["a/1.jpg", "b/1.jpg"], {"image_id": "root\\b\\1.jpg"}, 1),
        (["a.jpg", "a.png"], {"image_id": "a", "file_name": "a.png"}, 1),
        (["e\u0301.jpg", "e.jpg"], {"image_id": "\xe9"}, 0),
        (["0139.jpg", "0285.jpg"], {"image_id": 285}, 1),
        (["2.jpg", "1.jpg"], {"image_id": 1, "file_name": "1.jpg"}, 1),  # a stem that is another image's id
        (["2.jpg", "1.jpg"], {"image_id": 1}, 0),
        (["a.jpg", "a.jpg"], {"image_id": 2, "file_name": "a.jpg"}, 1),
        (["a.jpg", None], {"image_id": 2, "file_name": "b.jpg"}, 1),
    ],
)
def test_images_by_name(file_names, fields, row):
    assert read(named(*file_names), [result(**fields)])[1].image.tolist() == [row]


@pytest.mark.parametrize(
    ("file_names", "given", "cause"),
    [
        (["a/1.jpg", "b/1.jpg"], ["a/1.jpg", "1.jpg"], "could be any of the ground truth's 'a/1.jpg', 'b/1.jpg'"),
        (["a.jpg", "a.png"], ["a.png", "a"], "could be any"),
        (["a.jpg", "b.jpg"], ["b", "train/a.jpg", "val/a.jpg"], "fits another name in the results just as well"),
        (["val/a.jpg"], ["val/a.jpg", "train/a.jpg"], "Unknown image names: 'train/a.jpg'"),
        (["1.jpg", "b.jpg"], ["1.jpg", "01.jpg"], "Unknown image names: '01.jpg'"),
        (["s.left.jpg"], ["s.left", "s.right"], "Unknown image names: 's.right'"),
        (
            ["2.jpg", "3.jpg"],
            [2, 3],
            "Unknown image ids: 3.*give each result a `file_name`",
        ),  # as stems, both would fit
        (["a.jpg"], ["a", "b"], r"Unknown image names: 'b'.*--ignore-unknown-images"),
    ],
)
def test_names_are_not_guessed(file_names, given, cause):
    with pytest.raises(ValueError, match=rf"results\[1\].*{cause}"):
        read(named(*file_names), [result(image_id=name) for name in given])


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"images": [{"id": 1, "file_name": "c.jpg"}]}, "Unknown image names: 'c.jpg'"),
        (
            {"images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 64}]},
            "as 64 x 64 pixels, but .* 320 x 240",
        ),
        ({"categories": [{"id": 1, "name": "fox"}]}, "Unknown category names: 'fox'"),
        ({"categories": [{"id": 2, "name": "class 1"}]}, "Unknown category names: 1"),
    ],
)
def test_tables_that_cannot_be_reconciled(tables, cause):
    with pytest.raises(ValueError, match=rf"results\[0\].*{cause}"):
        read(named("a.jpg", "b.jpg"), tables | {"annotations": [result()]})


@pytest.mark.parametrize(
    "tables",
    [
        {"categories": ["cat"], "images": 5},
        {"categories": {"1": "cat"}, "images": [1, {"file_name": "c.jpg"}]},
        {"categories": [{"id": 1, "name": "1"}]},
    ],
)
def test_tables_that_say_nothing_about_ids(tables, tmp_path):
    for results in (whole := tables | {"annotations": [result()]}, save(tmp_path / "dt.json", whole)):
        found = read(named("a.jpg"), results)[1]
        assert found.image.tolist() == found.label.tolist() == [0]


def test_classes_that_are_called_by_numbers():
    truth = document(annotation()) | {"categories": [{"id": 0, "name": "0"}, {"id": 1, "name": "1"}]}
    results = {"categories": [{"id": 1, "name": "0"}, {"id": 2, "name": "1"}], "annotations": [result()]}
    assert read(truth, results)[1].label.tolist() == [0]


def test_an_image_without_results_keeps_its_name_from_another():
    images = [
        {"id": 1, "file_name": "v1/0.jpg"},
        {"id": 2, "file_name": "v1/1.jpg"},
        {"id": 3, "file_name": "v2/1.jpg"},
    ]
    results = {"images": images, "annotations": [result(), result(image_id=3)]}
    assert read(named("v1/0.jpg", "v1/1.jpg"), results, ignore_unknown_images=True)[1].image.tolist() == [0]


def test_notes_where_ids_decide_against_names():
    truth = named("2.jpg", "1.jpg") | {"annotations": [annotation(A), annotation(B, image_id=2)]}
    for results, remark in [
        ([result(A, image_id=2), result(B, image_id=1)], "The boxes fit 0 .* as stems they would fit 2"),
        ([result(file_name="frame_0002.jpg")], "no `file_name` is one of the ground truth's"),
    ]:
        notes = []
        assert read(truth, results, notes=notes)[1].image[-1] == 0
        assert len(notes) == 1 and re.search(remark, notes[0])


def test_yolo_predictions_on_images_that_have_ids_and_sizes_but_no_names(tmp_path):
    found = write(tmp_path / "007.txt", "1 .5 .5 .5 .25 .9").parent
    assert read(document(images=[3, 7]), found)[1].box.tolist() == [[80, 90, 160, 60]]
    with pytest.raises(ValueError, match=r"007.txt: line 1 .*gives no width and height"):
        read(document(images=[3, 7], size=(0, 0)), found)


def test_roboflows_first_category_does_not_take_the_results_of_its_namesake():
    truth = document(annotation()) | {"categories": [{"id": 0, "name": "cells"}, {"id": 1, "name": "cells"}]}
    results = {"categories": [{"id": 0, "name": "cells"}], "annotations": [result(category_id=0)]}
    assert read(truth, results)[1].label.tolist() == [1]


def two_classes(known, given):
    objects = [annotation(box, category_id=category) for box, category in zip((A, B), known[-2:], strict=True)]
    return document(*objects, categories=known), [result(A, category_id=given[0]), result(B, category_id=given[1])]


def test_the_error_names_the_offset_that_fits():
    scene = two_classes([0, 1], [1, 2])
    with pytest.raises(ValueError, match=r"They all fit with `class_offset=-1` \(--class-offset -1\)\."):
        read(*scene)
    assert read(*scene, class_offset=-1)[1].label.tolist() == [0, 1]
    with pytest.raises(ValueError, match="`class_offset` must be an integer"):
        read(*scene, class_offset=0.5)


def test_two_numberings_that_both_fit_are_both_named():
    with pytest.raises(ValueError, match=r"`class_offset=1`.*, or with `class_offset=-1`.*These differ"):
        read(*two_classes([0, 1, 3, 5], [2, 4]))


@pytest.mark.parametrize(
    ("known", "given", "remedy"),
    [([0, 1, 2], [0, 1], {"class_offset": 1}), ([0, 2, 3, 4, 5, 7], [4, 5], {"contiguous_classes": True})],
)
def test_a_note_when_the_boxes_fit_but_the_classes_do_not(known, given, remedy):
    scene, ((name, value),), notes = two_classes(known, given), remedy.items(), []
    read(*scene, notes=notes)
    assert len(notes) == 1 and f"With `{name}={value}`" in notes[0]
    assert read(*scene, notes=notes, **remedy)[1].label.tolist() == [len(known) - 2, len(known) - 1]
    assert len(notes) == 1


def test_a_note_for_classes_in_another_order(tmp_path):
    scene = dataclasses.replace(SCENE, detections=[record | {"score": 1} for record in SCENE.objects])
    report = kcm.evaluate(write_voc(tmp_path, scene)[0], scene.detections, class_offset=1)
    assert any("another order? Give the model's order as `class_names`" in note for note in report.notes)


@pytest.mark.parametrize("results", [[result(image_id=9)], [result(category_id=9)]])
@pytest.mark.parametrize("ignore", [False, True])
def test_leaving_out_every_result_is_neither_done_nor_suggested(results, ignore):
    with pytest.raises(ValueError, match="No result would be left") as raised:
        read(document(annotation()), results, ignore_unknown_images=ignore, ignore_unknown_categories=ignore)
    assert "ignore" not in str(raised.value)


def test_both_options_together_may_not_leave_out_every_result():
    with pytest.raises(ValueError, match="No result would be left"):
        results = [result(image_id=9), result(category_id=9)]
        read(document(annotation()), results, ignore_unknown_images=True, ignore_unknown_categories=True)


def test_a_pose_without_an_area_has_a_share_of_its_box():
    box, points, sigmas = [10, 10, 50, 100], np.array([[20, 20, 2], [50, 40, 2], [30, 90, 2]]), [0.08] * 3
    truth = document(annotation(box, area=50 * 100 * 0.53, keypoints=points.ravel().tolist(), num_keypoints=3))
    results = [without(result(keypoints=(points + np.array([7, 0, 0])).ravel().tolist()), "bbox")]
    expected = reference_summary(truth, results, "keypoints", kpt_oks_sigmas=np.array(sigmas))
    del truth["annotations"][0]["area"]
    report = kcm.evaluate(truth, results, "keypoints", sigmas=sigmas)
    assert_figures(list(report.summary.values()), expected)
    assert "0.53 of the box" in report.notes[0]
    y_pred = {"keypoints": np.reshape(results[0]["keypoints"], (1, 1, 3, 3)), "labels": [[1]], "confidence": [[0.9]]}
    metric = kcm.COCOMetrics([1], "xywh", iou_type="keypoints", sigmas=sigmas)
    assert_figures(metric({"keypoints": [[points]], "boxes": [[box]], "labels": [[1]]}, y_pred), report.summary)


@pytest.mark.parametrize("empty", [[], [[]]])
def test_flat_polygons_empty_masks_and_null_categories(empty):
    truth = document(
        annotation(segmentation=[0, 0, 10, 0, 10, 10, 0, 10]),
        annotation(B, segmentation=empty),
        annotation(B, segmentation=empty, category_id=None),
    )
    results = [result(segmentation=rectangle(*A)), result(B, 0.5, segmentation=empty)]
    report = kcm.evaluate(truth, results, "segm")
    assert (report.summary["AP"], report.summary["AR100"]) == pytest.approx((51 / 101, 0.5))
    assert [note.split(": ")[1] for note in report.notes] == ["annotations[2]", "annotations[1]", "results[1]"]
    assert "not in `categories`" in report.notes[0] and "mask is empty" in report.notes[1]


def test_a_panoptic_file_is_called_that(tmp_path):
    panoptic = document() | {"annotations": [{"image_id": 1, "file_name": "a.png", "segments_info": [annotation()]}]}
    for files in [(save(tmp_path / "a.json", panoptic), []), (document(), tmp_path / "a.json"), (panoptic, [])]:
        with pytest.raises(ValueError, match="is a panoptic file"):
            read(*files)


def test_real_files_in_all_three_formats(shared_data):
    folder = shared_data / "padilla100"
    expected = json.loads((folder / "expected.json").read_text())
    for name, files in {"coco": ("gt.json", "dt.json"), "yolo": ("data.yaml", "predictions")}.items():
        assert kcm.evaluate(*(folder / name / file for file in files)).summary == pytest.approx(
            expected[name], abs=1e-9
        )

    def box(left, top, right, bottom):
        return [float(left) - 1, float(top) - 1, float(right) - float(left) + 1, float(bottom) - float(top) + 1]

    files = sorted(folder.glob("voc/Annotations/*.xml"))
    classes = {path.stem.rpartition("_")[2]: path for path in sorted(folder.glob("voc/results/*"))}
    objects, stems = [], [path.stem for path in files]
    for image, path in enumerate(files):
        for element in ElementTree.parse(path).findall("object"):
            bbox = box(*(element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")))
            fields = {"category_id": list(classes).index(element.findtext("name")), "area": bbox[2] * bbox[3]}
            objects.append(annotation(bbox, image_id=image, iscrowd=int(element.findtext("difficult")), **fields))
    results = [
        result(box(*corners), float(score), image_id=stems.index(stem), category_id=label)
        for label, path in enumerate(classes.values())
        for stem, score, *corners in map(str.split, path.read_text().splitlines())
    ]
    converted = reference_summary(document(*objects, images=range(len(files)), categories=range(len(classes))), results)
    assert_figures(list(kcm.evaluate(folder / "voc/Annotations", folder / "voc/results").summary.values()), converted)
