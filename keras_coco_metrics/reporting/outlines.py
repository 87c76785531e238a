"""The shapes of objects and detections as SVG paths."""

import contourpy
import numpy as np

from keras_coco_metrics.formats import masks, rle
from keras_coco_metrics.formats.columns import RecordColumns

MASK_SAMPLES = 100  # along the longer side of a mask's box, at the most
MOST_CORNERS = 2_000  # a mask that is more ragged than this is drawn as its box

# The limbs between COCO's 17 keypoints, for ground truth that declares none.
_FACE, _TRUNK = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 5), (4, 6)], [(5, 6), (5, 11), (6, 12), (11, 12)]
HUMAN_LIMBS = [*_FACE, *_TRUNK, *((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14))]


def mask_paths(columns: RecordColumns, height: int, width: int) -> list[str]:
    """In the masks' own pixels. Empty for a mask that has none, or was not kept."""
    assert columns.masks is not None
    paths, kept = [""] * len(columns.masks), np.flatnonzero([mask != "" and height > 0 for mask in columns.masks])
    sizes = np.tile([height, width], (len(kept), 1))
    counts = masks.rasterise(columns.masks[kept], sizes)
    for row, mask, box in zip(kept, counts, masks.measure(counts, sizes).astype(int).tolist(), strict=True):
        paths[row] = _traced(np.cumsum(rle.expand([mask]).lengths()), height, *box[:4])
    return paths


def _traced(run_ends: np.ndarray, image_height: int, left: int, top: int, width: int, height: int) -> str:
    """The borders of a grid of samples, holes included."""
    step = max(width, height) // (MASK_SAMPLES + 1) + 1
    across, down = np.arange(left + step // 2, left + width, step), np.arange(top + step // 2, top + height, step)
    inside = run_ends.searchsorted(across[:, None] * image_height + down, "right") % 2
    loops = contourpy.contour_generator(z=np.pad(inside.T, 1), line_type="Separate").lines(0.5)
    path, corners = [], 0
    for loop in loops:
        points = (np.asarray(loop) - 0.5) * step + (left, top)
        moves = np.diff(points, axis=0)
        turns = np.flatnonzero((moves != np.roll(moves, 1, axis=0)).any(axis=1))
        if (corners := corners + len(turns)) > MOST_CORNERS:
            return ""
        start, moves = points[turns[0]], np.diff(points[turns], axis=0)
        path.append(f"M{start[0]:g} {start[1]:g}l{' '.join(map('{:g}'.format, moves.ravel().tolist()))}z")
    return "".join(path)
