"""Pascal VOC's rules, against a plain-loop statement of them."""

import json

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.cli.running import command
from tests.formats.label_files import named_scene, write_image, write_voc
from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, replayed
from tests.reference import CLASS_IDS, Scene, assert_figures, random_scene
from tests.rules.references import plain_voc

A, NEAR_A, FAR = [0, 0, 10, 10], [0, 1, 10, 10], [50, 50, 10, 10]


@pytest.mark.parametrize("rules", ["voc", "voc07"])
def test_real_annotations(shared_data, rules):
    folder = shared_data / "padilla100"
    outcome = command(
        "evaluate", folder / "voc" / "Annotations", folder / "voc" / "results", "--rules", rules, "--json"
    )
    expected = json.loads((folder / "expected.json").read_text())[rules]["AP"]
    assert json.loads(outcome.out)["summary"]["AP"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_files_agree_with_plain_loops(seed):
    scene = random_scene(seed, objects=40, detections=250, images=3, class_ids=[1]) if seed == 3 else random_scene(seed)
    assert_figures(kcm.evaluate(*scene.files(), rules="voc").summary, plain_voc(scene))
    assert_figures(kcm.evaluate(*scene.files(), rules="voc07").summary, plain_voc(scene, eleven_points=True))
    report = kcm.evaluate(*scene.files(), rules="voc", iou_thresholds=[0.7, 0.3])
    each = [plain_voc(scene, threshold=threshold)["AP"] for threshold in (0.7, 0.3)]
    assert_figures(report.summary["AP"], np.mean(each))


@pytest.mark.parametrize(
    ("objects", "detections", "verdicts"),
    [
        ([(A, 0), (NEAR_A, 0)], [A, A], "hit false"),
        ([(A, 1), (NEAR_A, 0)], [A, A, NEAR_A], "- - hit"),
        ([([0, 0, 40, 40], 1), (FAR, 0)], [A], "false"),
        ([(A, 0), (A, 1)], [A, A], "hit false"),
        ([(A, 0)], [FAR] * 150 + [A], "false " * 150 + "hit"),
    ],
    ids=["no second choice", "difficult is never used up", "difficult is no crowd", "the first on a tie", "no cap"],
)
def test_each_rule(objects, detections, verdicts):
    place = {"image_id": 1, "category_id": 1}
    objects = [place | {"bbox": box, "iscrowd": difficult, "area": 100} for box, difficult in objects]
    detections = [place | {"bbox": box, "score": -rank} for rank, box in enumerate(detections)]
    report = kcm.evaluate(*Scene([1], [1], objects, detections).files(), rules="voc")
    words, counts = {"true_positive": "hit", "false_positive": "false", "ignored": "-"}, report.counts(score=-999)
    assert [words[row["outcome"]] for row in report.matches() if row["outcome"] in words] == verdicts.split()
    assert (counts.true_positives, counts.false_positives) == (verdicts.count("hit"), verdicts.count("false"))
    assert not report.notes


def test_a_compiled_model_and_merged_shards():
    model = compiled(Replay(), coco_metrics(rules="voc"), jit_compile=False)
    logs = model.evaluate(replayed(SCENE), verbose=0, return_dict=True)
    assert_figures({key: logs[key] for key in ("AP", "AR")}, plain_voc(SCENE))

    shards = [kcm.COCOMeanAveragePrecision(CLASS_IDS, "xywh", rules="voc07")]
    shards.append(kcm.COCOMeanAveragePrecision.from_config(json.loads(json.dumps(shards[0].get_config()))))
    for shard, part in zip(shards, SCENE.batches(7), strict=True):
        shard.update_state(*part.packed())
    shards[0].merge_state(shards[1:])
    assert_figures(shards[0].result(), plain_voc(SCENE, eleven_points=True)["AP"])


def test_the_callback_on_the_devkits_files(tmp_path):
    scene = named_scene(0, crowds=True)
    annotations, results = write_voc(tmp_path, scene)
    for name in scene.image_ids:
        write_image(tmp_path / "images" / f"{name}.png")
    names = ["hen", "goat", "potting_shed", "café table"]
    dataset = kcm.data.from_voc(
        annotations, tmp_path / "images", class_names=names, image_size=(256, 512), bounding_box_format="xywh"
    )
    y_pred = Scene(scene.image_ids, [], [], scene.detections)._padded(scene.detections, None)
    callback = kcm.COCOEvaluationCallback(dataset, rules="voc", verbose=0)
    callback.set_model(lambda images: y_pred)
    assert_figures(callback.evaluate(), plain_voc(scene))
    assert command("evaluate", annotations, results, "--rules", "voc").out.startswith(
        f" Average Precision  (AP) @[ IoU=0.50      | area=   all | maxDets=all ] = {plain_voc(scene)['AP']:.3f}\n"
    )


def test_keypoints_are_refused():
    with pytest.raises(ValueError, match="Under rules='voc', `iou_type` must be one of bbox, segm, rotated"):
        coco_metrics(rules="voc", iou_type="keypoints")
