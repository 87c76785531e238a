"""COCO's rules for boxes, one small scene each, with values worked out by hand. Boxes are xywh."""

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.reference import Scene, assert_figures, assert_report, pycocotools_scores

A, B, FAR = [0, 0, 10, 10], [50, 50, 10, 10], [200, 200, 10, 10]
ROW = [[20 * place, 0, 10, 10] for place in range(150)]


def gt(box, image=1, label=0, **fields):
    return {"bbox": box, "image_id": image, "category_id": label, "iscrowd": 0, "area": box[2] * box[3]} | fields


def dt(box, score, image=1, label=0):
    return {"bbox": box, "image_id": image, "category_id": label, "score": score}


def square(side):
    return [0, 0, side, side]


RULES = {
    "hit first": ([gt(A)], [dt(A, 0.9), dt(FAR, 0.1)], {"AP": 1}),
    "hit second": ([gt(A)], [dt(A, 0.1), dt(FAR, 0.9)], {"AP": 0.5}),
    "close scores": ([gt(A)], [dt(FAR, 0.50001), dt(A, 0.50002)], {"AP": 1}),
    "negative scores": ([gt(A)], [dt(FAR, -3), dt(A, -1)], {"AP": 1}),
    "precision is a running maximum": ([gt(A), gt(B)], [dt(FAR, 0.9), dt(A, 0.8), dt(B, 0.7)], {"AP": 2 / 3}),
    "a hit takes its object's size": ([gt(square(31))], [dt(square(33), 1)], {"APs": 0.8, "APm": -1}),
    "1024 is small and medium": ([gt(square(32))], [dt(square(32), 1)], {"APs": 1, "APm": 1, "APl": -1}),
    "9216 is medium and large": ([gt(square(96))], [dt(square(96), 1)], {"APs": -1, "APm": 1, "APl": 1}),
    "all ends at 1e10": ([gt(A, area=1e10), gt(B, area=1.1e10)], [dt(A, 1)], {"AP": 1}),
    "the given area counts": ([gt(square(40), area=500)], [dt(square(40), 1)], {"APs": 1, "APm": -1}),
    "an area of 0 is kept": ([gt(square(40), area=0)], [dt(square(40), 1)], {"APs": 1, "APm": -1}),
    "the cap keeps the best": ([gt(A)], [dt(FAR, 0.1), dt(A, 0.9)], {"AR1": 1}),
    "the cap is for each class": ([gt(A), gt(B, label=1)], [dt(A, 0.9), dt(B, 0.8, label=1)], {"AR1": 1}),
    "an ignored detection uses a slot": ([gt(A), gt(B, iscrowd=1)], [dt(B, 0.9), dt(A, 0.8)], {"AR1": 0, "AP": 1}),
    "150 objects, cap 100": ([gt(box) for box in ROW], [dt(box, 1) for box in ROW], {"AP": 67 / 101}),
    "an image without detections": ([gt(A), gt(A, image=2)], [dt(A, 1)], {"AP": 51 / 101}),
    "an image without objects": ([gt(A)], [dt(A, 0.5), dt(A, 0.9, image=2)], {"AP": 0.5}),
    "a class without objects": ([gt(A)], [dt(A, 0.5), dt(FAR, 0.9, label=1)], {"AP": 1}),
    "a class without detections": ([gt(A), gt(B, label=1)], [dt(A, 1)], {"AP": 0.5}),
    "no detections": ([gt(A)], [], {"AP": 0, "AR100": 0, "APl": -1}),
    "no objects": ([], [dt(A, 1)], {"AP": -1, "AR100": -1}),
    "IoU of 0.9": ([gt(A)], [dt([0, 0, 10, 9], 1)], {"AP": 0.9}),
    "IoU of 0.5": ([gt(A)], [dt([0, 0, 10, 5], 1)], {"AP50": 1, "AP": 0.1}),
    "IoU a hair below 0.5": ([gt(A)], [dt([0, 0, 10, 5 - 5e-10], 1)], {"AP50": 0}),
    "a tie, hit listed first": ([gt(A)], [dt(A, 1), dt(FAR, 1)], {"AP": 1}),
    "a tie, hit listed second": ([gt(A)], [dt(FAR, 1), dt(A, 1)], {"AP": 0.5}),
    "a tie, hit in the lower image id": ([gt(A)], [dt(A, 1, image=2), dt(A, 1)], {"AP": 1}),
    "a tie, hit in the higher image id": ([gt(A, image=2)], [dt(A, 1, image=2), dt(A, 1)], {"AP": 0.5}),
    "7 of 10 found": ([gt(box) for box in ROW[:10]], [dt(box, 1) for box in ROW[:7]], {"AP": 70 / 101}),
    "a second detection is false": ([gt(A), gt(B)], [dt(A, 3), dt(A, 2), dt(B, 1)], {"AP": (51 + 50 * 2 / 3) / 101}),
    "zero width": ([gt(A)], [dt([0, 0, 0, 10], 0.9), dt(A, 0.5)], {"AP": 0.5}),
    "equal IoUs go to the later object": (
        [gt(A), gt([4, 0, 10, 10])],
        [dt([2, 0, 10, 10], 0.9), dt(A, 0.8)],
        {"AP50": 1},
    ),
    "a crowd takes any number of small detections": (
        [gt(square(100), iscrowd=1), gt(FAR)],
        [dt(A, 0.9), dt(B, 0.8), dt(FAR, 0.7)],
        {"AP": 1},
    ),
    "an object that counts beats a crowd": ([gt(A, iscrowd=1), gt([0, 0, 10, 20])], [dt(A, 1)], {"AP50": 1, "AP75": 0}),
    "an object of another size takes one detection": (
        [gt(A, area=5000), gt(B)],
        [dt(A, 0.9), dt(A, 0.8), dt(B, 0.7)],
        {"APs": 0.5},
    ),
    "an object of another size keeps plain IoU": ([gt(square(100)), gt(FAR)], [dt(A, 0.9), dt(FAR, 0.8)], {"APs": 0.5}),
    "a miss of another size is ignored": ([gt(FAR)], [dt(square(50), 0.9), dt(FAR, 0.8)], {"APs": 1, "AP": 0.5}),
    "each range matches afresh": ([gt(A), gt(A, area=5000)], [dt(A, 1)], {"ARs": 1, "ARm": 1, "AR100": 0.5}),
}
DEPARTURES = {
    "one negative side": ([gt(A)], [dt([50, 50, -10, 10], 0.9), dt(A, 0.5)], {"AP": 0.5, "APs": 0.5}),
    "two negative sides": ([gt(A)], [dt([10, 10, -10, -10], 0.9)], {"AP": 0}),
}
NON_FINITE = {
    "NaN box": ([dt([np.nan] * 4, 0.9), dt(A, 0.5)], 0.5),
    "infinite box": ([dt([0, 0, np.inf, np.inf], 0.9), dt(A, 0.5)], 0.5),
    "infinite score": ([dt(A, np.inf), dt(A, 0.5)], 0.5),
    "NaN score cannot hit": ([dt(A, np.nan)], 0),
    "NaN score ranks last": ([dt(A, np.nan), dt(A, -1e300)], 1),
}


