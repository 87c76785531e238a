"""The analyses in a callback's report, which are made from tensors and not from files."""

import functools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import recording, warming
from tests.evaluation import detector
from tests.evaluation.replaying import callback_on
from tests.reference import assert_figures, pycocotools_scores, random_scene
from tests.reporting import tide
from tests.reporting.pages import page_of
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


@pytest.fixture
def dataset(tmp_path):
    """Its annotations are not in the order of their images."""
    truth = json.loads(detector.draw_scenes(tmp_path, "val.json", range(7)).read_text())
    truth["annotations"].reverse()
    return kcm.data.from_coco(truth, tmp_path, image_size=(detector.SIZE,) * 2, batch_size=3, shuffle=True, seed=0)


def report_on(dataset, model, **options):
    callback = kcm.COCOEvaluationCallback(dataset, verbose=0, **options)
    callback.set_model(model)
    callback.evaluate()
    return callback.report()


def test_a_detector_with_raw_heads_has_the_same_errors_as_its_results_do(dataset, tmp_path):
    model = detector.build()
    report = pickle.loads(pickle.dumps(report_on(dataset, model, decode=detector.decode)))
    results = kcm.predict(model, dataset, detector.decode)
    from_files = kcm.evaluate(tmp_path / "val.json", results)

    def rows(report):
        keys = "file_name", "class_name", "outcome", "error", "object_id", "nearest_id"
        return Counter(tuple(map(row.get, keys)) for row in report.matches())

    assert rows(report) == rows(from_files) and report.errors()["localization"].count
    assert kcm.compare(report, from_files, resamples=20).verdict == "A and B score the same on every figure."
    assert all(isinstance(picture, Image.Image) for picture in page_of(report, tmp_path).pictures())

    flipped = report_on(dataset.transform(kcm.data.flip_left_right), model, decode=detector.decode)
    assert all("transformed" in problem for problem in page_of(flipped, tmp_path, tmp_path).pictures())


def test_resized_masks_do_not_compare_with_whole_ones():
    scene = tide.MAKERS["segm"](0, images=2)
    y_true, y_pred = scene.dicts()
    whole, resized = (
        callback_on([(y_true | {"scale": np.full(2, scale)}, y_pred)], iou_type="segm").report() for scale in (1, 0.5)
    )
    from_files = kcm.evaluate(*scene.files(), "segm")
    assert kcm.compare(whole, from_files, resamples=1).summary["AP"].difference == 0
    with pytest.raises(ValueError, match="different resolutions"):
        kcm.compare(resized, from_files)


def test_a_diverged_model_gives_background_errors_and_strict_files(tmp_path):
    y_true, y_pred = SCENE.dicts()
    y_pred["boxes"][:6], y_pred["confidence"][6:] = np.nan, np.nan
    with pytest.warns(RuntimeWarning, match="NaN"):
        report = callback_on([(y_true, y_pred)]).report()
    objects = sum(not record["iscrowd"] for record in SCENE.objects)
    assert Counter(row["error"] for row in report.matches()) == {"background": len(SCENE.detections), "missed": objects}
    report.save_json(tmp_path / "report.json", resamples=5)
    report.save_html(tmp_path / "report.html", resamples=5)


@pytest.mark.parametrize("iou_type", tide.MAKERS)
def test_a_pass_in_which_no_image_counts(iou_type, tmp_path):
    scene = tide.MAKERS[iou_type](0)
    report = callback_on([(*scene.dicts(), np.zeros(len(scene)))], scene.class_ids, iou_type=iou_type).report()
    report.save_html(tmp_path / "report.html", resamples=3)
    assert (report.matches(), report.interval(3)["AP"].low, report.errors()["missed"].count) == ([], -1, 0)
    assert kcm.compare(report, report, resamples=3).verdict.startswith("No verdict")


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
