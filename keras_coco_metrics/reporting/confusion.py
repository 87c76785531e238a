"""Which classes are taken for which, with the background as one more class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from keras_coco_metrics.reporting.findings import Confusions


@dataclass(frozen=True)
class ConfusionMatrix:
    """Rows are actual classes and columns predicted ones, in the order of `Report.per_class`, background last.

    The last column thus holds the objects that nothing matched, and the last row the detections that matched nothing.
    """

    score: float
    iou: float
    names: list[str]
    cells: np.ndarray  # [cells, 3] row, column and count of each cell that is not zero

    @classmethod
    def count(cls, confusions: Confusions, score: float, names: list[str], class_objects: np.ndarray) -> Self:
        background = len(names)
        kept = confusions.score >= score
        actual, predicted = confusions.actual[kept].astype(np.int64), confusions.predicted[kept]
        matched = actual >= 0
        missed = class_objects - np.bincount(actual[matched], minlength=background)

        size = background + 1
        codes, counts = np.unique(np.where(matched, actual, background) * size + predicted, return_counts=True)
        detection_cells = np.column_stack([*np.divmod(codes, size), counts])
        miss_cells = np.column_stack([np.arange(background), np.full(background, background), missed])
        cells = np.concatenate([detection_cells, miss_cells[missed > 0]])
        return cls(score, confusions.iou, [*names, "background"], cells)

    @cached_property
    def matrix(self) -> np.ndarray:
        """The counts as a dense `[classes + 1, classes + 1]` array."""
        matrix = np.zeros((len(self.names), len(self.names)), np.int64)
        rows, columns, counts = self.cells.T
        matrix[rows, columns] = counts
        return matrix

    def mix_ups(self, limit: int = 10) -> list[tuple[str, str, int]]:
        """The commonest cases of one class taken for another, as actual name, predicted name and count."""
        rows, columns, _ = self.cells.T
        wrong = self.cells[(rows != columns) & (np.maximum(rows, columns) < len(self.names) - 1)]
        commonest = wrong[np.argsort(-wrong[:, 2], kind="stable")[:limit]]
        return [(self.names[row], self.names[column], count) for row, column, count in commonest.tolist()]
