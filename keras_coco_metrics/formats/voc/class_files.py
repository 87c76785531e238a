"""Reads the devkit's results: a text file for each class, whose lines are an image, a score and four corners."""

import os
import re

import numpy as np

from keras_coco_metrics.formats import folders, naming
from keras_coco_metrics.formats.table import Keys, Table, coded
from keras_coco_metrics.formats.voc.corners import as_boxes

_DEVKIT_NAME = re.compile(r"(?:^|_)det_[^_]+_(.+)")  # as in comp4_det_val_cat


def class_of(file: str, class_names: list[str]) -> str | None:
    """The class that a file's name stands for, if it has the devkit's form or is a class's name."""
    stem = os.path.basename(file)[: -len(".txt")]
    if naming.categories_named(stem, class_names):
        return stem
    if (found := _DEVKIT_NAME.search(stem)) is None:
        return None
    words = found[1].split("_")  # the split's name may have underscores too
    endings = ("_".join(words[start:]) for start in range(len(words)))
    return next((ending for ending in endings if naming.categories_named(ending, class_names)), found[1])


def read_class_files(folder: str, classes: dict[str, str]) -> Table:
    """`classes` has each file's class."""
    first: dict[str, str] = {}
    for file, name in classes.items():
        if first.setdefault(name, file) != file:
            raise ValueError(f"{folder}: has two files for the class {name!r}: {first[name]} and {file}.")
    lines = folders.read_lines([os.path.join(folder, file) for file in classes], after_a_name=5)
    stems, image = coded(lines.names)
    rows = lines.numbers.reshape(-1, 5)
    images = Keys(stems, stems, dict(zip(stems, stems, strict=True)))
    categories = Keys([None] * len(classes), list(classes.values()))
    return Table(
        *(folder, None, images, categories, lines.number, image, lines.file, as_boxes(rows[:, 1:])),
        box_length=np.full(len(rows), 4),
        files=lines.files,
        file=lines.file,
        score=rows[:, 0],
    )
