import csv
import json
import os

import pytest

import keras_coco_metrics as kcm
from tests.reporting.scenes import FAR, A, coco_files


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_json_holds_the_figures_and_analyses(pets, tmp_path):
    pets.save_json(tmp_path / "new" / "report.json")
    saved = json.loads((tmp_path / "new" / "report.json").read_text(), parse_constant=pytest.fail)
    assert saved == pets.to_dict(full=True)
    assert list(saved["summary"].items()) == list(pets.summary.items())
    assert [row["best_score"] for row in saved["per_class"]] == [0.9, 0.6, None]
    assert (saved["counts"]["score"], saved["counts"]["f1"]) == (0.6, 2 / 3)
    assert saved["curves"][0] == {
        "class_id": None,
        "score": [0.9, 0.6],
        "precision": [1, 2 / 3],
        "recall": [1 / 3, 2 / 3],
    }
    assert saved["confusion_matrix"]["cells"] == [[0, 0, 1], [0, 1, 1], [1, 1, 1]]
    assert [row["image_id"] for row in saved["worst_images"]] == [1]


def test_changing_a_dict_leaves_the_report_alone(pets):
    document = pets.to_dict()
    document["summary"].clear()
    document["per_class"][0].clear()
    assert (len(pets.summary), pets.per_class[0]["name"]) == (12, "cat")


def test_csv_per_class_and_per_image(pets, tmp_path):
    pets.save_csv(tmp_path / "classes.csv", score=0.2)
    cat, dog, newt = read_csv(tmp_path / "classes.csv")
    assert float(cat["AP"]) == pets.per_class[0]["AP"]
    assert [cat[key] for key in ("name", "true_positives", "false_positives", "misses")] == ["cat", "1", "1", "1"]
    assert (dog["best_score"], newt["best_score"]) == ("0.6", "")

    pets.save_csv(tmp_path / "images.csv", per="image", score=0.7)
    rows = [(row["image_id"], row["objects"], row["true_positives"]) for row in read_csv(tmp_path / "images.csv")]
    assert rows == [("1", "2", "1"), ("2", "1", "0")]


def test_names_stay_text_in_csv(tmp_path):
    written = {
        "=1+1": "'=1+1",
        "+a": "'+a",
        "-a": "'-a",
        " @SUM(A1)": "' @SUM(A1)",
        "\t=1": r"\t=1",
        "\x1b[0m": r"\x1b[0m",
        'crème, "brûlée"': 'crème, "brûlée"',
    }
    report = kcm.evaluate(*coco_files([], [], names=list(written), images=[{"id": "=A1"}]))
    report.save_csv(tmp_path / "classes.csv")
    report.save_csv(tmp_path / "images.csv", per="image")
    assert [row["name"] for row in read_csv(tmp_path / "classes.csv")] == list(written.values())
    assert [row["image_id"] for row in read_csv(tmp_path / "images.csv")] == ["'=A1"]


@pytest.mark.parametrize(("objects", "detections"), [([], []), ([(1, 1, A)], []), ([], [(1, 1, FAR, 0.5)])])
def test_a_report_with_an_empty_side_shows_and_saves(objects, detections, tmp_path):
    report = kcm.evaluate(*coco_files(objects, detections))
    report.save_json(tmp_path / "report.json")
    report.save_html(tmp_path / "report.html")
    report.write_tensorboard(tmp_path / "logs")
    counts = json.loads((tmp_path / "report.json").read_text())["counts"]
    assert (counts["score"], counts["misses"], counts["false_positives"]) == (None, len(objects), len(detections))
    assert "No detection matches an object" in str(report)


@pytest.mark.parametrize("save", ["save_json", "save_csv", "save_html"])
def test_a_failed_save_keeps_the_old_file(pets, save, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report"
    path.write_text("before")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space") as caught:
        getattr(pets, save)(path)
    assert caught.value.filename == str(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("before", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_saving_respects_links_modes_and_pipes(pets, tmp_path):
    private, link, pipe = tmp_path / "private", tmp_path / "link", tmp_path / "pipe"
    private.touch(0o600)
    link.symlink_to(private)
    pets.save_csv(link)
    assert (link.is_symlink(), private.stat().st_mode & 0o777, len(read_csv(private))) == (True, 0o600, 3)

    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        pets.save_csv(pipe)
        assert reader.read() == private.read_bytes()
