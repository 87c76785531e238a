"""Pascal VOC's boxes, in labels and results alike."""

import numpy as np

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def as_boxes(corners: np.ndarray) -> np.ndarray:
    """`[rows, 4]` x, y, width and height, from corners that count pixels from 1 and are both inside the box."""
    return np.hstack([corners[:, :2] - 1, corners[:, 2:] - corners[:, :2] + 1]).astype(np.float64)
