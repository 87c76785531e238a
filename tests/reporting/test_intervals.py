import dataclasses
import functools

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import resampling
from tests.reference import assert_figures, mean_of_scored, pycocotools_scores, random_scene
from tests.reporting import tide
from tests.reporting.scenes import FAR, A, coco_files, really_repeated
from tests.rules.references import hotcoco_lvis, lvis_scene, plain_voc

DRAWS = 3


def assert_resamples(scene, reference, seed=0, **options):
    interval = kcm.evaluate(*scene.files(), **options).interval(DRAWS, seed)
    for draw, repeated in enumerate(really_repeated(scene, DRAWS, seed)):
        assert_figures({key: each.samples[draw] for key, each in interval.items()}, reference(repeated))


@pytest.mark.parametrize(("iou_type", "seed"), [("bbox", 0), ("bbox", 1), ("segm", 2), ("keypoints", 3)])
def test_a_resample_is_what_pycocotools_finds_with_those_images_repeated(iou_type, seed):
    """The scenes have only eight scores, so many detections of one image and class tie."""
    scene = tide.MAKERS[iou_type](seed)
    assert_resamples(scene, lambda each: pycocotools_scores(each, iou_type).summary, seed, iou_type=iou_type)


@pytest.mark.parametrize("scores", [[1.0], np.linspace(0, 1, 9973)], ids=["all tied", "none tied"])
def test_one_draw_at_a_time(scores, monkeypatch):
    monkeypatch.setattr(resampling, "BATCH_NUMBERS", 1)
    assert_resamples(random_scene(4, scores=scores), lambda each: pycocotools_scores(each).summary)


def test_under_the_rules_of_lvis():
    assert_resamples(lvis_scene(0), hotcoco_lvis)


@pytest.mark.parametrize("rules", ["voc", "voc07"])
def test_under_the_rules_of_voc(rules):
    assert_resamples(random_scene(5), functools.partial(plain_voc, eleven_points=rules == "voc07"), rules=rules)


def test_with_more_than_64_lanes():
    scene, thresholds = random_scene(6), np.linspace(0.05, 0.95, 19)
    found = kcm.evaluate(*scene.files(), iou_thresholds=thresholds).interval(1)
    expected = pycocotools_scores(next(really_repeated(scene, 1, 0)), iou_thresholds=thresholds)
    assert_figures(found["APl"].samples[0], mean_of_scored(expected.precision[..., 3, 2]))
    assert_figures(found["ARl"].samples[0], mean_of_scored(expected.recall[..., 3, 2]))


def test_the_interval_of_a_recall_is_that_of_a_proportion():
    """One object an image, and 120 of 400 found: the standard error is the root of 0.3 * 0.7 / 400."""
    ids = range(1, 401)
    files = coco_files([(n, 1, A) for n in ids], [(n, 1, A if n <= 120 else FAR, 0.5) for n in ids], images=[{}] * 400)
    found = kcm.evaluate(*files).interval()
    recall, margin = found["AR100"], 1.96 * (0.3 * 0.7 / 400) ** 0.5
    assert (recall.low, recall.value, recall.high) == pytest.approx((0.3 - margin, 0.3, 0.3 + margin), abs=0.008)
    assert (found["APl"].value, found["APl"].low, found["APl"].high) == (-1, -1, -1)


def test_few_images_widen_it_as_they_do_students_interval():
    """Eight images, of whose ten objects 1 to 8 are found. For 7 degrees of freedom, t is 2.365."""
    places = [[20 * n, 0, 10, 10] for n in range(10)]
    objects = [(image, 1, place) for image in range(1, 9) for place in places]
    detections = [(image, 1, place, 0.5) for image in range(1, 9) for place in places[:image]]
    recall = kcm.evaluate(*coco_files(objects, detections, images=[{}] * 8)).interval(4000)["AR100"]
    margin = 2.365 * np.std(np.arange(1, 9) / 10, ddof=1) / 8**0.5
    assert (recall.low, recall.high) == pytest.approx((0.45 - margin, 0.45 + margin), abs=0.015)


def test_the_interval_holds_the_figure_where_rare_classes_lift_the_resamples():
    scene = random_scene(0, images=600, class_ids=range(800), detections=12, scores=np.linspace(0, 1, 999))
    found = kcm.evaluate(*scene.files(), iou_thresholds=[0.5]).interval(60)["AP"]
    assert found.low < found.value < np.median(found.samples) < found.high


def test_a_seed_gives_the_same_draws(pets):
    again = kcm.Report(dataclasses.replace(pets.findings))
    draws = [report.interval(30, seed)["AP"].samples.tolist() for report, seed in [(pets, 1), (again, 1), (pets, 2)]]
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize("options", [{"resamples": 0}, {"resamples": 10**6}, {"resamples": 2.5}, {"seed": -1}])
def test_bad_draws_are_refused(pets, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        pets.interval(**options)
