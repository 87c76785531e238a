"""Pascal VOC's boxes, in labels and results alike."""

import numpy as np

CORNERS = ("xmin", "ymin", "xmax", "ymax")
NORMALISED = "has corners that seem to be fractions of the image, as do all the others. They must be in pixels."


def seem_normalised(corners: np.ndarray) -> np.ndarray:
    """For each row: true throughout, or not at all."""
    return np.full(len(corners), np.abs(corners).max(initial=0) <= 1.5 and (corners % 1 != 0).any())


def as_boxes(corners: np.ndarray) -> np.ndarray:
    """`[rows, 4]` x, y, width and height, from corners that count pixels from 1 and are both inside the box."""
    return np.hstack([corners[:, :2] - 1, corners[:, 2:] - corners[:, :2] + 1]).astype(np.float64)
