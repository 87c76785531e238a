"""What the page's file holds. `test_browser.py` has what becomes of it."""

import dataclasses
import re

import numpy as np
import pytest
from PIL import ExifTags, Image

import keras_coco_metrics as kcm
from benchmarks import workloads
from keras_coco_metrics.reporting import gallery
from keras_coco_metrics.reporting import page as page_module
from tests.reporting.pages import MARKUP, Page, page_of
from tests.reporting.scenes import FAR, A, coco_files

NONE_THERE = "holds none of the page's pictures"


def one_miss(file_name, **image):
    return kcm.evaluate(*coco_files([(1, 1, A)], [], images=[{"file_name": file_name, **image}]))


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images" / "val").mkdir(parents=True)
    Image.new("RGB", (400, 300), "blue").save(tmp_path / "images" / "val" / "a.png")
    Image.new("RGB", (400, 300), "red").save(tmp_path / "outside.png")
    return tmp_path / "images"


def test_the_page_holds_the_figures_and_refers_to_nothing_outside(pets, tmp_path):
    page = page_of(pets, tmp_path)
    assert {"cat", "dog", "newt", f"{51 / 101:.3f}", f"{(51 / 101 + 0.5) / 2:.3f}"} <= set(page.texts)
    links = [attributes[name] for _, attributes in page.elements for name in ("href", "src") if name in attributes]
    assert all(link.startswith("#") for link in links)
    assert "There are no detections." not in page.texts


def test_it_names_its_inputs_without_private_folders_and_says_when_there_are_no_detections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "empty.json").write_text("[]")
    truth = coco_files([(1, 1, A)], [])[0]
    for given in ("runs/empty.json", tmp_path / "runs" / "empty.json"):
        page = page_of(kcm.evaluate(truth, given), tmp_path)
        assert {"runs/empty.json", "dict in memory", "There are no detections."} <= set(page.texts)
        assert tmp_path.name not in "".join(page.texts)
    monkeypatch.setenv("HOME", str(tmp_path / "runs"))
    assert kcm.evaluate(truth, given).findings.inputs["Detections"] == "empty.json"


def test_names_stay_text(tmp_path):
    truth, results = coco_files([(1, 1, A)], [(1, 2, A, 0.5)], names=[MARKUP, "dog"], images=[{"file_name": MARKUP}])
    found = kcm.evaluate(truth, results).findings
    report = kcm.Report(dataclasses.replace(found, notes=[MARKUP], inputs={"Detections": MARKUP}))
    kcm.compare(report, kcm.evaluate(truth, [results[0] | {"category_id": 1}]), 5).save_html(tmp_path / "both.html")
    for page in (page_of(report, tmp_path), Page(report._repr_html_()), Page((tmp_path / "both.html").read_text())):
        assert MARKUP in page.texts
        assert not any(tag == "marquee" or "onstart" in attributes for tag, attributes in page.elements)


@pytest.mark.parametrize("file_name", ["val/a.png", "val\\a.png", "./val/../val/a.png"])
def test_pictures_come_from_the_folder(images, tmp_path, file_name):
    (picture,) = page_of(one_miss(file_name), tmp_path, images).pictures()
    assert picture.getpixel((5, 5)) == pytest.approx((0, 0, 255), abs=4)


@pytest.mark.parametrize("file_name", ["../outside.png", "val\\..\\..\\outside.png", "{outside}", "link.png"])
def test_no_file_outside_the_folder_is_embedded(images, tmp_path, file_name):
    (images / "link.png").symlink_to(tmp_path / "outside.png")
    with pytest.warns(UserWarning, match=NONE_THERE):
        page = page_of(one_miss(file_name.format(outside=tmp_path / "outside.png")), tmp_path, images)
    assert page.pictures() == ["its name leads outside the image folder"]


@pytest.mark.parametrize(
    ("file_name", "width", "cause"),
    [
        ("gone.png", 400, "no such file"),
        ("", 400, "no such file"),
        ("text.png", 400, "JPEG"),
        ("val/a.png", 9, "9x300"),
    ],
)
def test_an_unusable_image_keeps_its_boxes_and_says_why(images, tmp_path, file_name, width, cause):
    (images / "text.png").write_text("not a picture")
    with pytest.warns(UserWarning, match=f"{NONE_THERE}.*{cause}"):
        page = page_of(one_miss(file_name, width=width), tmp_path, images)
    assert re.search(cause, page.pictures()[0])
    assert page.packed("scenes")["scenes"][0]["objects"]["box"] == [A]


