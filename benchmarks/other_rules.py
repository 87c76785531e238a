"""LVIS's rules and rotated boxes beside hotcoco's, and Pascal VOC's rules beside COCO's, from arrays in one batch."""

import functools
from typing import Any

import hotcoco
import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from benchmarks import peers, workloads
from benchmarks.measure import OURS, cell, heading, race, row
from benchmarks.tensors import SHAPES, epoch, in_batches, scenes

ABSENT = 10  # classes that an image lists, about as in LVIS
NOT_EXHAUSTIVE = 0.1  # of the classes in an image
FIXED_CAP = 10_000


def other_rules(seed: int, rounds: int) -> None:
    heading("Other rules and rotated boxes: update and result", "Scored", OURS, "Compared with", "", "Ratio")
    for title, peer, runs in [
        ("`lvis` by LVIS's rules", "hotcoco's `LVISEval`", lambda: _lvis(seed, "lvis")),
        ("`lvis` by fixed AP", "hotcoco's, after NumPy applies the cap", lambda: _lvis(seed, "lvis_fixed")),
        ("`coco`, rotated", "hotcoco's `obb`", lambda: _rotated(seed, "coco")),
        ("`crowd`, rotated", "hotcoco's `obb`", lambda: _rotated(seed, "crowd")),
        ("`voc` by VOC's rules", "this package by COCO's", lambda: _voc(seed, "voc")),
        ("`crowd` by VOC's rules", "this package by COCO's", lambda: _voc(seed, "crowd")),
        ("The same", "by COCO's, with no detection capped", lambda: _voc(seed, "crowd", SHAPES["crowd"].detections)),
    ]:
        contenders = dict(zip((OURS, peer), runs(), strict=True))
        ours, theirs = race(contenders, rounds, same_results="hotcoco" in peer).values()
        row(title, cell(ours), peer, cell(theirs), f"{theirs.seconds / ours.seconds:.2f}x")


def _lvis(seed: int, rules: str) -> tuple[peers.Run, peers.Run]:
    arrays, classes, rng = scenes("lvis", seed), SHAPES["lvis"].classes, np.random.default_rng(seed)
    arrays = arrays | {"gt_crowd": np.zeros_like(arrays["gt_crowd"])}
    truth, rows = peers.as_rows(arrays, classes)
    lists = np.full([2, *arrays["gt_classes"].shape], -1)
    for image, record in enumerate(truth["images"]):
        present = np.setdiff1d(arrays["gt_classes"][image], -1)
        guessed = rng.permutation(np.setdiff1d(arrays["dt_classes"][image], present))
        own = guessed[:ABSENT], present[rng.random(len(present)) < NOT_EXHAUSTIVE]
        for padded, key, labels in zip(lists, ("neg_category_ids", "not_exhaustive_category_ids"), own, strict=True):
            padded[image, : len(labels)], record[key] = labels, (labels + 1).tolist()
    frequency = 3 - 3 * np.arange(classes) // classes
    for category, number in zip(truth["categories"], frequency, strict=True):
        category["frequency"] = "?rcf"[number]

    y_true, y_pred = _dicts(arrays)
    y_true |= {"neg_category_ids": lists[0, :, :ABSENT], "not_exhaustive_category_ids": lists[1, :, :ABSENT]}
    y_true["frequency"] = frequency[arrays["gt_classes"]]
    coco = peers.indexed("hotcoco", truth)

    def peer() -> np.ndarray:
        kept, cap = (rows, 300) if rules == "lvis" else (_best_of_each_class(rows), -1)
        return peers.summary(hotcoco.LVISEval(coco, hotcoco.LVISResults(coco, kept, cap), "bbox"))

    return _ours(kcm.COCOMetrics(range(classes), "xywh", rules=rules), y_true, y_pred), peer


def _best_of_each_class(rows: np.ndarray) -> np.ndarray:
    """hotcoco leaves fixed AP's cap to its caller."""
    kept = np.ones(len(rows), bool)
    for category_id in np.flatnonzero(np.bincount(rows[:, 6].astype(int)) > FIXED_CAP):
        own = np.flatnonzero(rows[:, 6] == category_id)
        kept[own[np.argsort(-rows[own, 5], kind="stable")[FIXED_CAP:]]] = False
    return rows[kept]


def _rotated(seed: int, name: str) -> tuple[peers.Run, peers.Run]:
    """A box's angle follows from its place, so a detection is turned about as its object is."""
    arrays, classes = dict(scenes(name, seed)), SHAPES[name].classes
    arrays["gt_crowd"] = np.zeros_like(arrays["gt_crowd"])
    truth, results = workloads.to_coco(arrays, classes)
    for side, records in (("gt", truth["annotations"]), ("dt", results)):
        corner, sides = np.split(arrays[f"{side}_boxes"], 2, axis=-1)
        centre = corner + sides / 2
        arrays[f"{side}_boxes"] = np.dstack([centre, sides, centre.sum(axis=-1) / 200])
        for record, rbox in zip(records, arrays[f"{side}_boxes"][arrays[f"{side}_classes"] >= 0].tolist(), strict=True):
            record["obb"] = rbox
    coco = peers.indexed("hotcoco", truth)
    found = coco.loadRes(results)  # beforehand, since it takes no array of rotated boxes
    metric = kcm.COCOMetrics(range(classes), "center_xywh", iou_type="rotated")
    return _ours(metric, *_dicts(arrays)), lambda: peers.evaluate("hotcoco", coco, found, "obb")


def _voc(seed: int, name: str, cap: int | None = None) -> list[peers.Run]:
    batches = in_batches(scenes(name, seed), SHAPES[name].images)
    metrics = (
        kcm.COCOMetrics(range(SHAPES[name].classes), "xywh", rules=rules, max_detections=cap)
        for rules in ("voc", "coco")
    )
    return [functools.partial(epoch, metric, batches) for metric in metrics]


def _dicts(arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Any]]:
    y_true = {"boxes": arrays["gt_boxes"], "labels": arrays["gt_classes"], "area": arrays["gt_area"]}
    return y_true, {"boxes": arrays["dt_boxes"], "labels": arrays["dt_classes"], "confidence": arrays["dt_scores"]}


def _ours(metric: kcm.COCOMetrics, y_true: dict[str, Any], y_pred: dict[str, Any]) -> peers.Run:
    return functools.partial(epoch, metric, [tf.nest.map_structure(tf.constant, (y_true, y_pred))])
