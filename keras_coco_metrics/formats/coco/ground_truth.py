"""Reads a COCO annotation file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from keras_coco_metrics.formats import ids, segmentations
from keras_coco_metrics.formats.coco.api_objects import is_coco_object
from keras_coco_metrics.formats.coco.arrays import is_array
from keras_coco_metrics.formats.coco.lvis import is_lvis, with_lvis_fields
from keras_coco_metrics.formats.coco.records import (
    Annotation,
    Category,
    Document,
    Image,
    ShapedAnnotation,
    refuse_panoptic,
    tabulate,
)
from keras_coco_metrics.formats.columns import GroundTruth, Images, take
from keras_coco_metrics.formats.objects import as_objects
from keras_coco_metrics.formats.parsing import JsonInput, convert, decode, open_input
from keras_coco_metrics.formats.table import Table

_COCO_KEYPOINTS = 17
_MAX_SIDE = 2**31


def read_coco(source: Any, fields: set[str], notes: list[str] | None, for_scoring: bool) -> GroundTruth:
    """From a path that `tf.io.gfile` reads, a loaded dict or a `COCO` object. See `readers.read_ground_truth`."""
    opened = open_input(source.dataset if is_coco_object(source) else source, "ground truth")
    shaped = bool(fields)
    document = _parse(opened, shaped)
    if not shaped and not all(annotation.bbox for annotation in document.annotations or []):
        shaped = True  # some boxes have to come from masks or keypoints
        document = _parse(opened, shaped)
    if for_scoring and document.annotations is None:
        raise ValueError(
            f"{opened.name}: has no `annotations`, so there is nothing to score against. Is it a test split?"
        )

    images = _images(document.images, opened.name, notes)
    categories = sorted({category.id: category for category in document.categories}.items())
    category_ids = [category_id for category_id, _ in categories]
    names = [str(category_id if category.name in (None, "") else category.name) for category_id, category in categories]

    annotations = document.annotations or []
    table = tabulate(annotations, opened, "annotations", shaped)
    image = ids.positions(table.images.ids, images.ids)[table.image]
    label = ids.positions(table.categories.ids, category_ids)[table.category]
    table.note(notes, image < 0, "left out, as in pycocotools, because the image is not in `images`.")
    table.note(notes, label < 0, "left out, as in pycocotools, because the category is not in `categories`.")
    listed = (image >= 0) & (label >= 0)
    if not listed.all():
        table, image, label = take(table, listed), image[listed], label[listed]
        annotations = list(compress(annotations, listed))

    if shaped:
        images = replace(images, sizes=segmentations.image_sizes(table, image, images.sizes))
    objects = as_objects(_with_details(table, annotations, shaped), image, label, images.sizes[image], fields, notes)
    points = _declared_keypoints(document.categories)
    if objects.keypoints is not None and not annotations:
        objects = replace(objects, keypoints=np.zeros((0, points or _COCO_KEYPOINTS, 3)))
    given = [annotation.id for annotation in annotations]
    _note_departures(table, annotations, given, objects.crowd, notes)
    objects = objects if None in given else replace(objects, id=np.fromiter(given, object, len(given)))
    truth = GroundTruth(images, category_ids, names, objects, points, _declared_skeleton(document.categories))
    if not is_lvis(document.images):
        return truth
    return with_lvis_fields(truth, document.images, [category for _, category in categories], opened.name, notes)


def _parse(source: JsonInput, shaped: bool) -> Document[Any]:
    kind: Any = Document[ShapedAnnotation] if shaped else Document[Annotation]
    document = decode(source, kind)
    if document is not None:
        return document
    listed = isinstance(source.data, list | tuple) or is_array(source.data)
    if listed or (isinstance(source.data, Mapping) and "score" in source.data):
        raise ValueError(
            f"{source.name}: looks like a list of results, not ground truth with `images`, `annotations` and "
            "`categories`. Are the two arguments swapped? The ground truth comes first."
        )
    if not isinstance(source.data, Mapping):
        raise ValueError(f"{source.name}: must be a path or a COCO dict. Received: {type(source.data).__name__}")
    refuse_panoptic(source, source.data.get("annotations"))
    return convert(source.data, kind, source.name, numbers=source.numbers)


def _images(records: list[Image], name: str, notes: list[str] | None) -> Images:
    sizes = np.array([(record.height or 0, record.width or 0) for record in records], np.float64).reshape(-1, 2)
    possible = (np.abs(sizes) < _MAX_SIDE).all(axis=1)
    if not possible.all():
        raise ValueError(f"{name}: images[{possible.argmin()}] has a width or height that is NaN or far too large.")
    row_of = {image_id: row for row, image_id in enumerate(ids.of_one_type([record.id for record in records]))}
    if notes is not None and len(row_of) < len(records):
        notes.append(f"{name}: `images` repeats ids; records that share one count as one image, as in pycocotools.")
    image_ids = sorted(row_of)
    rows = [row_of[image_id] for image_id in image_ids]
    return Images(
        ids=image_ids,
        sizes=sizes[rows].clip(0).round().astype(np.int64),
        file_names=["" if records[row].file_name is None else str(records[row].file_name) for row in rows],
        urls=[records[row].coco_url or "" for row in rows],
    )


def _with_details(table: Table, annotations: list[Any], shaped: bool) -> Table:
    area = np.array([annotation.area for annotation in annotations], np.float64)
    is_stated = np.array([annotation.area is not None for annotation in annotations], bool)
    table.refuse(is_stated & ~np.isfinite(area), "has NaN or infinity in `area`.")
    table = replace(table, area=area, crowd=np.array([bool(annotation.iscrowd) for annotation in annotations], bool))
    if not shaped:
        return table
    some = [annotation.num_keypoints and 1 for annotation in annotations]  # any int may come
    return replace(table, num_keypoints=np.array(some, np.float64))


def _declared_keypoints(categories: list[Category]) -> int:
    names = (category.keypoints for category in categories)
    return next((len(points) for points in names if isinstance(points, list) and points), 0)


def _declared_skeleton(categories: list[Category]) -> tuple[tuple[int, int], ...]:
    """COCO counts the keypoints from 1, and some tools from 0. It is only drawn, so a malformed one is no error."""
    try:
        limbs = msgspec.convert(
            next((each.skeleton for each in categories if each.skeleton), []), list[tuple[int, int]]
        )
    except msgspec.ValidationError:
        return ()
    first = int(all(0 not in limb for limb in limbs))
    return tuple((start - first, end - first) for start, end in limbs)


def _note_departures(
    table: Table, annotations: list[Any], given: list[Any], crowd: np.ndarray, notes: list[str] | None
) -> None:
    if notes is None:
        return
    uses = Counter(given)
    if 0 in uses or "0" in uses:
        table.note(
            notes,
            np.array([value in (0, "0") for value in given]),
            "the id is 0; a hit on it counts here, while pycocotools takes it for a miss and can give lower scores.",
        )
    if len(uses) < len(given):
        table.note(
            notes,
            np.array([value is not None and uses[value] > 1 for value in given]),
            "the id is repeated; every record counts once here, while pycocotools scores the last one several times.",
        )
    table.note(
        notes,
        np.array([bool(annotation.ignore) for annotation in annotations], bool) & ~crowd,
        "`ignore` has no effect, as in pycocotools; only `iscrowd` makes an object ignored.",
    )
