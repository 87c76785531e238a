"""Finds the ground truth's image and category for each result, by what the files mean."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids, naming
from keras_coco_metrics.formats.columns import GroundTruth
from keras_coco_metrics.formats.image_joining import find_images
from keras_coco_metrics.formats.naming import AMBIGUOUS
from keras_coco_metrics.formats.numbering import Numbering, advice_on_unknown, option
from keras_coco_metrics.formats.table import Table


@dataclass(frozen=True)
class JoinOptions:
    """The arguments of `kcm.evaluate` that bear on the join."""

    ignore_unknown_images: bool = False
    ignore_unknown_categories: bool = False
    numbering: Numbering = Numbering()  # noqa: RUF009 (immutable)


def join(
    table: Table, truth: GroundTruth, options: JoinOptions, notes: list[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each result's row of the images and its label. Either is negative for a result that is to be left out."""
    image = _image_rows(table, truth, options.ignore_unknown_images, notes)
    label = _labels(table, truth, options, image >= 0, notes)
    return image, label


def goes_by_category_names(table: Table, truth: GroundTruth, numbering: Numbering) -> bool:
    """Unless a side has no names, both have the same table, or the user has said how the results are numbered."""
    if None in table.categories.ids:
        return True
    keys, own_table = table.categories, dict(zip(truth.category_ids, truth.category_names, strict=True))
    if keys.declared is None or keys.declared == own_table or numbering != Numbering():
        return False
    # Names that merely repeat the ids may be placeholders, or the classes may really be called by numbers.
    are_numbers = any(all(name == str(id_) for id_, name in side.items()) for side in (keys.declared, own_table))
    return not are_numbers or set(keys.names or []) <= set(truth.category_names)


def _image_rows(table: Table, truth: GroundTruth, ignore_unknown: bool, notes: list[str] | None) -> np.ndarray:
    found, names = find_images(table, truth, notes)
    noun, spelled, listed = "ids", table.images.ids, list[Any](truth.images.ids)
    if names is not None:
        noun, spelled, listed = "names", names, list(truth.images.file_names)
    rows, unknown = found[table.image], ids.listing(compress(spelled, found < 0))
    if not ignore_unknown or (rows < 0).all():
        cause = "Are the results for another split?"
        if names is None:
            cause += " If the ids are stems of file names, give each result a `file_name`."
        problem = _misfit(f"image {noun}", unknown, listed, cause, "ignore_unknown_images", (rows >= 0).any())
        table.refuse(rows < 0, problem)
    table.note(notes, rows < 0, f"left out because the ground truth lacks the image ({noun} {unknown}).")
    return rows


def _labels(
    table: Table, truth: GroundTruth, options: JoinOptions, in_play: np.ndarray, notes: list[str] | None
) -> np.ndarray:
    keys, numbering = table.categories, options.numbering
    if goes_by_category_names(table, truth, numbering):
        found, noun, listed = _labels_by_name(table, truth, numbering), "names", list[Any](truth.category_names)
        spelled = [name or category_id for name, category_id in zip(keys.names or [], keys.ids, strict=True)]
        cause = "Are the results for another dataset?"
    else:
        found, noun, listed = numbering.labels(keys.ids, truth.category_ids), "ids", truth.category_ids
        spelled, cause = keys.ids, advice_on_unknown(keys.ids, truth, numbering)

    labels, unknown = found[table.category], ids.listing(sorted(compress(spelled, found < 0), key=_numbers_first))
    some_stay = (in_play & (labels >= 0)).any()
    if not (options.ignore_unknown_categories and some_stay):
        table.refuse(
            labels < 0, _misfit(f"category {noun}", unknown, listed, cause, "ignore_unknown_categories", some_stay)
        )
    table.note(notes, labels < 0, f"left out because the ground truth lacks the category ({noun} {unknown}).")
    return labels


def _labels_by_name(table: Table, truth: GroundTruth, numbering: Numbering) -> np.ndarray:
    keys, with_objects = table.categories, set(np.unique(truth.objects.label).tolist())
    if numbering != Numbering():
        raise ValueError(f"{table.name}: names its classes instead of numbering them, so leave out {numbering}.")
    labels, finder = ids.positions(keys.ids, truth.category_ids), naming.CategoryFinder(truth.category_names)
    for key, name in enumerate(keys.names or []):
        # Roboflow lists a category without objects first, which may be called as a real one is.
        candidates = [] if name is None else finder.candidates(name)
        candidates = [label for label in candidates if label in with_objects] or candidates
        labels[key] = labels[key] if labels[key] in candidates else naming.only(candidates)
        if labels[key] == AMBIGUOUS:
            alike = ids.listing(truth.category_ids[label] for label in candidates)
            table.refuse(table.category == key, f"is a {name!r}, and so are the ground truth's categories {alike}.")
    return labels


def _numbers_first(value: int | str) -> tuple[bool, int | str]:
    return isinstance(value, str), value


def _misfit(what: str, unknown: str, known: list[Any], cause: str, ignoring: str, some_stay: Any) -> str:
    remedy = f"To leave such results out, use {option(ignoring)}." if some_stay else "No result would be left to score."
    return (
        f"does not fit the ground truth. Unknown {what}: {unknown}. The ground truth has {ids.listing(known)}. "
        f"{cause} {remedy}"
    )
