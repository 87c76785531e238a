"""Ground truth from a folder with a file for each image, whose objects only name their classes: VOC's and DOTA's."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.formats import folders, ids, naming
from keras_coco_metrics.formats.columns import GroundTruth, Images
from keras_coco_metrics.formats.objects import as_objects
from keras_coco_metrics.formats.selection import select_truth
from keras_coco_metrics.formats.table import Keys, Table, coded

_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")  # in the VOC devkit's list for one class


class NamedObject(NamedTuple):
    file: int
    line: int
    name: str
    difficult: bool
    numbers: Sequence[float]  # of its shape


def stems_and_paths(folder: str, files: list[str]) -> tuple[list[str], list[str]]:
    """In the order of the stems, which are the image ids."""
    file_of, start = dict(sorted((file.rpartition(".")[0], file) for file in files)), os.path.join(folder, "")
    return list(file_of), [start + file for file in file_of.values()]


def shapes_of(found: list[NamedObject], numbers: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable([each.numbers for each in found]), np.float64).reshape(-1, numbers)


def named_table(found: list[NamedObject], folder: str, paths: list[str], stems: list[str]) -> Table:
    """Without any shape yet. Difficult objects become crowds."""
    file, line, name, difficult, _ = zip(*found, strict=True) if found else [()] * 5
    spelled, spelling = coded(list(name))
    classes, category = coded([naming.composed(each) for each in spelled])
    image, no_box = np.array(file, np.int32), (np.zeros([len(found), 4]), np.zeros(len(found), int))
    keys, crowd = (Keys(stems), Keys(classes)), np.array(difficult, bool)
    return Table(
        folder, None, *keys, np.array(line), image, category[spelling], *no_box, files=paths, file=image, crowd=crowd
    )


def as_ground_truth(
    table: Table,
    images: Images,
    split: str | None,
    class_names: Iterable[str] | None,
    fields: set[str],
    notes: list[str] | None,
) -> GroundTruth:
    """All images, or those in the list that `split` names.

    The categories count from 1, in the order of `class_names`, or else in the sorted order of the names in all
    the files. So every split of a folder has the same.
    """
    classes = sorted(table.categories.ids) if class_names is None else _checked(class_names)
    labels = map(naming.only, map(naming.CategoryFinder(classes).candidates, table.categories.ids))
    label = np.fromiter(labels, np.int32)[table.category]
    if (label < 0).any():
        unknown = table.categories.ids[table.category[label.argmin()]]
        raise table.error(int(label.argmin()), f"is a {unknown!r}, but `class_names` has {ids.listing(classes)}.")
    objects = as_objects(table, table.image, label, images.sizes[table.image], fields, notes)
    category_ids, is_rotated = list(range(1, len(classes) + 1)), table.corners is not None
    truth = GroundTruth(
        images, category_ids, classes, objects, has_own_category_ids=False, has_plain_corners=is_rotated
    )
    if split is None:
        return truth
    return select_truth(truth, image_ids=[images.ids[row] for row in _listed(split, table.name, images)])


def _checked(class_names: Any) -> list[str]:
    classes = (
        [] if isinstance(class_names, str | dict | set) or not isinstance(class_names, Iterable) else [*class_names]
    )
    if not classes or not all(isinstance(name, str) for name in classes) or len(set(classes)) < len(classes):
        raise ValueError(f"`class_names` must be a list of different names. Received: {class_names!r:.200}")
    return classes


def _listed(split: str, folder: str, images: Images) -> Iterator[int]:
    """The rows of the images in a list, which is at the path `split`, or has that name among the devkit's."""
    usual = os.path.join(os.path.dirname(os.path.abspath(folder)), "ImageSets", "Main", f"{split}.txt")
    if (path := next(filter(os.path.isfile, (split, usual)), None)) is None:
        raise ValueError(f"`split` (--split) must name a list of images, but there is no file {split} nor {usual}.")
    finder, lines = naming.ImageFinder(images), folders.read_list(path)
    if not lines:
        raise ValueError(f"{path}: lists no image.")
    for number, line in lines.items():
        rows = finder.candidates(line) or finder.candidates(_CLASS_FLAG.sub("", line))
        if len(rows) != 1:
            raise ValueError(
                f"{path}: line {number} names {line!r:.200}, which {len(rows)} label files in {folder} fit."
            )
        yield rows[0]
