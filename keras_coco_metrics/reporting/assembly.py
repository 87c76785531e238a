"""Gathers the `Findings` that a report is made from, out of a tally."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import class_cap, details
from keras_coco_metrics.core.batch import NO_ID
from keras_coco_metrics.core.counting import CONFUSION_IOU
from keras_coco_metrics.core.lanes import ResultTables
from keras_coco_metrics.core.rules import Figure
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.shapes import DYNAMIC, true_rows
from keras_coco_metrics.core.summarize import Summary, recall
from keras_coco_metrics.core.tally import IGNORED_PARTNER, ImageRows, Tally
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.reporting.findings import Confusions, Curves, Findings, Outcomes, SummaryLine

NO_EVIDENCE = (
    "A metric keeps only totals and scores, not its objects and detections. Use the report of `kcm.evaluate`, "
    "`kcm.evaluate_model` or `COCOEvaluationCallback.report()`."
)


class TallyViews:
    """The costlier views of one tally, as arrays. Nothing is computed until it is asked for."""

    def __init__(self, tally: Tally, settings: Settings, tables: ResultTables) -> None:
        self._whole, self.settings, self.tables = tally.trimmed(), settings, tables

    def findings(
        self, figures: Sequence[Figure], summary: Summary, class_names: Sequence[str], notes: Sequence[str]
    ) -> Findings:
        settings, images = self.settings, ImageRows(*self._whole.logs["images"].numpy().T)
        values = zip(figures, summary.figures.numpy().tolist(), summary.per_class.numpy(), strict=True)
        return Findings(
            iou_type=settings.geometry.name,
            rules=settings.rules.name,
            benchmark=settings.rules.title,
            settings=settings,
            figures=[SummaryLine(*figure, value, per_class) for figure, value, per_class in values],
            iou_thresholds=np.array(settings.iou_thresholds),
            recall_thresholds=np.array(settings.recall_thresholds),
            area_names=list(settings.area_ranges),
            caps=settings.max_detections,
            class_ids=settings.class_ids,
            class_names=class_names,
            class_objects=self._whole.totals.objects.numpy()[:, 0],
            image_ids=np.where(images.id == NO_ID, np.arange(len(images.id)), images.id).tolist(),
            file_names=[""] * len(images.id),
            image_objects=images.objects,
            detections=int(images.detections.sum()),
            notes=notes,
            curves=self.curves,
            outcomes=self.outcomes,
            confusions=self.confusions if "partners" in self._whole.logs else None,
            evidence=NO_EVIDENCE,
        )

    def curves(self) -> Curves:
        settings, tally = self.settings, self.tally
        classes, areas = tally.totals.objects.shape
        caps, recalls = settings.max_detections, np.array(settings.recall_thresholds)
        empty = tally.totals.objects.numpy().T[:, None] == 0

        # Filled in the order that they are computed in. The transposed views have pycocotools' layout.
        both = np.zeros((2, len(caps), len(recalls), areas * len(settings.iou_thresholds), classes))
        with on_cpu():
            ranks = details.ranks(self.logged, classes, settings.rules)
            for cap, precision, scores in zip(caps, *both, strict=True):
                capped = tally if cap == caps[-1] else details.with_rows(tally, self.logged, true_rows(ranks < cap))
                sampled = details.curves(capped, self.tables)
                labels = sampled.labels.numpy()
                precision[..., labels], scores[..., labels] = np.asarray(sampled.precision), np.asarray(sampled.scores)
                scores[recalls == 0] = sampled.first_scores.numpy()
            recalled = recall(tally.totals, tf.range(classes)).numpy().transpose(1, 2, 3, 0)
        both = both.reshape(*both.shape[:3], areas, -1, classes)
        np.copyto(both, -1, where=empty)
        precision, scores = both.transpose(0, 4, 2, 5, 3, 1)
        return Curves(precision, scores, np.where(empty, -1, recalled).transpose(2, 3, 1, 0))

    def outcomes(self, threshold: int) -> Outcomes:
        hit, miss = self.hits_and_false(threshold)
        image, label, _, score = (column.numpy()[hit | miss] for column in self.logged)
        return Outcomes(image, label, score, hit[hit | miss])

    def hits_and_false(self, threshold: int) -> tuple[np.ndarray, np.ndarray]:
        """Flags for each logged detection."""
        with on_cpu():
            hit, false = details.outcomes(self.tally, self.logged, self.tables, threshold)
        return hit.numpy(), false.numpy()

    def confusions(self, partner: np.ndarray | None = None) -> Confusions:
        """From the tally's log of partners, or another like it."""
        partner = self.tally.logs["partners"].numpy().astype(np.int32) if partner is None else partner
        _, label, bucket, score = (column.numpy() for column in self.logged)
        kept = (partner >= 0) | ((self.tables.in_range.numpy()[bucket, 0] > 0) & (partner != IGNORED_PARTNER))
        return Confusions(CONFUSION_IOU, partner[kept], label[kept], score[kept])

    def beyond_class_cap(self) -> np.ndarray:
        """Flags the logged detections that would have counted, but for a cap over the whole dataset."""
        return np.asarray(self.tally.logs["tags"]) != np.asarray(self._whole.logs["tags"])

    @functools.cached_property
    def tally(self) -> Tally:
        """Without the detections beyond a cap for the whole dataset."""
        with on_cpu():
            return class_cap.as_counted(self._whole, self.tables, self.settings.rules, DYNAMIC)

    @functools.cached_property
    def logged(self) -> details.Logged:
        with on_cpu():
            return details.logged(self.tally, self.tables)
