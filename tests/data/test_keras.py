"""Scores through the pipeline, against pycocotools on the same detections in original pixels."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import keras_coco_metrics as kcm
from tests.data.scenes import draw, make_scene, read

KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
IMAGES, DETECTIONS = 12, 16


def make_results(scene, seed):
    """Near misses, hits and strays with many tied scores. Most strays are exactly 32x32 or 96x96."""
    random, results = np.random.default_rng(seed), []
    for image in scene["images"]:
        objects = [found for found in scene["annotations"] if found["image_id"] == image["id"]]
        for number in range(DETECTIONS):
            side = random.choice([32, 96, 32, 96, 31, 33, 95, 97])
            box, category_id = np.array([*random.uniform(0, 150, 2), side, side]), random.choice([2, 7, 40])
            if number < len(objects):
                box = objects[number]["bbox"] + random.normal(0, 2, 4) * random.integers(2)
                category_id = objects[number]["category_id"]
            result = {"image_id": image["id"], "category_id": int(category_id), "bbox": box.tolist()}
            results.append({**result, "score": int(random.integers(1, 5)) / 4})
    return results


def reference_summary(scene, results):
    truth = COCO()
    truth.dataset = scene
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes([dict(result) for result in results]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(KEYS, evaluation.stats, strict=True))


def as_predictions(scene, results, image_size, box_format):
    """The results as a model would give them, in resized pixels, in the order of `scene["images"]`."""
    rows = np.array([[*r["bbox"], [2, 7, 40].index(r["category_id"]), r["score"]] for r in results])
    rows = rows.reshape(IMAGES, DETECTIONS, 6)
    for image, image_rows in zip(scene["images"], rows, strict=True):
        image_rows[:, :4] *= np.float32(min(image_size[0] / image["height"], image_size[1] / image["width"]))
    if box_format == "xyxy":
        rows[..., 2:4] += rows[..., :2]
    return rows.astype(np.float32)


def recognising_model(predictions, image_size):
    """Tells each image by the shade of its first pixel, and answers with that image's predictions."""
    images = keras.Input((*image_size, 3))
    table = keras.layers.Embedding(IMAGES, DETECTIONS * 6, weights=[predictions.reshape(IMAGES, -1)])
    return keras.Model(images, keras.ops.reshape(table(images[:, 0, 0, 0]), (-1, DETECTIONS, 6)))


@pytest.mark.parametrize(("seed", "image_size", "box_format"), [(0, (70, 90), "xywh"), (1, (333, 301), "xyxy")])
def test_fit_and_evaluate_give_the_figures_of_pycocotools(tmp_path, seed, image_size, box_format):
    scene = make_scene(tmp_path, IMAGES, seed)
    for number, image in enumerate(scene["images"]):
        draw(tmp_path / image["file_name"], image["height"], image["width"], [], shade=number)
    results = make_results(scene, seed)
    expected = pytest.approx(reference_summary(scene, results), abs=1e-12)

    dataset = kcm.data.from_coco(scene, tmp_path, image_size, 5, box_format, cache="memory", shuffle=True)
    model = recognising_model(as_predictions(scene, results, image_size, box_format), image_size)
    metric = kcm.COCOMetrics(dataset.class_ids, box_format)
    model.compile("sgd", loss=lambda y_true, y_pred: 0 * y_pred[:, 0, 0], metrics=[metric])

    history = model.fit(dataset, validation_data=dataset, epochs=2, shuffle=False, verbose=0).history
    logs = model.evaluate(dataset, return_dict=True, verbose=0)
    assert {key: history[key][-1] for key in KEYS} == expected
    assert {key: history[f"val_{key}"][-1] for key in KEYS} == expected
    assert {key: logs[key] for key in KEYS} == expected


def test_dict_labels_give_the_figures_of_pycocotools(tmp_path):
    scene = make_scene(tmp_path, IMAGES, seed=2)
    results = make_results(scene, seed=2)
    dataset = kcm.data.from_coco(scene, tmp_path, (111, 111), 5, "xyxy", "dict", shuffle=True)
    predictions = as_predictions(scene, results, (111, 111), "xyxy")
    position = {image["id"]: number for number, image in enumerate(scene["images"])}

    metric = kcm.COCOMetrics(dataset.class_ids, "xyxy")
    for _, y_true in dataset:
        rows = predictions[[position[image_id] for image_id in y_true["image_id"].numpy()]]
        metric.update_state(y_true, {"boxes": rows[..., :4], "labels": rows[..., 4], "confidence": rows[..., 5]})
    summary = {key: float(value) for key, value in metric.result().items()}
    assert summary == pytest.approx(reference_summary(scene, results), abs=1e-12)


def test_an_ordinary_model_takes_the_uint8_images(build):
    model = keras.Sequential([keras.Input((64, 80, 3)), keras.layers.Conv2D(2, 3)])
    expected = model(read(build())[0].astype(np.float32))
    np.testing.assert_allclose(model.predict(build(), verbose=0), expected, atol=1e-3)


def test_a_strategy_distributes_the_dataset(build):
    distributed = tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(build())
    np.testing.assert_array_equal(np.concatenate([y_true for _, y_true in distributed]), read(build())[1])


@pytest.mark.parametrize("size", [(50, 50), (310, 97)])
def test_a_resizing_layer_leaves_every_metric_as_it_is_in_original_pixels(tmp_path, size):
    scene = make_scene(tmp_path, IMAGES, seed=3)
    results = make_results(scene, seed=3)
    for number, result in enumerate(results):  # just beside the bounds, since a stretch rounds one that is on them
        result["bbox"][2] += 0.01 if number % 2 else -0.01
    dataset = kcm.data.from_coco(scene, tmp_path, (111, 111), IMAGES, "xywh").augment(keras.layers.Resizing(*size))
    predictions = as_predictions(scene, results, (111, 111), "xywh")
    for image, rows in zip(scene["images"], predictions, strict=True):
        sides = np.array([image["width"], image["height"]])
        rows[:, :4] *= np.tile(size[::-1] / np.round(sides * 111 / sides.max()), 2)

    metric = kcm.COCOMetrics(dataset.class_ids, "xywh")
    metric.update_state(read(dataset)[1], predictions[np.argsort([image["id"] for image in scene["images"]])])
    summary = {key: float(value) for key, value in metric.result().items()}
    assert summary == pytest.approx(reference_summary(scene, results), abs=1e-12)
