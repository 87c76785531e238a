"""The contents of COCO files, as one array per field."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Images:
    """One row per image, in sorted id order, which is the order that breaks tied scores."""

    ids: list[int] | list[str]
    sizes: np.ndarray  # [images, 2] int64: height and width, 0 where the file gives none
    file_names: list[str]  # "" where the file gives none
    urls: list[str]  # likewise


@dataclass(frozen=True)
class Shapes:
    """What objects and detections have in common: one row per record, in file order."""

    image: np.ndarray  # [rows] int32: row of `Images`
    label: np.ndarray  # [rows] int32: position in `GroundTruth.category_ids`
    box: np.ndarray  # [rows, 4] float64: x, y, width, height
    area: np.ndarray  # [rows] float64: the size that area ranges test
    masks: np.ndarray | None  # [rows] object: each record's segmentation; only when masks were asked for
    keypoints: np.ndarray | None  # [rows, points, 3] float64; only when keypoints were asked for


@dataclass(frozen=True)
class Objects(Shapes):
    crowd: np.ndarray  # [rows] bool
    unlabelled: np.ndarray  # [rows] bool: keypoints were asked for and `num_keypoints` is 0


@dataclass(frozen=True)
class Detections(Shapes):
    score: np.ndarray  # [rows] float64


@dataclass(frozen=True)
class GroundTruth:
    images: Images
    category_ids: list[int]  # sorted
    category_names: list[str]
    objects: Objects
