"""Reads standardized inputs as the matcher's `Batch`, and lists the checks that their values must pass."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.core.batch import Batch, Detections, Objects
from keras_coco_metrics.core.boxes import Boxes
from keras_coco_metrics.core.overlap import (
    BoxGeometry,
    Geometry,
    KeypointGeometry,
    MaskGeometry,
    count_pixels,
    shared_pixels,
)
from keras_coco_metrics.core.shapes import Shapes, flat
from keras_coco_metrics.core.tables import MatchTables
from keras_coco_metrics.metrics.faults import Check
from keras_coco_metrics.metrics.inputs import WHOLE_NUMBERS_UP_TO, Inputs

Fields = dict[str, tf.Tensor]

_COORDINATES = ("x1", "y1", "x2", "y2")  # whatever the box format makes of the four
_COLUMNS = {"y_true": (*_COORDINATES, "labels", "is_crowd", "area"), "y_pred": (*_COORDINATES, "labels", "confidence")}
_ROW_FIELDS = ("boxes", "labels", "is_crowd", "area", "num_keypoints", "confidence", "keypoints")


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the inputs."""

    bounding_box_format: str
    iou_type: str
    ids_are_labels: bool  # the class ids are 0 to K - 1
    ignore_other_classes: bool
    sizes_matter: bool  # some figure depends on areas in pixels
    image_size: tuple[int, int] | None
    mask_threshold: float


class Frames(NamedTuple):
    """What holds for each image as a whole. Every tensor is `[images]`."""

    counted: tf.Tensor | None
    size: list[tf.Tensor] | None  # height and width
    scale: tf.Tensor | None
    image_id: tf.Tensor | None


class Side(NamedTuple):
    """The objects or the detections, a row each, in original pixels."""

    fields: Fields  # as given, but flattened and widened to float64
    row: tf.Tensor  # position in the flattened input
    image: tf.Tensor
    label: tf.Tensor
    boxes: Boxes | None
    area: tf.Tensor  # the box's if there is one, else the mask's or the extent of the keypoints
    finite: tf.Tensor
    masks: tf.Tensor | None  # [images, rows, height, width] bool
    pixels: tf.Tensor | None
    keypoints: tf.Tensor | None  # [rows, points, 2]


def read_batch(inputs: Inputs, reading: Reading, tables: MatchTables, shapes: Shapes) -> tuple[Batch, list[Check]]:
    checks: list[Check] = []
    frames = _frames(inputs, reading, checks)
    truth = _side("y_true", inputs, frames, reading, tables, shapes, checks)
    found = _side("y_pred", inputs, frames, reading, tables, shapes, checks)
    objects = _objects(truth, checks)

    score = found.fields["confidence"]
    usable = finite = found.finite & tf.math.is_finite(score)
    if reading.iou_type == "bbox":
        assert found.boxes is not None
        usable &= found.boxes.upright()
    shape = tf.shape(inputs.get("y_pred", inputs.get("y_pred.labels")))[:2]
    area = tf.where(found.finite, found.area, np.float64(np.inf))
    detections = Detections(tf.reshape(score, shape), found.label, area, usable)
    non_finite = tf.math.count_nonzero((found.label >= 0) & ~finite)
    geometry = _geometry(truth, found, objects, reading.iou_type, tables)
    return Batch(objects, detections, geometry, frames.image_id, frames.counted, non_finite), checks


