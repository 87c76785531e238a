"""Masks and keypoints for the boxes of a generated scene."""

import dataclasses

import numpy as np
from pycocotools import mask as mask_api

from tests.reference import random_scene

OWN_SIGMAS = [0.03, 0.05, 0.1, 0.2]
SIZE = (192, 200)


def mask_scene(seed, **options):
    """Each mask fills its box, or the box less a corner. One in ten is empty."""
    scene, rng = random_scene(seed, **options), np.random.default_rng(seed)
    for record in scene.objects + scene.detections:
        x, y, width, height = map(int, record["bbox"])
        mask = np.zeros(SIZE, np.uint8, order="F")
        mask[y : y + height, x : x + width] = rng.random() > 0.1
        if rng.random() < 0.5:
            mask[: y + height // 2, : x + width // 2] = 0
        rle = mask_api.encode(mask)
        record["segmentation"] = rle | {"counts": rle["counts"].decode()}
    return dataclasses.replace(scene, size=SIZE)


def keypoint_scene(seed, points=17):
    """One pose, stretched over each box. Some objects have no labelled point, and some miscount theirs."""
    scene, rng = random_scene(seed, class_ids=[1, 2]), np.random.default_rng(seed)
    pose = rng.random((points, 2))
    for record in scene.objects + scene.detections:
        places = np.round(record["bbox"][:2] + pose * record["bbox"][2:])
        flags = rng.integers(0, 3, points) * (rng.random() > 0.2)
        if "score" in record:
            places += rng.integers(-2, 3, places.shape) * rng.integers(3)
        else:
            places *= flags[:, None] > 0
            record["num_keypoints"] = int(np.count_nonzero(flags) if rng.random() > 0.15 else rng.integers(2))
        record["keypoints"] = np.column_stack([places, flags]).ravel().tolist()
    return scene


def without(scene, key):
    """The scene with `key` taken out of its detections."""
    detections = [{name: value for name, value in record.items() if name != key} for record in scene.detections]
    return dataclasses.replace(scene, detections=detections)
