"""Generated scenes, and two independent ways to score them: live pycocotools, and plain loops."""

import contextlib
import copy
import dataclasses
import io
import warnings
from typing import NamedTuple

import numpy as np
from pycocotools import mask as mask_api
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

TOLERANCE = {"rtol": 0, "atol": 1e-12}
CLASS_IDS = (0, 3, 4, 9)
BOX_KEYS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
KEYPOINT_KEYS = ["AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl"]


@dataclasses.dataclass(frozen=True)
class Scene:
    """Images with COCO annotations and results. Boxes are xywh."""

    image_ids: list
    class_ids: list
    objects: list
    detections: list
    size: tuple = (256, 256)

    def __getitem__(self, which):
        """The images at a slice or a list of positions, in that order."""
        ids = np.array(self.image_ids, dtype=object)[which].tolist()
        objects, detections = (
            [record for record in records if record["image_id"] in ids] for records in (self.objects, self.detections)
        )
        return dataclasses.replace(self, image_ids=ids, objects=objects, detections=detections)

    def __len__(self):
        return len(self.image_ids)

    def batches(self, size):
        return [self[start : start + size] for start in range(0, len(self), size)]

    def copies(self, count):
        """The scene so many times over, under new ids that ascend."""
        step = max(self.image_ids) + 1
        objects, detections = (
            [record | {"image_id": record["image_id"] + step * copy} for copy in range(count) for record in records]
            for records in (self.objects, self.detections)
        )
        ids = [image_id + step * copy for copy in range(count) for image_id in self.image_ids]
        return dataclasses.replace(self, image_ids=ids, objects=objects, detections=detections)

    def files(self):
        """The ground truth and the results, as they would be loaded from JSON."""
        truth = {
            "images": [{"id": id_, "height": self.size[0], "width": self.size[1]} for id_ in self.image_ids],
            "categories": [{"id": id_, "name": f"class {id_}"} for id_ in self.class_ids],
            "annotations": [record | {"id": number} for number, record in enumerate(self.objects, 1)],
        }
        return copy.deepcopy((truth, self.detections))

    def dicts(self, widths=(None, None)):
        """`y_true` and `y_pred` as dicts, padded to these numbers of rows or else to the fullest image."""
        y_true, y_pred = self._padded(self.objects, widths[0]), self._padded(self.detections, widths[1])
        return y_true | {"image_id": np.array(self.image_ids, np.int64)}, y_pred

    def packed(self, widths=(None, None), dtype=np.float64):
        """`y_true` with crowd and area columns, and `y_pred`. They carry no image ids."""
        y_true, y_pred = self.dicts(widths)
        return (
            np.dstack([y_true[key] for key in ("boxes", "labels", "is_crowd", "area")]).astype(dtype),
            np.dstack([y_pred[key] for key in ("boxes", "labels", "confidence")]).astype(dtype),
        )

    def _padded(self, records, width):
        by_image = {id_: [] for id_ in self.image_ids}
        for record in records:
            by_image[record["image_id"]].append(_tensor_fields(record))
        shape = (len(self), max(map(len, by_image.values()), default=0) if width is None else width)
        blank = {"bbox": [0.0] * 4, "category_id": 0}
        blank |= {"iscrowd": 0, "area": 0} if records is self.objects else {"score": 0}
        arrays = {
            key: np.full((*shape, *value.shape), -1 if key == "labels" else 0, value.dtype)
            for key, value in _tensor_fields(records[0] if records else blank).items()
        }
        for image, rows in enumerate(by_image.values()):
            for row, fields in enumerate(rows):
                for key, array in arrays.items():
                    array[image, row] = fields[key]
        return arrays


def _tensor_fields(record):
    readers = {
        "bbox": ("boxes", np.float64),
        "category_id": ("labels", np.int64),
        "iscrowd": ("is_crowd", np.bool_),
        "area": ("area", np.float64),
        "score": ("confidence", np.float64),
        "num_keypoints": ("num_keypoints", np.int64),
        "keypoints": ("keypoints", lambda points: np.reshape(points, (-1, 3)).astype(np.float64)),
        "segmentation": ("masks", _bitmap),
    }
    return {name: np.asarray(read(record[key])) for key, (name, read) in readers.items() if key in record}


def _bitmap(rle):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' use of NumPy
        return mask_api.decode(rle).astype(bool)


def random_scene(seed, images=12, class_ids=CLASS_IDS, objects=8, detections=30, scores=None):
    """Boxes on a coarse grid, so that IoUs tie with each other and with thresholds, and areas sit on range bounds.

    Each image has up to `objects` objects and `detections` detections. Scores are drawn from `scores`, by default
    eight values. Every default number is exact in float32, and image ids ascend.
    """
    rng = np.random.default_rng(seed)
    scores = np.arange(1, 9) / 8 if scores is None else scores
    image_ids = np.sort(rng.choice(10 * images, images, replace=False)).tolist()

    def new_shape():
        sides = rng.choice([8, 16, 20, 32, 32, 40, 64, 80, 96, 96, 120], 2)
        box = [*rng.integers(0, 8, 2) * 8, sides[0], sides[rng.integers(2)]]
        return {"bbox": [float(value) for value in box], "category_id": int(rng.choice(class_ids))}

    def shape_near(others, chance):
        if not others or rng.random() > chance:
            return new_shape()
        other = others[rng.integers(len(others))]
        box = np.add(other["bbox"], rng.choice([-4, -2, 0, 0, 0, 0, 0, 2, 4], 4))
        label = other["category_id"] if rng.random() < 0.9 else int(rng.choice(class_ids))
        return {"bbox": np.abs(box).tolist(), "category_id": label}

    truth, found = [], []
    for image_id in image_ids:
        own = []
        for _ in range(rng.integers(objects + 1)):
            shape = shape_near(own, 0.4)
            area = shape["bbox"][2] * shape["bbox"][3] if rng.random() < 0.7 else rng.choice([500, 1024, 5000, 9216])
            own.append(shape | {"image_id": image_id, "area": float(area), "iscrowd": int(rng.random() < 0.15)})
        truth += own
        for _ in range(rng.integers(detections + 1)):
            found.append(shape_near(own, 0.7) | {"image_id": image_id, "score": float(rng.choice(scores))})
    return Scene(image_ids, sorted(class_ids), truth, found)


