import re

import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.formats.readers import read_detections, read_ground_truth
from tests.formats.label_files import CLASSES, named_scene, rewrite, voc_object, voc_text, write, write_voc
from tests.formats.scenes import assert_same_columns
from tests.reference import assert_figures, assert_report, pycocotools_scores

SCENE = named_scene(1, crowds=True)
HEN = {"category_id": 0, "bbox": [10, 20, 30, 40], "iscrowd": 0}


@pytest.fixture
def files(tmp_path):
    return write_voc(tmp_path, SCENE)


def one_file(tmp_path, text):
    return write(tmp_path / "a.xml", text).parent


def test_difficult_objects_are_scored_as_crowds(files):
    assert any(record["iscrowd"] for record in SCENE.objects)
    expected = pycocotools_scores(SCENE)
    assert_report(kcm.evaluate(*files, class_names=CLASSES), expected)
    report = kcm.evaluate(files[0].parent, files[1])
    assert_figures(report.summary, expected.summary)
    assert [(row["id"], row["name"]) for row in report.per_class] == list(enumerate(sorted(CLASSES), 1))


def test_corners_count_from_one_and_are_inside(tmp_path):
    box = "<bndbox><ymax>5</ymax><xmax>3</xmax><ymin>5</ymin><xmin>1</xmin></bndbox>"
    folder = one_file(tmp_path, f"<annotation><object><name>hen</name>{box}</object></annotation>")
    truth = read_ground_truth(folder)
    found = read_detections(write(tmp_path / "found" / "hen.txt", "a 0.5 1 5 3 5").parent, truth)
    assert truth.objects.box.tolist() == found.box.tolist() == [[0, 4, 3, 1]]


def test_parts_of_a_person_and_other_tools_tags_are_no_objects(tmp_path):
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    cvat = "<attributes><attribute><name>rotation</name><value>0.0</value></attribute></attributes><!-- a -->"
    truth = read_ground_truth(one_file(tmp_path, voc_text("a", voc_object(HEN, part + cvat))))
    assert (truth.category_names, truth.objects.box.tolist()) == (["hen"], [HEN["bbox"]])


@pytest.mark.parametrize("split", ["val", "path"])
def test_a_list_of_images(files, tmp_path, split):
    first, second, third = SCENE.image_ids[3:6]
    path = write(
        tmp_path / "ImageSets" / "Main" / "val.txt", f"\ufeff{third} -1\r\n\r\nJPEGImages/{first}.jpg\n{second} "
    )
    report = kcm.evaluate(*files, ignore_unknown_images=True, split=path if split == "path" else split)
    assert_figures(report.summary, pycocotools_scores(SCENE[3:6]).summary)
    assert len(report.per_class) == len(CLASSES)
    write(path, f"{first}\nabsent")
    with pytest.raises(ValueError, match=r"val.txt: line 2 names 'absent'"):
        read_ground_truth(files[0], split="val")
    with pytest.raises(ValueError, match=r"no file test nor .*Main.test.txt"):
        read_ground_truth(files[0], split="test")


