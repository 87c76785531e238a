"""Reads standardized inputs as the matcher's `Batch`, and lists the checks that their values must pass."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.core import packed
from keras_coco_metrics.core.batch import Batch, Detections, Federation, Objects
from keras_coco_metrics.core.defaults import AREA_RANGES, FREQUENCIES
from keras_coco_metrics.core.fingerprints import fingerprints
from keras_coco_metrics.core.geometries.geometry import Geometry, Measures, TensorRows
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.rules import Rules
from keras_coco_metrics.core.settings import Settings, positive_integer
from keras_coco_metrics.core.shapes import Shapes, flat, pick
from keras_coco_metrics.metrics.faults import Check
from keras_coco_metrics.metrics.inputs import WHOLE_NUMBERS_UP_TO, Inputs, padded_shape, row_entries
from keras_coco_metrics.metrics.keys import LIST_KEYS


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """How to read the inputs."""

    bounding_box_format: str
    geometry: Geometry
    rules: Rules
    ids_are_labels: bool  # the class ids are 0 to K - 1
    ignore_other_classes: bool
    needs_image_size: bool  # the boxes are relative, and some figure depends on pixels
    image_size: tuple[int, int] | None

    @classmethod
    def build(
        cls, settings: Settings, bounding_box_format: str, ignore_other_classes: bool, image_size: Any = None
    ) -> "InputOptions":
        box_ops.check_format(bounding_box_format)
        if (only := settings.geometry.only_box_format) not in (None, bounding_box_format):
            raise ValueError(
                f"For iou_type={settings.geometry.name!r}, `bounding_box_format` must be {only!r}: a box is its "
                f"centre, width, height and angle in radians. Received: {bounding_box_format!r}"
            )
        areas_matter = set(settings.area_ranges.values()) != {AREA_RANGES["all"]}
        return cls(
            bounding_box_format,
            settings.geometry,
            settings.rules,
            settings.class_ids[-1] == len(settings.class_ids) - 1,
            bool(ignore_other_classes),
            box_ops.is_relative(bounding_box_format) and (areas_matter or settings.geometry.overlap_needs_pixels),
            None if image_size is None else _image_size(image_size),
        )


class PerImage(NamedTuple):
    """What holds for each image as a whole. Every tensor is `[images]`."""

    counted: tf.Tensor | None
    size: list[tf.Tensor] | None  # height and width
    scale: tf.Tensor | None
    image_id: tf.Tensor | None


class LabelledRows(NamedTuple):
    """The objects or the detections, a row each."""

    given: TensorRows
    measures: Measures
    image: tf.Tensor  # int32
    class_id: tf.Tensor  # float64, as given; negative for padding
    label: tf.Tensor  # int32: position among the class ids, or -1 for padding and for classes that are left out
    mislabelled: tf.Tensor  # bool


class Reading(NamedTuple):
    batch: Batch
    checks: list[Check]
    images: PerImage
    truth: LabelledRows
    found: LabelledRows


def read_batch(inputs: Inputs, options: InputOptions, tables: MatchTables, shapes: Shapes) -> Reading:
    images, checks = read_images(inputs, options)
    truth = _read_objects(inputs, images, options, tables, shapes)
    found, detections = read_predictions(inputs, images, options, tables, shapes)
    objects, covers, finite = _objects(truth, options)
    checks += [
        Check("true_label", truth.mislabelled, truth.class_id),
        Check("predicted_label", found.mislabelled, found.class_id),
        Check("truth", (truth.label >= 0) & ~finite, truth.class_id),
    ]

    overlap = options.geometry.overlap_in_tensors(truth.measures.shapes, found.measures.shapes, objects.area, covers)
    batch = Batch(objects, detections, overlap, image_id=images.image_id, counted=images.counted)
    if options.rules.federated:
        federation, more_checks = _read_federation(inputs, images, truth, options, tables, shapes)
        batch, checks = batch._replace(federation=federation), checks + more_checks
    if images.image_id is not None:
        values = [*(truth.given.fields[key] for key in sorted(truth.given.fields)), *truth.measures.marks]
        batch = batch._replace(fingerprint=fingerprints(images.image_id, truth.image, truth.class_id >= 0, values))
    if options.geometry.only_boxes:
        largest = _largest_coordinate(truth, truth.label >= 0), _largest_coordinate(found, detections.finite)
        batch = batch._replace(largest_coordinates=largest)
    return Reading(batch, checks, images, truth, found)


def read_images(inputs: Inputs, options: InputOptions) -> tuple[PerImage, list[Check]]:
    size, scale, image_id = (inputs.get(f"y_true.{key}") for key in ("image_size", "scale", "image_id"))
    if "y_true" in inputs and inputs["y_true"].shape[2] > (start := len(packed.ROW_COLUMNS["y_true"])):
        # These columns repeat on each row of an image, though padding rows may hold -1 or 0 instead.
        values = tf.unstack(tf.reduce_max(inputs["y_true"][:, :, start:], axis=1), axis=1)
        columns = dict(zip(packed.IMAGE_COLUMNS, values, strict=False))
        size = tf.stack([columns["height"], columns["width"]], axis=1)
        scale, image_id = columns.get("scale"), columns.get("image_id")
    if size is None and options.image_size is not None:
        size = tf.broadcast_to(options.image_size, [padded_shape(inputs)[0], 2])
    if size is None and options.needs_image_size:
        raise ValueError(
            f"bounding_box_format={options.bounding_box_format!r} needs the image size to tell areas in pixels. Pass "
            "`image_size=(height, width)` to the metric, or give each image's size in `y_true`."
        )

    counted, checks = None, []
    if "sample_weight" in inputs:
        weight = tf.cast(inputs["sample_weight"], tf.float64)
        counted = weight == 1
        checks.append(Check("weight", ~counted & (weight != 0), weight))

    def check(fault: str, good: tf.Tensor, values: tf.Tensor) -> None:
        checks.append(Check(fault, ~good if counted is None else ~good & counted, values))

    sides = None
    if size is not None and box_ops.is_relative(options.bounding_box_format):
        sides = tf.unstack(tf.cast(size, tf.float64), 2, axis=1)
    scale = None if scale is None else tf.cast(scale, tf.float64)
    for value in [*(sides or []), *([] if scale is None else [scale])]:
        check("sizing", (value > 0) & (value < np.inf), value)
    if image_id is not None and image_id.dtype.is_floating:
        exact = float(WHOLE_NUMBERS_UP_TO[image_id.dtype])
        check("image_id", (image_id == tf.round(image_id)) & (tf.abs(image_id) < exact), image_id)
    return PerImage(counted, sides, scale, None if image_id is None else tf.cast(image_id, tf.int64)), checks


def read_predictions(
    inputs: Inputs, images: PerImage, options: InputOptions, tables: MatchTables, shapes: Shapes
) -> tuple[LabelledRows, Detections]:
    """The one place where a model's output becomes detections."""
    given, image = _rows("y_pred", inputs, images, options, shapes)
    measures = options.geometry.measure_detections(given)
    class_id = _without_blanks(given, measures, shapes)
    # A model that has diverged may name no class. That is a false positive all the same, of the first class.
    has_class = class_id < np.inf
    class_id = tf.where(has_class, class_id, tables.class_ids[0])
    rows = LabelledRows(given, measures, image, class_id, *_labels(class_id, options, tables, shapes))
    score = tf.reshape(given.fields["confidence"], padded_shape(inputs))
    return rows, Detections.judged(score, rows.label, measures.area, measures.finite & has_class)