def scene_of(objects, detections):
    return Scene([1, 2], [0, 1], objects, detections)


def scored(objects, detections, **settings):
    metric = kcm.COCOMetrics([0, 1], "xywh", **settings)
    metric.update_state(*scene_of(objects, detections)[::-1].dicts())
    return metric


@pytest.mark.parametrize("rule", RULES | DEPARTURES)
def test_rule(rule):
    objects, detections, expected = (RULES | DEPARTURES)[rule]
    scene = scene_of(objects, detections)
    results = [scored(objects, detections).result(), kcm.evaluate(*scene.files()).summary]
    for result in results if rule in DEPARTURES else [*results, pycocotools_scores(scene).summary]:
        assert_figures({key: result[key] for key in expected}, expected)


@pytest.mark.parametrize("case", NON_FINITE)
def test_a_non_finite_detection_is_a_false_positive_with_one_warning(case):
    detections, expected = NON_FINITE[case]
    metric = scored([gt(A)], detections)
    with pytest.warns(RuntimeWarning, match="1 of the detections had NaN or infinite") as caught:
        for _ in range(2):
            assert_figures(metric.result()["AP"], expected)
    assert len(caught) == 1


def test_a_nan_box_on_a_crowd_is_still_a_false_positive():
    with pytest.warns(RuntimeWarning):
        assert_figures(scored([gt(A), gt(B, iscrowd=1)], [dt(B, np.inf), dt(A, 0.5)]).result()["AP"], 0.5)


def test_ap_uses_the_largest_cap():
    objects, detections, _ = RULES["150 objects, cap 100"]
    result = scored(objects, detections, max_detections=300).result()
    assert_figures([result["AP"], result["AR300"], result["AR10"]], [1, 1, 10 / 150])


def test_disjoint_boxes_match_at_0_and_nearly_equal_ones_at_1():
    detections = [dt(FAR, 1), dt([0, 0, 10, 10 - 5e-10], 1, label=1)]
    report = scored([gt(A), gt(A, label=1)], detections, iou_thresholds=[0, 0.1, 0.6, 1]).report()
    assert report.recall[:, :, 0, -1].T.tolist() == [[1, 0, 0, 0], [1, 1, 1, 1]]
    assert report.summary["AP50"] == -1


def test_recall_levels_are_looked_up_and_not_rounded():
    counts = [10, 20, 25, 50, 100]
    objects = [gt(box, label=count) for count in counts for box in ROW[:count]]
    detections = [dt(box, -place, label=count) for count in counts for place, box in enumerate(ROW[:count])]
    detections += [dt(FAR, -place - 0.5, label=count) for count in counts for place in range(count)]
    scene = Scene([1], counts, objects, detections)
    assert_report(kcm.evaluate(*scene.files()), pycocotools_scores(scene))


def test_the_score_at_recall_0_can_be_an_ignored_detections():
    assert scored([gt(A), gt(B, iscrowd=1)], [dt(B, 0.9), dt(A, 0.5)]).report().scores[0, :2, 0, 0, -1].tolist() == [
        0.9,
        0.5,
    ]
