"""Reads a folder of Pascal VOC's XML files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from lxml import etree

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import Images
from keras_coco_metrics.formats.named_labels import NamedObject, named_table, stems_and_paths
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

    corners = np.reshape([each.numbers for each in found], (-1, 4))
    table = replace(named_table(found, folder, paths, stems), box=as_boxes(corners), box_length=np.full(len(found), 4))
    table.refuse(seem_normalised(corners), NORMALISED)
    table.refuse(table.box[:, 2:].min(axis=1) < 0, "has a box whose <xmax> or <ymax> is below its <xmin> or <ymin>.")
    return table, Images(stems, np.array(sizes, np.int64), file_names, [""] * len(paths))


def _read_files(paths: list[str]) -> tuple[list[str], list[tuple[int, int]], list[NamedObject]]:
    """Each file's `filename` and size, and all the objects."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True)
    file_names, sizes, found = [], [], list[NamedObject]()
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


def _objects(root: Any, file: int, path: str) -> Iterator[NamedObject]:
    """Only an object's own children are read, so a person's parts are no objects, and do not lend it their boxes."""
    for element in root.iterchildren("object"):
        own = {child.tag: child for child in element}
        name, difficult, box = _text(own.get("name")), _text(own.get("difficult")).lower(), own.get("bndbox")
        if not name or box is None or difficult not in _DIFFICULT:
            lack = "no <name>" if not name else "no <bndbox>" if box is None else "a <difficult> that is not 0 or 1"
            raise ValueError(f"{path}: line {element.sourceline} has an object with {lack}.")
        corners = _numbers({corner.tag: corner.text for corner in box}, CORNERS, box, path)
        yield NamedObject(file, element.sourceline, name, _DIFFICULT[difficult], corners)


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
