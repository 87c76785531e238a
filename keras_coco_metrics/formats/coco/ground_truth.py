"""Reads a COCO annotation file."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.coco import regions, segmentations
from keras_coco_metrics.formats.coco.api_objects import is_coco_object
from keras_coco_metrics.formats.coco.arrays import is_array
from keras_coco_metrics.formats.coco.parsing import JsonInput, convert, decode, open_input
from keras_coco_metrics.formats.coco.records import Annotation, Category, Document, Image, ShapedAnnotation
from keras_coco_metrics.formats.coco.table import Table, tabulate
from keras_coco_metrics.formats.columns import GroundTruth, Images, ObjectColumns, take

_COCO_KEYPOINTS = 17
_MAX_SIDE = 2**31


def read_ground_truth(
    source: Any,
    iou_type: str | Collection[str] = "bbox",
    *,
    notes: list[str] | None = None,
    for_scoring: bool = True,
) -> GroundTruth:
    """Reads COCO ground truth into columns.

    Args:
        source: A path that `tf.io.gfile` reads, a loaded COCO dict or a `COCO` object. It is left unchanged.
        iou_type: `"bbox"`, `"segm"` for masks too, `"keypoints"` for keypoints too, or a tuple of these.
        notes: A list that receives a sentence for each thing in the file that the user should know about.
        for_scoring: Whether to refuse files that cannot be scored by COCO's rules: LVIS files, and files
            without annotations.

    Raises:
        ValueError: The contents are malformed. The message names the file and the record.
        OSError: The file cannot be read.
    """
    fields = regions.fields_for(iou_type)
    opened = open_input(source.dataset if is_coco_object(source) else source, "ground truth")
    shaped = bool(fields)
    document = _parse(opened, shaped)
    if not shaped and not all(annotation.bbox for annotation in document.annotations or []):
        shaped = True  # some boxes have to come from masks or keypoints
        document = _parse(opened, shaped)
    if for_scoring:
        _check_scorable(document, opened.name)

    images = _images(document.images, opened.name, notes)
    categories = sorted({category.id: category for category in document.categories}.items())
    category_ids = [category_id for category_id, _ in categories]
    names = [str(category_id if category.name in (None, "") else category.name) for category_id, category in categories]

    annotations = document.annotations or []
    table = tabulate([annotations], opened.name, "annotations", scored=False, shaped=shaped)
    if opened.numbers:
        table = replace(table, number=np.array(opened.numbers))
    image = ids.positions(table.image_ids, images.ids)[table.image]
    label = ids.positions(table.category_ids, category_ids)[table.category]
    table.note(notes, image < 0, "left out, as in pycocotools, because the image is not in `images`.")
    table.note(notes, label < 0, "left out, as in pycocotools, because the category is not in `categories`.")
    listed = (image >= 0) & (label >= 0)
    if not listed.all():
        table, image, label = take(table, listed), image[listed], label[listed]
        annotations = list(compress(annotations, listed))

    if shaped:
        images = replace(images, sizes=segmentations.image_sizes(table, image, images.sizes))
    objects = _objects(table, annotations, image, label, images.sizes[image], fields, notes)
    if objects.keypoints is not None and not annotations:
        objects = replace(objects, keypoints=np.zeros((0, _declared_keypoints(document.categories), 3)))
    _note_departures(table, annotations, objects.crowd, notes)
    return GroundTruth(images, category_ids, names, objects, "lvis" if _is_lvis(document) else "coco")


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
    return convert(source.data, kind, source.name, numbers=source.numbers)


def _is_lvis(document: Document[Any]) -> bool:
    return any(i.neg_category_ids is not None or i.not_exhaustive_category_ids is not None for i in document.images)


def _check_scorable(document: Document[Any], name: str) -> None:
    if _is_lvis(document):
        raise ValueError(
            f"{name}: is an LVIS file (its images have `neg_category_ids` or `not_exhaustive_category_ids`). "
            "LVIS is scored by other rules, which are not implemented, and COCO metrics would not be comparable."
        )
    if document.annotations is None:
        raise ValueError(f"{name}: has no `annotations`, so there is nothing to score against. Is it a test split?")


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


def _objects(
    table: Table,
    annotations: list[Any],
    image: np.ndarray,
    label: np.ndarray,
    sizes: np.ndarray,
    fields: set[str],
    notes: list[str] | None,
) -> ObjectColumns:
    regions.check_boxes(table)
    box, boxless = table.box, table.box_length == 0
    area = np.array([annotation.area for annotation in annotations], np.float64)
    unsized = np.array([annotation.area is None for annotation in annotations], bool)
    table.refuse(~unsized & ~np.isfinite(area), "has NaN or infinity in `area`.")

    masks = None
    masked = segmentations.present(table)
    if "segmentation" in fields:
        table.refuse(~masked, "has no `segmentation`, so masks cannot be read from this file.")
    else:
        masked &= boxless
    if table.segmentation is not None:
        masks, measures = regions.read_masks(table, sizes, masked, measured=boxless | unsized)
        box[masked & boxless] = measures[masked & boxless, :4]
        area[masked & unsized] = measures[masked & unsized, 4]
        boxless &= ~masked

    keypoints, unlabelled = None, np.zeros(len(box), bool)
    pointed = regions.has_keypoints(table)
    table.refuse(boxless & ~pointed, "has no `bbox`, and no `segmentation` or `keypoints` to take one from.")
    if "keypoints" in fields or boxless.any():
        keypoints = regions.read_keypoints(table, pointed if "keypoints" in fields else boxless)
        box[boxless] = regions.extent(keypoints[boxless], keypoints[boxless, :, 2] > 0)
        if "keypoints" in fields:
            unlabelled = _unlabelled(table, annotations, keypoints, pointed, notes)

    area = np.where(np.isnan(area), regions.box_area(box), area)
    table.note(notes, unsized, "no `area`, so the shape's own area decides between small, medium and large.")
    return ObjectColumns(
        image=image,
        label=label,
        box=box,
        area=area,
        masks=masks if "segmentation" in fields else None,
        keypoints=keypoints if "keypoints" in fields else None,
        crowd=np.array([bool(annotation.iscrowd) for annotation in annotations], bool),
        unlabelled=unlabelled,
    )


def _unlabelled(
    table: Table, annotations: list[Any], keypoints: np.ndarray, pointed: np.ndarray, notes: list[str] | None
) -> np.ndarray:
    """Which objects have a `num_keypoints` of 0. Without that field, the visibility flags tell."""
    stated = np.array([a.num_keypoints is not None for a in annotations], bool)
    some = np.array([bool(a.num_keypoints) for a in annotations], bool)
    if not pointed.any():
        table.refuse(~pointed, "has no `keypoints`, nor has any other annotation. Is this the keypoints file?")
    table.refuse(some & ~pointed, "has a `num_keypoints` above 0 but no `keypoints`.")
    table.note(notes, ~pointed, "no `keypoints`, so the object counts as unlabelled and is ignored.")
    return np.where(stated, ~some, ~(keypoints[..., 2] > 0).any(axis=1))


def _declared_keypoints(categories: list[Category]) -> int:
    names = (category.keypoints for category in categories)
    return next((len(points) for points in names if isinstance(points, list) and points), _COCO_KEYPOINTS)


def _note_departures(table: Table, annotations: list[Any], crowd: np.ndarray, notes: list[str] | None) -> None:
    if notes is None:
        return
    given = [annotation.id for annotation in annotations]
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
