"""Reads the devkit's results: a text file for each class, whose lines are an image, a score and four corners."""

import os
import re

import numpy as np

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.naming import CategoryFinder
from keras_coco_metrics.formats.table import Keys, Table, coded
from keras_coco_metrics.formats.voc.corners import NORMALISED, as_boxes, seem_normalised

_DEVKIT_NAME = re.compile(r"(?:^|_)det_[^_]+_(.+)")  # as in comp4_det_val_cat


def class_of(file: str, classes: CategoryFinder) -> str | None:
    """The class that a file's name stands for, if it has the devkit's form or is a class's name."""
    stem = os.path.basename(file)[: -len(".txt")]
    if classes.candidates(stem):
        return stem
    return found[1] if (found := _DEVKIT_NAME.search(stem)) else None


def read_class_files(folder: str, classes: dict[str, str]) -> Table:
    """`classes` has each file's class."""
    first: dict[str, str] = {}
    for file, name in classes.items():
        if first.setdefault(name, file) != file:
            raise ValueError(f"{folder}: has two files for the class {name!r}: {first[name]} and {file}.")
    lines = folders.read_lines([os.path.join(folder, file) for file in classes], after_a_name=5)
    stems, image = coded(lines.names)
    rows = lines.numbers.reshape(-1, 5)
    lines.refuse(seem_normalised(rows[:, 1:]), NORMALISED)
    images = Keys(stems, stems, dict(zip(stems, stems, strict=True)))
    categories = Keys([None] * len(classes), list(classes.values()))
    return Table(
        *(folder, None, images, categories, lines.number, image, lines.file, as_boxes(rows[:, 1:])),
        box_length=np.full(len(rows), 4),
        files=lines.files,
        file=lines.file,
        score=rows[:, 0],
    )
