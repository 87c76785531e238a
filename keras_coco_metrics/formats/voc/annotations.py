"""Reads a folder of Pascal VOC's XML files."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from lxml import etree

from keras_coco_metrics.formats import folders, ids, naming
from keras_coco_metrics.formats.columns import GroundTruth, Images
from keras_coco_metrics.formats.objects import as_objects
from keras_coco_metrics.formats.selection import select_truth
from keras_coco_metrics.formats.table import Keys, Table, coded
from keras_coco_metrics.formats.voc.corners import CORNERS, NORMALISED, as_boxes, seem_normalised

_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_CLASS_FLAG = re.compile(r"\s+(-1|0|1)$")  # in the devkit's list for one class


class VocObject(NamedTuple):
    file: int
    line: int
    name: str
    difficult: bool
    corners: list[float]


def read_voc(
    folder: str, split: str | None, class_names: Iterable[str] | None, fields: set[str], notes: list[str] | None
) -> GroundTruth:
    """The images of all files, or of those in the list that `split` names. Difficult objects become crowds.

    The categories count from 1, in the order of `class_names`, or else in the sorted order of the names in all
    the files. So every split of a folder has the same.
    """
    if fields:
        raise ValueError(f"{folder}: Pascal VOC's XML files hold only boxes, so they have no masks or keypoints.")
    folder = inner if os.path.isdir(inner := os.path.join(folder, "Annotations")) else folder
    files = folders.files_in(folder, [".xml"])
    if not files:
        raise ValueError(
            f"{folder}: holds no XML file. The ground truth is a COCO file, a YOLO data.yaml or a folder of Pascal VOC "
            "files, and comes before the results."
        )
    file_of = dict(sorted((file[: -len(".xml")], file) for file in files))
    stems, paths = list(file_of), [os.path.join(folder, file) for file in file_of.values()]
    stated_names, sizes, found = _read_files(paths)
    file_names = [stated or stem for stated, stem in zip(stated_names, stems, strict=True)]
    if len(set(file_names)) < len(file_names):  # they have been copied along with a template
        file_names = stems
    images = Images(stems, np.array(sizes, np.int64), file_names, [""] * len(paths))

    table = _table(found, folder, paths, stems)
    classes = sorted(table.categories.ids) if class_names is None else _checked(class_names)
    labels = map(naming.only, map(naming.CategoryFinder(classes).candidates, table.categories.ids))
    label = np.fromiter(labels, np.int32)[table.category]
    if (label < 0).any():
        unknown = table.categories.ids[table.category[label.argmin()]]
        raise table.error(int(label.argmin()), f"is a {unknown!r}, but `class_names` has {ids.listing(classes)}.")
    objects = as_objects(table, table.image, label, images.sizes[table.image], fields, notes)
    truth = GroundTruth(images, list(range(1, len(classes) + 1)), classes, objects, has_own_category_ids=False)
    return (
        truth
        if split is None
        else select_truth(truth, image_ids=[stems[row] for row in _listed(split, folder, images)])
    )


def _read_files(paths: list[str]) -> tuple[list[str], list[tuple[int, int]], list[VocObject]]:
    """Each file's `filename` and size, and all the objects."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True)
    file_names, sizes, found = [], [], list[VocObject]()
    for file, path in enumerate(paths):
        root = _parse(path, parser)
        own = {child.tag: child for child in root.iterchildren("filename", "size")}
        file_names.append(_text(own.get("filename")))
        sizes.append(_size(own["size"], path) if "size" in own else (0, 0))
        found += _objects(root, file, path)
    return file_names, sizes, found


def _parse(path: str, parser: Any) -> Any:
    try:
        root = etree.fromstring(folders.read_small(path), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{path}: is not valid XML: {error.msg}.") from None
    if root.tag != "annotation":
        raise ValueError(f"{path}: is no Pascal VOC file: it begins with <{root.tag:.60}> in place of <annotation>.")
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        line = entity.getparent().sourceline
        raise ValueError(f"{path}: line {line} has the entity {entity.text:.60}, which is never expanded.")
    return root


def _size(size: Any, path: str) -> tuple[int, int]:
    height, width = _numbers({side.tag: side.text for side in size}, ("height", "width"), size, path, absent=0)
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise ValueError(f"{path}: line {size.sourceline} has a width or height that is negative or far too large.")
    return round(height), round(width)


def _objects(root: Any, file: int, path: str) -> Iterator[VocObject]:
    """Only an object's own children are read, so a person's parts are no objects, and do not lend it their boxes."""
    for element in root.iterchildren("object"):
        own = {child.tag: child for child in element}
        name, difficult, box = _text(own.get("name")), _text(own.get("difficult")).lower(), own.get("bndbox")
        if not name or box is None or difficult not in _DIFFICULT:
            lack = "no <name>" if not name else "no <bndbox>" if box is None else "a <difficult> that is not 0 or 1"
            raise ValueError(f"{path}: line {element.sourceline} has an object with {lack}.")
        corners = _numbers({corner.tag: corner.text for corner in box}, CORNERS, box, path)
        yield VocObject(file, element.sourceline, name, _DIFFICULT[difficult], corners)


def _text(element: Any) -> str:
    return "" if element is None else (element.text or "").strip()


def _numbers(texts: dict[str, Any], tags: Iterable[str], parent: Any, path: str, absent: Any = None) -> list[float]:
    numbers = []
    for tag in tags:
        try:
            numbers.append(float(texts.get(tag) or absent))
        except (TypeError, ValueError):
            problem = f"{texts[tag]!r:.40} as its <{tag}>, which is no number" if texts.get(tag) else f"no <{tag}>"
            raise ValueError(f"{path}: line {parent.sourceline} has a <{parent.tag}> with {problem}.") from None
    return numbers


def _table(found: list[VocObject], folder: str, paths: list[str], image_ids: list[Any]) -> Table:
    file, line, name, difficult, corners = (list(column) for column in zip(*found, strict=True)) if found else [[]] * 5
    classes, category = coded([naming.composed(each) for each in name])
    image, box = np.array(file, np.int32), as_boxes(np.reshape(corners, (-1, 4)))
    table = Table(
        *(folder, None, Keys(image_ids), Keys(classes), np.array(line), image, category, box, np.full(len(box), 4)),
        files=paths,
        file=image,
        crowd=np.array(difficult, bool),
    )
    table.refuse(seem_normalised(np.reshape(corners, (-1, 4))), NORMALISED)
    table.refuse(box[:, 2:].min(axis=1) < 0, "has a box whose <xmax> or <ymax> is below its <xmin> or <ymin>.")
    return table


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
            raise ValueError(f"{path}: line {number} names {line!r:.200}, which {len(rows)} XML files in {folder} fit.")
        yield rows[0]
