"""Records turned into arrays, which still know where in the file each row came from."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, compress, count
from typing import Any

import msgspec
import numpy as np

from keras_coco_metrics.formats.ids import Id


@dataclass(frozen=True)
class Table:
    """One row per annotation or result."""

    name: str  # of the file
    place: str  # of the list in the file
    image_ids: list[Id]  # each distinct value once, as the file spells it
    category_ids: list[int]  # likewise
    number: np.ndarray  # [rows] position in the file's list
    image: np.ndarray  # [rows] position in `image_ids`
    category: np.ndarray  # [rows] position in `category_ids`
    box: np.ndarray  # [rows, 4] zeros where there is none
    box_length: np.ndarray  # [rows] how many numbers the record's `bbox` has
    score: np.ndarray | None = None  # [rows] NaN where there is none
    segmentation: np.ndarray | None = None  # [rows] object
    keypoints: np.ndarray | None = None  # [rows] object: a flat array each
    area: np.ndarray | None = None  # [rows] the size that pycocotools gives a result, NaN where its shape decides

    def locate(self, row: int) -> str:
        """The record's place in its file, such as `annotations[3]`."""
        return f"{self.place}[{self.number[row]}]"

    def error(self, row: int, problem: str) -> ValueError:
        """An error that names the file, the record and its image."""
        return ValueError(f"{self.name}: {self.locate(row)} (image {self.image_ids[self.image[row]]!r:.60}) {problem}")

    def refuse(self, faulty: np.ndarray, problem: str) -> None:
        """Raises an error about the first row that is flagged, if any is."""
        if faulty.any():
            raise self.error(int(faulty.argmax()), problem)

    def note(self, notes: list[str] | None, flagged: np.ndarray, remark: str) -> None:
        """Adds a note about the rows that are flagged, if any are."""
        if notes is not None and flagged.any():
            others = np.count_nonzero(flagged) - 1
            rows = self.locate(int(flagged.argmax())) + (f" and {others:,} more" if others else "")
            notes.append(f"{self.name}: {rows}: {remark}")


def tabulate(batches: Iterable[list[Any]], name: str, place: str, *, scored: bool, shaped: bool) -> Table:
    """Gathers batches of records, holding only one batch of Python objects at a time."""
    image_codes: dict[Id, int] = defaultdict(count().__next__)
    category_codes: dict[int, int] = defaultdict(count().__next__)
    parts = defaultdict(list)
    for records in chain([[]], batches):  # the empty batch gives an empty file its columns
        parts["image"].append(_vector([image_codes[record.image_id] for record in records], "i"))
        parts["category"].append(_vector([category_codes[record.category_id] for record in records], "i"))
        box, box_length = _boxes([record.bbox for record in records])
        parts["box"].append(box)
        parts["box_length"].append(box_length)
        if scored:
            parts["score"].append(_vector([record.score for record in records], "d"))
        if shaped:
            parts["segmentation"].append(np.fromiter([record.segmentation for record in records], object))
            parts["keypoints"].append(_keypoints([record.keypoints for record in records]))
    columns = {column: np.concatenate(arrays) for column, arrays in parts.items()}
    return Table(name, place, list(image_codes), list(category_codes), np.arange(len(columns["image"])), **columns)


def _boxes(boxes: list[list[float] | None]) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that have four numbers, with zeros for the others, and how many numbers each has."""
    matrix = _matrix(boxes, 4)
    if matrix is not None:
        return matrix, np.full(len(boxes), 4, np.int32)
    lengths = _vector([len(box or ()) for box in boxes], "i")
    matrix = np.zeros((len(boxes), 4))
    matrix[lengths == 4] = np.reshape(list(compress(boxes, lengths == 4)), (-1, 4))
    return matrix, lengths


def _keypoints(lists: list[list[float] | None]) -> np.ndarray:
    """An array of each record's numbers, or None where it has none."""
    matrix = _matrix(lists, len(lists[0])) if lists and lists[0] else None
    if matrix is not None:
        return np.fromiter(matrix, object, len(lists))
    return np.fromiter([np.array(numbers) if numbers else None for numbers in lists], object, len(lists))


def _vector(values: list[Any], code: str) -> np.ndarray:
    """`np.array(values, code)`, with NaN for None. `struct` is the quicker way where it applies."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
    except struct.error:
        return np.array(values, code)


def _matrix(rows: list[list[float] | None], width: int) -> np.ndarray | None:
    """`np.array(rows)` but several times faster, or None unless every row has `width` floats.

    MessagePack writes a list as a header that holds its length and then its items, and a float as a tag byte and
    then its eight bytes. So if equal headers recur at equal steps, the encoded rows are a matrix with gaps.
    """
    packed, model = msgspec.msgpack.encode(rows), msgspec.msgpack.encode([0.0] * width)
    step, header = len(model), len(model) - 9 * width
    start = len(msgspec.msgpack.encode([None] * len(rows))) - len(rows)
    if not rows or any(packed[start + at :: step] != model[at : at + 1] * len(rows) for at in range(header)):
        return None
    return np.ndarray((len(rows), width), ">f8", packed, start + header + 1, (step, 9)).astype(np.float64)