def _read_objects(
    inputs: Inputs, images: PerImage, options: InputOptions, tables: MatchTables, shapes: Shapes
) -> LabelledRows:
    given, image = _rows("y_true", inputs, images, options, shapes)
    measures = options.geometry.measure_objects(given)
    class_id = _without_blanks(given, measures, shapes)
    return LabelledRows(given, measures, image, class_id, *_labels(class_id, options, tables, shapes))


def _read_federation(
    inputs: Inputs, images: PerImage, truth: LabelledRows, options: InputOptions, tables: MatchTables, shapes: Shapes
) -> tuple[Federation, list[Check]]:
    absent, not_exhaustive = (tf.cast(inputs[key], tf.float64) for key in LIST_KEYS)
    ids = tf.concat([absent, not_exhaustive], axis=1)
    width = tf.maximum(tf.shape(ids)[1], 1)
    ids = flat(ids if images.counted is None else tf.where(images.counted[:, None], ids, np.float64(-1)))
    ids, place = shapes.thin(~(ids < 0), ids, tf.range(tf.size(ids)))
    label, mislabelled = _labels(ids, options, tables, shapes)

    frequency = tf.zeros_like(truth.class_id)
    if "y_true.frequency" in inputs:
        frequency = tf.cast(pick(flat(inputs["y_true.frequency"]), truth.given.position), tf.float64)
    unknown = (truth.label >= 0) & ~(tf.minimum(tf.round(frequency), len(FREQUENCIES)) == frequency)
    federation = Federation(place // width, label, place % width >= tf.shape(absent)[1], tf.cast(frequency, tf.int32))
    return federation, [Check("listed_label", mislabelled, ids), Check("frequency", unknown, frequency)]


def _rows(
    argument: str, inputs: Inputs, images: PerImage, options: InputOptions, shapes: Shapes
) -> tuple[TensorRows, tf.Tensor]:
    """One side with a row for each object or detection, and each row's image."""
    names, given = packed.ROW_COLUMNS[argument], row_entries(argument, inputs, options.geometry)
    whole = given.get("packed")
    bulky = {key: given.pop(key) for key in options.geometry.bulky}
    labels = tf.cast(given.pop("labels") if whole is None else whole[:, :, names.index("labels")], tf.float64)
    width = tf.shape(labels)[1]
    if images.counted is not None:
        labels = tf.where(images.counted[:, None], labels, np.float64(-1))
    if f"{argument}.num_detections" in inputs:
        within = tf.range(width) < tf.cast(inputs[f"{argument}.num_detections"], tf.int32)[:, None]
        labels = tf.where(within, labels, np.float64(-1))

    labels, row = flat(labels), tf.range(tf.size(labels))
    columns = [tf.reshape(value, tf.concat([[tf.size(row)], tf.shape(value)[2:]], axis=0)) for value in given.values()]
    if argument == "y_true":  # mostly padding, which need not be converted
        labels, row, *columns = shapes.thin((labels >= 0) | tf.math.is_nan(labels), labels, row, *columns)
    fields, image = dict(zip(given, columns, strict=True)), row // tf.maximum(width, 1)
    if whole is not None:
        fields = dict(zip(names, tf.unstack(fields["packed"], whole.shape[2], axis=1), strict=False))
    elif "boxes" in fields:
        box_columns = options.geometry.box_columns
        fields |= zip(box_columns, tf.unstack(fields.pop("boxes"), len(box_columns), axis=1), strict=True)
    widened = {key: tf.cast(column, tf.float64) for key, column in fields.items()} | {"labels": labels}

    boxes, scale = None, None if images.scale is None else tf.gather(images.scale, image)
    if (first := fields.get(packed.COORDINATES[0])) is not None:
        size = None if images.size is None else [tf.gather(side, image) for side in images.size]
        coordinates = [widened[key] for key in packed.COORDINATES]
        boxes = box_ops.in_original_pixels(coordinates, first.dtype, options.bounding_box_format, size, scale)
    return TensorRows(widened, bulky, row, boxes, scale), image


def _without_blanks(rows: TensorRows, measures: Measures, shapes: Shapes) -> tf.Tensor:
    """The class ids, with -1 for each row that is zero throughout, as `padded_batch` and NMS fill theirs."""
    labels = rows.fields["labels"]

    def blanked() -> tf.Tensor:
        zero = [] if measures.empty is None else [measures.empty]
        for key, value in rows.fields.items():
            is_zero = value <= 0 if key == "area" else value == 0  # a negative area stands for none
            zero.append(is_zero if value.shape.rank == 1 else tf.reduce_all(is_zero, list(range(1, value.shape.rank))))
        return tf.where(functools.reduce(tf.logical_and, zero), np.float64(-1), labels)

    return shapes.if_needed(lambda: tf.reduce_any(labels == 0), blanked, labels)


def _labels(ids: tf.Tensor, options: InputOptions, tables: MatchTables, shapes: Shapes) -> tuple[tf.Tensor, tf.Tensor]:
    """Each class id's position among the known ones, or -1, and whether it is a mistake."""
    last = tf.size(tables.class_ids) - 1
    if options.ids_are_labels:
        label = tf.clip_by_value(tf.cast(ids, tf.int32), 0, last)
        known = tf.cast(label, tf.float64) == ids
    else:
        label = tf.minimum(shapes.search(tables.class_ids, ids), last)
        known = tf.gather(tables.class_ids, label) == ids
    excused = ids == tf.round(ids) if options.ignore_other_classes else known
    return tf.where(known, label, -1), ~(excused | (ids < 0))


def _objects(truth: LabelledRows, options: InputOptions) -> tuple[Objects, tf.Tensor, tf.Tensor]:
    """The objects, and which of them cover, and which are finite."""
    fields, area, finite = truth.given.fields, truth.measures.area, truth.measures.finite
    crowd = tf.zeros_like(finite)
    if "is_crowd" in fields:
        crowd = fields["is_crowd"] > 0
        finite &= tf.math.is_finite(fields["is_crowd"])
    if "area" in fields:
        area = tf.where(fields["area"] < 0, area, fields["area"])
        finite &= tf.math.is_finite(fields["area"])
    roles, unlabelled = options.rules.roles(crowd), options.geometry.unlabelled(truth.given)
    ignored = roles.ignored if unlabelled is None else roles.ignored | unlabelled
    return Objects(truth.image, truth.label, area, ignored, roles.reusable), roles.covers, finite


def _largest_coordinate(rows: LabelledRows, finite: tf.Tensor) -> tf.Tensor:
    """Of the last two, which are the far corner or the sides."""
    largest = tf.maximum(*(rows.given.fields[key] for key in packed.COORDINATES[2:]))
    return tf.reduce_max(tf.where(finite & (rows.label >= 0), largest, np.float64(0)))


def _image_size(given: Any) -> tuple[int, int]:
    if np.array(given, dtype=object).shape != (2,):
        raise ValueError(f"`image_size` must be a pair (height, width). Received: {given!r}")
    return positive_integer("image_size[0]", given[0]), positive_integer("image_size[1]", given[1])
