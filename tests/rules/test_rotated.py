"""Rotated boxes: their overlaps against shapely, and their figures against pycocotools on those overlaps."""

import dataclasses
import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.core.boxes import to_xywh
from keras_coco_metrics.core.geometries import quadrilaterals
from keras_coco_metrics.core.geometries.rotated import RotatedOverlap
from tests.cli.running import command
from tests.formats.label_files import rewrite, write, write_image
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.reporting.pages import page_of
from tests.rules.references import plain_voc, polygon, pycocotools_rotated, rotated_scene, shapely_iou

NAMES = ["plane", "ship", "small-vehicle"]
SCENE = rotated_scene(0, images=8, class_ids=range(3))
# As label files have it, which state no areas.
PLAIN = dataclasses.replace(
    SCENE, objects=[each | {"area": each["rbox"][2] * each["rbox"][3]} for each in SCENE.objects]
)
BOX, PI = [30.0, 40.0, 20.0, 10.0, 0.3], np.pi


def corners(rboxes):
    *columns, angle = tf.unstack(tf.constant(rboxes, tf.float64), axis=1)
    return quadrilaterals.corners_of(to_xywh(columns, "center_xywh", None), angle)


def overlaps(objects, detections):
    rows = tf.range(len(objects))
    return RotatedOverlap(objects, detections, tf.zeros(len(objects), tf.bool)).of(rows, rows).numpy()


def rotated_metric(**options):
    return kcm.COCOMetrics(range(3), "center_xywh", iou_type="rotated", **options)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (BOX, BOX, 1),
        (BOX, [30, 40, 20, 10, 0.3 + PI], 1),
        (BOX, [30, 40, 20, 10, 0.3 - 4 * PI], 1),
        (BOX, [30, 40, 10, 20, 0.3 + PI / 2], 1),
        (BOX, [30, 40, 10, 5, 0.3], 0.25),
        (BOX, [30 + 20 * np.cos(0.3), 40 + 20 * np.sin(0.3), 20, 10, 0.3], 0),
        (BOX, [30 + 10 * np.cos(0.3), 40 + 10 * np.sin(0.3), 20, 10, 0.3], 1 / 3),
        (BOX, [30, 40, 20, 0, 0.3], 0),
        ([5, 5, 0, 0, 1], [5, 5, 0, 0, 1], 0),
        (BOX, [30, 40, -20, -10, 0.3], 0),
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, PI / 4], 2**-0.5),
        ([9e3, 9e3, 400, 0.5, 0.8], [9e3, 9e3, 200, 0.5, 0.8], 0.5),
    ],
)
def test_overlaps_by_reasoning(one, other, expected):
    np.testing.assert_allclose(overlaps(corners([one, other]), corners([other, one])), expected, rtol=0, atol=1e-10)


def test_overlaps_agree_with_shapely():
    rng = np.random.default_rng(0)
    one = rng.uniform([0, 0, 0.1, 0.1, -7], [2000, 2000, 300, 300, 7], (1500, 5))
    other = np.abs(one + rng.normal(0, [30, 30, 30, 30, 1], one.shape) * rng.choice([1, 1, 0.1, 1e-6], (len(one), 1)))
    other[:, 4] = np.copysign(other[:, 4], one[:, 4])
    expected = [shapely_iou({"rbox": a}, {"rbox": b}) for a, b in zip(one, other, strict=True)]
    np.testing.assert_allclose(overlaps(corners(one), corners(other)), expected, rtol=0, atol=1e-9)

    # Whole pixels make sides that coincide. The corners come in any order, and some shapes have a dent.
    shapes = quadrilaterals.untangled(tf.constant(rng.integers(0, 7, (3000, 4, 2)), tf.float64)).numpy()
    shapes = np.array([each for each in shapes if polygon({"corners": each}).is_valid])
    expected = [shapely_iou({"corners": a}, {"corners": b}) for a, b in zip(shapes, shapes[::-1], strict=True)]
    np.testing.assert_allclose(overlaps(shapes, shapes[::-1]), expected, rtol=0, atol=1e-9)
    assert len(shapes) > 2000


