"""Boils a batch of a metric's inputs down to a survey, and to columns like those that a reader gives."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.geometries.bitmaps import as_bitmaps
from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.shapes import DYNAMIC, flat, pick
from keras_coco_metrics.core.survey import NearPairs, SurveyedObjects, survey
from keras_coco_metrics.evaluation.evidence import as_arrays
from keras_coco_metrics.evaluation.warming import warmed
from keras_coco_metrics.formats import masks, regions
from keras_coco_metrics.formats.columns import DetectionColumns, ObjectColumns
from keras_coco_metrics.metrics.inputs import Inputs, input_specs, labels_of
from keras_coco_metrics.metrics.reading import InputOptions, LabelledRows, read_batch

MASK_SIDE = 256  # at the most, for drawing


class Digest(NamedTuple):
    """Of the images that the metric has counted, which are numbered from 0. The detections are those that it logged."""

    objects: ObjectColumns
    surveyed: SurveyedObjects
    detections: DetectionColumns
    pairs: NearPairs
    mask_grids: np.ndarray  # as in `Originals`
    scales: np.ndarray

    def mask_bytes(self) -> int:
        return sum(sum(map(len, side.masks)) for side in (self.objects, self.detections) if side.masks is not None)

    def bytes(self) -> int:
        columns = [*vars(self.objects).values(), *vars(self.detections).values(), *self.surveyed, *self.pairs]
        return self.mask_bytes() + sum(getattr(column, "nbytes", 0) for column in columns)


def digest(inputs: Inputs, options: InputOptions, tables: MatchTables, seen: set[int], with_masks: bool) -> Digest:
    """Leaves out the images whose fingerprints have been `seen`, as the metric does, and adds the others to those."""
    found, images, *sides = as_arrays(warmed(_read, (options,), tables, inputs, input_specs))
    counted = images["counted"].copy()
    for row in np.flatnonzero(counted) if "fingerprint" in images else ():
        counted[row] = images["fingerprint"][row] not in seen
        seen.add(images["fingerprint"][row])

    kept = [counted[side["image"]] & (side["label"] >= 0) for side in sides]
    new_object, new_detection, new_image = (np.cumsum(flags, dtype=np.int32) - 1 for flags in (*kept, counted))
    near = NearPairs(*(column[kept[0][found.pairs.object]] for column in found.pairs))
    truth, guessed = (
        {key: value[flags] for key, value in side.items()} for side, flags in zip(sides, kept, strict=True)
    )
    grid = 0, 0, 1
    for argument, side in (("y_true", truth), ("y_pred", guessed)):
        if f"{argument}.masks" in inputs:
            grid = _add_masks(side, inputs[f"{argument}.masks"], options, images["scale"], with_masks)
        side["image"], side["id"] = (
            new_image[side["image"]],
            side.pop("position") % labels_of(argument, inputs).shape[1],
        )
        side["box"] = _boxes(side)
    absent: dict[str, Any] = {"masks": None, "keypoints": None}
    return Digest(
        ObjectColumns(**absent | truth),
        SurveyedObjects(*(column[kept[0]] for column in found.objects)),
        DetectionColumns(**absent | guessed),
        NearPairs(new_object[near.object], new_detection[near.detection], near.overlap),
        np.column_stack(np.broadcast_arrays(*grid[:2], grid[2] / images["scale"][counted])),
        images["scale"][counted],
    )


def _read(options: InputOptions, tables: MatchTables, inputs: Inputs) -> tuple[Any, ...]:
    """The survey, and columns of the images, the objects and the logged detections."""
    batch, _, images, truth, guessed = read_batch(inputs, options, tables, DYNAMIC)
    found, geometry = survey(options.rules, tables, batch), options.geometry

    def columns(rows: LabelledRows, **more: tf.Tensor) -> dict[str, tf.Tensor]:
        common = {"image": rows.image, "label": rows.label, "position": rows.given.position}
        return common | more | geometry.outline(rows.given, rows.measures)

    crowd = truth.given.fields.get("is_crowd", tf.zeros_like(batch.objects.area)) > 0
    objects = columns(truth, area=batch.objects.area, crowd=crowd, unlabelled=batch.objects.ignored & ~crowd)
    detections = columns(guessed, area=batch.detections.area, score=flat(batch.detections.score))
    ones = tf.ones(tf.shape(batch.detections.score)[:1], tf.float64)
    given = {"counted": images.counted, "scale": images.scale, "fingerprint": batch.fingerprint}
    per_image = {"counted": ones > 0, "scale": ones} | {key: value for key, value in given.items() if value is not None}
    return found, per_image, objects, {key: pick(value, found.source) for key, value in detections.items()}


def _add_masks(
    side: dict[str, np.ndarray], given: tf.Tensor, options: InputOptions, scale: np.ndarray, with_masks: bool
) -> tuple[int, int, int]:
    """Adds every nth pixel of each mask, and a box where there is none. Gives the height and width of those, and n."""
    height, width = given.shape[2:]
    step = max(height, width, 1) // (MASK_SIDE + 1) + 1
    pixels = np.asarray(given).reshape(given.shape[0] * given.shape[1], height, width)
    coarse = np.asarray(
        as_bitmaps(
            tf.constant(pixels[side["position"], step // 2 :: step, step // 2 :: step]), options.geometry.mask_threshold
        )
    )
    counts = masks.from_bitmaps(coarse)
    if "box" not in side:
        boxes = masks.measure(counts, np.tile(coarse.shape[1:], (len(counts), 1)))[:, :4]
        side["box"] = boxes * step / scale[side["image"], None]
    side["masks"] = counts if with_masks else np.full(len(counts), "", object)
    return coarse.shape[1], coarse.shape[2], step


def _boxes(side: dict[str, np.ndarray]) -> np.ndarray:
    if "corners" in side:
        return regions.extent(side["corners"])
    if "box" in side:
        return side["box"]
    return regions.extent(side["keypoints"]) if "keypoints" in side else np.zeros((len(side["label"]), 4))
