"""Runs a detector over a pipeline and gathers its detections, in the pixels of the original images."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.shapes import DYNAMIC
from keras_coco_metrics.core.tables import match_tables
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.metrics.inputs import Inputs, standardize
from keras_coco_metrics.metrics.reading import InputOptions, read_images, read_predictions

_IMAGE_ERROR = re.compile(r"Cannot load image .*")


def detect(
    predict: Callable[[tf.Tensor], Any],
    dataset: DetectionDataset,
    truth: GroundTruth,
    ignore_unknown_categories: bool,
    notes: list[str],
) -> DetectionColumns:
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
    settings = Settings.build(range(classes))
    options = InputOptions.build(settings, dataset.bounding_box_format, ignore_unknown_categories)
    tables, image_rows = match_tables(settings), ids.positions(dataset.image_ids, truth.images.ids)
    parts, done, left_out = [], 0, 0
    with _progress_bar(len(image_rows)) as progress:
        for images, y_true in _batches(dataset):
            inputs = _checked(y_true, predict(images), settings)
            with on_cpu():
                rows, found = read_predictions(inputs, read_images(inputs, options)[0], options, tables, DYNAMIC)
            class_id, mislabelled, known = rows.class_id.numpy(), rows.mislabelled.numpy(), rows.label.numpy() >= 0
            if mislabelled.any():
                raise _label_error(class_id[mislabelled], classes)
            columns = image_rows[done + rows.image.numpy()], rows.label, tf.stack(rows.given.boxes, 1), found.area
            parts.append([np.asarray(column)[known] for column in (*columns, np.ravel(found.score))])
            done, left_out = done + len(images), left_out + int(np.sum(~known & (class_id >= 0)))
            progress.update(done)

    image, label, box, area, score = map(np.concatenate, zip(*parts, strict=True))
    if left_out:
        notes.append(f"{left_out:,} of the detections are left out because their labels are not 0 to {classes - 1}.")
    if inverted := np.count_nonzero(np.isfinite(area) & np.isfinite(score) & (box[:, 2:] < 0).any(axis=1)):
        notes.append(
            f"{inverted:,} of the detections have a negative side, and count as false positives; pycocotools leaves "
            "out those with just one. Is --bounding-box-format right?"
        )
    return DetectionColumns(image, label, box, area, None, None, score)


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


def _checked(y_true: Any, y_pred: Any, settings: Settings) -> Inputs:
    try:
        return standardize(y_true, y_pred, None, settings)
    except ValueError as error:
        raise ValueError(f"The model's output is not what the metrics take as `y_pred`. {error}") from None


def _label_error(labels: np.ndarray, classes: int) -> ValueError:
    received = ids.listing(int(label) if label.is_integer() else label for label in np.unique(labels).tolist())
    return ValueError(
        f"The model's labels must be 0 to {classes - 1}, for the ground truth's categories in sorted id order. "
        f"Received: {received}. Packed rows are box, label and score. To leave out further classes, use "
        "--ignore-unknown-categories."
    )