def test_upright_boxes_score_exactly_as_plain_ones_do():
    """Their overlaps sit on thresholds and tie with each other."""
    scene = random_scene(4)
    truth, results = scene.files()
    for number, record in enumerate(truth["annotations"] + results):
        (x, y, width, height), quarters = record.pop("bbox"), number % 7 - 3
        record["rbox"] = [x + width / 2, y + height / 2, *[width, height][:: (-1) ** abs(quarters)], quarters * PI / 2]
    for thresholds in (None, [0, 0.1]):
        report = kcm.evaluate(truth, results, "rotated", iou_thresholds=thresholds)
        assert_figures(report.summary, pycocotools_scores(scene, iou_thresholds=thresholds).summary)


@pytest.mark.parametrize("seed", range(2))
def test_records_under_both_sets_of_rules(seed, tmp_path):
    scene = rotated_scene(seed + 1)
    truth, results = scene.files()
    path = write(tmp_path / "predictions.json", json.dumps([record | {"poly": [0] * 8} for record in results]))
    assert_figures(kcm.evaluate(truth, path, "rotated").summary, pycocotools_rotated(scene))
    for record in truth["annotations"][::2]:  # as DOTA's converters write them
        record["segmentation"] = [np.ravel(polygon(record).exterior.coords[: 4 + seed]).tolist()]
        del record["rbox"]
    assert_figures(
        kcm.evaluate(truth, results, "rotated", rules="voc07").summary, plain_voc(scene, True, 0.5, shapely_iou)
    )


def test_tensors_in_shards(tmp_path):
    shards = [rotated_metric() for _ in range(2)]
    for number, batch in enumerate(SCENE.batches(3)):
        shards[number % 2].update_state(*batch.dicts())
    shards[1].save_state(tmp_path / "state.npz")
    shards[0].load_state(tmp_path / "state.npz")
    assert_figures(shards[0].result(), pycocotools_rotated(SCENE))


def test_a_model_under_xla_and_vocs_rules():
    y_true, y_pred = SCENE.dicts()
    inputs = {key: keras.Input(value.shape[1:], dtype="float64", name=key) for key, value in y_pred.items()}
    model = kcm.ScoredModel(
        inputs, {key: keras.layers.Identity(dtype="float64")(value) for key, value in inputs.items()}
    )
    model.compute_loss = lambda *_, **__: tf.constant(0.0)
    model.compile(metrics=[rotated_metric(rules="voc", capacity=1000)], jit_compile=True)
    logs = model.evaluate(tf.data.Dataset.from_tensor_slices((y_pred, y_true)).batch(4), verbose=0, return_dict=True)
    assert_figures({key: logs[key] for key in ("AP", "AR")}, plain_voc(SCENE, overlap=shapely_iou))


def points(record, divisor=1):
    return " ".join(map(repr, (np.ravel(polygon(record).exterior.coords[:4]) / divisor).tolist()))


def lines(records, line, **fields):
    return "".join(line(each) + "\n" for each in records if all(each[key] == fields[key] for key in fields))


