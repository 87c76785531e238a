"""An image that comes again with the same id and the same ground truth counts once."""

import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.metrics import repeats, scorer
from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, expected, figures_in
from tests.reference import CLASS_IDS, Scene, assert_figures, pycocotools_scores, random_scene


def with_id_column(scene):
    y_true, y_pred = scene.packed(dtype=np.float32)
    columns = np.array([[*scene.size, 1, image_id] for image_id in scene.image_ids], np.float32)
    return np.dstack([y_true, np.repeat(columns[:, None], y_true.shape[1], axis=1)]), y_pred


def test_a_repeating_dataset_with_steps():
    data = tf.data.Dataset.from_tensor_slices(with_id_column(SCENE)[::-1]).repeat().batch(5)
    model = compiled(Replay(), coco_metrics())
    history = model.fit(data, validation_data=data, epochs=2, steps_per_epoch=7, validation_steps=3, verbose=0).history
    for prefix in ("", "val_"):
        assert_figures(figures_in({key: values[-1] for key, values in history.items()}, prefix), expected())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("error")
def test_repeats_anywhere_with_any_padding_and_order_of_objects(seed):
    rng, scene = np.random.default_rng(seed), random_scene(seed, images=40)
    metrics, seen = [coco_metrics(), kcm.COCORecall(CLASS_IDS, "xywh")], np.zeros(len(scene), bool)
    y_true, y_pred = scene.dicts((12, None))
    for rows in np.array_split(rng.permutation([*range(len(scene)), *rng.integers(len(scene), size=80)]), 11):
        truth = {key: value[rows] for key, value in y_true.items()}
        for place in np.flatnonzero(seen[rows]):  # in a first sighting, the order would decide ties
            order = rng.permutation(12)
            for key in ("boxes", "labels", "is_crowd", "area"):
                truth[key][place] = truth[key][place][order]
        seen[rows] = True
        for metric in metrics:
            metric.update_state(truth, {key: value[rows] for key, value in y_pred.items()})
    summary = pycocotools_scores(scene).summary
    assert_figures(metrics[0].result(), summary)
    assert_figures(metrics[1].result(), summary["AR100"])
    assert sorted(metrics[0].report().image_ids) == scene.image_ids


@pytest.mark.parametrize("merged", [False, True])
def test_a_second_dataset_with_the_same_ids_counts(merged):
    scenes = [random_scene(seed, images=20) for seed in (1, 2)]
    scenes = [scene[[row for row in range(20) if scene[row : row + 1].objects][:10]] for scene in scenes]
    metric, second = coco_metrics(), coco_metrics()
    objects, detections = [], []
    for number, (scene, target) in enumerate(zip(scenes, (metric, second if merged else metric), strict=True)):
        y_true, y_pred = scene.dicts()
        target.update_state(y_true | {"image_id": np.arange(10)}, y_pred)
        for records, own in ((objects, scene.objects), (detections, scene.detections)):
            records += [record | {"image_id": 2 * scene.image_ids.index(record["image_id"]) + number} for record in own]
    metric.merge_state([second])
    with pytest.warns(RuntimeWarning, match="10 of the image ids came more than once with other objects"):
        assert_figures(metric.result(), pycocotools_scores(Scene(range(20), CLASS_IDS, objects, detections)).summary)


BOX = {"boxes": [[[0.0, 2, 10, 10]]], "labels": [[0]], "is_crowd": [[0]], "area": [[50.0]]}
MASK = {"masks": np.triu(np.ones([1, 1, 4, 4], bool)), "labels": [[0]]}
POSE = BOX | {"keypoints": np.full([1, 1, 17, 3], 2.0)}


@pytest.mark.parametrize(
    ("iou_type", "y_true", "change"),
    [
        ("bbox", BOX, {"boxes": [[[2.0, 0, 10, 10]]]}),
        ("bbox", BOX, {"labels": [[1]]}),
        ("bbox", BOX, {"is_crowd": [[1]]}),
        ("bbox", BOX, {"area": [[50.000001]]}),
        ("bbox", BOX, {"image_id": [8]}),
        ("segm", MASK, {"masks": MASK["masks"][..., ::-1]}),
        ("segm", MASK, {"masks": MASK["masks"][..., ::-1, :]}),
        ("keypoints", POSE, {"keypoints": POSE["keypoints"] + np.eye(17, 3)}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*came more than once")
def test_any_change_makes_another_picture(iou_type, y_true, change):
    metric, y_true = kcm.COCOMetrics([0, 1], "xywh", iou_type=iou_type), y_true | {"image_id": [7]}
    for truth in (y_true, y_true | change) * 2:
        metric.update_state(truth, y_true | {"confidence": [[0.5]]})
    assert len(metric.report().image_ids) == 2


def test_without_ids_equal_images_all_count():
    metric = coco_metrics()
    for _ in range(2):
        metric.update_state(*SCENE.packed())
    assert len(metric.report().image_ids) == 2 * len(SCENE)


def test_images_that_were_left_out_or_refused_have_not_been_seen(monkeypatch):
    scene, metric = random_scene(3, images=40), coco_metrics()
    metric.update_state(*scene[:4].dicts())
    y_true, y_pred = scene.dicts()
    metric.update_state(y_true, y_pred, np.zeros(len(scene)))
    spoiled = y_pred | {"labels": np.where(np.arange(40)[:, None] == 39, 999, y_pred["labels"])}
    for slice_detections in (scorer.SLICE_DETECTIONS, 1):
        monkeypatch.setattr(scorer, "SLICE_DETECTIONS", slice_detections)
        with pytest.raises(ValueError, match="999"):
            metric.update_state(y_true, spoiled)
    metric.update_state(y_true, y_pred)
    assert_figures(metric.result(), pycocotools_scores(scene).summary)


def test_images_from_a_state_file_have_been_seen(tmp_path):
    first, metric = coco_metrics(), coco_metrics()
    first.update_state(*SCENE[:9].dicts())
    first.save_state(tmp_path / "state")
    metric.load_state(tmp_path / "state")
    metric.update_state(*SCENE[5:].dicts())
    assert_figures(metric.result(), expected())


def test_the_same_objects_under_another_id_count():
    twice = SCENE.copies(2)
    assert_figures(coco_metrics()(*twice.dicts()), pycocotools_scores(twice).summary)


@pytest.mark.parametrize("seed", range(3))
def test_the_table_is_a_set_even_when_full_and_all_collide(seed):
    rng, table, seen = np.random.default_rng(seed), tf.Variable(repeats.cleared(60)), {0}
    keys = np.append(rng.permutation(np.arange(-30, 30)) * [60, 1][seed % 2] + 2**40 * 60, 0)
    for batch in np.split(rng.choice(keys, 400), 20):
        first = [key not in seen and not seen.add(key) for key in batch.tolist()]
        assert repeats.enter(table, tf.constant(batch)).numpy().tolist() == first
