from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import keras_coco_metrics as kcm
from tests.core.scenes import mask_scene
from tests.reference import pycocotools_scores
from tests.reporting.scenes import A, B, coco_files, loop_counts


def read_events(logdir, dashboard):
    """Tag to step to value, as TensorBoard itself loads them."""
    found = defaultdict(dict)
    for path in logdir.iterdir():
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.metadata.plugin_data.plugin_name == dashboard:
                    found[value.tag][event.step] = tf.make_ndarray(value.tensor)
    return found


def test_scalars_at_each_step_leave_out_undefined_figures(pets, tmp_path):
    for step in (3, 4):
        pets.write_tensorboard(tmp_path, step)
    expected = {f"coco/{key}": value for key, value in pets.summary.items() if key[-1] not in "ml"}
    expected |= {"coco_class_AP/cat_1": 51 / 101, "coco_class_AP/dog_2": 0.5}
    scalars = read_events(tmp_path, "scalars")
    for step in (3, 4):
        assert {tag: float(steps[step]) for tag, steps in scalars.items()} == pytest.approx(expected)


def test_boxes_and_masks_share_a_folder(tmp_path):
    scene = mask_scene(0)
    for iou_type in ("bbox", "segm"):
        kcm.evaluate(*scene.files(), iou_type).write_tensorboard(tmp_path)
    scalars, curves = read_events(tmp_path, "scalars"), read_events(tmp_path, "pr_curves")
    for group, iou_type in [("coco", "bbox"), ("coco_segm", "segm")]:
        assert scalars[f"{group}/AP"][0] == pytest.approx(pycocotools_scores(scene, iou_type).summary["AP"])
        assert f"{group}_class_AP/class_3_3" in scalars
        assert {f"{group}/all_classes/pr_curves", f"{group}_class_curves/class_3_3/pr_curves"} <= set(curves)


def test_curves_hold_the_counts_at_the_dashboards_thresholds(random_case, tmp_path):
    files, report = random_case
    report.write_tensorboard(tmp_path)
    curves = read_events(tmp_path, "pr_curves")
    for name, labels in [("coco/all_classes", {}), ("coco_class_curves/class_3_3", {"labels": [3]})]:
        curve = curves[f"{name}/pr_curves"][0]
        last = curve.shape[1] - 1
        for point in range(0, last + 1, 10):
            true, false, misses = loop_counts(files, point / last, **labels)
            expected = [true, false, 0, misses, true / max(true + false, 1), true / (true + misses)]
            np.testing.assert_allclose(curve[:, point], expected, rtol=1e-6)


def test_curves_span_scores_outside_zero_and_one(tmp_path):
    kcm.evaluate(*coco_files([(1, 1, A), (1, 1, B)], [(1, 1, A, 7.3), (1, 1, B, -2.1)])).write_tensorboard(tmp_path)
    recall = read_events(tmp_path, "pr_curves")["coco/all_classes/pr_curves"][0][5]
    assert (recall[0], recall[-1]) == (1, 0.5)


def test_many_classes_all_get_a_scalar_and_the_commonest_a_curve(tmp_path):
    objects = [(1, label, A) for label in range(1, 1201)] + [(1, 1200, B)]
    kcm.evaluate(*coco_files(objects, [], names=["same/name"] * 1200)).write_tensorboard(tmp_path)
    assert sum(tag.startswith("coco_class_AP/same_name_") for tag in read_events(tmp_path, "scalars")) == 1200
    curves = read_events(tmp_path, "pr_curves")
    assert len(curves) == 101
    assert "coco_class_curves/same_name_1200/pr_curves" in curves


def test_a_file_in_place_of_the_folder_is_an_error(pets, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(OSError, match=r"TensorBoard.*taken"):
        pets.write_tensorboard(tmp_path / "taken")
