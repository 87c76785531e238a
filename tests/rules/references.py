"""Scenes for LVIS, VOC and rotated boxes, and what scores them independently: hotcoco, plain loops and shapely."""

import contextlib
import dataclasses
import io
from collections import defaultdict

import hotcoco
import numpy as np
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import affinity

from tests.reference import BOX_KEYS, Scene, plain_iou, random_scene

LISTS = ("neg_category_ids", "not_exhaustive_category_ids")
LVIS_CLASSES = (0, 2, 3, 5, 6, 9)
FREQUENCY = dict(zip(LVIS_CLASSES, "rcffcr", strict=True))


@dataclasses.dataclass(frozen=True)
class LvisScene(Scene):
    lists: dict = None  # by image id, the two lists

    def files(self):
        truth, results = super().files()
        truth["images"] = [image | self.lists[image["id"]] for image in truth["images"]]
        truth["categories"] = [each | {"frequency": FREQUENCY[each["id"]]} for each in truth["categories"]]
        return truth, results

    def dicts(self, widths=(None, None), longest=None):
        y_true, y_pred = super().dicts(widths)
        for key in LISTS:
            own = [self.lists[image_id][key] for image_id in self.image_ids]
            width = max(map(len, own)) if longest is None else longest
            y_true[key] = np.array([ids + [-1] * (width - len(ids)) for ids in own], np.int64)
        numbers = np.array([1 + "rcf".find(FREQUENCY.get(label, "?")) for label in range(11)])
        return y_true | {"frequency": numbers[y_true["labels"]]}, y_pred

    def packed(self, widths=(8, 30), dtype=np.float32):
        y_true = self.dicts(widths, longest=widths[0])[0]
        rows, y_pred = super().packed(widths, dtype)
        image = np.broadcast_to([256, 256, 1], (*rows.shape[:2], 3))
        ids = np.broadcast_to(y_true["image_id"][:, None], rows.shape[:2])
        return np.dstack([rows, image, ids, *(y_true[key] for key in (*LISTS, "frequency"))]).astype(dtype), y_pred


def lvis_scene(seed, make=random_scene, **options):
    scene, rng = make(seed, class_ids=LVIS_CLASSES, **options), np.random.default_rng(seed)
    lists = {}
    for image_id in scene.image_ids:
        present = {record["category_id"] for record in scene.objects if record["image_id"] == image_id}
        kinds = (set(LVIS_CLASSES) - present, present)
        lists[image_id] = {
            key: [label for label in sorted(kind) if rng.random() < 0.4] for key, kind in zip(LISTS, kinds, strict=True)
        }
    objects = [record | {"iscrowd": 0} for record in scene.objects]
    return LvisScene(scene.image_ids, scene.class_ids, objects, scene.detections, scene.size, lists)


def best_in_each(records, field, count):
    """In their order."""
    groups = defaultdict(list)
    for row in sorted(range(len(records)), key=lambda row: -records[row]["score"]):
        groups[records[row][field]].append(row)
    return [records[row] for row in sorted(row for rows in groups.values() for row in rows[:count])]


def hotcoco_lvis(scene, cap=300, per="image_id", iou_type="bbox", category_ids=None):
    truth, results = scene.files()
    with contextlib.redirect_stdout(io.StringIO()):
        truth = hotcoco.LVIS(truth)
        job = hotcoco.LVISEval(truth, hotcoco.LVISResults(truth, best_in_each(results, per, cap), -1), iou_type)
        if category_ids is not None:
            job.params.cat_ids = category_ids
        job.run()
    keys = ["AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf", f"AR{cap}", "ARs", "ARm", "ARl"]
    return dict(zip(keys, job.stats, strict=True))


