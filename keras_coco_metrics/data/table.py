"""Records turned into arrays, which still know where in the file each row came from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np

from keras_coco_metrics.data.ids import Id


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
        rows = len(records)
        parts["image"].append(np.fromiter([image_codes[r.image_id] for r in records], np.int32, rows))
        parts["category"].append(np.fromiter([category_codes[r.category_id] for r in records], np.int32, rows))
        box, box_length = _boxes([r.bbox or () for r in records])
        parts["box"].append(box)
        parts["box_length"].append(box_length)
        if scored:
            parts["score"].append(np.fromiter([r.score for r in records], np.float64, rows))
        if shaped:
            parts["segmentation"].append(np.fromiter([r.segmentation for r in records], object, rows))
            points = [np.array(r.keypoints) if r.keypoints else None for r in records]
            parts["keypoints"].append(np.fromiter(points, object, rows))
    columns = {column: np.concatenate(arrays) for column, arrays in parts.items()}
    return Table(name, place, list(image_codes), list(category_codes), np.arange(len(columns["image"])), **columns)


def _boxes(boxes: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.fromiter(map(len, boxes), np.int32, len(boxes))
    if (lengths != 4).any():
        boxes = [box if len(box) == 4 else (0, 0, 0, 0) for box in boxes]
    return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4), lengths
