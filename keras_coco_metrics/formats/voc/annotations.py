"""Reads a folder of Pascal VOC's XML files."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from lxml import etree

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import Images
from keras_coco_metrics.formats.named_labels import NamedObject, named_table, shapes_of, stems_and_paths
from keras_coco_metrics.formats.table import Table
from keras_coco_metrics.formats.voc.corners import CORNERS, NORMALISED, as_boxes, seem_normalised

_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(folder: str, files: list[str], fields: set[str]) -> tuple[Table, Images]:
    if fields:
        raise ValueError(
            f"{folder}: Pascal VOC's XML files hold only boxes, so they have no masks, keypoints or rotated boxes."
        )
    stems, paths = stems_and_paths(folder, files)
    stated_names, sizes, found = _read_files(paths)
    file_names = [stated or stem for stated, stem in zip(stated_names, stems, strict=True)]
    if len(set(file_names)) < len(file_names):  # they have been copied along with a template
        file_names = stems

    corners = shapes_of(found, 4)
    table = replace(named_table(found, folder, paths, stems), box=as_boxes(corners), box_length=np.full(len(found), 4))
    table.refuse(seem_normalised(corners), NORMALISED)
    table.refuse(table.box[:, 2:].min(axis=1) < 0, "has a box whose <xmax> or <ymax> is below its <xmin> or <ymin>.")
    return table, Images(stems, np.array(sizes, np.int64), file_names, [""] * len(paths))


def _read_files(paths: list[str]) -> tuple[list[str], list[tuple[int, int]], list[NamedObject]]:
    """Each file's `filename` and size, and all the objects."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True)
    file_names, sizes, found = [], [], list[NamedObject]()
    for file, path in enumerate(paths):
        file_name, size = "", (0, 0)
        for child in _parse(path, parser)[:]:  # a slice is quicker than lxml's iterator
            if (tag := child.tag) == "object":
                found.append(_object(child, file, path))
            elif tag == "filename":
                file_name = (child.text or "").strip()
            elif tag == "size":
                size = _size(child, path)
        file_names.append(file_name)
        sizes.append(size)
    return file_names, sizes, found


def _parse(path: str, parser: Any) -> Any:
    text = folders.read_small(path)
    try:
        root = etree.fromstring(text, parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{path}: is not valid XML: {error.msg}.") from None
    if root.tag != "annotation":
        raise ValueError(f"{path}: is no Pascal VOC file: it begins with <{root.tag:.60}> in place of <annotation>.")
    if b"&" in text and (entity := next(root.iter(etree.Entity), None)) is not None:
        line = entity.getparent().sourceline
        raise ValueError(f"{path}: line {line} has the entity {entity.text:.60}, which is never expanded.")
    return root


def _size(size: Any, path: str) -> tuple[int, int]:
    height, width = _numbers(size, ("height", "width"), path, absent=0)
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise ValueError(f"{path}: line {size.sourceline} has a width or height that is negative or far too large.")
    return round(height), round(width)


def _object(element: Any, file: int, path: str) -> NamedObject:
    """Only its own children are read, so a person's parts are no objects, and do not lend it their boxes."""
    name, flag, box = None, None, None
    for child in element[:]:
        if (tag := child.tag) == "name":
            name = child.text
        elif tag == "difficult":
            flag = child.text
        elif tag == "bndbox":
            box = child
    name, difficult = name and name.strip(), flag != "0" and _DIFFICULT.get((flag or "").strip().lower())
    if not name or box is None or difficult is None:
        lack = "no <name>" if not name else "no <bndbox>" if box is None else "a <difficult> that is not 0 or 1"
        raise ValueError(f"{path}: line {element.sourceline} has an object with {lack}.")
    return NamedObject(file, element.sourceline, name, difficult, _corners(box, path))


def _corners(box: Any, path: str) -> Sequence[float]:
    try:
        a, b, c, d = box[:]
        if (a.tag, b.tag, c.tag, d.tag) == CORNERS:  # as nearly all tools write them
            return float(a.text), float(b.text), float(c.text), float(d.text)
    except (TypeError, ValueError):
        pass  # the general way names the fault, if there is one
    return _numbers(box, CORNERS, path)


def _numbers(parent: Any, tags: Iterable[str], path: str, absent: Any = None) -> list[float]:
    texts, numbers = {child.tag: child.text for child in parent[:]}, []
    for tag in tags:
        try:
            numbers.append(float(texts.get(tag) or absent))
        except (TypeError, ValueError):
            problem = f"{texts[tag]!r:.40} as its <{tag}>, which is no number" if texts.get(tag) else f"no <{tag}>"
            raise ValueError(f"{path}: line {parent.sourceline} has a <{parent.tag}> with {problem}.") from None
    return numbers