def plain_voc(scene, eleven_points=False, threshold=0.5, overlap=None):
    """The devkit's rule, one detection at a time. A crowd is a difficult object."""
    overlap = overlap or (lambda record, detection: plain_iou(record | {"iscrowd": 0}, detection))
    figures = []
    for class_id in scene.class_ids:
        objects, detections = (
            [record for record in records if record["category_id"] == class_id]
            for records in (scene.objects, scene.detections)
        )
        if not (total := sum(not record["iscrowd"] for record in objects)):
            continue
        taken, hits = set(), []
        for detection in sorted(detections, key=lambda record: (-record["score"], record["image_id"])):
            own = [row for row, record in enumerate(objects) if record["image_id"] == detection["image_id"]]
            best = max(own, key=lambda row: overlap(objects[row], detection), default=None)  # the first on a tie
            if best is None or overlap(objects[best], detection) < threshold:
                hits.append(False)
            elif not objects[best]["iscrowd"]:
                hits.append(best not in taken)
                taken.add(best)
        precision, recall = np.cumsum(hits) / np.arange(1, len(hits) + 1), np.cumsum(hits) / total
        if eleven_points:
            area = np.mean([precision[recall >= tenths * 0.1].max(initial=0) for tenths in range(11)])
        else:
            area = sum(precision[row:].max() for row, hit in enumerate(hits) if hit) / total
        figures.append([area, sum(hits) / total])
    return dict(zip(["AP", "AR"], np.mean(figures, axis=0), strict=True))


class RotatedScene(Scene):
    """Records have an `rbox` in place of the `bbox`."""

    def dicts(self, widths=(None, None)):
        objects, detections = (
            [record | {"bbox": record["rbox"]} for record in records] for records in (self.objects, self.detections)
        )
        sides = Scene(self.image_ids, self.class_ids, objects, detections).dicts(widths)
        return tuple(side | {"boxes": np.resize(side["boxes"], (*side["labels"].shape, 5))} for side in sides)


def rotated_scene(seed, **options):
    """Unlike on the grid of `random_scene`, no overlap lies on a threshold or ties with another."""
    scene, rng = random_scene(seed, **options), np.random.default_rng(seed)
    turn = {image_id: rng.uniform(-3, 3) for image_id in scene.image_ids}

    def turned(record):
        x, y, width, height = record["bbox"]
        rbox = rng.uniform(0, 0.5, 4) + np.array([x + width / 2 + 60, y + height / 2 + 60, width, height])
        angle = turn[record["image_id"]] + rng.normal(0, 0.05) + np.pi * rng.integers(-1, 1)
        return {key: value for key, value in record.items() if key != "bbox"} | {"rbox": [*rbox.tolist(), angle]}

    return RotatedScene(
        scene.image_ids, scene.class_ids, [*map(turned, scene.objects)], [*map(turned, scene.detections)]
    )


def polygon(record):
    if "rbox" not in record:
        return shapely.Polygon(record["corners"])
    x, y, width, height, angle = record["rbox"]
    upright = shapely.box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return affinity.rotate(upright, angle, (x, y), use_radians=True)


def shapely_iou(record, detection, covers=False):
    truth, found = polygon(record), polygon(detection)
    shared = truth.intersection(found).area if truth.area and found.area else 0
    return shared and shared / (found.area if covers else truth.area + found.area - shared)


class _OnShapely(COCOeval):
    def computeIoU(self, imgId, catId):
        objects, detections = self._gts[imgId, catId], sorted(self._dts[imgId, catId], key=lambda d: -d["score"])[:100]
        overlaps = [[shapely_iou(record, found, record["iscrowd"]) for record in objects] for found in detections]
        return np.array(overlaps) if objects and detections else []


def pycocotools_rotated(scene):
    """pycocotools' summary, from shapely's overlaps."""
    truth, results = scene.files()
    results = [record | {"bbox": [0, 0, *record["rbox"][2:4]]} for record in results]
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = truth
        coco.createIndex()
        job = _OnShapely(coco, coco.loadRes(results), "bbox")
        job.evaluate()
        job.accumulate()
        job.summarize()
    return dict(zip(BOX_KEYS, job.stats, strict=True))
