"""Runs a detector over a whole dataset, with a progress bar on standard error."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.boxes import is_relative
from keras_coco_metrics.core.settings import MAX_CLASSES, Settings
from keras_coco_metrics.evaluation.gathering import Gatherer
from keras_coco_metrics.evaluation.progress import progress_bar
from keras_coco_metrics.formats import ids, rotations
from keras_coco_metrics.formats.columns import DetectionColumns, joined
from keras_coco_metrics.reporting.notes import NORMALISED_UP_TO, PIXELS_FROM

if TYPE_CHECKING:
    from keras_coco_metrics.data.dataset import DetectionDataset

CLASS_NUMBERINGS = ("from_0", "from_1", "category_ids")
API_KEY, API_BOX_FORMAT = "detection_classes", "rel_yxyx"  # what tells the Object Detection API, and its boxes

_IMAGE_ERROR = re.compile(r"Cannot load image .*")


@dataclasses.dataclass(frozen=True)
class Conventions:
    """How to read a model's output. What is None follows from the output and the dataset."""

    bounding_box_format: str | None = None
    class_numbering: str | None = None
    ignore_unknown_categories: bool = False

    def __post_init__(self) -> None:
        if self.class_numbering not in (None, *CLASS_NUMBERINGS):
            raise ValueError(
                f"`class_numbering` must be one of {', '.join(CLASS_NUMBERINGS)}. Received: {self.class_numbering!r}"
            )

    def settled(self, output: Any, dataset_format: str, category_ids: Sequence[int], notes: list[str]) -> "Conventions":
        """The Object Detection API's keys come with its conventions: its label maps keep 0 for the background."""
        box_format, numbering = dataset_format, "from_0"
        if isinstance(output, Mapping) and API_KEY in output:
            box_format, numbering = API_BOX_FORMAT, "category_ids" if min(category_ids, default=1) > 0 else "from_1"
            if None in (self.bounding_box_format, self.class_numbering):
                notes.append(
                    "The model's output has the keys of the Object Detection API. Its boxes are read as "
                    f"{self.bounding_box_format or box_format}, and its labels as {self.class_numbering or numbering}."
                )
        return dataclasses.replace(
            self,
            bounding_box_format=self.bounding_box_format or box_format,
            class_numbering=self.class_numbering or numbering,
        )

    def class_ids(self, category_ids: Sequence[int]) -> Sequence[int]:
        """The model's label for each category. Where there are no categories, any label stands for itself."""
        if not category_ids:
            return range(MAX_CLASSES)
        first = int(self.class_numbering == "from_1")
        return category_ids if self.class_numbering == "category_ids" else range(first, first + len(category_ids))


def detect(
    predict: Callable[[tf.Tensor], Any],
    dataset: "DetectionDataset",
    settings: Settings,
    conventions: Conventions,
    notes: list[str],
) -> DetectionColumns:
    """What `predict` finds, with images and labels as in the dataset's ground truth.

    Args:
        predict: Turns a batch of images into `y_pred`.
        dataset: Its images must be as annotated, or merely resized.
        settings: Only their geometry plays a part.
        conventions: The model's.
        notes: A list that receives a sentence for each thing that the user should know about.
    """
    gatherer, parts, done = None, [], 0
    with progress_bar(len(dataset.image_ids), "image") as progress:
        for images, y_true in _batches(dataset):
            y_pred = predict(images)
            if gatherer is None:
                usual_format = settings.geometry.only_box_format or dataset.bounding_box_format
                conventions = conventions.settled(y_pred, usual_format, dataset.category_ids, notes)
                class_ids, box_format = (
                    conventions.class_ids(dataset.category_ids),
                    str(conventions.bounding_box_format),
                )
                settings = dataclasses.replace(settings, class_ids=tuple(class_ids))
                gatherer = Gatherer(dataset, settings, box_format, conventions.ignore_unknown_categories)
            columns, mistakes = gatherer.read(y_true, y_pred)
            if len(mistakes):
                raise _label_error(mistakes, class_ids)
            parts.append(columns)
            done += len(images)
            progress.update(done)
    assert gatherer is not None  # no dataset is empty
    found = joined(parts)
    if gatherer.left_out and not len(found.score):
        raise ValueError(
            f"None of the model's labels is {_span(class_ids)}, so no detection is left. Is `class_numbering` "
            "(--class-numbering) right, and is the model for this dataset?"
        )
    if gatherer.left_out:
        notes.append(
            f"{gatherer.left_out:,} of the detections are left out because their labels are not {_span(class_ids)}."
        )
    notes += _box_notes(found, gatherer.largest_coordinate, box_format)
    return dataclasses.replace(found, id=np.arange(len(found.score)))


def _box_notes(found: DetectionColumns, largest: float, box_format: str) -> Iterator[str]:
    question = "Is `bounding_box_format` (--bounding-box-format) right?"
    if inverted := np.count_nonzero(np.isfinite(found.area + found.score) & (found.box[:, 2:] < 0).any(axis=1)):
        yield (
            f"{inverted:,} of the detections have a negative side, and count as false positives; pycocotools leaves "
            f"out those with just one. {question}"
        )
    for flagged, remark in [] if found.rbox is None else rotations.remarks_on(found.rbox):
        if flagged.any():
            yield f"For {np.count_nonzero(flagged):,} of the detections, {remark}"
    if largest > PIXELS_FROM if is_relative(box_format) else 0 < largest <= NORMALISED_UP_TO:
        yield f"The model's boxes are read as {box_format}, but their coordinates reach {largest:.4g}. {question}"


def _batches(dataset: "DetectionDataset") -> Iterator[tuple[tf.Tensor, Any]]:
    try:
        yield from dataset
    except tf.errors.OpError as error:
        if found := _IMAGE_ERROR.search(error.message):
            raise ValueError(found[0]) from None
        raise


def _span(class_ids: Sequence[int]) -> str:
    return f"{class_ids[0]} to {class_ids[-1]}" if isinstance(class_ids, range) else f"among {ids.listing(class_ids)}"


def _label_error(labels: np.ndarray, class_ids: Sequence[int]) -> ValueError:
    received = ids.listing(int(label) if label.is_integer() else label for label in np.unique(labels).tolist())
    return ValueError(
        f"The model's labels must be {_span(class_ids)}, for the ground truth's categories in sorted id order. "
        f"Received: {received}. Packed rows are box, label and score. If the model numbers its classes in another way, "
        f"set `class_numbering` (--class-numbering) to one of {', '.join(CLASS_NUMBERINGS)}. To leave out further "
        "classes, use `ignore_unknown_categories=True` (--ignore-unknown-categories)."
    )
