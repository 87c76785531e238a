"""Finds the ground truth's image for each one that results refer to: by its id, or by its name."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import DetectionColumns, GroundTruth
from keras_coco_metrics.formats.naming import AMBIGUOUS, CONTESTED, UNKNOWN, ImageFinder
from keras_coco_metrics.formats.numbering import SAMPLED_OBJECTS, same_boxes
from keras_coco_metrics.formats.table import Table


def find_images(table: Table, truth: GroundTruth, notes: list[str] | None) -> tuple[np.ndarray, list[Any] | None]:
    """A row of the images, or `UNKNOWN`, for each of `table.images`. And their names, if those decided."""
    keys, known = table.images, truth.images
    by_id = ids.positions(keys.ids, known.ids)
    if not any(known.file_names) or (keys.names is None and (by_id >= 0).all()):
        return by_id, None
    given = [name or image_id for name, image_id in zip(keys.names or keys.ids, keys.ids, strict=True)]
    by_name = _by_name(given, by_id, table, truth)
    if keys.names is None:
        # Ids are read as names only where that adds to what they say as ids.
        if ((by_id >= 0) & (by_name != by_id)).any() or (by_name == by_id).all():
            return by_id, None
    elif not keys.declared and (by_name == UNKNOWN).all() and (by_id >= 0).any():
        remark = "no `file_name` is one of the ground truth's, so the results are joined by `image_id`."
        table.note(notes, np.ones(len(table.image), bool), remark)
        return by_id, None
    _check_reconciled(table, truth, by_name, given)
    return by_name, given


def remark_on_images(table: Table, found: DetectionColumns, truth: GroundTruth) -> str | None:
    """If results that were joined by id fit their objects only when the ids are read as file names."""
    fitting = len(same_boxes(truth, found)[0])
    if table.images.names is not None or 4 * fitting > min(len(truth.objects.image), SAMPLED_OBJECTS):
        return None
    image = ImageFinder(truth.images).rows(table.images.ids)[table.image]
    if (image < 0).any() or (by_name := len(same_boxes(truth, replace(found, image=image))[0])) < 2 * fitting + 2:
        return None
    return (
        f"each `image_id` is taken for an id, but is also the stem of a file name. The boxes fit {fitting} of the "
        f"objects that were compared, and as stems they would fit {by_name}. To join by name, give each a `file_name`."
    )


def _by_name(given: list[Any], by_id: np.ndarray, table: Table, truth: GroundTruth) -> np.ndarray:
    """Where either side has no name, the id stands in, unless other names show that the ids are not the same."""
    keys, known = table.images, [*truth.images.file_names, None]
    own_names = [known[row] for row in by_id]
    if own_names == given:
        return by_id
    # A file's own table may show that a name is another image's, though that one has no results.
    used = set(given)
    rivals = [name for name in (keys.declared or {}).values() if name not in used]
    rows = ImageFinder(truth.images).rows([*given, *rivals], by_id)[: len(given)]
    if keys.names is None:
        return rows
    each = zip(keys.names, own_names, rows, strict=True)
    nameless = np.array([not name or (own == "" and row < 0) for name, own, row in each], bool)
    ids_hold = ((rows == by_id) | nameless).all()
    return np.where(nameless, by_id if ids_hold else UNKNOWN, rows)


def _check_reconciled(table: Table, truth: GroundTruth, found: np.ndarray, given: list[Any]) -> None:
    def refuse(key: int, problem: str) -> None:
        table.refuse(table.image == key, f"names the image {given[key]!r}, {problem}.")

    for key in np.flatnonzero((found == AMBIGUOUS) | (found == CONTESTED)).tolist():
        alike = ids.listing(truth.images.file_names[row] for row in ImageFinder(truth.images).candidates(given[key]))
        if found[key] == CONTESTED:
            refuse(key, f"but the ground truth's {alike} fits another name in the results just as well")
        refuse(key, f"which could be any of the ground truth's {alike}. Give the folder and the extension too")
    if table.images.sizes is not None:
        own, true = np.reshape(table.images.sizes, (-1, 2)), truth.images.sizes[found.clip(0)]
        differs = (found >= 0) & own.all(axis=1) & true.all(axis=1) & (own != true).any(axis=1)
        for key in np.flatnonzero(differs).tolist():
            sizes = [f"{width:g} x {height:g}" for height, width in (own[key], true[key])]
            refuse(key, f"as {sizes[0]} pixels, but in the ground truth it is {sizes[1]}")