class Expected(NamedTuple):
    summary: dict  # empty unless the caps and area ranges are COCO's
    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray


def pycocotools_scores(
    scene,
    iou_type="bbox",
    iou_thresholds=None,
    recall_thresholds=None,
    area_ranges=None,
    max_detections=None,
    sigmas=None,
):
    """What pycocotools makes of a scene. The settings are named as in `COCOMetrics`."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset, results = scene.files()
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results) if results else COCO(), iou_type)
        params = evaluation.params
        for name, value in {"iouThrs": iou_thresholds, "recThrs": recall_thresholds, "kpt_oks_sigmas": sigmas}.items():
            if value is not None:
                setattr(params, name, np.array(value, np.float64))
        if area_ranges is not None:
            ranges = {"all": (0, 1e10)} | area_ranges
            params.areaRngLbl, params.areaRng = list(ranges), [list(bounds) for bounds in ranges.values()]
        if max_detections is not None:
            params.maxDets = list(max_detections)
        evaluation.evaluate()
        evaluation.accumulate()
        summary = {}
        if area_ranges is None and max_detections is None:
            evaluation.summarize()
            summary = dict(zip(KEYPOINT_KEYS if iou_type == "keypoints" else BOX_KEYS, evaluation.stats, strict=True))
    return Expected(summary, *(evaluation.eval[key] for key in ("precision", "recall", "scores")))


def mean_of_scored(values):
    """COCO's mean: over the entries that are not -1, or else -1."""
    return values[values > -1].mean() if np.any(values > -1) else -1.0


def assert_figures(actual, expected):
    """Compares a number, or a dict of them."""
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected)
        actual, expected = [float(actual[key]) for key in expected], list(expected.values())
    np.testing.assert_allclose(actual, expected, equal_nan=False, **TOLERANCE)


def assert_report(report, expected):
    """Compares every class, threshold, area range and cap, and each figure drawn from them."""
    for name in ("recall", "precision", "scores"):
        np.testing.assert_allclose(getattr(report, name), getattr(expected, name), err_msg=name, **TOLERANCE)
    if expected.summary:
        assert list(report.summary) == list(expected.summary)
        assert_figures(report.summary, expected.summary)
    findings = report.findings
    for figure in findings.figures:
        values = expected.precision if figure.measure == "AP" else expected.recall
        values = values[..., list(findings.area_names).index(figure.area), list(findings.caps).index(figure.cap)]
        values = values if figure.iou is None else values[findings.iou_thresholds == figure.iou]
        assert_figures(report.summary[figure.key], mean_of_scored(values))
        per_class = [mean_of_scored(values[..., label]) for label in range(values.shape[-1])]
        assert_figures([row[figure.key] for row in report.per_class], per_class)


def plain_match(objects, detections, threshold, area_range):
    """For one image and class: each detection is a hit (True), a false positive (False) or neither (None).

    `detections` come best first. This is what the package's matcher computes for all thresholds and ranges at once.
    """
    free, outcomes = set(range(len(objects))), []
    for detection in detections:
        candidates = [
            (counts(objects[index], area_range), overlap, index)
            for index in free
            if (overlap := plain_iou(objects[index], detection)) >= min(threshold, 1 - 1e-10)
        ]
        if candidates:
            # An object that counts beats one that does not. Then the highest IoU wins, and then the later object.
            counted, _, index = max(candidates)
            outcomes.append(True if counted else None)
            if not objects[index]["iscrowd"]:
                free.remove(index)
        else:
            area = detection["bbox"][2] * detection["bbox"][3]
            outcomes.append(False if area_range[0] <= area <= area_range[1] else None)
    return outcomes


def counts(annotation, area_range):
    return not annotation["iscrowd"] and area_range[0] <= annotation["area"] <= area_range[1]


def plain_iou(annotation, detection):
    (x, y, width, height), (left, top, across, down) = annotation["bbox"], detection["bbox"]
    shared = max(min(x + width, left + across) - max(x, left), 0) * max(min(y + height, top + down) - max(y, top), 0)
    return shared and shared / (across * down if annotation["iscrowd"] else across * down + width * height - shared)


def plain_curve(scene, class_id, threshold, area_range=(0, 1e10), cap=100):
    """One class's precision at COCO's 101 recall thresholds, and its recall. Both are -1 without objects."""
    ranked, total = [], 0
    for image_id in sorted(scene.image_ids):
        objects, detections = (
            [record for record in records if (record["image_id"], record["category_id"]) == (image_id, class_id)]
            for records in (scene.objects, scene.detections)
        )
        detections = sorted(detections, key=lambda record: -record["score"])[:cap]
        ranked += zip(detections, plain_match(objects, detections, threshold, area_range), strict=True)
        total += sum(counts(annotation, area_range) for annotation in objects)
    if not total:
        return np.full(101, -1.0), -1.0
    hits = np.cumsum([hit for _, hit in sorted(ranked, key=lambda pair: -pair[0]["score"]) if hit is not None])
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / total
    best_from_there = [precision[recall >= level].max(initial=0) for level in np.linspace(0, 1, 101)]
    return np.array(best_from_there), recall.max(initial=0)
