"""Reads a folder of DOTA's text files, whose lines are four corners, a class and whether it is difficult."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import Images
from keras_coco_metrics.formats.named_labels import NamedObject, named_table, shapes_of, stems_and_paths
from keras_coco_metrics.formats.table import Table
from keras_coco_metrics.formats.voc.corners import NORMALISED, seem_normalised

_HEADER = re.compile(r"[A-Za-z][\w ]*:")  # as in imagesource:GoogleEarth and gsd:0.146
_NUMBERS = 8
_FLAGS = ("0", "1", "2")  # the tools that cut images into tiles write 2 for an object that they have cut


def is_dota(folder: str, files: list[str]) -> bool:
    """Whether the first line that is no header starts with a number and has a word too, unlike YOLO's and results."""
    lines = (line for file in files for _, line in _lines(os.path.join(folder, file)))
    words = next(lines, "").split()
    return bool(words) and folders.is_number(words[0]) and not all(map(folders.is_number, words))


def read_dota(folder: str, files: list[str], fields: set[str]) -> tuple[Table, Images]:
    if fields - {"rbox"}:
        raise ValueError(f"{folder}: DOTA's files hold only rotated boxes, so they have no masks or keypoints.")
    stems, paths = stems_and_paths(folder, files)
    found = [_object(line, file, number, path) for file, path in enumerate(paths) for number, line in _lines(path)]
    numbers = shapes_of(found, _NUMBERS)
    table = replace(named_table(found, folder, paths, stems), corners=numbers.reshape(-1, 4, 2))
    table.refuse(~np.isfinite(numbers).all(axis=1), "has NaN or infinity.")
    table.refuse(seem_normalised(numbers), NORMALISED)
    return table, Images(stems, np.zeros([len(stems), 2], np.int64), stems, [""] * len(stems))


def _lines(path: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in folders.read_list(path).items() if not _HEADER.match(line))


def _object(line: str, file: int, number: int, path: str) -> NamedObject:
    words = line.split()
    flag = words.pop() if len(words) > _NUMBERS + 1 and folders.is_number(words[-1]) else "0"
    if (
        len(words) <= _NUMBERS
        or flag not in _FLAGS
        or (len(words) > _NUMBERS + 1 and folders.is_number(words[_NUMBERS]))
    ):
        raise ValueError(
            f"{path}: line {number} must have the x and y of four corners, a class, and 1 if it is difficult or else 0."
        )
    try:
        numbers = [*map(float, words[:_NUMBERS])]
    except ValueError:
        raise ValueError(f"{path}: line {number} {folders.no_numbers(words)}") from None
    return NamedObject(file, number, " ".join(words[_NUMBERS:]), flag != "0", numbers)
