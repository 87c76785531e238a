"""A geometry, a set of rules and a reader can each be added without touching the rest, and matches have names."""

import dataclasses
import sys
import types

import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.core import rule_sets, rules
from keras_coco_metrics.core.geometries import registry
from keras_coco_metrics.core.geometries.geometry import Geometry, Measures
from keras_coco_metrics.core.overlap import Overlap
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.evaluation.scoring import score
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, Images, ObjectColumns
from tests.reference import assert_figures


def columns(objects, detections):
    """One image, from rows of box and label, and then crowd or score."""

    def shared(rows):
        return np.zeros(len(rows), int), rows[:, 4].astype(int), rows[:, :4], rows[:, 2] * rows[:, 3], None, None

    objects, detections = np.array(objects, float), np.array(detections, float)
    truth = GroundTruth(
        Images(["a"], np.zeros([1, 2], int), [""], [""]),
        [0, 1],
        ["cat", "dog"],
        ObjectColumns(*shared(objects), objects[:, 5] > 0, np.zeros(len(objects), bool)),
    )
    return truth, DetectionColumns(*shared(detections), detections[:, 5])


A, B, INSIDE_B = [0, 0, 10, 10], [50, 50, 40, 40], [50, 50, 10, 10]


def summary(objects, detections, cap=100, **changes):
    settings = Settings.build([0], max_detections=[cap])
    settings = dataclasses.replace(settings, rules=dataclasses.replace(rule_sets.COCO, **changes))
    return score(*columns(objects, detections), settings, []).summary


@pytest.mark.parametrize(
    ("role", "precision"),
    [(None, 1), ("reusable", 1 / 3), ("covers", 1 / 2), ("ignored", 1)],
)
def test_each_role_of_a_crowd_can_be_taken_away_alone(role, precision):
    """Two detections of all of the crowd and one of a part, then the one of the only other object."""

    def roles(crowd):
        usual = rule_sets.COCO.roles(crowd)
        return usual._replace(**{role: crowd & False}) if role else usual

    objects, detections = [[*A, 0, 0], [*B, 0, 1]], [[*B, 0, 0.9], [*B, 0, 0.8], [*INSIDE_B, 0, 0.7], [*A, 0, 0.6]]
    assert_figures(summary(objects, detections, roles=roles)["AP"], precision)
    assert summary(objects, detections[3:], roles=roles)["AR100"] == (0.5 if role == "ignored" else 1)


def test_rules_say_what_the_cap_applies_to_and_which_figures_come_out():
    objects, detections = [[*A, 0, 0], [*B, 1, 0]], [[*A, 0, 0.9], [*B, 1, 0.8]]
    assert summary(objects, detections, cap=1)["AR1"] == 1
    each_image = {"cap_scope": rules.IMAGE}
    only_recall = {"figures": lambda grid: (rules.Figure("recall", "AR", None, "all", grid.caps[-1]),)}
    assert summary(objects, detections, cap=1, **each_image, **only_recall) == {"recall": 0.5}


def test_rules_say_how_objects_are_chosen_and_precision_is_integrated():
    objects, detections = [[*A, 0, 0], [*B, 1, 0]], [[*A, 0, 0.9], [*B, 1, 0.8]]
    assert summary(objects, detections, choose=lambda candidates, overlap, targets, progress, *_: progress)["AP"] == 0

    def halved(*arguments):
        return rule_sets.COCO.average_precision(*arguments) / 2

    assert_figures(summary(objects, detections, average_precision=halved)["AP"], 0.5)


@dataclasses.dataclass
class SpanOverlap(Overlap):
    objects: tf.Tensor
    detections: tf.Tensor

    def of(self, objects, detections):
        spans = tf.stack([tf.gather(self.objects, objects), tf.gather(self.detections, detections)])
        low, high = tf.reduce_min(spans, axis=0), tf.reduce_max(spans, axis=0)
        return tf.nn.relu(low[:, 1] - high[:, 0]) / (high[:, 1] - low[:, 0])


class SpanGeometry(Geometry):
    """Stretches of time, or of the x axis."""

    name = "spans"
    required = types.MappingProxyType({"y_true": ("spans", "labels"), "y_pred": ("spans", "labels", "confidence")})
    entries = types.MappingProxyType({"y_true.spans": ("batch", "N", 2), "y_pred.spans": ("batch", "M", 2)})

    def measure_objects(self, rows):
        length = rows.fields["spans"][:, 1] - rows.fields["spans"][:, 0]
        return Measures(length, tf.math.is_finite(length), shapes=rows.fields["spans"])

    def overlap_in_tensors(self, objects, detections, areas, covers):
        return SpanOverlap(objects, detections)

    def overlap_in_files(self, batch, covers):
        boxes = batch.objects.boxes(), batch.detections.boxes()
        return SpanOverlap(*(tf.stack([side.x, side.x + side.width], axis=1) for side in boxes))


def test_a_geometry_is_one_module_and_one_name(monkeypatch):
    monkeypatch.setitem(sys.modules, f"{registry.__package__}.spans", types.SimpleNamespace(GEOMETRY=SpanGeometry()))
    monkeypatch.setattr(registry, "IOU_TYPES", (*registry.IOU_TYPES, "spans"))
    metric = kcm.COCOMetrics([0], "xywh", iou_type="spans")
    y_pred = {"spans": [[[0.0, 72]]], "labels": [[0]], "confidence": [[0.9]]}
    assert_figures(metric({"spans": [[[0.0, 100]]], "labels": [[0]]}, y_pred)["AP"], 0.5)  # 5 of the 10 thresholds

    record = {"image_id": 1, "category_id": 1}
    truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [record | {"bbox": [0, 0, 100, 5]}]}
    assert_figures(kcm.evaluate(truth, [record | {"bbox": [0, 50, 72, 5], "score": 1}], "spans").summary["AP"], 0.5)
