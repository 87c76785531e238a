"""What a geometry has to say about itself, and what it is given to work with."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.defaults import AREA_RANGES
from keras_coco_metrics.core.overlap import Overlap

Axes = tuple[str | int, ...]


class TensorRows(NamedTuple):
    """The objects or the detections of a batch of tensors, a row each."""

    fields: dict[str, tf.Tensor]  # the entries as given, flattened to rows and widened to float64
    bulky: dict[str, tf.Tensor]  # the entries that `Geometry.bulky` names, still `[images, rows, ...]`
    position: tf.Tensor  # [rows] int32: in the flattened input
    boxes: Boxes | None  # in original pixels
    scale: tf.Tensor | None  # [rows] float64: resized pixels for each original one


class Measures(NamedTuple):
    """What a geometry finds in `TensorRows`. Tensors are `[rows]`."""

    area: tf.Tensor  # in original pixels
    finite: tf.Tensor
    empty: tf.Tensor | None = None  # bool: the bulky entries hold nothing
    marks: tuple[tf.Tensor, ...] = ()  # float64 values that tell the bulky entries of objects apart
    shapes: Any = None  # whatever the geometry's own overlap needs


class FileRows(NamedTuple):
    """The objects or the detections of a batch from files."""

    columns: Any  # all that a reader gave for this side: `box`, `area`, `masks`, `keypoints` and more
    rows: np.ndarray  # the batch's rows of those. Padding repeats some other row
    real: np.ndarray  # [rows] bool: false for padding

    def boxes(self) -> Boxes:
        return Boxes(*(tf.constant(column[self.rows]) for column in self.columns.box.T))


class SharedPixels(NamedTuple):
    """One row per pair of an object and a detection in files. Every field is `[pairs]` int64."""

    object_row: np.ndarray
    detection_row: np.ndarray
    shared: np.ndarray
    object_pixels: np.ndarray
    detection_pixels: np.ndarray


class FileBatch(NamedTuple):
    objects: FileRows
    detections: FileRows
    shared_pixels: Callable[[], SharedPixels]  # of the whole files; only their reader can decode masks


@dataclasses.dataclass(frozen=True)
class Geometry(abc.ABC):
    """An `iou_type`. The fields are the options that users can set, whether or not this geometry heeds them."""

    sigmas: tuple[float, ...] = ()
    mask_threshold: float = 0.5

    name: ClassVar[str]
    overlap_name: ClassVar[str] = "IoU"

    # COCO's summary.
    caps: ClassVar[tuple[int, ...]] = (1, 10, 100)
    area_names: ClassVar[tuple[str, ...]] = tuple(AREA_RANGES)
    recall_by_threshold: ClassVar[bool] = False  # AR, AR50 and AR75, in place of the recall at the largest cap

    # Tensors.
    required: ClassVar[Mapping[str, tuple[str, ...]]]  # the keys that "y_true" and "y_pred" must have
    entries: ClassVar[Mapping[str, Axes]] = {}  # the axes of the entries that only this geometry reads
    bulky: ClassVar[tuple[str, ...]] = ()  # keys that are too large to flatten and widen
    box_columns: ClassVar[tuple[str, ...]] = packed.COORDINATES  # the fields that `boxes` is split into
    only_box_format: ClassVar[str | None] = None  # if any other would be ambiguous
    only_boxes: ClassVar[bool] = False  # a box is all there is, so a side can be one packed tensor
    overlap_needs_pixels: ClassVar[bool] = False  # relative coordinates alone would give another overlap

    # Files.
    record_fields: ClassVar[frozenset[str]] = frozenset()  # what readers must take from records besides the box

    def axis_sizes(self) -> dict[str, tuple[str, int]]:
        """The axes of `entries` whose size the options fix, each with the option's name for messages."""
        return {}

    def options_that_matter(self) -> dict[str, Any]:
        """The options as state files record them: those that this geometry does not heed are blank."""
        return {"sigmas": self.sigmas, "mask_threshold": None}

    @abc.abstractmethod
    def measure_objects(self, rows: TensorRows) -> Measures: ...

    def measure_detections(self, rows: TensorRows) -> Measures:
        return self.measure_objects(rows)

    def unlabelled(self, objects: TensorRows) -> tf.Tensor | None:
        """Which objects have no shape to be found, if that can be."""
        return None

    def outline(self, rows: TensorRows, measures: Measures) -> dict[str, tf.Tensor]:
        """The shapes that are not bulky, in original pixels, under the names that a reader's columns have."""
        return {} if rows.boxes is None else {"box": tf.stack(rows.boxes, 1)}

    @abc.abstractmethod
    def overlap_in_tensors(self, objects: Any, detections: Any, areas: tf.Tensor, covers: tf.Tensor) -> Overlap:
        """From the `Measures.shapes` of both sides, and the objects' areas and `Roles.covers`."""

    @abc.abstractmethod
    def overlap_in_files(self, batch: FileBatch, covers: tf.Tensor) -> Overlap: ...

    def check_files(self, objects: Any, detections: Any, image_ids: list[Any]) -> None:  # noqa: B027 (optional)
        """Raises if a reader's columns do not suit the options."""

    def example(self, boxes: np.ndarray, side: int) -> dict[str, np.ndarray]:
        """Made-up `entries` for objects with these x, y, width and height, in square images."""
        return {}


def sized_by_boxes(own: Measures, boxes: Boxes | None) -> Measures:
    """As in pycocotools, a shape that comes with a box has that box's area."""
    return own if boxes is None else own._replace(area=boxes.area(), finite=own.finite & boxes.finite())
