import base64
import dataclasses
import io
import json
import os
import re
import subprocess
from collections import Counter
from html.parser import HTMLParser

import pytest
from PIL import ExifTags, Image

import keras_coco_metrics as kcm
from keras_coco_metrics.reporting.report import Report
from tests.reporting.scenes import FAR, A, B, coco_files

MARKUP = '</script><marquee onstart="alert(1)">&amp;'


class Page(HTMLParser):
    """The elements and pieces of text that a parser finds."""

    def __init__(self, markup):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]

    def pictures(self):
        return [Image.open(io.BytesIO(base64.b64decode(image["href"].split(",")[1]))) for image in self.all("image")]


def page_of(report, folder, image_dir=None):
    report.save_html(folder / "report.html", image_dir)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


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
    data = json.loads(next(text for text in page.texts if text.startswith('{"')))
    assert data["curves"][0]["overall"] == [[0.9, 1, 0], [0.6, 2, 1]]


def test_names_stay_text(tmp_path):
    truth, results = coco_files([(1, 1, A)], [(1, 2, A, 0.5)], names=[MARKUP, "dog"], images=[{"file_name": MARKUP}])
    report = Report(dataclasses.replace(kcm.evaluate(truth, results).findings, notes=[MARKUP]))
    for page in (page_of(report, tmp_path, tmp_path), Page(report._repr_html_())):
        assert MARKUP in page.texts
        assert not any(tag == "marquee" or "onstart" in attributes for tag, attributes in page.elements)


def test_boxes_are_drawn_by_outcome(tmp_path):
    tied = [100, 100, 10, 10]
    objects = [(1, 1, A), (1, 1, tied), (1, 2, A), (1, 2, B, 1)]
    detections = [(1, 1, A, 0.9), (1, 2, FAR, 0.8), (1, 2, B, 0.7), (1, 1, tied, 0.6), (1, 1, FAR, 0.6), (1, 2, A, 0.5)]
    detections.append((1, 1, B, 0.1))  # below the score of the best F1
    kinds = Counter(box["class"] for box in page_of(kcm.evaluate(*coco_files(objects, detections)), tmp_path).all("g"))
    assert kinds == {"object": 3, "crowd": 1, "hit": 3, "false": 2, "other": 1}


@pytest.mark.parametrize("file_name", ["val/a.png", "val\\a.png", "./val/../val/a.png"])
def test_pictures_come_from_the_folder(images, tmp_path, file_name):
    (picture,) = page_of(one_miss(file_name), tmp_path, images).pictures()
    assert picture.getpixel((5, 5)) == pytest.approx((0, 0, 255), abs=4)


@pytest.mark.parametrize("file_name", ["../outside.png", "val\\..\\..\\outside.png", "{outside}", "link.png"])
def test_no_file_outside_the_folder_is_embedded(images, tmp_path, file_name):
    (images / "link.png").symlink_to(tmp_path / "outside.png")
    page = page_of(one_miss(file_name.format(outside=tmp_path / "outside.png")), tmp_path, images)
    assert page.pictures() == []
    assert any("outside the image folder" in text for text in page.texts)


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
    page = page_of(one_miss(file_name, width=width), tmp_path, images)
    assert (page.pictures(), len(page.all("g"))) == ([], 1)
    assert any(re.match(f"Not shown: .*{cause}", text) for text in page.texts)


@pytest.mark.parametrize(("width", "height"), [(400, 200), (200, 400)])
def test_a_rotated_photo_lies_as_it_was_annotated(images, tmp_path, width, height):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (400, 200)).save(images / "photo.jpg", exif=exif)
    (picture,) = page_of(one_miss("photo.jpg", width=width, height=height), tmp_path, images).pictures()
    assert picture.width / picture.height == width / height


def test_a_missing_image_folder_is_an_error(pets, tmp_path):
    with pytest.raises(NotADirectoryError, match=r"`image_dir`.*nowhere"):
        pets.save_html(tmp_path / "report.html", tmp_path / "nowhere")


def test_a_report_without_boxes_or_confusions_still_lists_the_worst_images(pets, tmp_path):
    page = page_of(Report(dataclasses.replace(pets.findings, scene=None, confusions=None)), tmp_path)
    assert {"Image 1", "confusion=True"} <= set(page.texts)
    assert page.all("svg") == []


@pytest.mark.extra
def test_a_browser_draws_the_curves_and_the_matrix(pets, tmp_path):
    pets.save_html(tmp_path / "report.html")
    command = ["chromium", "--headless", "--dump-dom", f"--user-data-dir={tmp_path / 'profile'}", "--no-first-run"]
    command += [f"--disable-{part}" for part in ("gpu", "quic", "background-networking", "component-update", "sync")]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        [*command, (tmp_path / "report.html").as_uri()], capture_output=True, timeout=120, check=True
    )
    page = Page(shown.stdout.decode())
    assert len(page.all("polyline")) == 5
    assert "score 0.6: precision 0.667, recall 0.667, F1 0.667" in page.texts
    assert "1 of 2: cat predicted as dog" in [cell.get("title") for cell in page.all("td")]
