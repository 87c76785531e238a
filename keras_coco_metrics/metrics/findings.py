"""Hands a tally to the report."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import details
from keras_coco_metrics.core.batch import NO_ID
from keras_coco_metrics.core.protocol import Figure, Protocol
from keras_coco_metrics.core.summarize import Summary, recall
from keras_coco_metrics.core.tables import ResultTables
from keras_coco_metrics.core.tally import CONFUSION_IOU, CROWD_PARTNER, Tally, trimmed
from keras_coco_metrics.metrics.tracing import SharedFunction
from keras_coco_metrics.reporting import findings


class Analysis:
    """The costlier views of one tally, as arrays. Nothing is computed until it is asked for."""

    def __init__(self, tally: Tally, protocol: Protocol, tables: ResultTables) -> None:
        self._tally, self._protocol, self._tables = trimmed(tally), protocol, tables

    def for_report(
        self, figures: Sequence[Figure], summary: Summary, class_names: Sequence[str], notes: Sequence[str]
    ) -> findings.Findings:
        protocol, images = self._protocol, self._tally.logs["images"].numpy()
        values = zip(figures, summary.figures.numpy().tolist(), summary.per_class.numpy(), strict=True)
        return findings.Findings(
            iou_type=protocol.iou_type,
            figures=[findings.Figure(*figure, value, per_class) for figure, value, per_class in values],
            iou_thresholds=np.array(protocol.iou_thresholds),
            recall_thresholds=np.array(protocol.recall_thresholds),
            area_names=list(protocol.area_ranges),
            caps=protocol.max_detections,
            class_ids=protocol.class_ids,
            class_names=class_names,
            class_objects=self._tally.objects.numpy()[:, 0],
            image_ids=np.where(images[:, 0] == NO_ID, np.arange(len(images)), images[:, 0]).tolist(),
            image_objects=images[:, 2],
            notes=notes,
            curves=self.curves,
            outcomes=self.outcomes,
            confusions=self.confusions if "partners" in self._tally.logs else None,
            scene=None,
        )

    def curves(self) -> findings.Curves:
        protocol, tally = self._protocol, self._tally
        classes, areas = tally.objects.shape
        caps, thresholds = protocol.max_detections, len(protocol.iou_thresholds)
        ranks = details.ranks(self._logged, classes)
        empty = tally.objects.numpy().T[:, None] == 0

        # Filled in the order that they are computed in. The transposed views have pycocotools' layout.
        both = np.empty((2, len(caps), len(protocol.recall_thresholds), areas, thresholds, classes))
        for position, cap in enumerate(caps):
            capped = tally if cap == caps[-1] else details.narrowed(tally, self._logged, ranks < cap)
            computed = SharedFunction(details.curves, (), self._tables)(capped)
            for array, values in zip(both[:, position], computed, strict=True):
                array[...] = np.asarray(values).reshape(array.shape)
        np.copyto(both, -1, where=empty)
        precision, scores = both.transpose(0, 4, 2, 5, 3, 1)
        return findings.Curves(precision, scores, np.where(empty, -1, recall(tally)).transpose(2, 3, 1, 0))

    def outcomes(self, threshold: int) -> findings.Outcomes:
        hit, miss = (flags.numpy() for flags in details.outcomes(self._tally, self._logged, self._tables, threshold))
        image, label, _, score = (column.numpy()[hit | miss] for column in self._logged)
        return findings.Outcomes(image, label, score, hit[hit | miss])

    def confusions(self) -> findings.Confusions:
        partner = self._tally.logs["partners"].numpy().astype(np.int32)
        in_range = tf.gather(self._tables.in_range[:, 0] > 0, self._logged.bucket).numpy()
        kept = (partner >= 0) | (in_range & (partner != CROWD_PARTNER))
        return findings.Confusions(
            CONFUSION_IOU, partner[kept], self._logged.label.numpy()[kept], self._logged.score.numpy()[kept]
        )

    @functools.cached_property
    def _logged(self) -> details.Logged:
        return details.logged(self._tally, self._tables)
