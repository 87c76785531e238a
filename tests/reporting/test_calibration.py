import pytest

import keras_coco_metrics as kcm
from tests.reference import assert_figures, random_scene
from tests.reporting import tide
from tests.reporting.scenes import FAR, A, coco_files


@pytest.mark.parametrize(("class_id", "score", "bins"), [(None, 0, 10), (3, 0, 10), (None, 0.35, 4)])
def test_bins_hold_pycocotools_outcomes(class_id, score, bins):
    scene = random_scene(1, scores=[0, 0.1, 0.3, 0.35, 0.5, 0.6, 0.64, 0.7, 1])
    members = [[] for _ in range(bins)]
    for row, fate in tide.fates(scene)[0].items():
        record = scene.detections[row]
        if fate.outcome != "ignored" and class_id in (None, record["category_id"]) and record["score"] >= score:
            place = min(round(record["score"] * 100) * bins // 100, bins - 1)
            members[place].append((record["score"], fate.outcome == "true_positive"))
    means = [[sum(side) / len(own) for side in zip(*own, strict=True)] or [-1, -1] for own in members]
    sizes = list(map(len, members))

    found = kcm.evaluate(*scene.files()).calibration(class_id, score, bins=bins)
    assert found.detections.tolist() == sizes
    assert_figures(list(zip(found.mean_score, found.precision, strict=True)), means)
    assert_figures(found.ece, sum(n * abs(a - b) for n, (a, b) in zip(sizes, means, strict=True)) / sum(sizes))


def test_logits_are_refused_and_the_rest_is_still_saved(tmp_path):
    report = kcm.evaluate(*coco_files([(1, 1, A)], [(1, 1, A, 4.5), (1, 1, FAR, -2)]))
    with pytest.raises(ValueError, match=r"from -2 to 4\.5.*sigmoid"):
        report.calibration()
    document = report.to_dict(full=True, resamples=0)
    assert (document["calibration"], document["errors"]["background"]["count"]) == (None, 1)


def test_no_detections_have_no_error(pets):
    assert pets.calibration(class_id=3).ece == -1
    with pytest.raises(ValueError, match="`bins`"):
        pets.calibration(bins=0)
