"""Runs a detector over a pipeline and gathers its detections, in the pixels of the original images."""

import contextlib
import dataclasses
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.core.protocol import Protocol
from keras_coco_metrics.data import ids
from keras_coco_metrics.data.columns import Detections, GroundTruth
from keras_coco_metrics.data.pipeline.dataset import DetectionDataset
from keras_coco_metrics.metrics.base import non_finite_note
from keras_coco_metrics.metrics.inputs import Inputs, standardize

_INVERTED_BOX = (0.0, 0.0, -1.0, -1.0)
_IMAGE_ERROR = re.compile(r"Cannot load image .*")


def detect(
    predict: Callable[[tf.Tensor], Any],
    dataset: DetectionDataset,
    truth: GroundTruth,
    ignore_unknown_categories: bool,
    notes: list[str],
) -> Detections:
    """What `predict` finds in the images, NaN and infinity included. Progress goes to standard error.

    Args:
        predict: Turns a batch of images into `y_pred`, with boxes in the dataset's format, and labels that number
            the categories of `truth` from 0.
        dataset: Some or all images of `truth`, unshuffled and with dict labels.
        truth: The ground truth that the detections will refer to.
        ignore_unknown_categories: Whether to leave out detections with other labels, instead of raising.
        notes: A list that receives a sentence for each thing that the user should know about.
    """
    classes = len(truth.category_ids)
    protocol = Protocol.build(range(classes))
    image_rows = ids.positions(dataset.image_ids, truth.images.ids)
    parts, done, left_out = [], 0, 0
    with _progress_bar(len(image_rows)) as progress:
        for images, y_true in _batches(dataset):
            packed = _packed(_checked(y_true, predict(images), protocol))
            boxes = _original_boxes(packed, y_true, dataset.bounding_box_format)
            labels, scores = packed[:, :, 4], packed[:, :, 5]
            known = np.isin(labels, protocol.class_ids)
            unknown = labels[~known & ~(labels < 0)]
            if len(unknown) and not (ignore_unknown_categories and (unknown == unknown.round()).all()):
                raise _label_error(unknown, classes)
            parts.append((image_rows[done + np.nonzero(known)[0]], labels[known], boxes[known], scores[known]))
            done, left_out = done + len(images), left_out + len(unknown)
            progress.update(done)

    if left_out:
        notes.append(f"{left_out:,} of the detections are left out because their labels are not 0 to {classes - 1}.")
    image, label, box, score = map(np.concatenate, zip(*parts, strict=True))
    area = box_ops.Boxes(*tf.unstack(box, 4, axis=1)).area().numpy()
    return Detections(image, label.astype(np.int32), box, area, None, None, score)


def with_false_positives(found: Detections, notes: list[str]) -> Detections:
    """Replaces each detection that has NaN or infinity by a finite one of the same rank, which cannot be a hit."""
    boxed, scored = np.isfinite(found.box).all(axis=1), np.isfinite(found.score)
    finite = boxed & scored
    if count := np.count_nonzero(~finite):
        notes.append(non_finite_note(int(count)))
    if count := np.count_nonzero(finite & (found.box[:, 2:] < 0).any(axis=1)):
        notes.append(
            f"{count:,} of the detections have a negative side, and count as false positives; pycocotools leaves out "
            "those with just one. Is --bounding-box-format right?"
        )
    first = np.nextafter(found.score[scored].max(initial=1), np.inf)
    last = np.nextafter(found.score[scored].min(initial=0), -np.inf)
    return dataclasses.replace(
        found,
        box=np.where(finite[:, None], found.box, _INVERTED_BOX),
        area=np.where(boxed, found.area, np.inf),  # which counts in every area range
        score=np.nan_to_num(found.score, nan=last, neginf=last, posinf=first),
    )


@contextlib.contextmanager
def _progress_bar(images: int) -> Iterator[keras.utils.Progbar]:
    """A moving bar on a terminal, and one closing line in a log."""
    moving = sys.stderr.isatty()
    with contextlib.redirect_stdout(sys.stderr):
        try:
            yield keras.utils.Progbar(images, verbose=1 if moving else 2, unit_name="image")
        except Exception:
            print(end="\n" if moving else "")  # the message needs a line of its own
            raise


def _batches(dataset: DetectionDataset) -> Iterator[tuple[tf.Tensor, Any]]:
    try:
        yield from dataset
    except tf.errors.OpError as error:
        if found := _IMAGE_ERROR.search(error.message):
            raise ValueError(found[0]) from None
        raise


def _checked(y_true: Any, y_pred: Any, protocol: Protocol) -> Inputs:
    try:
        return standardize(y_true, y_pred, None, protocol)
    except ValueError as error:
        raise ValueError(f"The model's output is not what the metrics take as `y_pred`. {error}") from None


def _packed(inputs: Inputs) -> np.ndarray:
    """`[images, M, 6]` float64: box, label and score. A negative label marks padding."""
    if "y_pred" in inputs:
        return tf.cast(inputs["y_pred"], tf.float64).numpy()
    keys = ("boxes", "labels", "confidence")
    packed = np.dstack([tf.cast(inputs[f"y_pred.{key}"], tf.float64).numpy() for key in keys])
    if "y_pred.num_detections" in inputs:
        packed[np.arange(packed.shape[1]) >= inputs["y_pred.num_detections"].numpy()[:, None], 4] = -1
    return packed


def _original_boxes(packed: np.ndarray, y_true: Any, bounding_box_format: str) -> np.ndarray:
    """`[images, M, 4]`: x, y, width and height before resizing."""
    size = tf.split(tf.cast(y_true["image_size"], tf.float64), 2, axis=1)
    resized = box_ops.to_xywh(tf.unstack(packed[:, :, :4], 4, axis=2), bounding_box_format, size)
    return np.dstack(box_ops.unscale(resized, tf.cast(y_true["scale"], tf.float64)[:, None]))


def _label_error(labels: np.ndarray, classes: int) -> ValueError:
    received = ids.listing(int(label) if label.is_integer() else label for label in np.unique(labels).tolist())
    return ValueError(
        f"The model's labels must be 0 to {classes - 1}, for the ground truth's categories in sorted id order. "
        f"Received: {received}. Packed rows are box, label and score. To leave out further classes, use "
        "--ignore-unknown-categories."
    )
