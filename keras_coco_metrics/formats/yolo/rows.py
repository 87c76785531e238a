"""The lines of YOLO's files: a class, a box, polygon or pose in fractions of the image, and in predictions a score."""

import numpy as np

from keras_coco_metrics.formats.folders import Lines
from keras_coco_metrics.formats.table import Keys, Table

_BOX, _TRIANGLE, _QUADRILATERAL = 4, 6, 8  # numbers
FAR_OUTSIDE = 4  # times the image's side. A box may stick out, but a coordinate beyond this is in pixels


def yolo_table(
    lines: Lines,
    name: str,
    images: Keys,
    sizes: np.ndarray,
    pose: tuple[int, int] | None,
    scored: bool,
    fields: set[str],
) -> Table:
    """`images` and `sizes` have an entry for each of the files. With a `pose`, every line is a box with keypoints."""
    start, count = lines.start, lines.length - 1 - scored  # the numbers of the shape
    _check_counts(lines, count, pose, scored)
    is_oriented = (count == _QUADRILATERAL) & (pose is None)
    if "rbox" in fields:
        lines.refuse(
            ~is_oriented,
            f"has {{}} numbers. An oriented box is a class and four corners{', and last the score' * scored}.",
        )
    classes = lines.numbers[start]
    lines.refuse((classes < 0) | (classes >= 2**31) | (classes % 1 != 0), "must begin with a class: 0, 1, 2 and so on.")
    category_ids, category = np.unique(classes.astype(np.int64), return_inverse=True)
    sides = sizes[lines.file, ::-1].astype(np.float64)  # width, height

    centre, extent = (lines.numbers[start[:, None] + columns] for columns in ([1, 2], [3, 4]))
    corner, is_polygon = centre - extent / 2, (count > _BOX) & (pose is None)
    polygons = _Polygons(lines, is_polygon, count)
    corner[is_polygon], extent[is_polygon] = polygons.corner_and_extent()
    lines.refuse(
        np.maximum(np.abs(corner), extent).max(axis=1, initial=0) > FAR_OUTSIDE,
        "seems to be in pixels. Coordinates must be fractions of the image's width and height.",
    )
    if not scored:
        lines.refuse((extent < 0).any(axis=1), "has a negative width or height.")

    columns = {"box": np.hstack([corner * sides, extent * sides]), "box_length": np.full(len(start), 4)}
    if scored:
        columns["score"] = lines.numbers[start + lines.length - 1]
    # Predicted masks never have just four corners throughout. Labels may, and then serve for plain boxes too.
    if "rbox" in fields or (scored and not fields and len(count) and is_oriented.all()):
        columns["corners"] = lines.numbers[start[:, None] + 1 + np.arange(8)].reshape(-1, 4, 2) * sides[:, None]
        columns["box_length"][:] = 0
    if "segmentation" in fields:
        columns["segmentation"] = polygons.in_pixels(sides)
        columns["box_length"][is_polygon & scored] = 0  # so that a predicted mask is sized by its pixels
    if "keypoints" in fields and pose is not None:
        columns["keypoints"] = _keypoints(lines, pose, sides).reshape(len(start), 3 * pose[0])
        columns["keypoints_length"] = np.full(len(start), 3 * pose[0])
    keys = Keys(category_ids.tolist())
    return Table(
        name, None, images, keys, lines.number, lines.file, category, files=lines.files, file=lines.file, **columns
    )


def _check_counts(lines: Lines, count: np.ndarray, pose: tuple[int, int] | None, scored: bool) -> None:
    if pose is None:
        fits = (count == _BOX) | ((count >= _TRIANGLE) & (count % 2 == 0))
        fits &= not _are_poses(lines, count)
        shape = "a box's centre, width and height, or a polygon's points"
    else:
        fits = count == _BOX + pose[0] * pose[1]
        shape = f"a box's centre, width and height, and {pose[0]} keypoints of {pose[1]} numbers"
    advice = "Is this a prediction, or a pose without `kpt_shape` in the data.yaml?"
    if scored:
        shape, advice = f"{shape}, and last the score", "Ultralytics writes the score only with save_conf=True."
    lines.refuse(~fits, f"has {{}} numbers. It needs a class, then {shape}. {advice}")


def _are_poses(lines: Lines, count: np.ndarray) -> bool:
    """Whether all lines are a box and then points with a visibility of 0, 1 or 2, which no polygon's coordinate has."""
    if not len(count) or (count != count[0]).any() or count[0] <= _BOX or (count[0] - _BOX) % 3:
        return False
    flags = lines.numbers[lines.start[:, None] + np.arange(_BOX + 3, count[0] + 1, 3)]
    return bool(np.isin(flags, [0, 1, 2]).all() and (flags == 2).any())


def _keypoints(lines: Lines, pose: tuple[int, int], sides: np.ndarray) -> np.ndarray:
    """Without a third number, a point is labelled unless it is negative or at the origin."""
    points, numbers = pose
    given = lines.numbers[lines.start[:, None] + 1 + _BOX + np.arange(points * numbers)].reshape(-1, points, numbers)
    places = given[:, :, :2]
    flags = given[:, :, 2] if numbers == 3 else 2.0 * ((places >= 0).all(axis=2) & places.any(axis=2))
    return np.dstack([places * sides[:, None], flags])


class _Polygons:
    """The points of the lines that are polygons."""

    def __init__(self, lines: Lines, is_polygon: np.ndarray, count: np.ndarray) -> None:
        self._is_polygon, self._points = is_polygon, count[is_polygon] // 2
        self._first = np.cumsum(self._points) - self._points
        offsets = np.repeat(lines.start[is_polygon] + 1 - 2 * self._first, 2 * self._points)
        self._places = lines.numbers[offsets + np.arange(len(offsets))].reshape(-1, 2)

    def corner_and_extent(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (edge.reduceat(self._places, self._first) for edge in (np.minimum, np.maximum))
        return low, high - low

    def in_pixels(self, sides: np.ndarray) -> np.ndarray:
        """For every line, as COCO lists them. A box has an empty one."""
        numbers = (self._places * np.repeat(sides[self._is_polygon], self._points, axis=0)).ravel().tolist()
        spans = iter(zip((2 * self._first).tolist(), (2 * (self._first + self._points)).tolist(), strict=True))
        each = ([numbers[slice(*next(spans))]] if is_polygon else [] for is_polygon in self._is_polygon.tolist())
        return np.fromiter(each, object, len(self._is_polygon))
