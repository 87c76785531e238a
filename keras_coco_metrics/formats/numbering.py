"""How results number their classes, and which other numbering fits when that one does not."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth

# The look at the boxes takes so many objects, and for each the first so many detections of its image.
SAMPLED_OBJECTS, _SAMPLED_DETECTIONS = 500, 300
_CLOSE = 0.2  # of an object's side: how far a detection's corners may be from its own
_FEWEST_FOR_AN_ORDER = 20  # objects, before classes that no numbering fits are remarked on


class Numbering(NamedTuple):
    offset: int = 0  # added to each class first
    contiguous: bool = False  # the classes then count the categories from 0, in sorted id order

    @classmethod
    def checked(cls, class_offset: Any, contiguous_classes: Any) -> "Numbering":
        if isinstance(class_offset, bool) or not isinstance(class_offset, int | np.integer):
            raise ValueError(f"`class_offset` must be an integer, such as 1 or -1. Received: {class_offset!r}")
        return cls(int(class_offset), bool(contiguous_classes))

    def labels(self, classes: Sequence[int], category_ids: Sequence[int]) -> np.ndarray:
        """The position of each class among the categories, or -1."""
        known = range(len(category_ids)) if self.contiguous else category_ids
        return ids.positions([number + self.offset for number in classes], known)

    def __str__(self) -> str:
        offset = [option("class_offset", self.offset)] * (self.offset != 0)
        both = offset + [option("contiguous_classes")] * self.contiguous
        return " with ".join(both) or "neither `class_offset` nor `contiguous_classes`"


def option(name: str, value: int | None = None) -> str:
    """As Python and the command spell it."""
    flag = f"--{name.replace('_', '-')}"
    return f"`{name}=True` ({flag})" if value is None else f"`{name}={value}` ({flag} {value})"


def advice_on_unknown(classes: list[int], truth: GroundTruth, current: Numbering) -> str:
    """For results with a class that the `current` numbering finds no category for."""
    fitting = [str(numbering) for numbering, _ in _fitting(classes, truth.category_ids)]
    if not truth.has_own_category_ids:
        advice = (
            f"The labels only name their classes, which count from 1 in the order {ids.listing(truth.category_names)}."
        )
        advice += " Give the model's order as `class_names` (--class-names), if it is another. "
    else:
        advice = "" if current == Numbering() else f"The classes were read with {current}. "
    if len(fitting) > 1:
        return f"{advice}They fit with {', or with '.join(fitting)}. These differ: use the one that the model means."
    return advice + (f"They all fit with {fitting[0]}." if fitting else "Are the results for another dataset?")


def remark_on_classes(
    classes: list[int], category: np.ndarray, found: DetectionColumns, truth: GroundTruth
) -> str | None:
    """If the boxes fit the objects but their classes do not. `category` is each detection's position in `classes`."""
    objects, detections = same_boxes(truth, found)
    true, keys = truth.objects.label[objects], category[detections]
    agreeing = int(np.sum(found.label[detections] == true))
    if len(true) < 2 or 2 * agreeing >= len(true):
        return None
    seen = f"the boxes fit the objects, but the classes do not: {agreeing} agree, of {len(true)} that were compared."
    others = {
        numbering: int(np.sum(labels[keys] == true)) for numbering, labels in _fitting(classes, truth.category_ids)
    }
    best = max(others, key=others.__getitem__, default=None)
    if best is not None and others[best] >= max(2 * agreeing + 1, len(true) / 2):
        return f"{seen} With {best}, {others[best]} would."
    if len(true) >= _FEWEST_FOR_AN_ORDER and len(classes) > 1:
        remedy = "" if truth.has_own_category_ids else " Give the model's order as `class_names` (--class-names)."
        return f"{seen} Do the results list the classes in another order?{remedy}"
    return None


def _fitting(classes: list[int], known: list[int]) -> Iterator[tuple[Numbering, np.ndarray]]:
    """The likely numberings that give every class a category, with those labels. Of two that agree, the simpler."""
    offsets = [0, 1, -1]
    if classes and known and max(classes) - min(classes) == known[-1] - known[0]:
        offsets.append(known[0] - min(classes))
    given = set()
    for numbering in [*map(Numbering, offsets), Numbering(0, True), Numbering(-1, True)]:
        labels = numbering.labels(classes, known)
        if (labels >= 0).all() and labels.tobytes() not in given:
            given.add(labels.tobytes())
            yield numbering, labels


def same_boxes(truth: GroundTruth, found: DetectionColumns) -> tuple[np.ndarray, np.ndarray]:
    """Some objects, and for each the best detection of any class whose box is about the same. This scores nothing."""
    if not len(found.score):
        return np.zeros(0, int), np.zeros(0, int)
    objects = np.arange(0, len(truth.objects.image), len(truth.objects.image) // SAMPLED_OBJECTS + 1)
    order, counts = np.argsort(found.image, kind="stable"), np.bincount(found.image, minlength=len(truth.images.ids))
    image, columns = truth.objects.image[objects], np.arange(min(counts.max(), _SAMPLED_DETECTIONS))
    rivals = order.take((counts.cumsum() - counts)[image, None] + columns, mode="clip")
    box = truth.objects.box[objects, None]
    close = (np.abs(found.box[rivals] - box) < _CLOSE * box[..., [2, 3, 2, 3]]).all(axis=2) & (
        columns < counts[image, None]
    )
    best = np.where(close, found.score[rivals], -np.inf).argmax(axis=1)
    has_one = close.any(axis=1)
    return objects[has_one], rivals[has_one, best[has_one]]
