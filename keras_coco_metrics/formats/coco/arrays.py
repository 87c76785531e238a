"""Box results as an N x 7 array, in the layout of pycocotools' `loadNumpyAnnotations`."""

from typing import Any

import numpy as np

from keras_coco_metrics.formats.table import Keys, Table

_COLUMNS = ("image id", "x", "y", "width", "height", "score", "category id")
_IMAGE, _BOX, _SCORE, _CATEGORY = 0, slice(1, 5), 5, 6
_LAYOUT = f"a row for each detection: {', '.join(_COLUMNS)}"


def is_array(source: Any) -> bool:
    return hasattr(source, "__array__") and not isinstance(source, str)


def array_table(source: Any, name: str, place: str) -> Table:
    """Copies the array's columns into a table."""
    rows = np.asarray(source)
    if rows.shape == (0,):  # what `np.array` makes of a list without rows
        rows = np.empty((0, len(_COLUMNS)))
    if rows.ndim != 2 or rows.shape[1] != len(_COLUMNS):
        raise ValueError(f"{name}: an array must have the shape (N, 7), with {_LAYOUT}. Received: shape {rows.shape}")
    if rows.dtype.kind not in "iuf":
        raise ValueError(f"{name}: an array must hold NumPy's floats or integers. Received: dtype {rows.dtype}")
    finite = np.isfinite(rows)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        raise ValueError(f"{name}: {place}[{row}] has NaN or infinity as its {_COLUMNS[column]}.")

    image_ids, image = _ids(rows, _IMAGE, name, place)
    category_ids, category = _ids(rows, _CATEGORY, name, place)
    return Table(
        name=name,
        place=place,
        images=Keys(image_ids),
        categories=Keys(category_ids),
        number=np.arange(len(rows)),
        image=image,
        category=category,
        box=rows[:, _BOX].astype(np.float64),
        box_length=np.full(len(rows), 4, np.int32),
        score=rows[:, _SCORE].astype(np.float64),
        area=_float32_areas(rows[:, _BOX]) if rows.dtype == np.float32 else None,
    )


def _ids(rows: np.ndarray, column: int, name: str, place: str) -> tuple[list[int], np.ndarray]:
    """The distinct ids of a column, and each row's position among them."""
    values = rows[:, column]

    def refuse(faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = faulty.argmax()
            raise ValueError(f"{name}: {place}[{row}] has the {_COLUMNS[column]} {values[row]}, {problem}.")

    if rows.dtype.kind == "f":
        refuse(values != np.floor(values), f"which is not a whole number. The array must have {_LAYOUT}")
        limit = 2 ** (np.finfo(rows.dtype).nmant + 1)
        remedy = "Build the array as float64 from the start" if rows.itemsize < 8 else "Pass a list of results"
        refuse(np.abs(values) >= limit, f"but {rows.dtype} holds ids exactly only below {limit:,}. {remedy}")
    distinct, positions = np.unique(values, return_inverse=True)
    return [int(value) for value in distinct.tolist()], positions.astype(np.int32)


def _float32_areas(box: np.ndarray) -> np.ndarray:
    """pycocotools multiplies the sides in the array's type, and the rounding can put an area on a range's bound."""
    with np.errstate(over="ignore"):
        area = (box[:, 2] * box[:, 3]).astype(np.float64)
    return np.where(np.isfinite(area), area, np.nan)
