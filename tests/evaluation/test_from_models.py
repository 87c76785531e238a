"""From real models to reports and results, end to end. pycocotools scores what each model saves."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from pycocotools import mask as mask_api

import keras_coco_metrics as kcm
from tests.cli.running import command
from tests.evaluation import detector
from tests.formats.scenes import reference_summary
from tests.metrics.helpers import ROOT, SCENE, Replay, expected, figures_in, replayed, run_python
from tests.reference import CLASS_IDS, assert_figures
from tests.reporting.pages import page_of

OPTIONS = {"image_size": (detector.SIZE,) * 2, "batch_size": 8}
OWN_CODE = ["--import", "tests.evaluation.detector", "--decode", "tests.evaluation.detector:decode"]


@keras.saving.register_keras_serializable("tests")
class Detector(kcm.ScoredModel):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return keras.ops.mean(detector.loss(y, y_pred))


def test_a_raw_head_detector_from_training_to_the_report(tmp_path):
    train = detector.draw_scenes(tmp_path, "train.json", range(96))
    truth = detector.draw_scenes(tmp_path, "val.json", range(100, 119))
    train = kcm.data.from_coco(train, tmp_path, cache="memory", shuffle=True, seed=0, **OPTIONS)
    train = train.augment(
        [keras.layers.RandomFlip(seed=0), keras.layers.RandomTranslation(0.1, 0.1, "constant", seed=0)]
    )
    validation = kcm.data.from_coco(truth, tmp_path, **OPTIONS)

    model, path = detector.build(Detector), tmp_path / "best.keras"
    metric = kcm.COCOMetrics(validation.class_ids, "xyxy", decode=detector.decode)
    model.compile(keras.optimizers.Adam(0.005), metrics=[metric])
    best = keras.callbacks.ModelCheckpoint(path, "val_AP", save_best_only=True)
    history = model.fit(
        train, validation_data=validation, epochs=12, callbacks=[best], shuffle=False, verbose=0
    ).history
    assert max(history["val_AP"]) > 0.15

    model = keras.saving.load_model(path)
    results = kcm.predict(model, validation, detector.decode)
    reference = detector.pycocotools_summary(truth, json.loads(json.dumps(results)))
    assert_figures(max(history["val_AP"]), reference["AP"])
    assert_figures(figures_in(model.evaluate(validation, verbose=0, return_dict=True)), reference)

    callback = kcm.COCOEvaluationCallback(validation, decode=detector.decode, verbose=0)
    callback.set_model(model)
    callback.evaluate()
    for report in (kcm.evaluate_model(model, validation, detector.decode), callback.report()):
        assert_figures(report.summary, reference)
        page = page_of(report, tmp_path)
        assert {"red", "blue"} <= set(page.texts)
        assert all(picture.size for picture in page.pictures()) and len(page.pictures()) == 19
        assert report.worst_images() == kcm.evaluate(truth, results).worst_images()

    # In a process of its own, nothing is registered until --import runs.
    words = ["-m", "keras_coco_metrics", "evaluate", truth, "--model", path, "--images", tmp_path, "--json"]
    words += ["--batch-size", 8, "--import", ROOT / "tests/evaluation/test_from_models.py", *OWN_CODE]
    assert_figures(json.loads(*run_python(words))["summary"], reference)


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    return detector.draw_scenes(Path("images"), "truth.json", range(100, 105))


def test_predicting_for_a_test_split_and_for_a_folder(pictures):
    model = detector.build()
    model.save("model.keras")
    results = kcm.predict(model, kcm.data.from_coco(pictures, "images", **OPTIONS), detector.decode)
    assert {record["category_id"] for record in results} == {3, 8}
    Path("test.json").write_text(
        json.dumps({key: json.loads(pictures.read_text())[key] for key in ("images", "categories")})
    )
    model.export("exported", verbose=False)
    exported = kcm.predict(
        tf.saved_model.load("exported"), kcm.data.from_coco(pictures, "images", **OPTIONS), detector.decode
    )
    np.testing.assert_allclose(*([record["score"] for record in each] for each in (exported, results)), 1e-5)
    by_label = [record | {"category_id": [3, 8].index(record["category_id"])} for record in results]

    for source, wanted in [(["test.json", "--images", "images"], results), (["images"], by_label)]:
        outcome = command("predict", *source, "--model", "model.keras", "--output", "images/out.json", *OWN_CODE)
        assert outcome.status == 0, outcome.err
        assert json.loads(Path("images/out.json").read_text()) == wanted

    words = ["predict", "--model", "model.keras", "--output"]
    command(*words, "out.json", "test.json").assert_refused("or labels with --images")
    command(*words, "test.json", "test.json", "--images", "images").assert_refused("would overwrite the input")
    command(*words, "out.json", "images").assert_refused("--decode")
    command(*words, "out.json", "images", "--decode", "json").assert_refused("must be MODULE:FUNCTION")
    command(*words, "out.json", "images", "--decode", "json:loads").assert_refused("`decode` failed")
    command(*words, "out.json", "images", "--import", "nowhere").assert_refused("--import nowhere: cannot be imported")
    with pytest.raises(ValueError, match="no annotations to score against"):
        kcm.evaluate_model(model, kcm.data.from_coco("test.json", "images", **OPTIONS), detector.decode)


class ObjectDetectionApi(tf.Module):
    """Finds the box around each of two colours, and answers as that library's exported models do."""

    def __init__(self, classes):
        self.classes = classes

    @tf.function(input_signature=[tf.TensorSpec([1, None, None, 3], tf.uint8, "input_tensor")])
    def __call__(self, input_tensor):
        size, boxes = tf.cast(tf.shape(input_tensor)[1:3], tf.float32), []
        for channel in (0, 2):
            pixels = tf.cast(tf.where(input_tensor[0, :, :, channel] > 127), tf.float32)
            corners = tf.concat([tf.reduce_min(pixels, 0) / size, (tf.reduce_max(pixels, 0) + 1) / size], 0)
            boxes.append(tf.where(tf.size(pixels) > 0, corners, [0, 0, 0.1, 0.1]))
        return {
            "detection_boxes": tf.stack([*boxes, tf.ones(4)])[None],
            "detection_classes": tf.constant([[*self.classes, 1]], tf.float32),
            "detection_scores": tf.stack([boxes[0][2] - boxes[0][0], boxes[1][2] - boxes[1][0], 9])[None],
            "num_detections": tf.constant([2.0]),
            "raw_detection_scores": tf.zeros([1, 7, 3]),
        }


