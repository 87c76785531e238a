"""pycocotools' `COCO` objects as input. Only their `dataset` is read, and nothing in it is changed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from keras_coco_metrics.formats.parsing import JsonInput
from keras_coco_metrics.formats.table import Table


def is_coco_object(source: Any) -> bool:
    """Goes by what it offers, so that the `COCO` classes of pycocotools' forks pass too."""
    return hasattr(source, "getAnnIds") and isinstance(getattr(source, "dataset", None), Mapping)


def records_of(dataset: Mapping[str, Any]) -> Sequence[Any]:
    """A bare `COCO()`, the usual stand-in for no detections, has none."""
    return dataset.get("annotations") or []


def records_within(
    records: Sequence[Any], image_ids: Collection[Any], category_ids: Collection[Any]
) -> tuple[list[Any], list[int]]:
    """The records of these images and categories, and their positions. Ids must be equal, as in pycocotools.

    A record without one of the ids stays, for the reader to refuse.
    """
    images, categories = {None, *image_ids}, {None, *category_ids}
    numbers = [
        number
        for number, record in enumerate(records)
        if record.get("category_id") in categories and record.get("image_id") in images
    ]
    return [records[number] for number in numbers], numbers


def stated_areas(source: JsonInput) -> np.ndarray:
    """Each result's `area`, or NaN. `loadRes` has added the shapes that were missing, so only this tells its size."""
    try:
        return np.fromiter((record.get("area") for record in source.data), np.float64, len(source.data))
    except (TypeError, ValueError):
        raise ValueError(f"{source.name}: each result's `area` must be a number.") from None


def check_real_masks(table: Table) -> None:
    """Refuses results whose masks are all the rectangles that `loadRes` draws for boxes."""
    assert table.segmentation is not None
    if len(table.box) and all(map(_outlines, table.segmentation, table.box)):
        raise table.error(
            0,
            "has no mask but the rectangle that `loadRes` makes of a box, nor has any other result. "
            'Score box results with the IoU type "bbox".',
        )


def _outlines(segmentation: Any, box: np.ndarray) -> bool:
    if not isinstance(segmentation, list) or len(segmentation) != 1 or not isinstance(segmentation[0], list):
        return False
    x, y, width, height = box.tolist()
    # `loadRes` adds in the type of the box's numbers, which may be float32.
    return any(
        segmentation[0] == [x, y, x, bottom, right, bottom, right, y]
        for right, bottom in (np.add([x, y], [width, height], dtype=kind).tolist() for kind in (np.float64, np.float32))
    )
