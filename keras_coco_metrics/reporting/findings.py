"""What an evaluation hands to a report: plain arrays, with the costly ones computed on request.

Sizes are named as in pycocotools: T IoU thresholds, R recall thresholds, K classes, A area ranges, M caps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.survey import NearPairs
from keras_coco_metrics.formats.columns import DetectionColumns, ObjectColumns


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


class Originals(NamedTuple):
    """The objects and detections as they were given. Their `image` is a position in `Findings.image_ids`."""

    objects: ObjectColumns
    detections: DetectionColumns
    sizes: np.ndarray  # [images, 2] annotated height and width, 0 where unknown
    mask_grids: np.ndarray  # [images, 3] the height and width of the masks, and the side of a cell in original pixels
    skeleton: Sequence[tuple[int, int]] = ()
    scales: np.ndarray | float = 1.0  # [images] by which the masks were resized before they were scored
    is_transformed: bool = False  # the shapes may have been moved from where they lie in the image files


class Judged(NamedTuple):
    """The detections within the cap, image after image and best first, with their fate at one IoU threshold."""

    iou: float
    row: np.ndarray  # [rows] of `Originals.detections`
    image: np.ndarray  # [rows]
    label: np.ndarray  # [rows]
    score: np.ndarray  # [rows] float64; -inf stands for a NaN score
    hit: np.ndarray  # [rows] bool
    false: np.ndarray  # [rows] bool. One that is neither counts for nothing
    object: np.ndarray  # [rows] the row of `Originals.objects` that it took, or -1
    overlap: np.ndarray  # [rows] with that object, or 0


class Variants(NamedTuple):
    """V other ways in which the `Judged` detections might have turned out. The detections fall into G groups."""

    row: np.ndarray  # [rows] of `Judged`, ascending. One can come twice, with two labels
    label: np.ndarray  # [rows]
    group: np.ndarray  # [rows]
    hit: np.ndarray  # [G, V] bool
    false: np.ndarray  # [G, V] bool
    objects: np.ndarray  # [K, V]


class Resamples(NamedTuple):
    """-1 stands where a resample has no objects for a figure."""

    figures: np.ndarray  # [resamples, figures]
    per_class: np.ndarray  # [resamples, K] the first figure
    figure_images: np.ndarray  # [figures] how many of the original images have objects for each
    class_images: np.ndarray  # [K] likewise


class Evidence(Protocol):
    """What was kept of each object and detection. A metric alone keeps too little."""

    records: Originals
    counted: np.ndarray  # [objects] bool: it has to be found, in the first area range
    pairs: NearPairs  # as arrays; `detection` is a row of `Judged`

    def judged(self, threshold: int) -> Judged:
        """Takes a position in `Findings.iou_thresholds`."""

    def average_precision(self, variants: Variants) -> tuple[np.ndarray, np.ndarray]:
        """`[V]` overall and `[V, K]`, -1 where there are no objects."""

    def resampled(self, draws: Callable[[], Iterator[np.ndarray]], count: int) -> Resamples:
        """Scores `count` resamples. Each draw tells how often each image comes, and each call gives the same ones."""


@dataclass(frozen=True)
class Findings:
    iou_type: str
    rules: str
    benchmark: str  # the title of the rules
    settings: Settings  # but for their class ids
    figures: Sequence[SummaryLine]
    iou_thresholds: np.ndarray  # [T]
    recall_thresholds: np.ndarray  # [R]
    area_names: Sequence[str]  # [A]; the first is "all" by default
    caps: Sequence[int]  # [M] ascending
    class_ids: Sequence[int]  # [K]
    class_names: Sequence[str]  # [K]
    class_objects: np.ndarray  # [K] objects that count in the first area range
    image_ids: Sequence[int] | Sequence[str]
    file_names: Sequence[str]  # [images], "" where unknown
    image_objects: np.ndarray  # [images] objects that count, likewise
    detections: int  # within the cap
    notes: Sequence[str]
    curves: Callable[[], Curves]
    outcomes: Callable[[int], Outcomes]  # takes a position in `iou_thresholds`
    confusions: Callable[[], Confusions] | None  # None for a metric built without `confusion=True`
    evidence: Callable[[], Evidence] | str  # or why there is none
    inputs: Mapping[str, str] = field(default_factory=dict)  # names, under titles such as "Ground truth"
    image_dir: str | None = None  # where the pictures are, if that is known
    apply_exif: bool | None = None  # whether they were labelled turned as their EXIF tags say; likewise

    @property
    def overlap_name(self) -> str:
        return self.settings.geometry.overlap_name
