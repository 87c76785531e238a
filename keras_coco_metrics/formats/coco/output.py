"""Detections as COCO results."""

import functools
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.formats.writing import StrPath, write_whole

SizeOf = Callable[[int], tuple[int, int]]


def write_detections(
    path: StrPath, truth: GroundTruth, detections: DetectionColumns, size_of: SizeOf | None = None
) -> None:
    try:
        results = as_results(truth, detections, size_of)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    write_whole(path, msgspec.json.encode(results))


def as_results(truth: GroundTruth, detections: DetectionColumns, size_of: SizeOf | None = None) -> list[dict[str, Any]]:
    """With the ground truth's own ids, or bare labels if it has no categories, and every digit of each number.

    Masks need the size of the image in each row of the ground truth, which `size_of` gives if that does not.
    """
    finite = np.isfinite(detections.area) & np.isfinite(detections.score)
    if not finite.all():
        image_id = truth.images.ids[detections.image[finite.argmin()]]
        raise ValueError(f"a detection on image {image_id!r} has NaN or infinity, which JSON cannot hold.")
    images, labels = detections.image.tolist(), detections.label.tolist()
    fields: dict[str, list[Any]] = {
        "image_id": [truth.images.ids[image] for image in images],
        "category_id": [truth.category_ids[label] for label in labels] if truth.category_ids else labels,
    }
    if detections.rbox is not None:
        fields["rbox"] = detections.rbox.tolist()
    elif detections.has_boxes:
        fields["bbox"] = detections.box.tolist()
    fields["score"] = detections.score.tolist()
    if detections.masks is not None:
        size = functools.cache(size_of or (lambda image: truth.images.sizes[image].tolist()))
        each = zip(images, detections.masks, strict=True)
        fields["segmentation"] = [{"size": list(size(image)), "counts": counts} for image, counts in each]
    if detections.keypoints is not None:
        fields["keypoints"] = [points.ravel().tolist() for points in detections.keypoints]
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
