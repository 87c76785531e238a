"""Merging and state files: what is refused, and that a bad file or a failed write loses nothing."""

import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.formats import files
from tests.metrics.helpers import SCENE, coco_metrics, expected, run_recipe, state_of
from tests.reference import CLASS_IDS, assert_figures

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def saved(tmp_path):
    metric = coco_metrics()
    metric.update_state(*SCENE.dicts())
    metric.save_state(tmp_path / "state.npz")
    return tmp_path / "state.npz"


def loaded(path):
    metric = coco_metrics()
    metric.load_state(path)
    return metric


def test_the_manuals_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in range(2):
        run_recipe("Score a shard", job=job, shard=[batch.dicts() for batch in SCENE[job::2].batches(4)])
    assert_figures(run_recipe("Join the shards", jobs=2)["scores"], expected())


def test_a_version_1_file_and_config_still_load():
    """The file holds two images with the object [0, 0, 10, 10]. The second has a detection of it with score 0.5."""
    metric = keras.metrics.deserialize(json.loads((FIXTURES / "config-v1.json").read_text()))
    metric.load_state(FIXTURES / "state-v1.npz")
    assert_figures(metric.result()["AP"], 51 / 101)
    metric.update_state([[[0, 0, 0, 0, -1]]], [[[0, 0, 10, 10, 3, 0.75]]])
    assert_figures(metric.result()["AP"], 51 / 101 / 2)


def test_a_version_1_file_is_told_apart_by_its_ids_alone(tmp_path):
    metric = keras.metrics.deserialize(json.loads((FIXTURES / "config-v1.json").read_text()))
    metric.load_state(FIXTURES / "state-v1.npz")
    with pytest.raises(ValueError, match="counted twice"):
        metric.load_state(FIXTURES / "state-v1.npz")
    metric.save_state(tmp_path / "again")
    metric.reset_state()
    metric.load_state(tmp_path / "again")
    assert_figures(metric.result()["AP"], 51 / 101)


def test_a_version_2_file_and_config_still_load():
    """The same two images, with the ids 5 and 9. The second comes again, and must be known by its fingerprint."""
    metric = keras.metrics.deserialize(json.loads((FIXTURES / "config-v2.json").read_text()))
    metric.load_state(FIXTURES / "state-v2.npz")
    y_true = {"boxes": [[[0, 0, 10, 10]]], "labels": [[3]], "image_id": [9]}
    metric.update_state(y_true, [[[0, 0, 10, 10, 3, 0.5]]])
    assert_figures(metric.result()["AP"], 51 / 101)


def test_a_version_3_file_and_config_still_load():
    """The same two images under LVIS's rules, with a rare class. Precision is 1 at two of the three recalls."""
    metric = keras.metrics.deserialize(json.loads((FIXTURES / "config-v3.json").read_text()))
    metric.load_state(FIXTURES / "state-v3.npz")
    assert_figures([metric.result()[key] for key in ("APr", "APc")], [2 / 3, -1])


@pytest.mark.parametrize(
    ("ours", "theirs", "setting"),
    [
        ({}, {"iou_thresholds": [0.5]}, "iou_thresholds"),
        ({}, {"max_detections": 300}, "max_detections"),
        ({}, {"confusion": True}, "confusion"),
        ({}, {"iou_type": "segm"}, "iou_type"),
        ({"iou_type": "segm"}, {"iou_type": "segm", "mask_threshold": 0.0}, "mask_threshold"),
        ({"area_ranges": {"a": (0, 1), "b": (1, 2)}}, {"area_ranges": {"b": (1, 2), "a": (0, 1)}}, "area_ranges"),
    ],
)
def test_differing_settings(ours, theirs, setting, tmp_path):
    metric, other = coco_metrics(**ours), coco_metrics(**theirs)
    other.save_state(tmp_path / "other")
    for join in (lambda: metric.merge_state([other]), lambda: metric.load_state(tmp_path / "other")):
        with pytest.raises(ValueError, match=f"The settings differ: `{setting}`"):
            join()


def test_what_cannot_be_merged():
    metric, other = (kcm.COCORecall(CLASS_IDS, "xywh") for _ in range(2))
    for others, message in [
        ([metric], "counted twice"),
        ([other, other], "counted twice"),
        ([keras.metrics.Mean()], "must hold COCO metrics"),
        ([kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh")], "`measure`"),
        ([kcm.COCORecall([1], "xywh")], "`class_ids`"),
    ]:
        with pytest.raises(ValueError, match=message):
            metric.merge_state(others)


def test_damaged_bytes_are_refused_or_harmless(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    right, empty = state_of(loaded(saved)), state_of(coco_metrics())
    variants = [b"", b"{}", whole[1:], *(whole[:size] for size in rng.integers(len(whole), size=20))]
    # The archive's directory is at the end, and no checksum covers it.
    for place in [*rng.integers(len(whole), size=150), *range(len(whole) - 150, len(whole))]:
        variants.append(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
    metric, refused = coco_metrics(), 0
    for variant in variants:
        saved.write_bytes(variant)
        try:
            metric.load_state(saved)
        except ValueError as error:
            assert str(error).startswith(f"{saved} is damaged")
            assert state_of(metric) == empty
            refused += 1
        else:
            assert state_of(metric) == right
            metric = coco_metrics()
    assert refused > len(variants) / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": '{"format": "keras-coco-metrics state", "version": 4}'}, "version 4. This release reads"),
        ({"header": '{"format": "keras-coco-metrics state", "version": 1, "settings": 3}'}, "damaged"),
        ({"header": "[]"}, "damaged"),
        ({"header": None}, "not written by `save_state`"),
        ({"lengths": None}, "`lengths` should be"),
        ({"lengths": np.array([-1, 0, 0])}, "negative count"),
        ({"scores": np.zeros(3, np.int64)}, "`scores` should be"),
        ({"scores": np.array([{}], object)}, "allow_pickle"),
    ],
)
def test_archives_with_wrong_entries(saved, changes, message):
    with np.load(saved) as archive:
        entries = dict(archive) | changes
    np.savez(saved, **{name: value for name, value in entries.items() if value is not None})
    with pytest.raises(ValueError, match=message):
        loaded(saved)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*state\.npz"):
        coco_metrics().save_state(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert_figures(loaded(saved).result(), expected())


def test_the_size_limit_for_json_does_not_apply(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    assert_figures(loaded(saved).result(), expected())


def test_paths_that_tensorflow_resolves(saved):
    loaded(saved).save_state(f"file://{saved}")
    assert list(saved.parent.iterdir()) == [saved]
    assert_figures(loaded(f"file://{saved}").result(), expected())
    for path in (f"{saved}.absent", f"file://{saved}.absent"):
        with pytest.raises(OSError, match="absent"):
            loaded(path)
