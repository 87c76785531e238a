"""The analyses in a callback's report, which are made from tensors and not from files."""

import functools
from collections import Counter

import numpy as np
import pytest

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import recording, warming
from tests.evaluation.replaying import callback_on
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.reporting import tide
from tests.reporting.scenes import loop_confusion, really_repeated
from tests.rules.references import hotcoco_lvis, lvis_scene

SCENE = random_scene(2)


def assert_analyses(report, scene, iou_type="bbox"):
    found, counted = tide.fates(scene, iou_type)
    kinds, missed = tide.errors(scene, found, counted)

    def within_image(records, row):
        return sum(record["image_id"] == records[row]["image_id"] for record in records[:row])

    expected = {
        (scene.detections[row]["image_id"], within_image(scene.detections, row)): (
            *(fate.outcome, kinds.get(row, [None])[0]),
            None if fate.thing is None else within_image(scene.objects, fate.thing),
        )
        for row, fate in found.items()
    }
    rows = [row for row in report.matches() if row["outcome"] != "missed"]
    assert len(rows) == len(expected)
    assert {(r["image_id"], r["detection_id"]): (r["outcome"], r["error"], r["object_id"]) for r in rows} == expected
    assert report.errors()["missed"].count == len(missed)
    scores = functools.partial(pycocotools_scores, iou_type=iou_type)
    gain = scores(tide.fixed(scene, found, counted, "localization")).summary["AP50"] - scores(scene).summary["AP50"]
    assert_figures(report.errors()["localization"].ap_gain, gain)
    samples = {key: each.samples[0] for key, each in report.interval(1).items()}
    assert_figures(samples, scores(next(really_repeated(scene, 1, 0))).summary)


@pytest.mark.parametrize("iou_type", tide.MAKERS)
def test_shuffled_batches_with_repeats_and_a_short_last_one(iou_type):
    scene = tide.MAKERS[iou_type](1)
    batches = [scene[rows].dicts((8, 30)) for rows in ([7, 2, 9, 0, 11], [3, 7, 1, 4, 2], [10, 5, 8, 6])]
    assert_analyses(callback_on(batches, scene.class_ids, iou_type=iou_type).report(), scene, iou_type)


def test_batches_of_any_width_with_images_left_out_and_digests_in_a_graph(monkeypatch):
    monkeypatch.setattr(warming, "EAGER_BATCHES", 0)
    monkeypatch.setattr(recording, "BULKY_BYTES", 1500)  # which some of the batches are
    batches = [(*part.dicts(), np.array([1, 0, 1])) for part in SCENE.batches(3)]
    report, kept = callback_on(batches).report(), SCENE[[row for row in range(12) if row % 3 != 1]]
    assert_analyses(report, kept)
    expected = loop_confusion(kept.files(), 0.5, kept.image_ids, kept.class_ids)
    np.testing.assert_array_equal(report.confusion_matrix(0.5).matrix, expected)


def test_under_the_rules_of_lvis():
    scene = lvis_scene(1)
    report = callback_on([part.dicts() for part in scene.batches(5)], scene.class_ids, rules="lvis").report()
    samples = {key: each.samples[0] for key, each in report.interval(1).items()}
    assert_figures(samples, hotcoco_lvis(next(really_repeated(scene, 1, 0))))


def test_a_report_outlives_the_next_epoch_and_compares_with_one_from_files():
    batches = [part.dicts() for part in SCENE[::-1].batches(5)]
    callback = callback_on(batches)
    report, outputs = callback.report(), iter([{key: value[:, :1] for key, value in y.items()} for _, y in batches])
    callback.set_model(lambda _: next(outputs))
    callback.evaluate()
    comparison = kcm.compare(report, kcm.evaluate(*SCENE.files()), resamples=20)
    assert (comparison.verdict, comparison.images) == ("A and B score the same on every figure.", [])
    assert kcm.compare(report, callback.report(), resamples=50).winner == "a"


def test_a_diverged_model_gives_background_errors_and_strict_files(tmp_path):
    y_true, y_pred = SCENE.dicts()
    y_pred["boxes"][:6], y_pred["confidence"][6:] = np.nan, np.nan
    with pytest.warns(RuntimeWarning, match="NaN"):
        report = callback_on([(y_true, y_pred)]).report()
    objects = sum(not record["iscrowd"] for record in SCENE.objects)
    assert Counter(row["error"] for row in report.matches()) == {"background": len(SCENE.detections), "missed": objects}
    report.save_json(tmp_path / "report.json", resamples=5)
    report.save_html(tmp_path / "report.html", resamples=5)


def test_beyond_the_memory_limit_nothing_is_kept_and_the_figures_stand(monkeypatch, tmp_path):
    monkeypatch.setattr(recording, "MOST_BYTES", 9000)
    report = callback_on([part.dicts() for part in SCENE.batches(3)]).report()
    assert_figures(report.summary, pycocotools_scores(SCENE).summary)
    with pytest.raises(ValueError, match=r"would take over .*`kcm\.evaluate`"):
        report.errors()


def test_images_that_the_callback_has_not_seen_are_not_guessed_at():
    callback = callback_on([SCENE[:6].dicts()])
    callback.metric.update_state(*SCENE[6:].dicts())
    with pytest.raises(ValueError, match="other images than the callback has seen"):
        callback.report().matches()


def test_a_bare_metrics_report_says_where_to_get_them():
    report = callback_on([SCENE.dicts()]).metric.report()
    for analysis in (report.matches, report.errors, report.interval, lambda: kcm.compare(report, report)):
        with pytest.raises(ValueError, match=r"kcm\.evaluate`, `kcm\.evaluate_model` or `COCOEvaluationCallback"):
            analysis()
    document = report.to_dict(full=True)
    assert [document[key] for key in ("matches", "errors", "interval")] == [None] * 3
    assert document["calibration"] == kcm.evaluate(*SCENE.files()).calibration().to_dict()
