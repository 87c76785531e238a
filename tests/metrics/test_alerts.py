"""What the metrics say about their input, and how often."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled
from tests.reference import random_scene


def told(run):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run()
    return [str(warning.message) for warning in caught if warning.category is RuntimeWarning]


@pytest.mark.parametrize("cap", [2, 6, 100])
def test_the_cap_is_noted_as_for_files(cap):
    scene, metric = random_scene(0, images=20), coco_metrics(max_detections=cap)
    shard = coco_metrics(max_detections=cap)
    for number, batch in enumerate(scene.batches(3)):
        (shard if number % 2 else metric).update_state(*batch.dicts())
    told(lambda: metric.merge_state([shard]))
    notes = [note for note in kcm.evaluate(*scene.files(), max_detections=cap).notes if "recall" in note]
    assert len(notes) == (cap < 100)
    assert told(lambda: [metric.result(), metric.result()]) == [f"AP: {note}" for note in notes]
    assert metric.report().notes == notes


def test_crowds_and_other_images_do_not_count_towards_the_cap():
    rows = np.array([[[30.0 * place, 0, 20, 20, 0, place >= 2] for place in range(5)]] * 2)
    metric = kcm.COCORecall([0], "xywh", max_detections=2)
    assert told(lambda: metric(rows, rows[:, :2])) == []
    rows[1, :, 5] = 0
    (message,) = told(lambda: metric(rows, rows[:, :2]))
    assert "limits recall: an image has 5 objects of one class" in message


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("box_format", ["xywh", "rel_xywh"])
def test_normalised_boxes_beside_pixels(side, box_format):
    sides, metric = SCENE.packed(), kcm.COCOMetrics(SCENE.class_ids, box_format, image_size=SCENE.size)
    sides[side][..., :4] /= 256
    (message,) = told(lambda: metric(*sides))
    assert f"The boxes of `{['y_true', 'y_pred'][side]}` seem to be normalised" in message
    metric.reset_state()
    sides[1 - side][..., :4] /= 256
    assert told(lambda: metric(*sides)) == []


def test_a_problem_is_told_once_for_training_and_once_for_validation():
    y_true, y_pred = SCENE.packed(dtype=np.float32)
    y_pred[0, 0] = np.nan
    data, metric = tf.data.Dataset.from_tensors((y_pred, y_true)), coco_metrics()
    model = compiled(Replay(), metric)
    note = "1 of the detections had NaN or infinite values, and count as false positives."
    messages = told(lambda: model.fit(data, validation_data=data, epochs=3, verbose=0))
    assert messages == [f"AP: {note}", f"AP in validation: {note}"]
    assert told(lambda: model.evaluate(data, verbose=0)) == [f"AP: {note}"]
    metric.reset_state()  # as a loop of one's own does between training and validation
    assert told(lambda: metric(y_true, y_pred)) == [f"AP: {note}"]