@pytest.fixture
def folder(tmp_path):
    """The scene in DOTA's files and in YOLO's, which have no difficult objects."""
    for image_id in SCENE.image_ids:
        write_image(tmp_path / "images" / f"{image_id:04}.png", SCENE.size)
        labels = lines(
            SCENE.objects, lambda o: f"{points(o)} {NAMES[o['category_id']]} {o['iscrowd']}", image_id=image_id
        )
        write(tmp_path / "labelTxt" / f"{image_id:04}.txt", f"imagesource:GoogleEarth\ngsd:null\n{labels}")
        labels = lines(SCENE.objects, lambda o: f"{o['category_id']} {points(o, 256)}", image_id=image_id, iscrowd=0)
        write(tmp_path / "labels" / f"{image_id:04}.txt", labels)
        found = lines(
            SCENE.detections, lambda d: f"{d['category_id']} {points(d, 256)} {d['score']}", image_id=image_id
        )
        write(tmp_path / "predictions" / f"{image_id:04}.txt", found)
    for label, name in enumerate(NAMES):
        found = lines(SCENE.detections, lambda d: f"{d['image_id']:04} {d['score']} {points(d)}", category_id=label)
        write(tmp_path / "results" / f"Task1_{name}.txt", found)
    write(tmp_path / "data.yaml", f"val: images\nnames: {NAMES}\n")
    return tmp_path


def test_dotas_and_yolos_files_in_any_pairing(folder):
    expected = pycocotools_rotated(PLAIN)
    outcome = command("evaluate", folder, folder / "results", "--iou-type", "rotated", "--json")
    outcome.assert_summary(list(expected.values()))
    rewrite(folder, "*.txt", lambda text: "\ufeff" + text.replace(" ", "\t").replace("\n", " \r\n\r\n"))
    write(folder / "labelTxt" / "classes.txt", "\n".join(NAMES))
    assert_figures(kcm.evaluate(folder / "labelTxt", folder / "results", "rotated").summary, expected)

    easy = dataclasses.replace(PLAIN, objects=[record for record in PLAIN.objects if not record["iscrowd"]])
    for results in (folder / "predictions", folder / "results", SCENE.detections):
        assert_figures(kcm.evaluate(folder / "data.yaml", results, "rotated").summary, pycocotools_rotated(easy))


def test_rotated_results_are_not_scored_as_plain_boxes(folder):
    path = write(folder / "predictions.json", json.dumps(SCENE.detections))
    for results in (folder / "predictions", folder / "results", path, SCENE.detections):
        with pytest.raises(ValueError, match=r'is a rotated box\. .*iou_type="rotated"'):
            kcm.evaluate(folder / "data.yaml", results)
    with pytest.raises(ValueError, match='Rotated boxes need iou_type="rotated"'):
        kcm.COCOMetrics(range(3), "center_xywh").update_state(*SCENE.dicts())
    with pytest.raises(ValueError, match="`bounding_box_format` must be 'center_xywh'"):
        kcm.COCOMetrics(range(3), "xywh", iou_type="rotated")


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("labelTxt/0001.txt", "1 1 5 1 5 5 1 plane 0", "line 2 has 'plane' in place of a number"),
        ("labelTxt/0001.txt", "1 1 5 1 5 5 plane", "line 2 must have the x and y of four corners"),
        ("labelTxt/0001.txt", "1 1 5 1 5 5 1 5 7 plane 0", "line 2 must have the x and y of four corners"),
        ("labelTxt/0001.txt", "1 1 5 1 5 5 1 5 plane 0.9", "line 2 must .* 1 if it is difficult"),
        ("labelTxt/0001.txt", "1 1 5 1 5 5 1 nan plane", "line 2 .*NaN"),
        ("results/Task1_ship.txt", "0001 0.5 1 1 5 5", "line 2 has 5 numbers after the name, and needs 9"),
    ],
)
def test_a_bad_line_is_named(folder, file, line, cause):
    write(folder / file, f"\n{line}\n")
    with pytest.raises(ValueError, match=f"{re.escape(file)}: {cause}"):
        kcm.evaluate(folder, folder / "results", "rotated")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"rbox": [1, 2, 3, 4]}, "needs five numbers in `rbox`"),
        ({"rbox": [1, 2, 3, 4, float("inf")]}, "NaN or infinity"),
        ({"bbox": [1, 2, 3, 4]}, "is no rotated box"),
        ({"bbox": BOX}, "A rotated box goes under `rbox`"),
    ],
)
def test_a_bad_record_is_named(shape, cause):
    truth, results = SCENE.files()
    results[2] = {key: value for key, value in results[2].items() if key != "rbox"} | shape
    with pytest.raises(ValueError, match=rf"results\[2\].*{cause}"):
        kcm.evaluate(truth, results, "rotated")


