import dataclasses
import json
import math

import pytest

import keras_coco_metrics as kcm
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.reporting.scenes import FAR, A, B, coco_files, really_repeated

SCENE = random_scene(0, images=20)
HALVED = dataclasses.replace(SCENE, detections=SCENE.detections[::2])


def finding(found, images=20, **options):
    """Each image has a cat and a dog. All dogs are found, and the cats of some images."""
    ids = range(1, images + 1)
    objects = [(n, label, box) for n in ids for label, box in [(1, A), (2, B)]]
    detections = [(n, 2, B, 0.5) for n in ids] + [(n, 1, A if n in found else FAR, 0.9) for n in ids]
    return kcm.evaluate(*coco_files(objects, detections, images=[{"file_name": f"{n}.png"} for n in ids]), **options)


def test_both_are_scored_on_the_same_resample():
    comparison = kcm.compare(kcm.evaluate(*SCENE.files()), kcm.evaluate(*HALVED.files()), resamples=2, seed=5)
    for draw, scenes in [
        (None, (SCENE, HALVED)),
        (1, [list(really_repeated(each, 2, 5))[1] for each in (SCENE, HALVED)]),
    ]:
        a, b = (pycocotools_scores(each).summary for each in scenes)
        found = {
            key: each.difference if draw is None else each.samples[draw] for key, each in comparison.summary.items()
        }
        assert_figures(found, {key: b[key] - a[key] for key in a})


@pytest.mark.parametrize(
    ("a", "b", "winner", "words"),
    [
        (range(5), range(21), "b", "B is clearly better than A: B's AP is 0.3960 above A's"),
        (range(21), range(5), "a", "B is clearly worse than A: B's AP is 0.3960 below A's"),
        (range(10), range(11), None, "No clear difference"),
        (range(10), range(10), None, "A and B score the same on every figure."),
    ],
)
def test_verdicts(a, b, winner, words):
    """With the first four of twenty cats, 21 of the 101 recall thresholds are reached: 80 / 101 / 2 less AP."""
    comparison = kcm.compare(finding(a), finding(b), resamples=200)
    assert (comparison.winner, comparison.verdict[: len(words)]) == (winner, words)
    assert str(comparison).endswith(comparison.verdict)


@pytest.mark.parametrize(("images", "resamples", "lack"), [(3, 100, "6 images with objects"), (20, 5, "20 resamples")])
def test_too_little_gives_no_verdict(images, resamples, lack):
    comparison = kcm.compare(finding(range(21), images), finding([], images), resamples)
    assert comparison.winner is None and f"at least {lack}" in comparison.verdict


def test_one_object_among_many_images_gives_no_verdict():
    a, b = (kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, box, 0.5)], images=[{}] * 50)) for box in (A, FAR))
    comparison = kcm.compare(a, b, resamples=100)
    assert (comparison.winner, comparison.summary["AP"].low, comparison.summary["AP"].high) == (None, -1, 1)
    assert (a.interval(100)["AP"].low, a.interval(100)["AP"].high) == (0, 1)


def test_ground_truth_that_lies_elsewhere_is_refused():
    truth, results = SCENE.files()
    truth["annotations"][0] |= {"bbox": [200, 200, 9, 9]}
    with pytest.raises(ValueError, match=f"objects of image {SCENE.objects[0]['image_id']} lie elsewhere"):
        kcm.compare(kcm.evaluate(*SCENE.files()), kcm.evaluate(truth, results))


def test_the_classes_and_images_that_changed(tmp_path):
    comparison = kcm.compare(finding(range(19)), finding(range(2, 21)), resamples=50)
    assert [(row["name"], row["difference"] != 0) for row in comparison.classes] == [("cat", True), ("dog", False)]
    assert comparison.classes[0]["low"] <= comparison.classes[0]["difference"] <= comparison.classes[0]["high"]
    assert comparison.images == [
        {"image_id": n, "file_name": f"{n}.png", "errors_a": a, "errors_b": b, "difference": b - a}
        for n, a, b in [(1, 0, 2), (19, 2, 0), (20, 2, 0)]
    ]
    comparison.save_json(tmp_path / "comparison.json")
    saved = json.loads((tmp_path / "comparison.json").read_text(), parse_constant=pytest.fail)
    assert saved["summary"]["AP"]["low"] == comparison.summary["AP"].low
    assert saved["summary"]["APl"]["difference"] is None and math.isnan(comparison.summary["APl"].difference)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: finding([], image_ids=range(1, 19)), "different images: A has 20, and B 18. Only A has 19, 20"),
        (lambda: finding([], category_ids=[1]), "different classes"),
        (lambda: finding([], rules="voc"), "same `rules`"),
        (lambda: finding([], max_detections=50), "same `max_detections`"),
        (
            lambda: kcm.evaluate(*coco_files([(1, 1, A)], [], images=[{}] * 20)),
            "image 1 has 2 objects in A, and 1 in B",
        ),
        (lambda: "results.json", "`b` must be a report"),
    ],
)
def test_reports_that_do_not_go_together_are_refused(other, cause):
    with pytest.raises(ValueError, match=cause):
        kcm.compare(finding([]), other())
