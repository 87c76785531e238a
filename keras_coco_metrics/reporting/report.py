"""The result of an evaluation: its analyses, with the ways to show and save them."""

from typing import Any

from keras_coco_metrics.formats.writing import StrPath, write_whole
from keras_coco_metrics.reporting import export, text
from keras_coco_metrics.reporting.analyses import Analyses, check_count
from keras_coco_metrics.reporting.bootstrap import RESAMPLES


class Report(Analyses):
    """COCO figures, and where the model behind them fails. Each analysis is computed on first use and kept.

    Methods that count detections share two arguments:

    - `score` keeps the detections that score at least this much. None stands for that of the best overall F1.
    - `iou` is one of the IoU thresholds that were evaluated. It defaults to 0.5, or else to the first of them.

    Methods that save take the `resamples` and `seed` of `interval`. With `resamples=0` they leave the intervals out.

    Example:

    ```python
    report = kcm.evaluate("instances.json", "results.json")
    print(report.summary["AP"], report.best_f1().score, report.counts(score=0.25).recall)
    report.save_html("report.html", image_dir="images")
    ```
    """

    def summary_text(self) -> str:
        """The lines that pycocotools prints."""
        return text.summary_lines(self.findings)

    def class_table(self, limit: int | None = None) -> str:
        """The per-class figures as text; with `limit`, only for that many classes with the most objects."""
        check_count("limit", limit)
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

    def to_dict(self, full: bool = False, resamples: int = RESAMPLES, seed: int = 0) -> dict[str, Any]:
        """The summary, per-class figures and notes, ready for strict JSON. `full=True` adds the analyses."""
        return export.full_document(self, resamples, seed) if full else export.brief_document(self)

    def save_json(self, path: StrPath, full: bool = True, resamples: int = RESAMPLES, seed: int = 0) -> None:
        """Writes `to_dict(full)`."""
        write_whole(path, export.to_json(self.to_dict(full, resamples, seed)))

    def save_csv(self, path: StrPath, per: str = "class", score: float | None = None, iou: float | None = None) -> None:
        """Writes one row for each class, with `per="image"` for each image, or with `per="match"` all `matches`."""
        if per not in ("class", "image", "match"):
            raise ValueError(f'`per` must be "class", "image" or "match". Received: {per!r}')
        if per == "match" and score is not None:
            raise ValueError(f'`score` must be None with per="match", which lists every detection. Received: {score!r}')
        if per == "match":
            write_whole(path, export.columns_to_csv(self.match_columns(iou)))
        else:
            write_whole(
                path, export.to_csv((export.class_rows if per == "class" else export.image_rows)(self, score, iou))
            )

    def save_html(
        self, path: StrPath, image_dir: StrPath | None = None, resamples: int = RESAMPLES, seed: int = 0
    ) -> None:
        """Writes one self-contained page. Its pictures come from `image_dir`, or else the dataset's folder."""
        from keras_coco_metrics.reporting import page

        write_whole(path, page.whole_page(self, image_dir, resamples, seed))

    def write_tensorboard(self, logdir: StrPath, step: int = 0, max_curves: int | None = 100) -> None:
        """Logs the summary, each class's AP, and precision-recall curves to TensorBoard's own dashboards.

        There is one curve for all classes together, and one for each of the `max_curves` commonest (None for all).
        """
        from keras_coco_metrics.reporting import dashboards

        check_count("max_curves", max_curves)
        dashboards.write(self, logdir, step, max_curves)
