"""Narrows ground truth and detections to some images or categories."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import ClassLists, DetectionColumns, GroundTruth, Images, RecordColumns, take

Kind = TypeVar("Kind", bound=RecordColumns | ClassLists)


def select(
    truth: GroundTruth,
    detections: DetectionColumns,
    *,
    image_ids: Iterable[ids.Id] | None = None,
    category_ids: Iterable[ids.Id] | None = None,
    class_agnostic: bool = False,
) -> tuple[GroundTruth, DetectionColumns]:
    """Keeps the given images and categories, or all of them where None is given.

    With `class_agnostic`, the kept categories become one, with id -1 and the name "all". Ties within an image
    then go by category first, in the order of `category_ids`, as with pycocotools' `useCats=0`.
    """
    if image_ids is None and category_ids is None and not class_agnostic:
        return truth, detections
    images = sorted(_chosen(image_ids, truth.images.ids, "image_ids"))
    labels = _chosen(category_ids, truth.category_ids, "category_ids")
    if not class_agnostic:
        labels.sort()
    new_image, new_label = _renumbering(images, len(truth.images.ids)), _renumbering(labels, len(truth.category_ids))

    def narrow(shapes: Kind) -> Kind:
        shapes = replace(shapes, image=new_image[shapes.image], label=new_label[shapes.label])
        shapes = take(shapes, (shapes.image >= 0) & (shapes.label >= 0))
        if class_agnostic:
            shapes = take(shapes, np.argsort(shapes.label, kind="stable"))
            shapes = replace(shapes, label=np.zeros_like(shapes.label))
        return shapes

    narrowed = replace(
        truth,
        images=Images(
            ids=[truth.images.ids[row] for row in images],  # type: ignore[arg-type]
            sizes=truth.images.sizes[images],
            file_names=[truth.images.file_names[row] for row in images],
            urls=[truth.images.urls[row] for row in images],
        ),
        category_ids=[-1] if class_agnostic else [truth.category_ids[label] for label in labels],
        category_names=["all"] if class_agnostic else [truth.category_names[label] for label in labels],
        objects=narrow(truth.objects),
        lists=None if truth.lists is None or class_agnostic else narrow(truth.lists),
        frequencies=None if truth.frequencies is None or class_agnostic else truth.frequencies[labels],
    )
    return narrowed, narrow(detections)


def select_truth(truth: GroundTruth, **chosen: Any) -> GroundTruth:
    """`select`, where there are no detections."""
    none = take(truth.objects, np.arange(0))
    return select(
        truth, DetectionColumns(none.image, none.label, none.box, none.area, None, None, none.area), **chosen
    )[0]


def best_of_each_image(detections: DetectionColumns, count: int) -> DetectionColumns:
    """In their order, which also decides between tied scores."""
    best_first = np.lexsort([-detections.score, detections.image])
    image = detections.image[best_first]
    return take(detections, np.sort(best_first[np.arange(len(image)) - np.searchsorted(image, image) < count]))


def _chosen(wanted: Iterable[ids.Id] | None, known: Sequence[ids.Id], argument: str) -> list[int]:
    """The positions of the wanted ids, each once, in the order given."""
    if wanted is None:
        return list(range(len(known)))
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise ValueError(f"`{argument}` must be a list of ids. Received: {wanted!r}")
    wanted = list(wanted)
    if not wanted:
        raise ValueError(f"`{argument}` is empty. Leave it out to keep everything.")
    found = ids.positions(wanted, known)
    if (found < 0).any():
        unknown = ids.listing(wanted[row] for row in np.flatnonzero(found < 0))
        raise ValueError(f"`{argument}` has ids that the ground truth lacks: {unknown}. It has {ids.listing(known)}.")
    return list(dict.fromkeys(found.tolist()))


def _renumbering(kept: list[int], count: int) -> np.ndarray:
    """The new position of each of `count` old ones, or -1."""
    new = np.full(count, -1, np.int32)
    new[kept] = np.arange(len(kept))
    return new