@pytest.mark.parametrize(("classes", "options"), [((3, 8), []), ((1, 2), ["--class-numbering", "from_1"])])
def test_a_saved_model_of_the_object_detection_api(pictures, classes, options):
    module = ObjectDetectionApi(classes)
    tf.saved_model.save(module, "exported", signatures=module.__call__)
    words = ["evaluate", pictures, "--model", "exported", "--images", "images", "--image-size", "200", "--json"]
    outcome = command(*words, *options, "--save-detections", "found.json")
    results = json.loads(Path("found.json").read_text())
    reference = detector.pycocotools_summary(pictures, results)
    outcome.assert_summary(list(reference.values()))
    assert [record["category_id"] for record in results] == [3, 8] * 5
    assert reference["AP50"] > 0.3

    dataset = kcm.data.from_coco(pictures, "images", (200, 200))
    report = kcm.evaluate_model(tf.saved_model.load("exported"), dataset, class_numbering=(options or [None])[-1])
    assert_figures(report.summary, reference)
    command(*words, *options, "--decode", "builtins:dict").assert_summary(list(reference.values()))
    command(*words, "--class-numbering", "from_0").assert_refused("--class-numbering")
    assert "Is `bounding_box_format`" in command(*words, *options, "--bounding-box-format", "yxyx").err


