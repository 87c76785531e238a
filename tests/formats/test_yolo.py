import dataclasses
import re
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import keras_coco_metrics as kcm
from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.readers import read_detections, read_ground_truth
from tests.formats.label_files import CLASSES, SIZE, named_scene, rewrite, write, write_image, write_yolo
from tests.formats.scenes import assert_same_columns
from tests.reference import assert_report, pycocotools_scores

SCENE = named_scene(0)


@pytest.fixture
def files(tmp_path):
    return write_yolo(tmp_path / "farm", SCENE)


def columns(description, predictions, **options):
    truth = read_ground_truth(description, **options)
    return truth, read_detections(predictions, truth)


def assert_read_alike(these, those):
    assert these[0].category_names == those[0].category_names
    assert_same_columns(these[0].objects, those[0].objects)
    assert_same_columns(these[1], those[1])


def small(tmp_path, line, more=""):
    write_image(tmp_path / "images" / "a.png", (10, 20))
    write(tmp_path / "labels" / "a.txt", line)
    return write(tmp_path / "data.yaml", f"val: images\nnames: [hen]\n{more}")


def test_boxes_and_images_without_a_label_file(files):
    assert len(list(files[0].parent.glob("labels/val/*"))) < len(SCENE)
    report = kcm.evaluate(*files)
    assert_report(report, pycocotools_scores(SCENE))
    assert [(row["id"], row["name"]) for row in report.per_class] == list(enumerate(CLASSES))
    assert report.findings.image_dir == str(files[0].parent / "images" / "val")


def test_polygons(tmp_path):
    def with_polygon(record):
        x, y, width, height = record["bbox"]
        return record | {"segmentation": [[x, y, x + width, y, x + width, y + height / 2, x, y + height, x, y + 1]]}

    objects, detections = ([with_polygon(record) for record in side] for side in (SCENE.objects, SCENE.detections))
    files = write_yolo(tmp_path, dataclasses.replace(SCENE, objects=objects, detections=detections), "segm")
    assert_report(kcm.evaluate(*files), pycocotools_scores(SCENE))

    def as_mask(record):
        mask = coco_mask.frPyObjects(record["segmentation"], *SIZE)[0]
        return {key: record[key] for key in record if key != "bbox"} | {
            "segmentation": mask,
            "area": coco_mask.area(mask),
        }

    masks = dataclasses.replace(SCENE, objects=[*map(as_mask, objects)], detections=[*map(as_mask, detections)])
    assert_report(kcm.evaluate(*files, "segm"), pycocotools_scores(masks, "segm"))


def test_poses(tmp_path):
    random, pose = np.random.default_rng(0), np.array([[0, 0], [0.5, 0.25], [1, 1], [0.25, 1]])

    def with_pose(record):
        flags = random.integers(0, 3, len(pose))
        points = np.c_[record["bbox"][:2] + pose * record["bbox"][2:], flags].ravel().tolist()
        return record | {"keypoints": points, "num_keypoints": int(np.count_nonzero(flags))}

    objects = [with_pose(record) | {"area": record["area"] * 0.53} for record in SCENE.objects]
    scene = dataclasses.replace(SCENE, objects=objects, detections=[*map(with_pose, SCENE.detections)])
    files, sigmas = write_yolo(tmp_path, scene, "keypoints", "kpt_shape: [4, 3]"), [0.1] * 4
    assert_report(
        kcm.evaluate(*files, "keypoints", sigmas=sigmas), pycocotools_scores(scene, "keypoints", sigmas=sigmas)
    )
    assert_report(kcm.evaluate(*files), pycocotools_scores(SCENE))  # 18 numbers could be a polygon and a score too


def test_poses_of_two_numbers_a_point(tmp_path):
    description = small(tmp_path, "0 .5 .5 1 1  .25 .5  0 0  -1 -1", "kpt_shape: [3, 2]")
    points = read_ground_truth(description, "keypoints").objects.keypoints[0]
    assert points[0].tolist() == [5, 5, 2] and points[1:, 2].tolist() == [0, 0]


def test_poses_are_not_taken_for_polygons(tmp_path):
    line = "0 .5 .5 .2 .2  .45 .45 2  .55 .55 2"
    with pytest.raises(ValueError, match="without `kpt_shape`"):
        read_ground_truth(small(tmp_path, line))
    found = write(tmp_path / "found" / "a.txt", "0 .5 .5 .2 .2" + " .45 .45 .9" * 3).parent
    with pytest.raises(ValueError, match="save_conf=True"):
        kcm.evaluate(small(tmp_path, line + " 0 0 0", "kpt_shape: [3, 3]"), found)


