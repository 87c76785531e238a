import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.reporting.report import Report
from tests.reporting.scenes import CLASS_IDS, FAR, IMAGE_IDS, A, B, coco_files, loop_confusion, loop_counts, triple

SCORES = [tenths / 10 for tenths in range(10, -1, -1)]


@pytest.mark.parametrize("iou", [0.5, 0.75])
@pytest.mark.parametrize("score", [-math.inf, 0.3, 0.55, 1.0, 2])
def test_counts_equal_the_plain_loop(random_case, score, iou):
    files, report = random_case
    assert triple(report.counts(score, iou)) == loop_counts(files, score, iou)
    per_class, per_image = report.counts_per_class(score, iou), report.counts_per_image(score, iou)
    for position, label in enumerate(CLASS_IDS):
        assert triple(per_class[position]) == loop_counts(files, score, iou, labels=[label])
    for position, image in enumerate(report.image_ids):
        assert triple(per_image[position]) == loop_counts(files, score, iou, images=[image])


def exact_f1(true, false, misses):
    return Fraction(2 * true, 2 * true + false + misses) if true else 0


def test_best_f1_is_the_best_of_all_scores_and_the_highest_of_equals(random_case):
    files, report = random_case
    cases = [(report.best_f1(), CLASS_IDS)]
    cases += [(report.best_f1_per_class()[position], [label]) for position, label in enumerate(CLASS_IDS)]
    for best, labels in cases:
        counts = {score: loop_counts(files, score, labels=labels) for score in [math.inf, *SCORES]}
        score = max(counts, key=lambda score: exact_f1(*counts[score]))
        assert (best.score, triple(best)) == (score, counts[score])


@pytest.mark.parametrize("class_id", [None, *CLASS_IDS])
def test_a_curve_has_a_point_wherever_recall_rises(random_case, class_id):
    files, report = random_case
    expected, found = [], 0
    for score in SCORES:
        true, false, misses = loop_counts(files, score, labels=CLASS_IDS if class_id is None else [class_id])
        if true > found:
            expected.append((score, true / (true + false), true / (true + misses)))
        found = true
    curve = report.curve(class_id)
    assert list(zip(curve.score, curve.precision, curve.recall, strict=True)) == expected


@pytest.mark.parametrize("score", [0, 0.5, 0.85])
def test_confusion_matrix_equals_the_plain_loop(random_case, score):
    files, report = random_case
    np.testing.assert_array_equal(report.confusion_matrix(score).matrix, loop_confusion(files, score))


def test_worst_images_go_by_mistakes_and_leave_out_flawless_ones(random_case):
    files, report = random_case
    mistakes = {image: sum(loop_counts(files, 0.5, images=[image])[1:]) for image in IMAGE_IDS}
    expected = sorted((image for image in IMAGE_IDS if mistakes[image]), key=lambda image: -mistakes[image])
    assert [row["image_id"] for row in report.worst_images(None, 0.5)] == expected
    assert [row["image_id"] for row in report.worst_images(3, 0.5)] == expected[:3]


def test_ratios_and_the_default_score(pets):
    counts = pets.counts(0.8)
    assert (counts.precision, counts.recall, counts.f1) == (1 / 2, 1 / 3, 2 / 5)
    assert pets.counts().score == pets.best_f1().score == 0.6
    assert pets.counts_per_class().f1.tolist() == [2 / 3, 2 / 3, -1]
    assert pets.counts(1).precision == -1
    assert repr(counts) == "Counts(score=0.8, true_positives=1, false_positives=1, misses=2)"


def test_mix_ups(pets):
    confusion = pets.confusion_matrix(0)
    assert confusion.names == ["cat", "dog", "newt", "background"]
    assert confusion.matrix.tolist() == [[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert confusion.mix_ups() == [("cat", "dog", 1)]


def test_tied_scores_stand_or_fall_together():
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, A, 0.5), (1, 1, FAR, 0.5)]))
    assert report.best_f1().f1 == 2 / 3


def test_without_a_hit_the_default_shows_every_mistake():
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 2, A, -3.0), (1, 2, B, -4.0)]))
    assert (report.best_f1().score, report.best_f1().f1) == (math.inf, 0)
    assert triple(report.counts()) == (0, 2, 1)
    assert report.confusion_matrix().mix_ups() == [("cat", "dog", 1)]


@pytest.mark.parametrize("classes", [127, 129])
def test_the_last_of_many_classes_keeps_its_own_counts(classes):
    files = coco_files([(1, classes, A)], [(1, classes, A, 0.5)], names=[f"c{n}" for n in range(classes)])
    assert kcm.evaluate(*files).best_f1_per_class().true_positives.tolist() == [0] * (classes - 1) + [1]


def test_the_ninth_threshold_answers_to_its_round_value():
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, [0, 0, 10, 9], 0.5)]))
    assert [report.counts(0, iou).true_positives for iou in (0.9, 0.95)] == [1, 0]


def test_analyses_are_computed_on_first_use_and_kept(pets):
    calls = []

    def watched(name):
        return lambda *arguments: calls.append(name) or getattr(pets.findings, name)(*arguments)

    costly = ["outcomes", "curves", "confusions"]
    report = Report(dataclasses.replace(pets.findings, **{name: watched(name) for name in costly}))
    for cheap in (report.to_dict, report.summary_text, report.class_table, report._repr_html_):
        cheap()
    assert calls == []
    for score in (0.1, 0.7):
        report.counts_per_image(score)
        assert report.precision.shape == report.scores.shape
        report.confusion_matrix(score)
    assert calls == costly


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("counts", {"iou": 0.42}, r"`iou`.*0\.5, 0\.55.*0\.42"),
        ("counts", {"iou": "0.5"}, "`iou`"),
        ("counts", {"score": math.nan}, "`score`.*nan"),
        ("confusion_matrix", {"score": "high"}, "`score`.*high"),
        ("curve", {"class_id": 9}, "`class_id`.*9"),
        ("worst_images", {"limit": -1}, "`limit`.*-1"),
        ("class_table", {"limit": 1.5}, "`limit`"),
        ("save_csv", {"path": "unwritten.csv", "per": "box"}, "`per`.*box"),
    ],
)
def test_bad_arguments_are_named(pets, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(pets, method)(**arguments)


def test_a_confusion_matrix_that_was_not_gathered_names_the_option(pets):
    report = Report(dataclasses.replace(pets.findings, confusions=None))
    with pytest.raises(ValueError, match="confusion=True"):
        report.confusion_matrix()
    assert report.to_dict(full=True)["confusion_matrix"] is None