def _frames(inputs: Inputs, reading: Reading, checks: list[Check]) -> Frames:
    size, scale, image_id = (inputs.get(f"y_true.{key}") for key in ("image_size", "scale", "image_id"))
    if "y_true" in inputs and inputs["y_true"].shape[2] > 7:
        # These columns repeat on each row of an image, though padding rows may hold -1 instead.
        extra = tf.reduce_max(inputs["y_true"][:, :, 7:], axis=1)
        size, scale, image_id = extra[:, :2], *[*tf.unstack(extra[:, 2:], axis=1), None, None][:2]
    images = tf.shape(next(iter(inputs.values())))[0]
    if size is None and reading.image_size is not None:
        size = tf.broadcast_to(reading.image_size, [images, 2])
    if size is None and box_ops.is_relative(reading.bounding_box_format) and reading.sizes_matter:
        raise ValueError(
            f"bounding_box_format={reading.bounding_box_format!r} needs the image size to tell areas in pixels. Pass "
            "`image_size=(height, width)` to the metric, or give each image's size in `y_true`."
        )

    counted = None
    if "sample_weight" in inputs:
        weight = tf.cast(inputs["sample_weight"], tf.float64)
        counted = weight == 1
        checks.append(Check("weight", ~counted & (weight != 0), weight))

    def check(fault: str, good: tf.Tensor, values: tf.Tensor) -> None:
        checks.append(Check(fault, ~good if counted is None else ~good & counted, values))

    sides = None
    if size is not None and box_ops.is_relative(reading.bounding_box_format):
        sides = tf.unstack(tf.cast(size, tf.float64), 2, axis=1)
    scale = None if scale is None else tf.cast(scale, tf.float64)
    for value in [*(sides or []), *([] if scale is None else [scale])]:
        check("sizing", (value > 0) & (value < np.inf), value)
    if image_id is not None and image_id.dtype.is_floating:
        exact = float(WHOLE_NUMBERS_UP_TO[image_id.dtype])
        check("image_id", (image_id == tf.round(image_id)) & (tf.abs(image_id) < exact), image_id)
    return Frames(counted, sides, scale, None if image_id is None else tf.cast(image_id, tf.int64))


def _rows(
    argument: str, inputs: Inputs, counted: tf.Tensor | None, shapes: Shapes
) -> tuple[Fields, tf.Tensor, tf.Tensor]:
    """One side's fields with a row for each object or detection, and each row's flat position and image."""
    packed = inputs.get(argument)
    given = {key: inputs[f"{argument}.{key}"] for key in _ROW_FIELDS if f"{argument}.{key}" in inputs}
    labels = given.pop("labels") if packed is None else packed[:, :, 4]
    labels = tf.cast(labels, tf.float64)
    width = tf.shape(labels)[1]
    if counted is not None:
        labels = tf.where(counted[:, None], labels, np.float64(-1))
    if f"{argument}.num_detections" in inputs:
        within = tf.range(width) < tf.cast(inputs[f"{argument}.num_detections"], tf.int32)[:, None]
        labels = tf.where(within, labels, np.float64(-1))

    given = given if packed is None else {"packed": packed}
    labels, row = flat(labels), tf.range(tf.size(labels))
    columns = [tf.reshape(value, tf.concat([[tf.size(row)], tf.shape(value)[2:]], axis=0)) for value in given.values()]
    if argument == "y_true":  # mostly padding, which need not be converted
        labels, row, *columns = shapes.thin(~(labels < 0), labels, row, *columns)
    fields = dict(zip(given, columns, strict=True))
    if packed is not None:
        fields = dict(zip(_COLUMNS[argument], tf.unstack(fields["packed"], packed.shape[2], axis=1), strict=False))
    elif "boxes" in fields:
        fields |= zip(_COORDINATES, tf.unstack(fields.pop("boxes"), 4, axis=1), strict=True)
    fields = {key: tf.cast(column, tf.float64) for key, column in fields.items()}
    return fields | {"labels": labels}, row, row // tf.maximum(width, 1)


