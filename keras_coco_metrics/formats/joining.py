"""Finds the ground truth's image and category for each result, by what the files mean."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids, naming
from keras_coco_metrics.formats.columns import GroundTruth
from keras_coco_metrics.formats.naming import AMBIGUOUS, UNKNOWN, ImageFinder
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
    is_named = truth.category_names != list(map(str, truth.category_ids))
    own_table = dict(zip(truth.category_ids, truth.category_names, strict=True))
    return is_named and table.categories.declared not in (None, own_table) and numbering == Numbering()


def _image_rows(table: Table, truth: GroundTruth, ignore_unknown: bool, notes: list[str] | None) -> np.ndarray:
    keys, known = table.images, truth.images
    found, noun, spelled, listed = ids.positions(keys.ids, known.ids), "ids", keys.ids, list[Any](known.ids)
    if any(known.file_names) and (keys.names is not None or (found < 0).any()):
        given = [name or image_id for name, image_id in zip(keys.names or keys.ids, keys.ids, strict=True)]
        named = _images_by_name(given, found, table, truth)
        if keys.declared or _fit_better(named, found, has_names=keys.names is not None):
            found, noun, spelled, listed = named, "names", given, list(known.file_names)
            _check_reconciled(table, truth, found, given)

    rows, unknown = found[table.image], ids.listing(compress(spelled, found < 0))
    if not ignore_unknown or (rows < 0).all():
        cause = "Are the results for another split?"
        problem = _misfit(f"image {noun}", unknown, listed, cause, "ignore_unknown_images", (rows >= 0).any())
        table.refuse(rows < 0, problem)
    table.note(notes, rows < 0, f"left out because the ground truth lacks the image ({noun} {unknown}).")
    return rows


def _images_by_name(given: list[Any], by_id: np.ndarray, table: Table, truth: GroundTruth) -> np.ndarray:
    """The id decides among images of one name. It stands in for a missing name where all others agree with theirs."""
    finder, rows = ImageFinder(truth.images), by_id.copy()
    is_named = np.array([table.images.names is None or bool(table.images.names[key]) for key in range(len(given))])
    for key in np.flatnonzero(is_named):
        candidates = finder.candidates(given[key])
        rows[key] = by_id[key] if by_id[key] in candidates else naming.only(candidates)
    return rows if (rows == by_id).all() else np.where(is_named, rows, UNKNOWN)


def _fit_better(named: np.ndarray, by_id: np.ndarray, has_names: bool) -> bool:
    """File names that fit at all go before ids. Ids are read as names only if more of them fit that way."""
    fitting = np.count_nonzero(named != UNKNOWN)
    return bool(fitting > 0 or (by_id < 0).all() if has_names else fitting > np.count_nonzero(by_id >= 0))


def _check_reconciled(table: Table, truth: GroundTruth, found: np.ndarray, given: list[Any]) -> None:
    def refuse(key: int, problem: str) -> None:
        table.refuse(table.image == key, f"names the image {given[key]!r}, {problem}.")

    first: dict[int, int] = {}
    for key, row in enumerate(found.tolist()):
        if row == AMBIGUOUS:
            alike = ids.listing(
                truth.images.file_names[row] for row in ImageFinder(truth.images).candidates(given[key])
            )
            refuse(key, f"which could be any of the ground truth's {alike}. Give the folder and the extension too")
        if row < 0:
            continue
        other = given[first.setdefault(row, key)]
        if isinstance(other, str) and isinstance(given[key], str) and naming.differ(other, given[key]):
            refuse(key, f"and other results {other!r}, but the ground truth has only {truth.images.file_names[row]!r}")
        own, true = table.images.sizes and table.images.sizes[key], truth.images.sizes[row].tolist()
        if own and all(own) and all(true) and list(own) != true:
            refuse(key, f"as {own[1]:g} x {own[0]:g} pixels, but in the ground truth it is {true[1]} x {true[0]}")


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
    labels = ids.positions(keys.ids, truth.category_ids)
    for key, name in enumerate(keys.names or []):
        # Roboflow lists a category without objects first, which may be called as a real one is.
        candidates = [] if name is None else naming.categories_named(name, truth.category_names)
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
