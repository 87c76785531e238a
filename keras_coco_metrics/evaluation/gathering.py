"""Gathers a model's detections on one of this package's datasets as columns, in the pixels of the original images."""

import dataclasses
import functools
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.geometries.bitmaps import as_bitmaps
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.shapes import DYNAMIC, flat
from keras_coco_metrics.core.tables import match_tables
from keras_coco_metrics.core.tracing import SharedFunction, on_cpu
from keras_coco_metrics.formats import masks, regions
from keras_coco_metrics.formats.columns import DetectionColumns, take
from keras_coco_metrics.metrics.inputs import Inputs, checked, entries, form_of, input_specs
from keras_coco_metrics.metrics.reading import InputOptions, read_images, read_predictions

if TYPE_CHECKING:
    from keras_coco_metrics.data.dataset import DetectionDataset


def own_dataset(data: Any) -> "DetectionDataset | None":
    """`data`, if it is from `kcm.data`. Then that is loaded already, and otherwise it need not be."""
    module = sys.modules.get("keras_coco_metrics.data.dataset")
    return data if module is not None and isinstance(data, module.DetectionDataset) else None


class Predicted(NamedTuple):
    """A model's output for one batch, in original pixels: a row for each detection, padding included."""

    class_id: np.ndarray  # as given
    label: np.ndarray  # -1 for padding and for classes that are left out
    mislabelled: np.ndarray
    image_id: np.ndarray
    area: np.ndarray
    score: np.ndarray
    scale: np.ndarray | None
    box: np.ndarray | None  # [rows, 4]
    far_coordinate: np.ndarray | None  # as given; 0 for a detection that is not finite
    keypoints: np.ndarray | None  # [rows, points, 3]
    rbox: np.ndarray | None  # [rows, 5]
    corners: np.ndarray | None  # [rows, 4, 2]


def read_output(options: InputOptions, tables: MatchTables, inputs: Inputs) -> Predicted:
    """The traced reading. Run op by op, it would take longer than a small model does."""
    with on_cpu():
        images = read_images(inputs, options)[0]
        rows, found = read_predictions(inputs, images, options, tables, DYNAMIC)
        fields, shapes = rows.given.fields, options.geometry.outline(rows.given, rows.measures)
        (box, points, corners), far, rbox = map(shapes.get, ("box", "keypoints", "corners")), None, None
        if box is not None:
            far = tf.where(found.finite, fields[packed.COORDINATES[2]], np.float64(0))
        if box is not None and corners is not None:
            rbox = tf.concat([box[:, :2] + box[:, 2:] / 2, box[:, 2:], fields["angle"][:, None]], axis=1)
        labels, image_id = (rows.class_id, rows.label, rows.mislabelled), tf.gather(images.image_id, rows.image)
        return Predicted(
            *labels, image_id, found.area, flat(found.score), rows.given.scale, box, far, points, rbox, corners
        )


class Gatherer:
    """Labels become positions among `settings.class_ids`, and images their rows in the dataset's ground truth."""

    def __init__(self, dataset: "DetectionDataset", settings: Settings, box_format: str, ignore_others: bool) -> None:
        self._dataset, self._settings = dataset, settings
        self._read = SharedFunction(
            read_output,
            (InputOptions.build(settings, box_format, ignore_others),),
            match_tables(settings),
            lambda tables, inputs: (tables.specs(), input_specs(inputs)),
        )
        self.left_out = 0  # of other classes
        self.largest_coordinate = 0.0  # as the model gave it

    def read(self, y_true: Any, y_pred: Any) -> tuple[DetectionColumns, np.ndarray]:
        """One batch's detections, NaN and infinity included, and the labels that are mistakes."""
        inputs, is_packed = self._checked(y_true, y_pred), not isinstance(y_true, dict)
        rows = Predicted._make(None if each is None else each.numpy() for each in self._read(inputs, form_of(inputs)))
        known = rows.label >= 0
        self.left_out += int(np.sum(~known & (rows.class_id >= 0)))
        box = np.zeros([len(known), 4]) if rows.box is None else rows.box
        image = self._dataset.rows_of(rows.image_id, is_packed)
        if rows.corners is not None:
            box = regions.extent(rows.corners)
        columns = DetectionColumns(
            image, rows.label, box, rows.area, None, rows.keypoints, rows.score, corners=rows.corners, rbox=rows.rbox
        )
        columns = dataclasses.replace(take(columns, known), has_boxes=rows.box is not None)
        if rows.far_coordinate is not None:
            self.largest_coordinate = rows.far_coordinate[known].max(initial=self.largest_coordinate)
        if columns.keypoints is not None and not columns.has_boxes:
            columns = dataclasses.replace(columns, box=regions.extent(columns.keypoints))
        if "segmentation" in self._settings.geometry.record_fields:
            bitmaps = as_bitmaps(inputs["y_pred.masks"], self._settings.geometry.mask_threshold)
            columns = self._with_masks(columns, bitmaps, known, np.asarray(rows.scale)[known])
        return columns, rows.class_id[rows.mislabelled]

    def _checked(self, y_true: Any, y_pred: Any) -> Inputs:
        """Of `y_true`, only what describes the images is needed."""
        about_images = {"y_true": y_true}
        if isinstance(y_true, dict):
            about_images = {f"y_true.{key}": y_true[key] for key in ("image_size", "scale", "image_id")}
        try:
            return checked(about_images | entries("y_pred", y_pred, self._settings.geometry), self._settings)
        except ValueError as error:
            raise ValueError(
                f"The model's output is not what the metrics take as `y_pred`. {error}. "
                "`decode` (--decode) can turn it into that."
            ) from None

    def _with_masks(
        self, columns: DetectionColumns, bitmaps: tf.Tensor, known: np.ndarray, scales: np.ndarray
    ) -> DetectionColumns:
        if tuple(bitmaps.shape[2:]) != self._dataset.image_size:
            raise ValueError(
                f"The model's masks must have the size of its images, {self._dataset.image_size}. Received: "
                f"{tuple(bitmaps.shape[2:])}. `decode` (--decode) can resize them, or paste them into their boxes."
            )
        size_of = functools.cache(self._dataset.original_size)
        sizes = np.array([size_of(image) for image in columns.image.tolist()], np.int64).reshape(-1, 2)
        each = zip(np.asarray(bitmaps).reshape(-1, *bitmaps.shape[2:])[known], sizes, scales, strict=True)
        counts = np.array([masks.from_resized(*mask) for mask in each], object)
        measures = masks.measure(counts, sizes)
        if not columns.has_boxes:
            area = np.where(np.isfinite(columns.area), measures[:, 4], np.inf)
            columns = dataclasses.replace(columns, box=measures[:, :4], area=area)
        return dataclasses.replace(columns, masks=counts, mask_measures=measures)
