"""The matches as pycocotools makes them, and the TIDE paper's errors and fixes as plain loops over those."""

import contextlib
import dataclasses
import io
from typing import NamedTuple

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.core.scenes import keypoint_scene, mask_scene
from tests.reference import random_scene

MAKERS = {"bbox": random_scene, "segm": mask_scene, "keypoints": keypoint_scene}
KINDS = ["classification", "localization", "both", "duplicate", "background", "missed"]


class Fate(NamedTuple):
    outcome: str
    thing: int | None  # the position of the object that it took
    overlaps: dict  # with each object of its image, by position


def _job(scene, iou_type, by_class):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset, results = scene.files()
        truth.createIndex()
        job = COCOeval(truth, truth.loadRes(results), iou_type)
        job.params.useCats, job.params.areaRng = by_class, [[0, 1e10]]
        job.params.maxDets = job.params.maxDets if by_class else [1000]
        job.evaluate()
    return job


def fates(scene, iou_type="bbox", threshold=0):
    """By position, those of the detections within the cap. And the positions of the objects that count."""
    pooled = [[record | {"category_id": 1} for record in side] for side in (scene.objects, scene.detections)]
    pooled = _job(dataclasses.replace(scene, class_ids=[1], objects=pooled[0], detections=pooled[1]), iou_type, False)
    overlaps = {}
    for image_id in scene.image_ids:
        objects = [annotation["id"] - 1 for annotation in pooled._gts[image_id, 1]]
        table = pooled.computeOks(image_id, 1) if iou_type == "keypoints" else pooled.ious[image_id, -1]
        for row, result in enumerate(sorted(pooled._dts[image_id, 1], key=lambda result: -result["score"])):
            overlaps[result["id"] - 1] = {thing: table[row][column] for column, thing in enumerate(objects)}

    found, counted = {}, set()
    for cell in filter(None, _job(scene, iou_type, True).evalImgs):
        counted |= {number - 1 for number, ignored in zip(cell["gtIds"], cell["gtIgnore"], strict=True) if not ignored}
        for row, number in enumerate(cell["dtIds"]):
            partner, ignored = int(cell["dtMatches"][threshold, row]), cell["dtIgnore"][threshold, row]
            outcome = "ignored" if ignored else "true_positive" if partner else "false_positive"
            found[number - 1] = Fate(outcome, partner - 1 if partner else None, overlaps[number - 1])
    return found, counted


def errors(scene, found, counted, iou=0.5):
    """The kind and the deciding object of each false positive, and the objects that are missed."""
    kinds = {}
    for row, fate in found.items():
        if fate.outcome == "false_positive":
            own, other = [(-1, 0)], [(-1, 0)]
            for thing in counted & set(fate.overlaps):
                is_own = scene.objects[thing]["category_id"] == scene.detections[row]["category_id"]
                (own if is_own else other).append((fate.overlaps[thing], -thing))
            own, other = max(own), max(other)
            if 0.1 <= own[0] <= iou:
                kinds[row] = "localization", -own[1]
            elif other[0] >= iou:
                kinds[row] = "classification", -other[1]
            elif own[0] >= iou:
                kinds[row] = "duplicate", -own[1]
            else:
                kinds[row] = ("both", -other[1]) if other[0] > 0.1 else ("background", None)
    aimed_at = {thing for kind, thing in kinds.values() if kind in KINDS[:2]}
    return kinds, counted - {fate.thing for fate in found.values()} - aimed_at


def fixed(scene, found, counted, kind):
    """The files with one kind of error put right, and without the detections beyond the cap."""
    kinds, missed = errors(scene, found, counted)
    taken, detections = {fate.thing for fate in found.values()}, {}
    for row in sorted(found, key=lambda row: (-scene.detections[row]["score"], row)):
        own_kind, thing = kinds.get(row, (None, None))
        if own_kind != kind:
            detections[row] = scene.detections[row]
        elif kind in KINDS[:2] and thing not in taken:
            taken.add(thing)
            keys = {"category_id"} if kind == "classification" else {"bbox", "segmentation", "keypoints"}
            right = {key: value for key, value in scene.objects[thing].items() if key in keys}
            detections[row] = scene.detections[row] | right
    objects = [record for thing, record in enumerate(scene.objects) if kind != "missed" or thing not in missed]
    return dataclasses.replace(scene, objects=objects, detections=[detections[row] for row in sorted(detections)])
