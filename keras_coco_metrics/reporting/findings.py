"""What an evaluation hands to a report: plain arrays, with the costly ones computed on request.

Sizes are named as in pycocotools: T IoU thresholds, R recall thresholds, K classes, A area ranges, M caps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class SummaryLine(NamedTuple):
    """One line of the summary."""

    key: str  # such as "AP50"
    measure: str  # "AP" or "AR"
    iou: float | None  # None for the mean over all thresholds
    area: str
    cap: int
    frequency: str | None  # such as "rare", for the mean over only those classes
    value: float
    per_class: np.ndarray  # [K], -1 for a class without objects in that area range


class Curves(NamedTuple):
    """The arrays of pycocotools' `COCOeval.eval`, -1 where a class has no objects in an area range."""

    precision: np.ndarray  # [T, R, K, A, M]
    scores: np.ndarray  # [T, R, K, A, M]
    recall: np.ndarray  # [T, K, A, M]


class Outcomes(NamedTuple):
    """Each true and false positive at one IoU threshold, for the first area range and the largest cap.

    Detections that count as neither, such as those on a crowd, are left out. Rows are in no set order.
    """

    image: np.ndarray  # [rows] position in `Findings.image_ids`
    label: np.ndarray  # [rows] position in `Findings.class_ids`
    score: np.ndarray  # [rows] float64; -inf stands for a NaN score
    hit: np.ndarray  # [rows] bool


class Confusions(NamedTuple):
    """Each detection's partner when matching takes no notice of class. Detections on a crowd are left out.

    Matching goes by descending score, so the rows above any score are the matches at that score.
    """

    iou: float
    actual: np.ndarray  # [rows] the matched object's label, or -1 for none
    predicted: np.ndarray  # [rows] the detection's label
    score: np.ndarray  # [rows] float64


class Scene(NamedTuple):
    """One image's boxes, as x, y, width and height in original pixels, with their matches at one IoU threshold."""

    file_name: str
    size: tuple[int, int]  # annotated height and width, 0 where unknown
    object_boxes: np.ndarray  # [objects, 4]
    object_labels: np.ndarray  # [objects]
    object_crowds: np.ndarray  # [objects] bool
    detection_boxes: np.ndarray  # [detections, 4]
    detection_labels: np.ndarray  # [detections]
    detection_scores: np.ndarray  # [detections]
    detection_objects: np.ndarray  # [detections] the row of the object that it took, or -1
    detection_overlaps: np.ndarray  # [detections] with that object, or 0
    detection_hits: np.ndarray  # [detections] bool
    detection_false: np.ndarray  # [detections] bool. One that is neither counts for nothing
    object_corners: np.ndarray | None = None  # [objects, 4, 2] x and y, for rotated boxes
    detection_corners: np.ndarray | None = None  # [detections, 4, 2] likewise


@dataclass(frozen=True)
class Findings:
    iou_type: str
    rules: str
    benchmark: str  # the title of the rules
    figures: Sequence[SummaryLine]
    iou_thresholds: np.ndarray  # [T]
    recall_thresholds: np.ndarray  # [R]
    area_names: Sequence[str]  # [A]; the first is "all" by default
    caps: Sequence[int]  # [M] ascending
    class_ids: Sequence[int]  # [K]
    class_names: Sequence[str]  # [K]
    class_objects: np.ndarray  # [K] objects that count in the first area range
    image_ids: Sequence[int] | Sequence[str]
    image_objects: np.ndarray  # [images] likewise
    notes: Sequence[str]
    curves: Callable[[], Curves]
    outcomes: Callable[[int], Outcomes]  # takes a position in `iou_thresholds`
    confusions: Callable[[], Confusions] | None  # None for a metric built without `confusion=True`
    # Takes positions in `image_ids` and in `iou_thresholds`. None for a metric, which keeps no boxes.
    scene: Callable[[int, int], Scene] | None
    image_dir: str | None = None  # where the pictures of the scenes are, if that is known
