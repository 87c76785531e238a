"""Checking the masks of records.

A checked mask is compressed RLE counts or a list of polygons, and has its image's size. Only checked masks
are handed to pycocotools.
"""

import contextlib
from itertools import chain
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from keras_coco_metrics.formats import masks as mask_ops
from keras_coco_metrics.formats import rle
from keras_coco_metrics.formats.coco.parsing import convert
from keras_coco_metrics.formats.coco.records import Rle
from keras_coco_metrics.formats.coco.table import Table

MAX_PIXELS = 2**28
MAX_OUTLINE = 10**6  # pixels; the rasteriser's memory grows with a polygon's outline and its position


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


def measure(counts: np.ndarray, sizes: np.ndarray, table: Table) -> np.ndarray:
    """Like `masks.measure`, but malformed counts are an error that names the record."""
    try:
        return mask_ops.measure(counts, sizes)
    except ValueError:
        for rows in rle.batches(rle.text_lengths(counts)):
            _blame(counts, sizes, table, rows)
        raise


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
    """Raises the error of the first malformed mask in a batch, if it has one."""
    with contextlib.suppress(ValueError):
        rle.count_pixels(counts[rows], sizes[rows])
        return
    for row in range(rows.start, rows.stop):
        try:
            rle.count_pixels(counts[row : row + 1], sizes[row : row + 1])
        except ValueError as error:
            raise table.error(row, f"has malformed RLE `counts`: {error}.") from None
