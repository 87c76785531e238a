"""Checking the masks of records.

A checked mask is compressed RLE counts or a list of polygons, and has its image's size. Only checked masks
are handed to pycocotools.
"""

import contextlib
from itertools import chain
from numbers import Number
from typing import Any

import msgspec
import numpy as np
from pycocotools import mask as coco_mask

from keras_coco_metrics.formats import masks as mask_ops
from keras_coco_metrics.formats import rle
from keras_coco_metrics.formats.parsing import convert
from keras_coco_metrics.formats.table import Table

MAX_PIXELS = 2**28
MAX_OUTLINE = 10**6  # pixels; the rasteriser's memory grows with a polygon's outline and its position


def is_rle(table: Table) -> np.ndarray:
    return np.zeros(len(table.number), bool) if table.rle_size is None else ~np.isnan(table.rle_size[:, 0])


def present(table: Table) -> np.ndarray:
    """Which records have a segmentation that is not empty."""
    found = is_rle(table)
    if table.segmentation is not None:
        others = ~found & ~_absent(table.segmentation)
        found[others] = [not _is_blank(polygons) for polygons in table.segmentation[others]]
    return found


def require(table: Table, problem: str, notes: list[str] | None) -> None:
    """For scoring masks: each record needs a segmentation. It may be empty, unless all are."""
    empty = ~present(table)
    table.refuse(empty if table.segmentation is None or empty.all() else _absent(table.segmentation), problem)
    table.note(notes, empty, "the mask is empty, so it matches nothing.")


def image_sizes(table: Table, image: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The images' sizes, taken from their first RLE masks where the image records give none."""
    rows, sizes = np.flatnonzero((given == 0).any(axis=1)[image] & is_rle(table)), given.copy()
    if table.rle_size is not None:
        images, first = np.unique(image[rows], return_index=True)
        sizes[images] = table.rle_size[rows[first]].clip(0, MAX_PIXELS)
    return sizes


def checked(table: Table, sizes: np.ndarray) -> np.ndarray:
    """Every record's mask, given its image's size. What compressed counts spell is left to `measure`."""
    assert table.segmentation is not None
    table.refuse((sizes == 0).any(axis=1), "has a mask, but the ground truth gives no width and height for its image.")
    table.refuse(sizes.prod(axis=1) > MAX_PIXELS, f"has a mask of more than the limit of {MAX_PIXELS:,} pixels.")
    masks, encoded = table.segmentation.copy(), is_rle(table)
    if table.rle_size is not None and (misfit := encoded & (table.rle_size != sizes).any(axis=1)).any():
        own, wanted = (size[misfit.argmax()].astype(np.int64).tolist() for size in (table.rle_size, sizes))
        advice = "Masks must have the height and width of the original image."
        table.refuse(misfit, f"has a mask of size {own}, but its image's is {wanted}. {advice}")
    for row in np.flatnonzero(encoded)[np.array([type(counts) is not str for counts in masks[encoded]], bool)]:
        masks[row] = _as_text(masks[row], sizes[row], table, row)
    rows = np.flatnonzero(~encoded).tolist()
    masks[rows] = np.fromiter(_as_polygons(table, rows), object, len(rows))
    _check_polygons(masks, rows, table)
    return masks


def measure(counts: np.ndarray, sizes: np.ndarray, table: Table) -> np.ndarray:
    """Like `masks.measure`, but malformed counts are an error that names the record."""
    try:
        return mask_ops.measure(counts, sizes)
    except ValueError:
        for rows in rle.batches(rle.text_lengths(counts)):
            _blame(counts, sizes, table, rows)
        raise


def _absent(masks: np.ndarray) -> np.ndarray:
    return masks == np.array(None)


def _is_blank(polygons: list[Any]) -> bool:
    return all([isinstance(polygon, list) and not polygon for polygon in polygons])


def _as_polygons(table: Table, rows: list[int]) -> list[list[list[float]]]:
    """Some tools write an only polygon without the list around it."""
    assert table.segmentation is not None
    given = [[mask] if mask and isinstance(mask[0], Number) else mask for mask in table.segmentation[rows]]
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(given, list[list[list[float]]])
    each = zip(given, rows, strict=True)
    return [convert(mask, list[list[float]], *_field(table, row, "segmentation")) for mask, row in each]


def _field(table: Table, row: int, field: str) -> tuple[str, str]:
    """The name and the place that `convert` takes."""
    name, _, place = table.locate(row).rpartition(": ")
    return name, f"{place}.{field}"


def _as_text(counts: Any, size: np.ndarray, table: Table, row: int) -> str:
    if isinstance(counts, bytes):
        return counts.decode("latin-1")
    runs = convert(counts, list[int], *_field(table, row, "segmentation.counts"))
    height, width = size.tolist()
    if sum(runs) != height * width or min(runs) < 0:
        raise table.error(row, f"has RLE counts that are negative or do not add up to its {height} x {width} pixels.")
    return coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)["counts"].decode()


def _check_polygons(masks: np.ndarray, rows: list[int], table: Table) -> None:
    def refuse(faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            raise table.error(owners[faulty.argmax()], f"has a polygon {problem}.")

    owners = [row for row in rows for polygon in masks[row] if polygon]
    polygons = [polygon for row in rows for polygon in masks[row] if polygon]
    if not polygons:
        return
    lengths = np.array([len(polygon) for polygon in polygons])
    refuse(lengths % 2 == 1, "with an odd count of numbers; it must be x1, y1, x2, y2 and so on")
    points = np.fromiter(chain.from_iterable(polygons), np.float64, lengths.sum()).reshape(-1, 2)
    first = (np.cumsum(lengths) - lengths) // 2
    farthest = np.maximum.reduceat(np.abs(points).ravel(), 2 * first)
    refuse(~(farthest <= MAX_OUTLINE), f"with a coordinate that is NaN or beyond the limit of {MAX_OUTLINE:,}")
    edges = np.abs(np.diff(points, axis=0, prepend=0))
    edges[first] = 0
    outline = np.add.reduceat(np.maximum(edges[:, 0], edges[:, 1]), first)
    refuse(outline > MAX_OUTLINE, f"whose outline is longer than the limit of {MAX_OUTLINE:,} pixels")


def _blame(counts: np.ndarray, sizes: np.ndarray, table: Table, rows: slice) -> None:
    """Raises the error of the first malformed mask in a batch, if it has one."""
    with contextlib.suppress(ValueError):
        rle.measure(counts[rows], sizes[rows])
        return
    for row in range(rows.start, rows.stop):
        try:
            rle.measure(counts[row : row + 1], sizes[row : row + 1])
        except ValueError as error:
            raise table.error(row, f"has malformed RLE `counts`: {error}.") from None
