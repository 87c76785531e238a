"""Seeded mask and keypoint workloads: the box scenes of `workloads`, with a shape drawn in every box."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from benchmarks import workloads

Workload = tuple[dict[str, Any], list[dict[str, Any]]]

VERTICES = 24  # about the mean of a COCO polygon
KEYPOINTS = 17
WIDTH, HEIGHT = workloads.IMAGE_SIZE.tolist()


def make_masks(seed: int, images: int = 5000, detections: int = 40) -> Workload:
    """Polygons as ground truth, a tenth of them in two parts and crowds as uncompressed RLE.

    The results are compressed RLE without boxes, `detections` to an image.
    """
    shape = workloads.SHAPES["coco"]._replace(images=images, detections=detections)
    truth, results = workloads.to_coco(workloads.make(shape, seed), shape.classes)
    rng = np.random.default_rng([seed, 1])
    waves = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False) * rng.integers(2, 6, (shape.classes, 1))
    radii = 0.8 + 0.2 * np.sin(waves + rng.uniform(0, 2 * np.pi, (shape.classes, 1)))

    for annotation, outline in zip(truth["annotations"], _outlines(rng, truth["annotations"], radii), strict=True):
        parts = [part.tolist() for part in np.split(outline.round(2), 2 if rng.random() < 0.1 else 1)]
        mask = coco_mask.merge(coco_mask.frPyObjects(parts, HEIGHT, WIDTH))
        annotation["area"] = float(coco_mask.area(mask))
        annotation["segmentation"] = _uncompressed(mask) if annotation["iscrowd"] else parts
    masks = coco_mask.frPyObjects(list(_outlines(rng, results, radii)), HEIGHT, WIDTH)
    for result, mask in zip(results, masks, strict=True):
        del result["bbox"]
        result["segmentation"] = {"size": mask["size"], "counts": mask["counts"].decode()}
    return truth, results


def make_keypoints(seed: int, images: int = 5000, detections: int = 20) -> Workload:
    """One class with 17 points, 40% of its objects unlabelled, and `detections` results to an image."""
    shape = workloads.Shape(images, classes=1, mean_objects=2.2, max_objects=20, detections=detections)
    truth, results = workloads.to_coco(workloads.make(shape, seed), shape.classes)
    rng = np.random.default_rng([seed, 2])
    poses = rng.random((images, KEYPOINTS, 2))

    def points(records: list[dict[str, Any]]) -> np.ndarray:
        pose = poses[[record["image_id"] - 1 for record in records]]
        return _placed(pose + rng.normal(0, 0.02, pose.shape), records)

    annotations = truth["annotations"]
    visibility = rng.choice(3, (len(annotations), KEYPOINTS, 1), p=[0.3, 0.1, 0.6])
    visibility[(rng.random(len(annotations)) < 0.4) | [bool(a["iscrowd"]) for a in annotations]] = 0
    labelled = np.concatenate([points(annotations).round() * (visibility > 0), visibility], axis=2).astype(int)
    for annotation, keypoints in zip(annotations, labelled, strict=True):
        annotation["keypoints"] = keypoints.ravel().tolist()
        annotation["num_keypoints"] = int(np.count_nonzero(keypoints[:, 2]))
    predicted = np.concatenate([points(results), rng.random((len(results), KEYPOINTS, 1))], axis=2)
    for result, keypoints in zip(results, predicted.astype(np.float32), strict=True):
        del result["bbox"]
        result["keypoints"] = keypoints.ravel().tolist()
    return truth, results


def _placed(points: np.ndarray, records: list[dict[str, Any]]) -> np.ndarray:
    """Points [records, points, 2] in the unit square, moved into the records' boxes."""
    boxes = np.array([record["bbox"] for record in records]).reshape(-1, 1, 4)
    return boxes[..., :2] + points * boxes[..., 2:]


def _outlines(rng: np.random.Generator, records: list[dict[str, Any]], radii: np.ndarray) -> np.ndarray:
    """[records, 2 * VERTICES]: each record's class outline, roughened."""
    radius = radii[[record["category_id"] - 1 for record in records]]
    radius = (radius + rng.normal(0, 0.03, radius.shape)).clip(max=1)
    angles = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)
    unit = 0.5 + 0.5 * radius[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return _placed(unit, records).reshape(-1, 2 * VERTICES)


def _uncompressed(mask: dict[str, Any]) -> dict[str, Any]:
    pixels = coco_mask.decode(mask).ravel(order="F")
    changes = np.flatnonzero(np.diff(pixels, prepend=0))
    return {"size": mask["size"], "counts": np.diff(changes, prepend=0, append=pixels.size).tolist()}
