"""Checking, rasterising and measuring the masks of records.

A checked mask is compressed RLE counts or a list of polygons, and has its image's size. Only checked masks
are handed to pycocotools.
"""

from itertools import chain
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from keras_coco_metrics.data import rle
from keras_coco_metrics.data.parsing import convert
from keras_coco_metrics.data.records import Rle
from keras_coco_metrics.data.table import Table

MAX_PIXELS = 2**28
MAX_OUTLINE = 10**6  # pixels; the rasteriser's memory grows with a polygon's outline and its position

Mask = str | list[list[float]]


def present(table: Table) -> np.ndarray:
    """Which records have a segmentation that is not empty."""
    if table.segmentation is None:
        return np.zeros(len(table.number), bool)
    found = [s.counts is not None if type(s) is Rle else bool(s) and not _is_blank(s) for s in table.segmentation]
    return np.array(found, bool)


def image_sizes(table: Table, image: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The images' sizes, taken from their RLE masks where the image records give none."""
    assert table.segmentation is not None
    sizes = given.copy()
    for row in np.flatnonzero((given[image] == 0).any(axis=1))[::-1]:
        if isinstance(segmentation := table.segmentation[row], Rle):
            sizes[image[row]] = [min(max(side, 0), MAX_PIXELS) for side in segmentation.size]
    return sizes


def checked(table: Table, sizes: np.ndarray) -> np.ndarray:
    """Every record's mask, given its image's size. What compressed counts spell is left to `measure`."""
    assert table.segmentation is not None
    table.refuse((sizes == 0).any(axis=1), "has a mask, but the ground truth gives no width and height for its image.")
    table.refuse(sizes.prod(axis=1) > MAX_PIXELS, f"has a mask of more than the limit of {MAX_PIXELS:,} pixels.")
    masks = np.empty(len(sizes), object)
    polygon_rows = []
    for row, (segmentation, height, width) in enumerate(zip(table.segmentation, *sizes.T.tolist(), strict=True)):
        if not isinstance(segmentation, Rle):
            masks[row] = convert(segmentation, list[list[float]], table.name, f"{table.locate(row)}.segmentation")
            polygon_rows.append(row)
        elif segmentation.size != (height, width):
            raise table.error(
                row,
                f"has a mask of size {list(segmentation.size)}, but its image's is {[height, width]}. "
                "Masks must have the height and width of the original image.",
            )
        elif isinstance(segmentation.counts, str):
            masks[row] = segmentation.counts
        else:
            masks[row] = _as_text(segmentation, table, row)
    _check_polygons(masks, polygon_rows, table)
    return masks


def measure(counts: np.ndarray, sizes: np.ndarray, table: Table | None = None) -> np.ndarray:
    """[masks, 5]: the box and the pixel count of each RLE mask.

    Malformed counts are an error, which names the record if the masks' `table` is given.
    """
    measures = np.empty((len(counts), 5))
    for rows in rle.batches(rle.text_lengths(counts)):
        try:
            measures[rows, 4] = rle.count_pixels(counts[rows], sizes[rows])
        except ValueError:
            if table is not None:
                _blame(counts, sizes, table, rows)
            raise
        masks = zip(counts[rows], *sizes[rows].T.tolist(), strict=True)
        measures[rows, :4] = coco_mask.toBbox([{"size": (h, w), "counts": text} for text, h, w in masks])
    return measures


def rasterise(masks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Checked masks, all as compressed RLE counts."""
    counts = masks.copy()
    for row in np.flatnonzero([not isinstance(mask, str) for mask in masks]):
        counts[row] = to_counts(masks[row], *sizes[row].tolist())
    return counts


def to_counts(mask: Mask, height: int, width: int) -> str:
    """One checked mask as compressed RLE counts."""
    if isinstance(mask, str):
        return mask
    # Points and lines cover nothing, and pycocotools would take a line's four numbers for a box.
    polygons = [polygon for polygon in mask if len(polygon) >= 6] or [[0.0] * 6]
    parts = coco_mask.frPyObjects(polygons, height, width)
    return (parts[0] if len(parts) == 1 else coco_mask.merge(parts))["counts"].decode()


def _is_blank(polygons: list[Any]) -> bool:
    return all(isinstance(polygon, list) and not polygon for polygon in polygons)


def _as_text(segmentation: Rle, table: Table, row: int) -> str:
    if isinstance(segmentation.counts, bytes):
        return segmentation.counts.decode("latin-1")
    runs = convert(segmentation.counts, list[int], table.name, f"{table.locate(row)}.segmentation.counts")
    height, width = segmentation.size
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
    """Raises the error of the first malformed mask in a batch that has one."""
    for row in range(rows.start, rows.stop):
        try:
            rle.count_pixels(counts[row : row + 1], sizes[row : row + 1])
        except ValueError as error:
            raise table.error(row, f"has malformed RLE `counts`: {error}.") from None