def _side(
    argument: str,
    inputs: Inputs,
    frames: Frames,
    reading: Reading,
    tables: MatchTables,
    shapes: Shapes,
    checks: list[Check],
) -> Side:
    fields, row, image = _rows(argument, inputs, frames.counted, shapes)
    label, unknown = _labels(fields["labels"], reading, tables, shapes)
    checks.append(Check("true_label" if argument == "y_true" else "predicted_label", unknown, fields["labels"]))
    scale = None if frames.scale is None else tf.gather(frames.scale, image)
    boxes = masks = pixels = keypoints = None
    areas, finite = [], []

    if _COORDINATES[0] in fields and not (argument == "y_true" and reading.iou_type == "segm"):
        size = None if frames.size is None else [tf.gather(side, image) for side in frames.size]
        boxes = box_ops.to_xywh([fields[key] for key in _COORDINATES], reading.bounding_box_format, size)
        boxes = boxes if scale is None else box_ops.unscale(boxes, scale)
        areas.append(boxes.area())
        finite.append(boxes.finite())
    if reading.iou_type == "segm":
        masks = inputs[f"{argument}.masks"]
        if masks.dtype.is_floating:
            masks = tf.cast(masks, tf.float32) if masks.dtype.size < 4 else masks
            finite.append(tf.gather(flat(tf.reduce_all(tf.math.is_finite(masks), axis=[2, 3])), row))
            masks = masks > reading.mask_threshold
        masks = tf.cast(masks, tf.bool)
        pixels = tf.gather(flat(count_pixels(masks)), row)
        areas.append(pixels if scale is None else pixels / tf.square(scale))
    if reading.iou_type == "keypoints":
        keypoints = fields["keypoints"][:, :, :2]
        keypoints = keypoints if scale is None else keypoints / scale[:, None, None]
        areas.append(tf.reduce_prod(tf.reduce_max(keypoints, axis=1) - tf.reduce_min(keypoints, axis=1), axis=1))
        finite.append(tf.math.is_finite(tf.reduce_sum(keypoints, axis=[1, 2])))
    all_finite = finite[0] if len(finite) == 1 else tf.reduce_all([tf.ones_like(label, tf.bool), *finite], axis=0)
    return Side(fields, row, image, label, boxes, areas[0], all_finite, masks, pixels, keypoints)


def _labels(ids: tf.Tensor, reading: Reading, tables: MatchTables, shapes: Shapes) -> tuple[tf.Tensor, tf.Tensor]:
    """Each class id's position among the known ones, or -1, and whether it is a mistake."""
    last = tf.size(tables.class_ids) - 1
    if reading.ids_are_labels:
        label = tf.clip_by_value(tf.cast(ids, tf.int32), 0, last)
        known = tf.cast(label, tf.float64) == ids
    else:
        label = tf.minimum(shapes.search(tables.class_ids, ids), last)
        known = tf.gather(tables.class_ids, label) == ids
    excused = ids == tf.round(ids) if reading.ignore_other_classes else known
    return tf.where(known, label, -1), ~(excused | (ids < 0))


def _objects(truth: Side, checks: list[Check]) -> Objects:
    area, finite = truth.area, truth.finite
    crowd = tf.zeros_like(finite)
    if "is_crowd" in truth.fields:
        crowd = truth.fields["is_crowd"] > 0
        finite &= tf.math.is_finite(truth.fields["is_crowd"])
    if "area" in truth.fields:
        area = tf.where(truth.fields["area"] < 0, area, truth.fields["area"])
        finite &= tf.math.is_finite(truth.fields["area"])
    checks.append(Check("truth", (truth.label >= 0) & ~finite, truth.fields["labels"]))

    ignored = crowd
    if "num_keypoints" in truth.fields:
        ignored |= truth.fields["num_keypoints"] == 0
    elif truth.keypoints is not None:
        ignored |= ~tf.reduce_any(truth.fields["keypoints"][:, :, 2] > 0, axis=1)
    return Objects(truth.image, truth.label, area, crowd, ignored)


def _geometry(truth: Side, found: Side, objects: Objects, iou_type: str, tables: MatchTables) -> Geometry:
    if iou_type == "segm":
        shared = shared_pixels(truth.masks, found.masks)
        shared = tf.gather(tf.reshape(shared, [tf.reduce_prod(tf.shape(shared)[:2]), tf.shape(shared)[2]]), truth.row)
        return MaskGeometry(shared, truth.pixels, found.pixels, objects.crowd)
    assert truth.boxes is not None
    if iou_type == "keypoints":
        points = tf.concat([truth.keypoints, truth.fields["keypoints"][:, :, 2:]], axis=2)
        return KeypointGeometry(points, found.keypoints, truth.boxes, objects.area, tables.sigmas)
    assert found.boxes is not None
    return BoxGeometry(truth.boxes, found.boxes, objects.crowd)
