"""`kcm.COCOeval`: the interface of pycocotools' class, on this package's scorer."""

import dataclasses
import datetime
import time
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from keras_coco_metrics.evaluation.cocoeval_params import Dataset, Params, ScoringRequest, id_array
from keras_coco_metrics.formats.coco.api_objects import is_coco_object
from keras_coco_metrics.reporting.report import Report
from keras_coco_metrics.reporting.text import summary_line

_ARRAYS = {"AP": "precision", "AR": "recall"}
# The max detections at which pycocotools takes its first line for boxes and masks, and every line for keypoints.
_HEADLINE_DETECTIONS, _KEYPOINT_DETECTIONS = 100, 20


class _Stat(NamedTuple):
    """One entry of `stats`."""

    measure: str  # "AP" or "AR"
    iou: float | None  # None for the mean over all thresholds
    area: str
    max_detections: int


class _Evaluated(NamedTuple):
    """What `evaluate` was run on."""

    request: ScoringRequest
    truth: Dataset
    results: Dataset


class _NotKept:
    """A part of pycocotools' per-image machinery. Setting it fails too, as the new value would have no effect."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> "_NotKept":
        if instance is not None:
            self._refuse()
        return self

    def __set__(self, instance: Any, value: Any) -> None:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise AttributeError(
            f"kcm.COCOeval has no `{self._name}`, because it matches many images at once. After `evaluate()`, use "
            "its `report`: `report.matches(iou)` gives the object that each detection took."
        )


class COCOeval:
    """Replaces `pycocotools.cocoeval.COCOeval`, with the same steps, printout and arrays.

    Where this package departs from pycocotools, a warning says so. The `COCO` objects are left unchanged.

    Args:
        cocoGt: The ground truth, as a `COCO` object.
        cocoDt: The results, as `cocoGt.loadRes` gives them.
        iouType: `"segm"`, `"bbox"` or `"keypoints"`.

    Attributes:
        params: What to score, under pycocotools' names.
        report: After `evaluate`, the `Report` that `kcm.evaluate` would give. None if nothing was left to score.
        eval: After `accumulate`, a dict of `precision`, `recall`, `scores`, `counts`, `params` and `date`.
        stats: After `summarize`, the printed metrics.

    Example:

    ```python
    truth = COCO("instances_val2017.json")
    evaluation = kcm.COCOeval(truth, truth.loadRes("results.json"), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    ```
    """

    evalImgs = _NotKept()
    ious = _NotKept()
    evaluateImg = _NotKept()
    computeIoU = _NotKept()
    computeOks = _NotKept()
    _prepare = _NotKept()
    _gts = _NotKept()
    _dts = _NotKept()
    _paramsEval = _NotKept()

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt = cocoGt, cocoDt
        self.params = Params(iouType)
        self.report: Report | None = None
        self.eval: dict[str, Any] = {}
        self.stats: Any = []
        self._evaluated: _Evaluated | None = None
        self._reported: ScoringRequest | None = None
        if cocoGt is not None:
            _dataset("cocoGt", cocoGt)
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, value in vars(COCOeval).items():
            if isinstance(value, _NotKept) and getattr(cls, name) is not value:
                raise TypeError(
                    f"{cls.__name__} overrides `{name}`, which kcm.COCOeval never uses, so the scores would not "
                    "follow it. Keep pycocotools' class as the base of this one."
                )

    def evaluate(self) -> None:
        """Scores the results. As in pycocotools, this sorts `params.imgIds`, `catIds` and `maxDets`."""
        start, params = time.perf_counter(), self.params
        self.report, self.eval, self._evaluated = None, {}, None
        truth, results = _dataset("cocoGt", self.cocoGt), _dataset("cocoDt", self.cocoDt)
        print("Running per image evaluation...")
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
            print(f"useSegm (deprecated) is not None. Running {params.iouType} evaluation")
        print(f"Evaluate annotation type *{params.iouType}*")
        params.imgIds = list(np.unique(id_array(params.imgIds)))
        if params.useCats:
            params.catIds = list(np.unique(id_array(params.catIds)))
        params.maxDets = sorted(params.maxDets)

        request = ScoringRequest.of(params)
        notes: list[str] = []
        self.report, self._reported = request.run(truth, results, notes), request
        self._evaluated = _Evaluated(request, truth, results)
        _warn(notes)
        _print_done(start)

    def accumulate(self, p: Params | None = None) -> None:
        """Fills `eval`, for the parameters `p` or else `params`. If they changed since `evaluate`, scores again."""
        if self._evaluated is None:
            raise RuntimeError("Please run evaluate() first")
        start, params = time.perf_counter(), self.params if p is None else p
        print("Accumulating evaluation results...")
        request, (evaluated, truth, results) = ScoringRequest.of(params), self._evaluated
        if request.pooled:
            # pycocotools replaces the ids by -1 here, so the pool remains the one that was evaluated.
            request, params.catIds = dataclasses.replace(request, category_ids=evaluated.category_ids), [-1]
        if request != self._reported:
            notes: list[str] = []
            self.report, self._reported = request.run(truth, results, notes), request
            if not request.follows_from(evaluated):
                changed = "`params` changed after `evaluate()`. These scores follow the change; pycocotools' do not."
                _warn([changed, *notes])
        curves = request.curves(self.report)
        self.eval = {
            "params": params,
            "counts": list(curves.precision.shape),
            "date": datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S"),
            "precision": curves.precision,
            "recall": curves.recall,
            "scores": curves.scores,
        }
        _print_done(start)

    def summarize(self) -> None:
        """Prints the summary and keeps it in `stats`. It reads `eval` and `params` as they are now."""
        if not self.eval:
            raise RuntimeError("Please run accumulate() first")
        notes: list[str] = []
        listed = _keypoint_stats if self.params.iouType == "keypoints" else _detection_stats
        stats = listed(list(self.params.maxDets), notes)
        _warn(notes)
        self.stats = np.array([self._mean(stat) for stat in stats])
        for stat, value in zip(stats, self.stats, strict=True):
            print(summary_line(*stat, value, self.params.iouThrs))

    def _mean(self, stat: _Stat) -> float:
        """The mean of the entries of `eval` that `stat` names and that are not -1, or else -1."""
        values, params = self.eval[_ARRAYS[stat.measure]], self.params
        values = values.take(np.flatnonzero([label == stat.area for label in params.areaRngLbl]), axis=-2)
        values = values.take(np.flatnonzero(np.equal(params.maxDets, stat.max_detections)), axis=-1)
        if stat.iou is not None:
            values = values[np.equal(params.iouThrs, stat.iou)]
        scored = values[values > -1]
        return float(scored.mean()) if scored.size else -1.0


def _detection_stats(limits: list[int], notes: list[str]) -> list[_Stat]:
    """All lines but the first go by position in `maxDets`, as in pycocotools."""
    if len(limits) < 3:
        raise IndexError(
            f"`summarize` needs three `params.maxDets`, as in pycocotools. Received: {limits}. "
            "`eval` and `report.summary` hold the scores for any number of them."
        )
    if max(limits) != _HEADLINE_DETECTIONS:
        notes.append(
            f"`stats[0]` is AP at the largest of `params.maxDets`, {max(limits)}. pycocotools "
            + (f"takes it at {_HEADLINE_DETECTIONS}." if _HEADLINE_DETECTIONS in limits else "prints -1 there.")
        )
    sizes = ("small", "medium", "large")
    return [
        _Stat("AP", None, "all", max(limits)),
        *(_Stat("AP", iou, "all", limits[2]) for iou in (0.5, 0.75)),
        *(_Stat("AP", None, area, limits[2]) for area in sizes),
        *(_Stat("AR", None, "all", limit) for limit in limits[:3]),
        *(_Stat("AR", None, area, limits[2]) for area in sizes),
    ]


def _keypoint_stats(limits: list[int], notes: list[str]) -> list[_Stat]:
    if _KEYPOINT_DETECTIONS not in limits:
        notes.append(
            f"`params.maxDets` lacks {_KEYPOINT_DETECTIONS}, so every keypoint metric is -1, as in pycocotools. "
            "`report.summary` has them at the largest of `params.maxDets`."
        )
    cells = [(None, "all"), (0.5, "all"), (0.75, "all"), (None, "medium"), (None, "large")]
    return [_Stat(measure, iou, area, _KEYPOINT_DETECTIONS) for measure in ("AP", "AR") for iou, area in cells]


def _dataset(argument: str, coco: Any) -> Dataset:
    if not is_coco_object(coco):
        raise TypeError(
            f"`{argument}` must be a pycocotools `COCO` object. Received: {type(coco).__name__}. "
            "For paths, loaded JSON and arrays, use `kcm.evaluate`."
        )
    return coco.dataset


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


def _print_done(start: float) -> None:
    print(f"DONE (t={time.perf_counter() - start:.2f}s).")
