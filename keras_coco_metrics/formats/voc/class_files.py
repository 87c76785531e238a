"""Reads results with a text file for each class, whose lines are an image, a score and a shape.

In the VOC devkit's, that is the two corners of a box. In DOTA's, it is the four of a rotated one, or for Task 2 two.
"""

import os
import re

import numpy as np

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import GroundTruth
from keras_coco_metrics.formats.naming import CategoryFinder
from keras_coco_metrics.formats.table import Keys, Table, coded
from keras_coco_metrics.formats.voc.corners import NORMALISED, as_boxes, seem_normalised

_DEVKIT_NAME = re.compile(r"(?:(?:^|_)det_[^_]+|^[Tt]ask[12])_(.+)")  # as in comp4_det_val_cat, and DOTA's Task1_ship
_PLAIN, _ROTATED = 5, 9  # numbers on a line


def class_of(file: str, classes: CategoryFinder) -> str | None:
    """The class that a file's name stands for, if it has the devkit's form or is a class's name."""
    stem = os.path.basename(file)[: -len(".txt")]
    if classes.candidates(stem):
        return stem
    return found[1] if (found := _DEVKIT_NAME.search(stem)) else None


def read_class_files(folder: str, classes: dict[str, str], truth: GroundTruth) -> Table:
    """`classes` has each file's class."""
    first: dict[str, str] = {}
    for file, name in classes.items():
        if first.setdefault(name, file) != file:
            raise ValueError(f"{folder}: has two files for the class {name!r}: {first[name]} and {file}.")
    paths = [os.path.join(folder, file) for file in classes]
    words = next(filter(None, map(folders.first_words, paths)), [])
    is_rotated = len(words) > _ROTATED and all(map(folders.is_number, words[-_ROTATED:]))
    numbers = _ROTATED if is_rotated else _PLAIN
    lines = folders.read_lines(paths, after_a_name=numbers)
    stems, image = coded(lines.names)
    score, shape = np.hsplit(lines.numbers.reshape(-1, numbers), [1])
    lines.refuse(seem_normalised(shape), NORMALISED)
    if is_rotated:
        box = np.zeros([len(shape), 4])
    elif truth.has_plain_corners or all(os.path.basename(file).lower().startswith("task2_") for file in classes):
        box = np.hstack([shape[:, :2], shape[:, 2:] - shape[:, :2]])
    else:
        box = as_boxes(shape)
    images = Keys(stems, stems, dict(zip(stems, stems, strict=True)))
    categories = Keys([None] * len(classes), list(classes.values()))
    return Table(
        *(folder, None, images, categories, lines.number, image, lines.file, box),
        box_length=np.full(len(shape), 0 if is_rotated else 4),
        corners=shape.reshape(-1, 4, 2) if is_rotated else None,
        files=lines.files,
        file=lines.file,
        score=score[:, 0],
    )