@pytest.mark.parametrize("name", ["Task2_ship.txt", "ship.txt"])
def test_plain_results_on_dotas_labels(tmp_path, name):
    """The diamond is small, but the box around it is not."""
    write(tmp_path / "labels" / "P1.txt", "30 10 50 30 30 50 10 30 ship 0")
    write(tmp_path / "results" / name, "P1 0.9 10 10 50 50")
    summary = kcm.evaluate(tmp_path / "labels", tmp_path / "results", iou_thresholds=[0.99]).summary
    assert_figures([summary["APs"], summary["APm"]], [-1, 1])


def test_degrees_get_a_note(folder):
    truth, results = SCENE.files()
    results[0]["rbox"][4] = 45
    assert "seems to be in degrees" in kcm.evaluate(truth, results, "rotated").notes[0]
    y_pred = dataclasses.replace(SCENE, detections=results).dicts()[1]
    dataset = kcm.data.from_dota(folder, folder / "images", image_size=SCENE.size)
    assert "seems to be in degrees" in kcm.evaluate_model(lambda _: y_pred, dataset, iou_type="rotated").notes[0]


def test_from_a_dataset_to_results_and_a_page(folder):
    dataset = kcm.data.from_dota(folder, folder / "images", image_size=(128, 128))
    y_pred = SCENE.dicts()[1]
    y_pred["boxes"] = y_pred["boxes"] * [0.5, 0.5, 0.5, 0.5, 1]
    expected, callback = pycocotools_rotated(PLAIN), kcm.COCOEvaluationCallback(dataset, iou_type="rotated", verbose=0)
    callback.set_model(lambda images: y_pred)
    assert_figures(callback.evaluate(), expected)
    assert_figures(kcm.evaluate_model(lambda images: y_pred, dataset, iou_type="rotated").summary, expected)
    results = kcm.predict(lambda images: y_pred, dataset, iou_type="rotated")
    np.testing.assert_allclose([each["rbox"] for each in results], [each["rbox"] for each in SCENE.detections], 1e-6)

    scenes = page_of(callback.report(), folder).packed("scenes")["scenes"]
    drawn = [corners for scene in scenes for corners in scene["objects"]["corners"]]
    assert len(drawn) == len(SCENE.objects)
    for corners in drawn:
        assert max(shapely_iou({"corners": np.array(corners)}, record) for record in SCENE.objects) > 0.98


def test_a_datasets_boxes_follow_its_corners(folder):
    options = {"rotated": True, "label_format": "dict", "bounding_box_format": "center_xywh", "image_size": (128, 128)}
    dataset = kcm.data.from_yolo(folder / "data.yaml", **options)
    y_true = next(iter(dataset.transform(kcm.data.flip_left_right).resize((64, 64))))[1]
    boxes = y_true["boxes"].numpy()[y_true["labels"] >= 0]
    for box, record in zip(boxes, (each for each in SCENE.objects if not each["iscrowd"]), strict=True):
        mirrored = np.multiply(record["rbox"], [-0.25, 0.25, 0.25, 0.25, -1]) + np.eye(5)[0] * 64
        assert shapely_iou({"rbox": box.tolist()}, {"rbox": mirrored}) > 0.9999 and abs(box[4]) <= PI / 4
    with pytest.raises(ValueError, match="A rotated box that is cut"):
        dataset.augment(keras.layers.RandomCrop(32, 32))
    with pytest.raises(tf.errors.OpError, match="moved `boxes` but not `corners`"):
        list(dataset.augment(lambda sample: sample | {"boxes": sample["boxes"] + 5}))