def test_predictions_that_are_named_as_classes_are(tmp_path):
    for name in ("a", "hen"):
        write(tmp_path / "found" / f"{name}.txt", "0 .5 .5 1 1 .9")
    report = kcm.evaluate(small(tmp_path, "0 .5 .5 1 1"), tmp_path / "found", ignore_unknown_images=True)
    assert report.summary["AP"] == pytest.approx(1)


def test_a_note_for_a_missing_folder_of_labels(tmp_path):
    write_image(tmp_path / "more" / "images" / "b.png")
    description = write(small(tmp_path, "0 .5 .5 1 1"), "val: [images/a.png, more/images]\nnc: 1")
    assert kcm.evaluate(description, []).notes[0].startswith(f"{tmp_path}/more/labels: there is no such folder")


NAMES = "\nnames:\n" + "".join(f"  {number}: {name}\n" for number, name in reversed(list(enumerate(CLASSES))))
DESCRIPTIONS = {
    "a mapping": "val: images/val",
    "a list of folders": "val: [images/val, ./images/val/]\ntest: # optional",
    "Roboflow": "train: ../train/images\nval: ../images/val\nnc: 4\nroboflow:\n  version: 1",
    "another key": "valid: images\\val",
    "path": "path: ../farm\nval: images/val",
    "the path of another machine": "path: /content/datasets/farm\nval: images/val",
    "the dataset's own name as its path": "path: farm\nval: images/val",
    "a list of paths": "val: val.txt",
    "download": "val: images/val\ndownload: |\n  open('ran', 'w')\nhook: !!python/object/apply:os.mkdir [ran]",
}


@pytest.mark.parametrize("way", DESCRIPTIONS)
def test_descriptions(files, way, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "farm" / "labels")
    clean, (first, second, *others) = columns(*files), SCENE.image_ids
    lines = [f"{tmp_path}/farm/images/val/{first}.png", "", f" images\\val\\{second}.png "]
    write(
        tmp_path / "farm" / "val.txt",
        "\r\n".join(lines + [f"./images/val/{name}.png" for name in others[1:]] + [f"data/images/val/{others[0]}.png"]),
    )
    write(files[0], DESCRIPTIONS[way] + NAMES)
    assert_read_alike(columns(*files), clean)
    assert not list(tmp_path.rglob("ran"))


def test_names_that_yaml_would_take_for_other_things(tmp_path):
    write(small(tmp_path, "0 .5 .5 1 1"), "val: images\nnames: [no, 007, 1.50, on]")
    assert read_ground_truth(tmp_path / "data.yaml").category_names == ["no", "007", "1.50", "on"]


