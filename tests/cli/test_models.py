"""The command on saved models, which read their answers from a table by the shade of each image."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.cli.running import command
from tests.data.scenes import CATEGORIES, annotation, draw
from tests.formats.label_files import CLASSES, voc_object, write
from tests.formats.scenes import reference_summary, save

SIZE = (64, 80)
IMAGES = {30: (128, 100), 10: (90, 240), 50: (320, 400), 20: (192, 240), 40: (256, 256)}  # height and width by id
LABELS = {2: 0, 7: 1, 40: 2}
NAN, INF = float("nan"), float("inf")


@keras.saving.register_keras_serializable("tests")
class Lookup(keras.layers.Layer):
    def __init__(self, shape, as_dict=False, **options):
        super().__init__(**options)
        self.as_dict = as_dict
        self.table = self.add_weight(shape=shape, initializer="zeros")

    def call(self, images):
        rows = tf.gather(self.table, tf.cast(tf.round(images[:, 0, 0, 0]), tf.int32))
        if not self.as_dict:
            return rows
        count = tf.math.count_nonzero(rows[:, :, 4] >= 0, axis=1)
        labels = tf.cast(tf.maximum(rows[:, :, 4], 0), tf.int32)  # only the count marks the padding
        return {"boxes": rows[:, :, :4], "classes": labels, "confidence": rows[:, :, 5], "num_detections": count}


def detector(results, box_format="xyxy", as_dict=False, size=SIZE, batch_size=None):
    """A model that finds `results` in the images, resized to `SIZE`."""
    table = np.zeros((max(IMAGES) + 1, 12, 6), np.float32)
    table[:, :, 4:] = -1, 2  # padding, which would outrank everything
    for image_id, (height, width) in IMAGES.items():
        for row, record in enumerate(record for record in results if record["image_id"] == image_id):
            x, y, w, h = (value * min(SIZE[0] / height, SIZE[1] / width) for value in record["bbox"])
            box = {"xyxy": [x, y, x + w, y + h], "rel_yxyx": np.divide([y, x, y + h, x + w], SIZE * 2)}[box_format]
            table[image_id, row] = [*box, LABELS.get(record["category_id"], record["category_id"]), record["score"]]
    images, layer = keras.Input((*size, 3), batch_size), Lookup(table.shape, as_dict)
    layer.table.assign(table)
    return keras.Model(images, layer(images))


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """Ground truth with its images in the working directory, and results with tied scores and sizes on the bounds."""
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    random, truth, results = np.random.default_rng(0), {"images": [], "annotations": [], "categories": CATEGORIES}, []
    for image_id, (height, width) in IMAGES.items():
        draw(f"images/{image_id}.png", height, width, [], shade=image_id)
        truth["images"].append({"id": image_id, "file_name": f"{image_id}.png", "height": height, "width": width})
        for side in (20, 32, 50, 96):
            box, category_id = [*random.integers(0, 60, 2).tolist(), side, side], int(random.choice(list(LABELS)))
            truth["annotations"].append(annotation(len(truth["annotations"]) + 1, image_id, box, category_id))
            for shift in random.integers(0, side // 3, (2, 2)).tolist():
                shifted, score = [box[0] + shift[0], box[1] + shift[1], side, side], int(random.integers(1, 8)) / 8
                results.append({"image_id": image_id, "category_id": category_id, "bbox": shifted, "score": score})
    save(Path("gt.json"), truth)
    return truth, results


def run(model, options="", path="model.keras"):
    if model is not None:
        model.save(path) if path.endswith(".keras") else model.export(path, verbose=False)
    return command("evaluate", "gt.json", "--model", path, "--images", "images", "--json", *options.split())


@pytest.mark.parametrize(
    ("path", "design", "options"),
    [
        ("model.keras", {}, "--batch-size 2"),
        ("model.keras", {"as_dict": True, "box_format": "rel_yxyx"}, "--bounding-box-format rel_yxyx"),
        ("model.keras", {"size": (None, None)}, "--image-size 64,80"),
        ("exported", {"batch_size": 3}, ""),
        ("exported", {"as_dict": True}, "--batch-size 4"),
    ],
)
def test_a_model_scores_as_its_detections_do(scene, path, design, options):
    truth, results = scene
    outcome = run(detector(results, **design), f"{options} --save-detections new/dt.json", path)
    outcome.assert_summary(reference_summary(truth, results))
    outcome.assert_summary(reference_summary(truth, json.loads(Path("new/dt.json").read_bytes())))
    assert "5/5" in outcome.err


def test_selecting_reads_only_the_chosen_images(scene):
    Path("images/30.png").unlink()
    options = "--image-ids 50,10,40 --category-ids 7,40 --class-agnostic"
    expected = reference_summary(*scene, imgIds=[10, 40, 50], catIds=[7, 40], useCats=0)
    run(detector(scene[1]), options).assert_summary(expected)
    run(None).assert_refused("error: Cannot load image 30")


def test_a_second_run_takes_the_images_from_the_cache(scene):
    assert run(detector(scene[1]), "--cache cache --report report.html").status == 0
    assert "data:image/jpeg" in Path("report.html").read_text(encoding="utf-8")
    for image in Path("images").iterdir():
        image.unlink()
    run(None, "--cache cache").assert_summary(reference_summary(*scene))


@pytest.mark.parametrize(
    ("box", "score", "precision"),
    [
        ([NAN] * 4, 0.9, 1 / 2),
        ([0, 0, INF, 10], 0.9, 1 / 2),
        ([0, 0, 10, 10], INF, 1 / 2),
        ([0, 0, 10, 10], NAN, 1),
        ([10, 0, -10, 10], 0.9, 1 / 2),
    ],
)
def test_a_bad_detection_is_a_false_positive(scene, box, score, precision):
    """Of two objects, one has a good detection and the other only the bad one."""
    good = [40, 40, 10, 10]
    save(Path("gt.json"), scene[0] | {"annotations": [annotation(1, 10, [0, 0, 10, 10]), annotation(2, 10, good)]})
    results = [{"image_id": 10, "category_id": 2, "bbox": b, "score": s} for b, s in [(box, score), (good, -5)]]
    outcome = run(detector(results), "--save-json report.json --report report.html")
    summary = json.loads(outcome.out)["summary"]
    assert [summary[key] for key in ("AP", "APs", "AR100")] == pytest.approx([precision * 51 / 101] * 2 + [0.5])
    assert outcome.status == 0 and outcome.err.count("count as false positives") == 1


def test_nan_cannot_be_saved_but_is_scored(scene):
    status, out, err = run(detector([scene[1][0] | {"score": NAN}]), "--save-detections dt.json")
    assert status == 1 and json.loads(out)["summary"]["AP"] == 0
    assert "JSON cannot hold" in err and not Path("dt.json").exists()


def test_a_model_that_finds_nothing(scene):
    run(detector([])).assert_summary([0] * 12)


def test_labels_beyond_the_categories(scene):
    truth, results = scene
    run(detector([*results, results[0] | {"category_id": 3}])).assert_refused("must be 0 to 2")
    outcome = run(None, "--ignore-unknown-categories")
    outcome.assert_summary(reference_summary(truth, results))
    assert "1 of the detections are left out" in outcome.err
    run(detector([results[0] | {"category_id": 0.5}]), "--ignore-unknown-categories").assert_refused("Received: 0.5")


def test_a_row_of_nan_is_a_false_positive_and_a_row_of_zeros_is_padding(scene):
    truth, results = scene
    nan, zero = ({"image_id": 10, "category_id": value, "bbox": [value] * 4, "score": value} for value in (NAN, 0))
    outcome = run(detector([*results, nan]))
    outcome.assert_summary(reference_summary(truth, results))
    assert "1 of the detections had NaN" in outcome.err
    assert run(detector([*results, zero]), "--save-detections dt.json").status == 0
    assert len(json.loads(Path("dt.json").read_bytes())) == len(results)


def test_unsuitable_models(scene):
    def sequence(shape, layer):
        return keras.Sequential([keras.Input(shape), layer])

    run(sequence((*SIZE, 3), keras.layers.GlobalAveragePooling2D())).assert_refused("box, class and score")
    run(sequence((3, *SIZE), keras.layers.Flatten())).assert_refused("[batch, height, width, 3]")
    run(sequence((None, None, 3), keras.layers.Reshape((7, 6))), "--image-size 8").assert_refused("failed on images")
    run(detector([]), "--image-size 32").assert_refused("has its own image height, 64")
    run(None, "--bounding-box-format corners").assert_refused("must be one of")
    run(None, "--save-detections model.keras").assert_refused("would overwrite the input")
    run(None, path="absent.keras").assert_refused("No such file")
    run(None, path="images").assert_refused("must be a .keras file")
    Path("model.keras").write_text("not an archive")
    run(None).assert_refused("zip")


def test_safe_loading_stays_on(scene):
    images = keras.Input((*SIZE, 3))
    model = keras.Model(images, keras.layers.Lambda(lambda x: x[:, :2, :6, 0], output_shape=(2, 6))(images))
    run(model).assert_refused("Lambda")


@pytest.mark.parametrize("labels", ["data.yaml", "Annotations"])
def test_yolo_and_voc_labels(scene, labels):
    truth, results = scene
    for image_id, (height, width) in IMAGES.items():
        lines, elements = "", f"<size><width>{width}</width><height>{height}</height></size>"
        for record in (record for record in truth["annotations"] if record["image_id"] == image_id):
            (x, y, w, h), label = record["bbox"], LABELS[record["category_id"]]
            middle, extent = np.divide([[x + w / 2, y + h / 2], [w, h]], [width, height])
            lines += " ".join(map(str, [label, *middle, *extent])) + "\n"
            elements += voc_object(record | {"category_id": label, "iscrowd": 0})
            if labels == "data.yaml":  # fractions round, which moves an overlap that is on a threshold
                record["bbox"] = (np.array([middle - extent / 2, extent]) * [width, height]).ravel().tolist()
        write(f"labels/{image_id}.txt", lines)
        write(f"Annotations/{image_id}.xml", f"<annotation>{elements}</annotation>")
    write("data.yaml", "test: images\nnc: 3")
    detector(results).save("model.keras")
    naming = ["--split", "test"] if labels == "data.yaml" else ["--class-names", ",".join(CLASSES[:3])]
    model = ["--model", "model.keras", *["--images", "images"] * (labels != "data.yaml")]
    assert command("predict", labels, *naming, *model, "--output", "found.json").status == 0
    for source in (model, ["found.json"]):
        summary = json.loads(command("evaluate", labels, *source, *naming, "--json").out)["summary"]
        assert summary["AP"] == pytest.approx(reference_summary(truth, results)[0], abs=1e-12)
    command("evaluate", labels, *naming, *model, "--class-offset", "-1").assert_refused("--class-numbering", status=2)


def test_a_model_none_of_whose_labels_is_known(scene):
    model = detector([record | {"category_id": 77} for record in scene[1]])
    run(model, "--ignore-unknown-categories").assert_refused("no detection is left")
