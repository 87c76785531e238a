"""Datasets with a label file for each image: YOLO's, Pascal VOC's and DOTA's."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from keras_coco_metrics.data.coco_json import from_coco, iou_types_for
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.data.image_folder import image_names
from keras_coco_metrics.data.origins import absolute_path
from keras_coco_metrics.formats import folders, ids, naming
from keras_coco_metrics.formats.columns import GroundTruth, Images
from keras_coco_metrics.formats.readers import read_ground_truth
from keras_coco_metrics.formats.yolo.description import is_description

StrPath = str | os.PathLike[str]


def from_yolo(description: StrPath, split: str = "val", **options: Any) -> DetectionDataset:
    """Batches of `(images, y_true)` from a YOLO dataset. Photos are turned as their EXIF tag says.

    Example:

    ```python
    train = kcm.data.from_yolo("data.yaml", "train", image_size=(512, 512), shuffle=True, cache="cache/")
    ```

    Args:
        description: The local path of its `data.yaml`.
        split: An entry of that file, such as `"train"`, `"val"` or `"test"`.
        options: Those of `from_coco`, from `image_size` on. `masks` come from polygon labels, `keypoints` from pose
            labels, and `rotated` boxes from oriented ones.
    """
    if not is_description(description):
        raise ValueError(
            f"`description` must be the path of a YOLO dataset's data.yaml. Received: {description!r:.200}"
        )
    return from_coco(_read(description, iou_types_for(**options), split=split), **options)


def from_voc(
    annotations: StrPath,
    image_dir: StrPath,
    *,
    split: StrPath | None = None,
    class_names: Iterable[str] | None = None,
    **options: Any,
) -> DetectionDataset:
    """Batches of `(images, y_true)` from Pascal VOC's XML files. A difficult object has `is_crowd` set.

    Example:

    ```python
    dataset = kcm.data.from_voc("VOC2007/Annotations", "VOC2007/JPEGImages", split="test")
    ```

    Args:
        annotations: The local folder of XML files.
        image_dir: The folder of the images. Each is found by the name of its XML file, or else by its `filename`.
        split: The path of a list of images, or the name of one in `ImageSets/Main`. By default, all images.
        class_names: The classes in the order of their labels. By default, those of all the files, sorted.
        options: Those of `from_coco`, from `image_size` on.
    """
    if not folders.is_folder(annotations):
        raise ValueError(f"`annotations` must be a local folder of label files. Received: {annotations!r:.200}")
    truth = _read(annotations, iou_types_for(**options), split=split, class_names=class_names)
    return from_coco(with_images_in(image_dir, truth), image_dir, **options)


def from_dota(annotations: StrPath, image_dir: StrPath, **options: Any) -> DetectionDataset:
    """Batches of `(images, y_true)` with rotated boxes, from DOTA's text files. It takes the options of `from_voc`."""
    rotated: dict[str, Any] = {"rotated": True, "label_format": "dict", "bounding_box_format": "center_xywh"}
    return from_voc(annotations, image_dir, **(rotated if options.get("rotated", True) else {}) | options)


def with_images_in(image_dir: StrPath, truth: GroundTruth) -> GroundTruth:
    """VOC's or DOTA's ground truth, with the names that its images really have."""
    files = image_names(absolute_path(image_dir), "image_dir")
    finder = naming.ImageFinder(Images(list(range(len(files))), np.zeros((len(files), 2)), files, files))
    file_names = []
    for stem, stated in zip(truth.images.ids, truth.images.file_names, strict=True):
        rows, by_stated = finder.candidates(stem), finder.candidates(stated)
        rows = [row for row in rows if row in by_stated] or rows or by_stated
        if len(rows) != 1:
            found = f"any of {ids.listing(files[row] for row in rows)}" if rows else "none of its images"
            whose = "" if stated == stem else f", whose <filename> is {stated!r},"
            raise ValueError(f"{os.fspath(image_dir)}: the label file {stem}{whose} fits {found}.")
        file_names.append(files[rows[0]])
    return replace(truth, images=replace(truth.images, file_names=file_names))


def _read(source: StrPath, iou_types: list[str], **options: Any) -> GroundTruth:
    notes: list[str] = []
    truth = read_ground_truth(source, iou_types, notes=notes, for_scoring=False, **options)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return truth
