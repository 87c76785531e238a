"""The records of COCO files, with the fields that are read. Other keys are skipped without being parsed."""

from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Raw, Struct

from keras_coco_metrics.formats.ids import Id
from keras_coco_metrics.formats.parsing import JsonInput
from keras_coco_metrics.formats.table import Keys, Table, as_matrix, coded

Flag = bool | float | None


class Rle(Struct, gc=False):
    size: tuple[int, int] = (0, 0)  # height, width
    counts: Any = None  # compressed text or bytes, or a list of run lengths


class Record(Struct, gc=False):
    """What annotations and results have in common."""

    image_id: Id
    category_id: int | None
    bbox: list[float] | None = None


class Result(Record, gc=False):
    category_id: int
    score: float | None = None
    file_name: Any = None


class ShapedResult(Result, gc=False):
    segmentation: Rle | list[Any] | None = None
    keypoints: list[float] | None = None
    rbox: list[float] | None = None


class Annotation(Record, gc=False):
    id: Id | None = None
    area: float | None = None
    iscrowd: Flag = None
    ignore: Flag = None


class ShapedAnnotation(Annotation, gc=False):
    segmentation: Rle | list[Any] | None = None
    keypoints: list[float] | None = None
    rbox: list[float] | None = None
    num_keypoints: int | None = None


class Image(Struct, gc=False):
    id: Id
    height: float | None = None
    width: float | None = None
    file_name: str | int | None = None
    coco_url: str | None = None
    neg_category_ids: list[int] | None = None  # only LVIS has these two
    not_exhaustive_category_ids: list[int] | None = None


class Category(Struct, gc=False):
    id: int
    name: Id | None = None
    keypoints: Any = None
    skeleton: Any = None
    frequency: Any = None  # only in LVIS


AnnotationType = TypeVar("AnnotationType")


class Document(Struct, Generic[AnnotationType]):
    images: list[Image]
    categories: list[Category]
    annotations: list[AnnotationType] | None = None


class ResultsDocument(Struct):
    annotations: Raw
    images: Any = None
    categories: Any = None


def tabulate(records: list[Any], source: JsonInput, place: str, shaped: bool) -> Table:
    """What annotations and results have in common."""
    image_ids, image = coded([record.image_id for record in records])
    category_ids, category = coded([record.category_id for record in records])
    boxes, box_length = _end_to_end([record.bbox for record in records])
    columns: dict[str, Any] = {"box": as_matrix(boxes, box_length, 4), "box_length": box_length}
    if shaped:
        keypoints, length = _end_to_end([record.keypoints for record in records])
        columns |= {"keypoints": as_matrix(keypoints, length), "keypoints_length": length}
        rbox, length = _end_to_end([record.rbox for record in records])
        columns |= {"rbox": as_matrix(rbox, length, 5), "rbox_length": length}
        columns |= _masks([record.segmentation for record in records])
    number = np.array(source.numbers) if source.numbers else np.arange(len(records))
    return Table(source.name, place, Keys(image_ids), Keys(category_ids), number, image, category, **columns)


def refuse_panoptic(source: JsonInput, records: Any) -> None:
    if isinstance(records, list) and records and isinstance(records[0], dict) and "segments_info" in records[0]:
        raise ValueError(
            f"{source.name}: is a panoptic file (its annotations have `segments_info`), which is scored by other "
            "metrics. Use the instances file, such as instances_val2017.json."
        )


def _end_to_end(lists: list[list[float] | None]) -> tuple[np.ndarray, np.ndarray]:
    given = [numbers or () for numbers in lists]
    lengths = np.fromiter(map(len, given), np.int32, len(given))
    return np.fromiter(chain.from_iterable(given), np.float64, lengths.sum()), lengths


def _masks(given: list[Any]) -> dict[str, np.ndarray]:
    rows = [row for row, mask in enumerate(given) if type(mask) is Rle and mask.counts is not None]
    rle_size = np.full((len(given), 2), np.nan)
    rle_size[rows] = np.array([given[row].size for row in rows], object).reshape(-1, 2).clip(-(2**53), 2**53)
    masks = (mask.counts if type(mask) is Rle else mask for mask in given)
    return {"segmentation": np.fromiter(masks, object, len(given)), "rle_size": rle_size}
