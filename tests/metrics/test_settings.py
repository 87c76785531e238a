"""The metrics' arguments, and the size of their state."""

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.metrics.helpers import SCENE, coco_metrics, expected
from tests.reference import CLASS_IDS, assert_figures, mean_of_scored, pycocotools_scores, random_scene

REFUSED = {
    "class_ids": [[], [-1], [1, 1], [0.5], 80, "cat", None],
    "bounding_box_format": ["XYXY", None, ["xyxy"]],
    "iou_type": ["mask"],
    "iou_thresholds": [[], [50], [np.nan], 0.5],
    "recall_thresholds": [[-0.1], [[0.5]]],
    "area_range": [(5, 1), (1,), (-1, 4), "small"],
    "area_ranges": [[(0, 1)], {"tiny": (2, 1)}],
    "max_detections": [0, 2.5, True, [], "100"],
    "sigmas": [[0.1]],
    "image_size": [640, (0, 4), (1, 2, 3), ((1, 2), 3)],
    "mask_threshold": [np.nan, "half", None],
    "categories_per_step": [0],
    "capacity": [0, 1e6],
    "class_names": [["one"], "four", 4],
    "decode": ["nms"],
    "name": [3, ["a"]],
    "dtype": ["int32", "real", 3],
}


@pytest.mark.parametrize(("argument", "value"), [(name, value) for name in REFUSED for value in REFUSED[name]])
def test_wrong_settings(argument, value):
    kind = kcm.COCOMeanAveragePrecision if argument == "area_range" else kcm.COCOMetrics
    with pytest.raises(ValueError, match=rf"`{argument}.*` must .*Received: "):
        kind(**{"class_ids": CLASS_IDS, "bounding_box_format": "xywh", argument: value})


def test_single_figures_take_their_arguments_in_the_order_of_keras_cv():
    recalls, thresholds, area, cap = [0.1, 0.5, 0.6], [0.3, 0.75], (400, 9216), 3
    reference = pycocotools_scores(SCENE, "bbox", thresholds, recalls, {"all": area}, [cap])
    precision = kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", recalls, thresholds, area, cap, "precision")
    recall = kcm.COCORecall(CLASS_IDS, "xywh", thresholds, area, cap, "recall")
    for metric, values in ((precision, reference.precision), (recall, reference.recall)):
        assert_figures(metric.from_config(metric.get_config())(*SCENE.packed()), mean_of_scored(values))
    assert (precision.name, recall.name) == ("precision", "recall")


def test_keys_follow_the_name_the_caps_and_the_ranges():
    assert list(coco_metrics().result()) == list(expected())
    metric = coco_metrics(name="val", max_detections=[5, 300], area_ranges={"tiny": (0, 9), "large": (9, np.inf)})
    keys = ["AP", "AP50", "AP75", "AP_tiny", "APl", "AR5", "AR300", "AR_tiny", "ARl"]
    assert list(metric.from_config(metric.get_config()).result()) == [f"val_{key}" for key in keys]


def test_class_names_follow_their_ids():
    report = kcm.COCOMetrics(iter([9, 2]), "xywh", class_names=["nine", "two"]).report()
    assert [(row["id"], row["name"]) for row in report.per_class] == [(2, "two"), (9, "nine")]


def test_a_report_is_not_changed_by_later_updates():
    metric = coco_metrics()
    metric.update_state(*SCENE.packed())
    report = metric.report()
    metric.reset_state()
    metric.update_state(*random_scene(1).packed())
    assert_figures(report.precision, pycocotools_scores(SCENE).precision)


def test_the_confusion_matrix_needs_its_option_and_changes_no_figure():
    a, b, c, crowd = ([left, 0, 10, 10] for left in (0, 20, 40, 60))
    y_true = [[[*a, 0, 0, -1], [*b, 0, 0, -1], [*c, 3, 0, -1], [*crowd, 3, 1, -1]]]
    y_pred = [[[*a, 0, 0.9], [*b, 3, 0.8], [*a, 4, 0.7], [*crowd, 0, 0.6]]]
    metric = coco_metrics(confusion=True)
    metric.update_state(y_true, y_pred)
    matrix = np.zeros([5, 5], int)  # rows are actual, columns predicted, and the last of each is the background
    matrix[[0, 0, 4, 1], [0, 1, 2, 4]] = 1
    assert metric.report().confusion_matrix(score=0).matrix.tolist() == matrix.tolist()

    metric.reset_state()
    for batch in SCENE.batches(5):
        metric.update_state(*batch.packed())
    assert_figures(metric.result(), expected())
    from_files = kcm.evaluate(*SCENE.files()).confusion_matrix(score=0.3)
    assert metric.report().confusion_matrix(score=0.3).matrix.tolist() == from_files.matrix.tolist()
    with pytest.raises(ValueError, match="`confusion=True`"):
        coco_metrics().report().confusion_matrix()


def stored_bytes(metric):
    return sum(variable.numpy().nbytes for variable in metric.variables)


def test_state_size():
    """Like COCO, with 100 detections an image of which a tenth match."""
    y_pred = np.tile([[20.0 * place, 0, 10, 10, 0, 0.5] for place in range(100)], [32, 1, 1])
    y_true = np.dstack([y_pred[:, :10, :5], np.zeros([32, 10]), np.full([32, 10], 100)])
    metrics, recall = coco_metrics(), kcm.COCORecall(CLASS_IDS, "xywh")
    fixed = stored_bytes(metrics), stored_bytes(recall)
    for batches in range(1, 40):
        metrics.update_state(y_true, y_pred)
        recall.update_state(y_true, y_pred)
        assert stored_bytes(metrics) - fixed[0] <= 24 * 3200 * batches
    assert stored_bytes(recall) == fixed[1]


def test_a_crowd_in_cocos_own_spelling():
    y_true = {"boxes": [[[0.0, 0, 10, 10]]], "labels": [[0]], "iscrowd": [[1]]}
    assert kcm.COCOMetrics([0], "xywh")(y_true, np.zeros([1, 0, 6]))["AP"] == -1