def find_shapes(images):
    """Each colour's pixels as a mask, and the corners of the box around them as two keypoints."""
    masks = np.asarray(images).transpose(0, 3, 1, 2)[:, ::2] > 127
    points = np.ones([*masks.shape[:2], 2, 3])
    for (image, label), present in np.ndenumerate(masks.any(axis=(2, 3))):
        if present:
            ys, xs = np.nonzero(masks[image, label])
            points[image, label, :, :2] = [xs.min(), ys.min()], [xs.max() + 1, ys.max() + 1]
    labels = np.where(masks.any(axis=(2, 3)), [0, 1], -1)
    return {"masks": masks.astype("f"), "keypoints": points, "labels": labels, "scores": masks.mean(axis=(2, 3))}


@pytest.mark.parametrize("with_boxes", [False, True])
@pytest.mark.parametrize(("iou_type", "option"), [("segm", "masks"), ("keypoints", "keypoints")])
def test_masks_and_keypoints(pictures, iou_type, option, with_boxes):
    truth = json.loads(pictures.read_text())
    for record in truth["annotations"]:
        x, y, w, h = record["bbox"]
        record["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
        record |= {"keypoints": [x, y, 2, x + w, y + h, 2], "num_keypoints": 2}

    def decode(found):
        return found | ({"boxes": found["keypoints"][..., :2].reshape(-1, 2, 4) * 1.5} if with_boxes else {})

    dataset = kcm.data.from_coco(truth, "images", (200, 160), 2, label_format="dict", **{option: True})
    options = {"iou_type": iou_type} | ({"sigmas": [0.05, 0.05]} if iou_type == "keypoints" else {})
    results = json.loads(json.dumps(kcm.predict(find_shapes, dataset, decode, **options)))
    assert ("bbox" in results[0]) == with_boxes
    params = {"kpt_oks_sigmas": np.array(options["sigmas"])} if "sigmas" in options else {}
    summary = kcm.evaluate_model(find_shapes, dataset, decode, **options).summary
    assert_figures(list(summary.values()), reference_summary(truth, results, iou_type, **params))
    assert summary["AP50"] > 0.4

    unlabelled = kcm.data.from_images("images", (200, 160), 2)
    from_folder = kcm.predict(find_shapes, unlabelled, decode, **options)
    assert [record | {"category_id": [3, 8][record["category_id"]]} for record in from_folder] == results
    for record in results if iou_type == "segm" else []:
        pixels = np.asarray(Image.open(f"images/{record['image_id']}.png"))[..., 0 if record["category_id"] == 3 else 2]
        drawn = mask_api.encode(np.asfortranarray(pixels > 127, np.uint8))
        assert mask_api.iou([record["segmentation"]], [drawn], [0]) > 0.9


def test_other_data_is_scored_against_its_y_true(pictures):
    report = kcm.evaluate_model(Replay(), replayed(SCENE), class_ids=CLASS_IDS, bounding_box_format="xywh")
    assert_figures(report.summary, expected())

    def boxes(images):
        found = find_shapes(images)
        return {
            "boxes": found["keypoints"][..., :2].reshape(-1, 2, 4),
            "labels": found["labels"],
            "scores": found["scores"],
        }

    dataset = kcm.data.from_coco(pictures, "images", (260, 260))
    flipped = dataset.transform(kcm.data.flip_left_right)
    precisions = [
        kcm.evaluate_model(boxes, data).summary["AP50"] for data in (dataset, dataset.resize((130, 130)), flipped)
    ]
    assert precisions[0] == precisions[1] == precisions[2] > 0.3
    with pytest.raises(ValueError, match="no `transform` or `augment`"):
        kcm.predict(boxes, flipped)


@pytest.mark.extra
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_on_another_backend(backend, tmp_path):
    program = ["-m", "tests.evaluation.on_backend", tmp_path]
    assert run_python(program, environments=[{"KERAS_BACKEND": backend}]) == [backend]
