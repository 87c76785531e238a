"""The result of an evaluation: its figures, the analyses behind them, and the ways to show and save them."""

import math
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from keras_coco_metrics.data.writing import StrPath, write_whole
from keras_coco_metrics.reporting import export, text
from keras_coco_metrics.reporting.confusion import ConfusionMatrix
from keras_coco_metrics.reporting.counts import Counts, Tally
from keras_coco_metrics.reporting.findings import Confusions, Curves, Findings

USUAL_IOU = 0.5


class Report:
    """COCO figures, and where the model behind them fails. Each analysis is computed on first use and kept.

    Methods that count detections share two arguments:

    - `score` keeps the detections that score at least this much. It defaults to the score of the best overall F1.
    - `iou` is one of the IoU thresholds that were evaluated. It defaults to 0.5, or else to the first of them.

    Example:

    ```python
    report = kcm.evaluate("instances.json", "results.json")
    print(report.summary["AP"], report.best_f1().score, report.counts(score=0.25).recall)
    report.save_html("report.html", image_dir="images")
    ```
    """

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._tallies: dict[int, Tally] = {}

    # COCO's figures

    @cached_property
    def summary(self) -> dict[str, float]:
        """The summary figures in pycocotools' order, -1 where there is no ground truth."""
        return {figure.key: float(figure.value) for figure in self.findings.figures}

    @property
    def notes(self) -> list[str]:
        """What a reader of the figures should know about the input."""
        return list(self.findings.notes)

    @cached_property
    def per_class(self) -> list[dict[str, Any]]:
        """One dict a class, with its `id`, `name`, number of `objects` and every summary figure."""
        findings = self.findings
        return export.rows(
            {
                "id": [int(class_id) for class_id in findings.class_ids],
                "name": findings.class_names,
                "objects": findings.class_objects.tolist(),
                **{figure.key: figure.per_class.tolist() for figure in findings.figures},
            }
        )

    @property
    def precision(self) -> np.ndarray:
        """`COCOeval.eval["precision"]`: `[IoU thresholds, recall thresholds, classes, area ranges, caps]`."""
        return self._curves.precision

    @property
    def scores(self) -> np.ndarray:
        """`COCOeval.eval["scores"]`: the score at each entry of `precision`."""
        return self._curves.scores

    @property
    def recall(self) -> np.ndarray:
        """`COCOeval.eval["recall"]`: `[IoU thresholds, classes, area ranges, caps]`."""
        return self._curves.recall

    # Analyses from raw counts

    def counts(self, score: float | None = None, iou: float | None = None) -> Counts:
        """True positives, false positives, misses, precision, recall and F1 over all classes and images."""
        return self.tally(iou).overall.at(self._score(score, iou))

    def counts_per_class(self, score: float | None = None, iou: float | None = None) -> Counts:
        """The same as arrays, in the order of `per_class`."""
        return self.tally(iou).per_class(self._score(score, iou))

    def counts_per_image(self, score: float | None = None, iou: float | None = None) -> Counts:
        """The same as arrays, in the order of `image_ids`."""
        return self.tally(iou).per_image(self._score(score, iou))

    def best_f1(self, iou: float | None = None) -> Counts:
        """The counts at the one score threshold that gives the best F1 over all classes."""
        return self.tally(iou).overall.best

    def best_f1_per_class(self, iou: float | None = None) -> Counts:
        """The counts at each class's own best threshold, as arrays in the order of `per_class`."""
        return self.tally(iou).best_per_class

    def curve(self, class_id: int | None = None, iou: float | None = None) -> Counts:
        """The precision-recall curve of one class or of all together: counts at each score where recall rises."""
        if class_id is None:
            return self.tally(iou).overall.curve
        if class_id not in self._labels:
            raise ValueError(f"`class_id` must be the id of a class in `per_class`. Received: {class_id!r}")
        return self.tally(iou).classes[self._labels[class_id]].curve

    def confusion_matrix(self, score: float | None = None) -> ConfusionMatrix:
        """Which classes are taken for which, from a second matching pass that takes no notice of class."""
        names, objects = list(self.findings.class_names), self.findings.class_objects
        return ConfusionMatrix.count(self._confusions, self._score(score, None), names, objects)

    def worst_images(
        self, limit: int | None = 12, score: float | None = None, iou: float | None = None
    ) -> list[dict[str, Any]]:
        """The images with the most false positives and misses, worst first, each with its `image_id` and counts."""
        _check_count("limit", limit)
        counts = self.counts_per_image(score, iou)
        errors = counts.false_positives + counts.misses
        worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)][:limit]
        return export.rows({"image_id": [self.image_ids[position] for position in worst], **counts[worst].to_dict()})

    @cached_property
    def image_ids(self) -> list[int] | list[str]:
        """The ids of the images that were scored."""
        return np.asarray(self.findings.image_ids, dtype=object).tolist()

    @cached_property
    def default_iou(self) -> float:
        """The IoU threshold that the analyses use unless given another."""
        return USUAL_IOU if self.has_iou(USUAL_IOU) else float(self.findings.iou_thresholds[0])

    def has_iou(self, iou: float) -> bool:
        """Whether this IoU threshold was evaluated. COCO's 0.8999999999999999 answers to 0.9."""
        return isinstance(iou, Real) and bool(np.abs(self.findings.iou_thresholds - iou).min() < 1e-7)

    def tally(self, iou: float | None = None) -> Tally:
        """The outcomes at one IoU threshold, from which all counts come."""
        findings = self.findings
        iou = self.default_iou if iou is None else iou
        if not self.has_iou(iou):
            allowed = ", ".join(f"{threshold:.8g}" for threshold in findings.iou_thresholds)
            raise ValueError(f"`iou` must be one of the evaluated thresholds ({allowed}). Received: {iou!r}")
        position = int(np.abs(findings.iou_thresholds - iou).argmin())
        if position not in self._tallies:
            self._tallies[position] = Tally(findings.outcomes(position), findings.class_objects, findings.image_objects)
        return self._tallies[position]

    # Showing and saving

    def summary_text(self) -> str:
        """The lines that pycocotools prints."""
        return text.summary_lines(self.findings)

    def class_table(self, limit: int | None = None) -> str:
        """The per-class figures as text; with `limit`, only for that many classes with the most objects."""
        _check_count("limit", limit)
        return text.class_table(self.per_class, limit)

    def __str__(self) -> str:
        return text.overview(self)

    def __repr__(self) -> str:
        headline = [f"{key}={value:.3f}" for key, value in self.summary.items()][:3]
        sizes = [f"{len(self.findings.image_ids)} images", f"{len(self.findings.class_ids)} classes"]
        return f"<Report: {', '.join([self.findings.iou_type, *sizes, *headline])}>"

    def _repr_html_(self) -> str:
        from keras_coco_metrics.reporting import page

        return page.notebook_view(self)

    def to_dict(self, full: bool = False) -> dict[str, Any]:
        """The summary, per-class figures and notes, ready for strict JSON. `full=True` adds the analyses."""
        return export.full_document(self) if full else export.brief_document(self)

    def save_json(self, path: StrPath, full: bool = True) -> None:
        """Writes `to_dict(full)`."""
        write_whole(path, export.to_json(self.to_dict(full)))

    def save_csv(self, path: StrPath, per: str = "class", score: float | None = None, iou: float | None = None) -> None:
        """Writes one row for each class or, with `per="image"`, for each image."""
        if per not in ("class", "image"):
            raise ValueError(f'`per` must be "class" or "image". Received: {per!r}')
        table = export.class_rows if per == "class" else export.image_rows
        write_whole(path, export.to_csv(table(self, score, iou)))

    def save_html(self, path: StrPath, image_dir: StrPath | None = None) -> None:
        """Writes one self-contained page. With `image_dir`, the worst images' boxes are drawn over their pictures."""
        from keras_coco_metrics.reporting import page

        write_whole(path, page.whole_page(self, image_dir))

    def write_tensorboard(self, logdir: StrPath, step: int = 0, max_curves: int | None = 100) -> None:
        """Logs the summary, each class's AP, and precision-recall curves to TensorBoard's own dashboards.

        There is one curve for all classes together, and one for each of the `max_curves` commonest (None for all).
        """
        from keras_coco_metrics.reporting import dashboards

        _check_count("max_curves", max_curves)
        dashboards.write(self, logdir, step, max_curves)

    # Kept intermediate results

    @cached_property
    def _curves(self) -> Curves:
        return self.findings.curves()

    @cached_property
    def _confusions(self) -> Confusions:
        if self.findings.confusions is None:
            raise ValueError("A confusion matrix needs a second matching pass. Build the metric with `confusion=True`.")
        return self.findings.confusions()

    @cached_property
    def _labels(self) -> dict[int, int]:
        return {int(class_id): label for label, class_id in enumerate(self.findings.class_ids)}

    def _score(self, score: float | None, iou: float | None) -> float:
        if score is None:
            # Without a single hit no threshold is best, and the mistakes are all there is to see.
            best = self.best_f1(iou)
            return float(best.score) if best.true_positives else -math.inf
        if not isinstance(score, Real) or math.isnan(score):
            raise ValueError(f"`score` must be a number, or None for the score of the best F1. Received: {score!r}")
        return float(score)


def _check_count(name: str, value: int | None) -> None:
    if value is not None and (not isinstance(value, Integral) or value < 0):
        raise ValueError(f"`{name}` must be a whole number from 0 up, or None for no limit. Received: {value!r}")