@pytest.mark.parametrize(("width", "height"), [(400, 200), (200, 400)])
def test_a_rotated_photo_lies_as_it_was_annotated(images, tmp_path, width, height):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (400, 200)).save(images / "photo.jpg", exif=exif)
    (picture,) = page_of(one_miss("photo.jpg", width=width, height=height), tmp_path, images).pictures()
    assert picture.width / picture.height == width / height


def test_an_upside_down_photo_of_a_yolo_dataset_is_turned(tmp_path):
    exif, photo = Image.Exif(), Image.new("RGB", (60, 40))
    exif[ExifTags.Base.Orientation] = 3
    photo.paste("white", (30, 20, 60, 40))
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    photo.save(tmp_path / "images" / "a.jpg", exif=exif)
    (tmp_path / "labels" / "a.txt").write_text("0 0.25 0.25 0.5 0.5")
    (tmp_path / "data.yaml").write_text("val: images\nnames: [white]")
    (picture,) = page_of(kcm.evaluate(tmp_path / "data.yaml", []), tmp_path).pictures()
    assert min(picture.getpixel((5, 5))) > 240


@pytest.mark.parametrize(
    ("skeleton", "limbs"),
    [([[1, 2], [2, 3]], [[0, 1], [1, 2]]), ([[0, 2]], [[0, 2]]), ([[1, 2], [3, 9]], [[0, 1]]), ("a-b", []), (None, [])],
    ids=["from 1", "from 0", "beyond the points", "malformed", "none"],
)
def test_limbs_are_those_that_the_ground_truth_declares(skeleton, limbs, tmp_path):
    truth, _ = coco_files([(1, 1, A)], [], names=["ant"])
    truth["categories"][0]["skeleton"] = skeleton
    truth["annotations"][0]["keypoints"] = [1, 1, 2, 5, 5, 2, 9, 9, 2]
    report = kcm.evaluate(truth, [], "keypoints", sigmas=[0.1] * 3)
    assert page_of(report, tmp_path).packed("scenes")["limbs"] == limbs


def test_a_missing_image_folder_is_an_error(pets, tmp_path):
    with pytest.raises(NotADirectoryError, match=r"`image_dir`.*nowhere"):
        pets.save_html(tmp_path / "report.html", tmp_path / "nowhere")


def test_a_metrics_page_lists_the_worst_images_and_says_where_the_rest_is(tmp_path):
    metric = kcm.COCOMetrics([0], "xywh")
    metric.update_state({"boxes": [[A]], "labels": [[0]], "image_id": [77]}, [[[*FAR, 0, 0.5]]])
    texts = page_of(metric.report(), tmp_path).texts
    assert {"77", "confusion=True"} <= set(texts) and any("kcm.evaluate_model" in text for text in texts)


def test_every_class_and_kind_has_an_example_and_pictures_stop_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "PAGE_BYTES", 1_500_000)
    monkeypatch.setattr(gallery, "ENOUGH", 0)
    truth, results = workloads.to_coco(workloads.make(workloads.Shape(300, 100, 3, 10, 8)), 100)
    truth["images"] = [image | {"file_name": "noise.jpg"} for image in truth["images"]]
    Image.fromarray(np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)).save(
        tmp_path / "noise.jpg"
    )
    report = kcm.evaluate(truth, results)
    page = page_of(report, tmp_path, tmp_path)
    assert 1_200_000 < (tmp_path / "report.html").stat().st_size < 1_500_000
    assert "no room" in page.pictures()[-1]

    held = [int(scene["id"]) for scene in page.packed("scenes")["scenes"]]
    lowest, rows = report.best_f1().score, report.matches()
    false = [row for row in rows if row["outcome"] == "false_positive" and row["score"] >= lowest]
    errors = [(row["image_id"], row["class_id"], row["error"]) for row in false]
    scenes = page.packed("scenes")["scenes"]
    with_objects = {label + 1 for scene in scenes for label in scene["objects"]["label"]}
    assert {row["class_id"] for row in rows if row["error"] == "missed"} <= with_objects
    assert len(held) < 200 and held[:12] == [row["image_id"] for row in report.worst_images()]
    assert {error[1:] for error in errors if error[0] in held} == {error[1:] for error in errors}
