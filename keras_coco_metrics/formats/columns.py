"""What every reader gives, whatever the format: one array for each field."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

Columns = TypeVar("Columns")


@dataclass(frozen=True)
class Images:
    """One row per image, in sorted id order, which is the order that breaks tied scores."""

    ids: list[int] | list[str]
    sizes: np.ndarray  # [images, 2] int64: height and width, 0 where the file gives none
    file_names: list[str]  # "" where the file gives none
    urls: list[str]  # likewise


@dataclass(frozen=True)
class RecordColumns:
    """What objects and detections have in common: one row per record, in file order."""

    image: np.ndarray  # [rows] int32: row of `Images`
    label: np.ndarray  # [rows] int32: position in `GroundTruth.category_ids`
    box: np.ndarray  # [rows, 4] float64: x, y, width, height
    area: np.ndarray  # [rows] float64: the size that area ranges test
    # [rows] object: compressed RLE counts or a list of polygons, at the image's size; only when masks were asked for
    masks: np.ndarray | None
    keypoints: np.ndarray | None  # [rows, points, 3] float64; only when keypoints were asked for
    # [rows, 4, 2] float64: x and y; only when rotated boxes were asked for. `box` then lies around them
    corners: np.ndarray | None = field(default=None, kw_only=True)
    # [rows]: an annotation's own id. Any other record has its position in the list, or its line
    id: np.ndarray | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class ObjectColumns(RecordColumns):
    crowd: np.ndarray  # [rows] bool
    unlabelled: np.ndarray  # [rows] bool: keypoints were asked for and `num_keypoints` is 0


@dataclass(frozen=True)
class DetectionColumns(RecordColumns):
    score: np.ndarray  # [rows] float64. A shape with NaN or infinity in it has an infinite `area`
    # [rows, 5] float64: each mask's own box and pixel count, if the reader has had to measure them
    mask_measures: np.ndarray | None = None
    has_boxes: bool = True  # false if a model gave none, and `box` merely surrounds each shape
    rbox: np.ndarray | None = None  # [rows, 5] float64: a model's own numbers for the `corners`


@dataclass(frozen=True)
class ClassLists:
    """The classes that LVIS lists for its images: one row for each image and class."""

    image: np.ndarray  # [rows] int32
    label: np.ndarray  # [rows] int32
    not_exhaustive: np.ndarray  # [rows] bool: some of its objects may have no label. Otherwise it is absent


@dataclass(frozen=True)
class GroundTruth:
    images: Images
    category_ids: list[int]  # sorted
    category_names: list[str]
    objects: ObjectColumns
    points: int = 0  # the keypoints of a pose, if the files declare them
    skeleton: tuple[tuple[int, int], ...] = ()  # the keypoints that limbs join, counted from 0; likewise
    has_own_category_ids: bool = True  # false if the files only name their classes, and a reader has numbered them
    image_dir: str | None = None  # the local folder that the file names start from, if the files tell
    follows_exif: bool = False  # the labels are known to be of photos that are turned as their EXIF tags say
    has_plain_corners: bool = False  # its results give a box's corners as they lie, unlike the VOC devkit's
    lists: ClassLists | None = None  # only LVIS has this and the next
    frequencies: np.ndarray | None = None  # [categories] int32: see `FREQUENCIES`

    @property
    def rules(self) -> str:
        """What to score it by, unless the user says otherwise."""
        return "coco" if self.lists is None else "lvis"


def joined(parts: list[Columns]) -> Columns:
    """Dataclasses of arrays, one after another."""
    names = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return replace(parts[0], **columns)  # type: ignore[type-var]


def take(columns: Columns, rows: np.ndarray) -> Columns:
    """A copy of a dataclass of arrays that holds only `rows`, given as positions or as flags."""
    taken = {name: value[rows] for name, value in vars(columns).items() if isinstance(value, np.ndarray)}
    return replace(columns, **taken)  # type: ignore[type-var]