WAYS_TO_SAVE = {
    "CRLF and a byte order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "tabs and trailing spaces": lambda text: text.replace(" ", "\t").replace("\n", "  \n").rstrip("\n"),
    "exponents": lambda text: re.sub(r"\S+", lambda number: f"{float(number[0]):.17E}", text),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_ways_to_save_change_nothing(files, way):
    clean = columns(*files)
    rewrite(files[0].parent, "*.txt", WAYS_TO_SAVE[way])
    rewrite(files[0].parent, "*.yaml", WAYS_TO_SAVE["CRLF and a byte order mark"])
    assert_read_alike(columns(*files), clean)


def test_upper_case_accents_and_stray_files(files):
    clean, folder, notes = columns(*files), files[0].parent, []
    for path in list(folder.rglob("photo*")):
        accented = unicodedata.normalize("NFD" if path.suffix == ".png" else "NFC", path.stem.replace("ph", "phó"))
        path.rename(path.with_name(accented + path.suffix.upper()))
    for place in ("images/val", "labels/val", "predictions"):
        for name in (
            "classes.txt",
            ".DS_Store",
            "._photo 10.png",
            "._photo 10.txt",
            "README.roboflow.txt",
            "val.cache",
        ):
            write(folder / place / name, b"hen\n\xff")
    assert_read_alike(columns(*files, notes=notes), clean)
    assert notes == []


def test_labels_beside_the_images_in_subfolders_and_without_an_image(tmp_path):
    for name, label in {"a/1": 0, "b/1": 1}.items():
        write_image(tmp_path / "all" / f"{name}.jpg")
        write(tmp_path / "all" / f"{name}.txt", f"{label} .5 .5 .5 .5")
        write(tmp_path / "found" / f"{name}.txt", f"{label} .5 .5 .5 .5 .9")
    write(tmp_path / "all" / "b" / "2.txt", "0 .5 .5 .5 .5")
    (tmp_path / "all" / "b" / "up").symlink_to(tmp_path / "all")
    report = kcm.evaluate(write(tmp_path / "data.yml", "test: all\nnc: 2"), tmp_path / "found", split="test")
    assert report.summary["AP"] == pytest.approx(1) and report.image_ids == ["a/1", "b/1"]
    assert report.notes == [f"{tmp_path}/all/b/2.txt: left out, because no image has that name."]


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize(("orientation", "size"), [(1, [20, 40]), (3, [20, 40]), (6, [40, 20])])
def test_sizes_are_those_of_the_turned_photos(tmp_path, extension, orientation, size):
    description, exif = small(tmp_path, "0 .5 .5 1 1"), Image.Exif()
    shutil.rmtree(tmp_path / "images")
    exif[0x112] = orientation
    write_image(tmp_path / "images" / f"a.{extension}", (20, 40), exif=exif)
    assert read_ground_truth(description).objects.box.tolist() == [[0, 0, size[1], size[0]]]
    images, _ = next(kcm.data.from_yolo(description, image_size=(40, 40)).as_numpy_iterator())
    assert [images[0, :, 0, 0].astype(bool).sum(), images[0, 0, :, 0].astype(bool).sum()] == size


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 .5 .5 .2", "has 4 numbers"),
        ("0 .5 .5 .2 .2 .9", "has 6 numbers.*a prediction"),
        ("hen .5 .5 .2 .2", "'hen' in place of a number"),
        ("0 0,5 0,5 0,2 0,2", "'0,5' in place of a number"),
        ("0 nan .5 .2 .2", "NaN"),
        ("0.5 .5 .5 .2 .2", "must begin with a class"),
        ("1 .5 .5 .2 .2", "has the class 1, but .* names only 0"),
        ("0 10 5 8 6", "in pixels"),
        ("0 .5 .5 -.2 .2", "negative width"),
        ("0 .5 .5 .2 .2 \xe9".encode("latin-1"), "not UTF-8"),
    ],
)
def test_bad_labels_name_their_line(tmp_path, line, cause):
    with pytest.raises(ValueError, match=f"labels/a.txt: line 3 .*{cause}"):
        read_ground_truth(small(tmp_path, b"0 .5 .5 1 1\n\n" + (line if isinstance(line, bytes) else line.encode())))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must have entries"),
        ("val: images\n\tnames: [a]", "not valid YAML at line 2"),
        ("val: images\nnames: " + "[" * 5000, "nested too deeply"),
        ("val: images", "`names` must be"),
        ("val: images\nnames: [[a]]", "`names` must be"),
        ("val: images\nnames: [a]\nnc: 2", "`nc` is 2, but"),
        ("val: images\nnc: 99999999", "`nc` must be"),
        ("train: images\nnames: [a]", "no split 'val'. It has 'train'"),
        ("val: pictures\nnames: [a]", "'pictures', which is not at"),
        ("val: labels\nnames: [a]", "has no image"),
        ("val: {a: b}\nnames: [a]", "`val` a folder"),
        ("val: images\nnames: [a]\nkpt_shape: 17", "`kpt_shape` must be"),
        ("val: labels/a.txt\nnames: [a]", "line 1 names .* no such file"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_descriptions(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"(data.yaml|a.txt): .*{cause}"):
        read_ground_truth(write(small(tmp_path, "0 .5 .5 1 1"), text))


def test_other_mistakes(tmp_path, monkeypatch):
    description = small(tmp_path, "0 .5 .5 1 1")
    for arguments, cause in [
        ((tmp_path / "labels",), "a.txt: line 1 has 5 numbers.*save_conf=True"),
        ((tmp_path / "images",), "holds no .txt file"),
        (([], "segm"), "a.txt: line 1 .* has no `segmentation`"),
        (([], "keypoints"), "no `kpt_shape`"),
        ((write(tmp_path / "other" / "b.txt", "0 .5 .5 1 1 1").parent,), "b.txt: line 1 .*Unknown image names: 'b'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kcm.evaluate(description, *arguments)
    write(tmp_path / "images" / "b.jpg", "not a picture")
    with pytest.raises(ValueError, match=r"b.jpg: is none of JPEG"):
        read_ground_truth(description)
    (tmp_path / "labels" / "a.txt").unlink()
    with pytest.raises(ValueError, match=r"no image .* has a label file"):
        read_ground_truth(description)
    for limit, cause in [("MAX_FILES", "1 files"), ("MAX_FILE_BYTES", "1 bytes")]:
        monkeypatch.setattr(folders, limit, 1)
        with pytest.raises(ValueError, match=f"limit of {cause}"):
            read_ground_truth(description)
