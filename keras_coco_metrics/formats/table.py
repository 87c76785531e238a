"""Records turned into arrays, which still know where in which file each row came from. Every reader fills one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.formats.ids import Id


class Keys(NamedTuple):
    """The images, or the categories, that records refer to: each once, as the files spell it."""

    ids: list[Any]  # None where a file has only a name
    names: list[str | None] | None = None  # the file names or category names, if the files tell any
    declared: dict[Any, str] | None = None  # the file's own table of all ids and names, if those come from one
    sizes: list[tuple[float, float]] | None = None  # of images, if declared: height and width, or 0


@dataclass(frozen=True)
class Table:
    """One row per annotation or result. A field that a reader leaves out counts as absent from every record."""

    name: str  # of the file, or of the folder of `files`
    place: str | None  # of the list in a JSON file; None where records are told by their lines
    images: Keys
    categories: Keys
    number: np.ndarray  # [rows] position in that list, or line
    image: np.ndarray  # [rows] position in `images`
    category: np.ndarray  # [rows] position in `categories`
    box: np.ndarray  # [rows, 4] x, y, width and height in pixels; zeros where there is none
    box_length: np.ndarray  # [rows] how many numbers the record's box has
    files: list[str] | None = None
    file: np.ndarray | None = None  # [rows] position in `files`
    score: np.ndarray | None = None  # [rows] NaN where there is none
    area: np.ndarray | None = None  # [rows] as stated; NaN where the shape decides
    crowd: np.ndarray | None = None  # [rows] bool
    segmentation: np.ndarray | None = None  # [rows] object: RLE counts, a list of polygons, or None
    rle_size: np.ndarray | None = None  # [rows, 2] float64: height and width, NaN for all but RLE
    keypoints: np.ndarray | None = None  # [rows, numbers]: flat; zeros for a record with another count than most
    keypoints_length: np.ndarray | None = None  # [rows] that count
    num_keypoints: np.ndarray | None = None  # [rows] float64, NaN where it is not stated
    rbox: np.ndarray | None = None  # [rows, 5] centre, width, height and radians; zeros where there is none
    rbox_length: np.ndarray | None = None  # [rows] how many numbers the record's `rbox` has
    corners: np.ndarray | None = None  # [rows, 4, 2] x and y, in formats that give a quadrilateral for every record

    def locate(self, row: int) -> str:
        """The record's file and place, such as `gt.json: annotations[3]`."""
        name = self.name if self.files is None or self.file is None else self.files[self.file[row]]
        return f"{name}: line {self.number[row]}" if self.place is None else f"{name}: {self.place}[{self.number[row]}]"

    def error(self, row: int, problem: str) -> ValueError:
        """An error that names the file, the record and its image."""
        image: Id = self.images.ids[self.image[row]]
        return ValueError(f"{self.locate(row)} (image {image!r:.60}) {problem}")

    def refuse(self, faulty: np.ndarray, problem: str) -> None:
        """Raises an error about the first row that is flagged, if any is."""
        if faulty.any():
            raise self.error(int(faulty.argmax()), problem)

    def note(self, notes: list[str] | None, flagged: np.ndarray, remark: str) -> None:
        """Adds a note about the rows that are flagged, if any are."""
        if notes is not None and flagged.any():
            others = np.count_nonzero(flagged) - 1
            notes.append(
                self.locate(int(flagged.argmax())) + (f" and {others:,} more" if others else "") + f": {remark}"
            )


def coded(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and the position of each value among them."""
    position = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(position), np.fromiter(map(position.__getitem__, values), np.int32, len(values))


def as_matrix(numbers: np.ndarray, lengths: np.ndarray, width: int | None = None) -> np.ndarray:
    """Lists that lie end to end, as rows. Those of another length than `width`, by default the commonest, are zeros."""
    if width is None:
        width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    fits = lengths == width
    if fits.all():
        return np.require(numbers, requirements="W").reshape(len(lengths), width)
    matrix = np.zeros((len(lengths), width))
    matrix[fits] = numbers[np.repeat(fits, lengths)].reshape(np.count_nonzero(fits), width)
    return matrix
