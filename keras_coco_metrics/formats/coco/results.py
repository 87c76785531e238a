"""Reads COCO results files."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.coco import api_objects, arrays, regions, segmentations
from keras_coco_metrics.formats.coco.parsing import JsonInput, convert_batches, decode, decode_batches, open_input
from keras_coco_metrics.formats.coco.records import Result, ResultsDocument, ShapedResult
from keras_coco_metrics.formats.coco.table import Table, tabulate
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth, take

_NAME, _PLACE = "detections", "results"


def read_detections(
    source: Any,
    truth: GroundTruth,
    iou_type: str = "bbox",
    *,
    ignore_unknown_images: bool = False,
    ignore_unknown_categories: bool = False,
    contiguous_classes: bool = False,
    notes: list[str] | None = None,
) -> DetectionColumns:
    """Reads COCO results into columns.

    Args:
        source: A path that `tf.io.gfile` reads, or loaded results, which are left unchanged. Either holds a
            list of results or a COCO document with scored `annotations`; a file may also be JSON Lines. Or a `COCO`
            object, or an N x 7 array of image id, x, y, width, height, score and category id.
        truth: The ground truth that the results refer to, read with the same `iou_type`.
        iou_type: `"bbox"`, `"segm"` or `"keypoints"`.
        ignore_unknown_images: Whether to leave out results on images that `truth` lacks, instead of raising.
        ignore_unknown_categories: Likewise for categories.
        contiguous_classes: Whether the results number the categories from 0, in sorted id order.
        notes: A list that receives a sentence for each thing in the file that the user should know about.

    Raises:
        ValueError: The contents are malformed or do not fit `truth`. The message names the file and the record.
        OSError: The file cannot be read.
    """
    fields = regions.fields_for(iou_type)
    if not arrays.is_array(source):
        table = _table(_open(source), shaped=bool(fields))
    elif fields:
        raise ValueError(f"{_NAME}: an array holds only boxes, so `iou_type` must be 'bbox'. Received: {iou_type!r}")
    else:
        table = arrays.array_table(source, _NAME, _PLACE)
    _check_scores(table)
    regions.check_boxes(table)
    image = _image_rows(table, truth, ignore_unknown_images, notes)
    label = _labels(table, truth, contiguous_classes, ignore_unknown_categories, notes)
    known = (image >= 0) & (label >= 0)
    if not known.all():
        table, image, label = take(table, known), image[known], label[known]

    detections = _detections(table, image, label, truth, fields)
    if table.area is not None:
        table.refuse(np.isinf(table.area), "has infinity in `area`.")
        detections = replace(detections, area=np.where(np.isnan(table.area), detections.area, np.abs(table.area)))
    if not fields:
        _check_units(table, detections.box, truth.objects.box, notes)
    table.note(
        notes,
        np.sign(detections.box[:, 2]) * np.sign(detections.box[:, 3]) < 0,
        "the box has a negative side; it counts as a false positive here, while pycocotools leaves it out.",
    )
    return detections


def _open(source: Any) -> JsonInput:
    """The source, narrowed to its `annotations` if it is the text of a whole document."""
    if api_objects.is_coco_object(source):
        return JsonInput(_NAME, given=api_objects.records_of(source.dataset), from_coco_object=True)
    opened = open_input(source, _NAME)
    document = decode(opened, ResultsDocument)
    return opened if document is None else JsonInput(opened.name, text=bytes(document.annotations))


def _table(source: JsonInput, shaped: bool) -> Table:
    batches = _batches(source, ShapedResult if shaped else Result)
    table = tabulate(batches, source.name, _PLACE, scored=True, shaped=shaped)
    if not shaped and not table.box_length.all():  # some boxes have to come from masks or keypoints
        return _table(source, shaped=True)
    if source.numbers:
        table = replace(table, number=np.array(source.numbers))
    return replace(table, area=api_objects.stated_areas(source)) if source.from_coco_object else table


def _batches(source: JsonInput, kind: type[Result]) -> Iterator[list[Any]]:
    done = 0
    for batch in decode_batches(source, kind):
        if batch is None:
            yield from convert_batches(_result_list(source), kind, source, _PLACE, skip=done)
        else:
            done += len(batch)
            yield batch


def _result_list(source: JsonInput) -> list[Any] | tuple[Any, ...]:
    data = source.data
    if isinstance(data, Mapping):  # a COCO document, or JSON Lines of one line
        data = [data] if "image_id" in data else data.get("annotations", data)
    if not isinstance(data, list | tuple):
        found = f"an object with the keys {ids.listing(data)}" if isinstance(data, Mapping) else type(data).__name__
        raise ValueError(
            f"{source.name}: must hold a list of results, or a COCO document with scored `annotations`. Found: {found}."
        )
    return data


def _check_scores(table: Table) -> None:
    assert table.score is not None
    if np.isnan(table.score).all():
        table.refuse(
            np.isnan(table.score),
            "has a `score` that is missing or NaN, as do all the results. "
            "If this file is the ground truth, the two arguments are swapped: the ground truth comes first.",
        )
    table.refuse(~np.isfinite(table.score), "has a `score` that is missing, NaN or infinite.")


def _image_rows(table: Table, truth: GroundTruth, ignore_unknown: bool, notes: list[str] | None) -> np.ndarray:
    found = ids.positions(table.image_ids, truth.images.ids)
    rows = found[table.image]
    unknown = ids.listing(compress(table.image_ids, found < 0))
    if not ignore_unknown:
        cause = "Are the results for another split" + ("?" if (found >= 0).any() else ", or keyed by file name?")
        table.refuse(rows < 0, _unknown_ids("image", unknown, truth.images.ids, cause, "ignore_unknown_images"))
    table.note(notes, rows < 0, f"left out because the ground truth lacks the image (ids {unknown}).")
    return rows


def _labels(
    table: Table, truth: GroundTruth, contiguous: bool, ignore_unknown: bool, notes: list[str] | None
) -> np.ndarray:
    known = truth.category_ids
    found = ids.positions(table.category_ids, range(len(known)) if contiguous else known)
    labels = found[table.category]
    unknown = ids.listing(sorted(compress(table.category_ids, found < 0)))
    if not ignore_unknown:
        cause = _numbering_cause(table.category_ids, len(known), contiguous)
        table.refuse(labels < 0, _unknown_ids("category", unknown, known, cause, "ignore_unknown_categories"))
    table.note(notes, labels < 0, f"left out because the ground truth lacks the category (ids {unknown}).")
    return labels


def _numbering_cause(used: list[int], count: int, contiguous: bool) -> str:
    option = _option("contiguous_classes")
    if contiguous:
        return f"With {option}, classes must be 0 to {count - 1}."
    if all(0 <= value < count for value in used):
        return f"The results seem to number the classes from 0 to {count - 1}; if so, use {option}."
    if all(1 <= value <= count for value in used):
        return f"The results may number the classes from 1 to {count}; if so, subtract 1 and use {option}."
    return "Are the results for another dataset?"


def _unknown_ids(noun: str, unknown: str, known: list[Any], cause: str, option: str) -> str:
    return (
        f"does not fit the ground truth. Unknown {noun} ids: {unknown}. The ground truth has {ids.listing(known)}. "
        f"{cause} To leave such results out, use {_option(option)}."
    )


def _option(name: str) -> str:
    return f"`{name}=True` (--{name.replace('_', '-')})"


def _detections(
    table: Table, image: np.ndarray, label: np.ndarray, truth: GroundTruth, fields: set[str]
) -> DetectionColumns:
    """Completes the shapes.

    As in pycocotools, the first result decides what sizes them all: its box, or else its mask, or else its
    keypoints. A result that lacks that kind of shape is sized by the first kind it has.
    """
    assert table.score is not None
    box, area = table.box, regions.box_area(table.box)
    if table.segmentation is None:
        return DetectionColumns(image, label, box, area, None, None, table.score)

    has = np.stack([table.box_length > 0, segmentations.present(table), regions.has_keypoints(table)], axis=1)
    boxed, masked, pointed = has.T
    if "segmentation" in fields:
        table.refuse(~masked, "has no `segmentation`, so it cannot be scored as a mask. Are these box results?")
        if table.area is not None:  # they have been through `loadRes`
            api_objects.check_real_masks(table)
    if "keypoints" in fields:
        table.refuse(~pointed, "has no `keypoints`, so it cannot be scored as a pose. Are these box results?")
    table.refuse(~(boxed | masked | pointed), "has no `bbox`, and no `segmentation` or `keypoints` to take one from.")
    own_kind = has.argmax(axis=1)
    first_kind = own_kind[0] if len(own_kind) else 0
    kind = np.where(has[:, first_kind], first_kind, own_kind)
    by_mask, by_points = kind == 1, kind == 2

    sizes = segmentations.image_sizes(table, image, truth.images.sizes)[image]
    wanted = masked if "segmentation" in fields else by_mask
    masks, measures = regions.read_masks(table, sizes, wanted, measured=wanted)
    box[by_mask & ~boxed] = measures[by_mask & ~boxed, :4]
    area[by_mask] = measures[by_mask, 4]

    points = None if truth.objects.keypoints is None else truth.objects.keypoints.shape[1]
    keypoints = regions.read_keypoints(table, pointed if "keypoints" in fields else by_points, points)
    box[by_points] = regions.extent(keypoints[by_points])
    area[by_points] = regions.box_area(box[by_points])
    return DetectionColumns(
        image=image,
        label=label,
        box=box,
        area=area,
        masks=masks if "segmentation" in fields else None,
        keypoints=keypoints if "keypoints" in fields else None,
        score=table.score,
        mask_measures=measures if "segmentation" in fields else None,
    )


def _check_units(table: Table, boxes: np.ndarray, true_boxes: np.ndarray, notes: list[str] | None) -> None:
    if _seem_normalised(boxes, true_boxes):
        raise table.error(
            0,
            "has a box that seems to be normalised to the range 0 to 1, as do all the results, while the ground "
            "truth is in pixels. Multiply the boxes by each image's width and height.",
        )
    if notes is not None and _seem_normalised(true_boxes, boxes):
        notes.append(f"{table.name}: is in pixels, but the ground truth's boxes seem to be normalised to 0 to 1.")


def _seem_normalised(boxes: np.ndarray, others: np.ndarray) -> bool:
    """Whether all `boxes` lie about the first pixel, some with fractional sides, while none of `others` does."""
    if not len(boxes) or not len(others) or boxes.max() > 1.5 or boxes.min() < -0.5:
        return False
    return bool(((boxes[:, 2:] > 0) & (boxes[:, 2:] < 1)).any() and (np.abs(others).max(axis=1) > 3).all())