WAYS_TO_SAVE = {
    "CRLF and a byte order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines and spaces": lambda text: re.sub(r">([^<\s][^<]*)<", r">\n \1\t<", text).replace("\n", " \n\n"),
    "exponents and tabs": lambda text: re.sub(
        r"(?<=[>\s])(?<!photo )-?[\d.]+(?=[<\s])(?!</d)", lambda n: f"\t{float(n[0]):.17e}", text
    ),
    "a declared encoding": lambda text: ("<?xml version='1.0' encoding='latin1'?>" * ("<" in text) + text).encode(
        "latin-1"
    ),
    "a stale file name": lambda text: re.sub(
        r"<filename>photo (\d+)", lambda n: f"<filename>photo {int(n[1]) + 1}", text
    ),
    "one file name in all": lambda text: re.sub(r"<filename>.*<", "<filename>template.jpg<", text),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_ways_to_save_change_nothing(files, tmp_path, way):
    clean = read_ground_truth(files[0])
    found = read_detections(files[1], clean)
    for pattern in ("*.xml", "*.txt"):
        rewrite(tmp_path, pattern, WAYS_TO_SAVE[way])
    for path in list(tmp_path.rglob("*.*")):
        path.rename(path.with_suffix(path.suffix.upper()))
    for folder in files:
        for name in ("classes.txt", ".DS_Store", "._photo 10.xml", "._comp4_det_val_hen.txt"):
            write(folder / name, b"hen\n\xff")
    truth = read_ground_truth(files[0])
    assert truth.category_names == clean.category_names
    assert_same_columns(truth.objects, clean.objects)
    assert_same_columns(read_detections(files[1], truth), found)


@pytest.mark.parametrize("name", ["{}.txt", "comp3_8a1f-07_det_test_{}.txt", "Main/det_test_{}.txt"])
def test_names_of_result_files(files, tmp_path, name):
    truth = read_ground_truth(files[0])
    for each in CLASSES:
        write(tmp_path / "other" / name.format(each), (files[1] / f"comp4_det_val_{each}.txt").read_bytes())
    assert_same_columns(read_detections(tmp_path / "other", truth), read_detections(files[1], truth))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</object>", "", "not valid XML.*line 9"),
        ("<name>hen</name>", "", "line 4 has an object with no <name>"),
        ("bndbox", "robndbox", "line 4 has an object with no <bndbox>"),
        ("<xmin>11</xmin>", "", "line 7 has a <bndbox> with no <xmin>"),
        (">11<", ">11,5<", "line 7 .*'11,5' as its <xmin>, which is no number"),
        (">11<", ">nan<", "line 4 .*NaN"),
        (">11<", ">99<", "line 4 .*<xmax> or <ymax> is below"),
        ("<difficult>0", "<difficult>maybe", "line 4 .*<difficult> that is not 0 or 1"),
        (">512<", ">1e99<", "line 3 .*far too large"),
        ("annotation>", "annotations>", "no Pascal VOC file"),
        ("hen", "<a>" * 300 + "</a>" * 300, "not valid XML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_their_line(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=f"a.xml: .*{cause}"):
        read_ground_truth(one_file(tmp_path, voc_text("a", voc_object(HEN)).replace(old, new)))


@pytest.mark.parametrize("kind", ["nested", "file"])
def test_entities_are_never_expanded(tmp_path, kind):
    nested = "".join(f'<!ENTITY e{level} "{f"&e{level + 1};" * 10}">' for level in range(9)) + '<!ENTITY e9 "hen">'
    own_file = f'<!ENTITY e0 SYSTEM "{write(tmp_path / "private.text", "goose").as_uri()}">'
    text = voc_text("a", voc_object(HEN)).replace("hen", "&e0;")
    with pytest.raises(ValueError, match=r"a\.xml: .*entit") as raised:
        read_ground_truth(
            one_file(tmp_path, f"<!DOCTYPE annotation [{nested if kind == 'nested' else own_file}]>{text}")
        )
    assert "goose" not in str(raised.value)


def test_classes_and_images_that_are_both_called_by_numbers(tmp_path):
    folder = write(tmp_path / "labels" / "0.xml", voc_text("0", voc_object(HEN).replace("hen", "0"))).parent
    found = write(tmp_path / "found" / "0.txt", "0 .9 11 21 40 60").parent
    assert kcm.evaluate(folder, found).summary["AP"] == pytest.approx(1)


def test_normalised_corners_are_refused(tmp_path):
    found = write(tmp_path / "found" / "hen.txt", "a .9 .1 .1 .3 .3").parent
    for box, cause in [([10, 20, 30, 40], "hen.txt: line 1"), ([-0.9, -0.9, 1.2, 1.2], "a.xml: line 4")]:
        with pytest.raises(ValueError, match=f"{cause} .*seem to be fractions"):
            kcm.evaluate(one_file(tmp_path, voc_text("a", voc_object(HEN | {"bbox": box}))), found)


def test_other_mistakes(files, tmp_path):
    for options, cause in [
        ({"iou_type": "segm"}, "only boxes"),
        ({"class_names": CLASSES[1:]}, r"xml: line \d+ .*is a 'hen', but `class_names` has 'goat'"),
        ({"class_names": "hen"}, "must be a list of different names"),
        ({"class_offset": 1}, "names its classes instead of numbering them"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kcm.evaluate(*files, **options)
    with pytest.raises(ValueError, match=r"holds no XML file.*comes before the results"):
        kcm.evaluate(*files[::-1])
    for name, text, cause in [
        ("comp4_det_val_no_hen.txt", "photo 10 .5 1 1 2 2", "no_hen.txt: line 1 .*Unknown category names: 'no_hen'"),
        ("comp4_det_val_no_hen.txt", "\nphoto .5 1 1 2", "no_hen.txt: line 2 has 4 numbers after the name"),
        ("comp4_det_test_hen.txt", "", "two files for the class 'hen'"),
    ]:
        write(files[1] / name, text)
        with pytest.raises(ValueError, match=cause):
            kcm.evaluate(*files)
