"""Joins a tally with a survey of the same images, which gives a report its `Evidence`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.counting import CONFUSION_IOU
from keras_coco_metrics.core.lanes import HIGHEST_THRESHOLD
from keras_coco_metrics.core.partners import taken_pairs
from keras_coco_metrics.core.survey import NearPairs, SurveyedObjects
from keras_coco_metrics.core.tables import match_tables
from keras_coco_metrics.core.tally import IGNORED_PARTNER, NO_PARTNER
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.evaluation import resampling, rescoring
from keras_coco_metrics.evaluation.warming import warmed
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Confusions, Judged, Originals, Resamples, Variants


class SurveyPart(NamedTuple):
    """The `Survey` of one batch as arrays, with the rows that its objects and logged detections have in `Originals`."""

    object_rows: np.ndarray
    objects: SurveyedObjects
    detection_rows: np.ndarray
    pairs: NearPairs


def as_arrays(tensors: Any) -> Any:
    return tf.nest.map_structure(np.asarray, tensors)


class Surveyed:
    """See `Evidence`. The parts come in the order of the tally's images, and hold each object once."""

    def __init__(self, records: Originals, parts: Sequence[SurveyPart], views: TallyViews) -> None:
        self.records, self._views, self._rows = records, views, _joined([part.detection_rows for part in parts])
        places = np.argsort(_joined([part.object_rows for part in parts]), kind="stable")
        self._objects = SurveyedObjects(*(column[places] for column in _joined([part.objects for part in parts])))
        self.counted = views.tables.in_range.numpy()[self._objects.bucket, 0] > 0

        starts = np.cumsum([0, *(len(part.detection_rows) for part in parts)]).tolist()
        self.pairs = _joined(
            [
                NearPairs(rows.astype(np.int32)[pairs.object], pairs.detection + start, pairs.overlap)
                for (rows, _, _, pairs), start in zip(parts, starts, strict=False)
            ]
        )

    def judged(self, threshold: int) -> Judged:
        image, label, _, score = as_arrays(self._views.logged)
        iou, pairs = min(self._views.settings.iou_thresholds[threshold], HIGHEST_THRESHOLD), self.pairs
        hit, false = self._views.hits_and_false(threshold)
        close = np.flatnonzero(pairs.overlap >= iou)
        close = close[~false[pairs.detection[close]]]  # a false positive takes nothing, and so changes nothing
        taken = self._taken(close[self._objects.label[pairs.object[close]] == label[pairs.detection[close]]])
        # Beyond a cap for the whole dataset, a detection is no hit, and takes nothing.
        kept = hit[taken.detection] | ~self.counted[taken.object]
        partner, overlap = np.full(len(label), -1, np.int32), np.zeros(len(label))
        partner[taken.detection[kept]], overlap[taken.detection[kept]] = taken.object[kept], taken.overlap[kept]
        return Judged(iou, self._rows, image, label, score, hit, false, partner, overlap)

    def confusions(self) -> Confusions:
        taken = self._taken(np.flatnonzero(self.pairs.overlap >= CONFUSION_IOU))
        partner = np.full(len(self._rows), NO_PARTNER)
        partner[taken.detection] = np.where(self.counted, self._objects.label, IGNORED_PARTNER)[taken.object]
        partner[self._views.beyond_class_cap()] = IGNORED_PARTNER
        return self._views.confusions(partner)

    def average_precision(self, variants: Variants) -> tuple[np.ndarray, np.ndarray]:
        return rescoring.average_precision(variants, self._views)

    def resampled(self, draws: Callable[[], Iterator[np.ndarray]], count: int) -> Resamples:
        return resampling.resampled(self._views, self.records.objects.image, self._objects, draws, count)

    def _taken(self, rows: np.ndarray) -> NearPairs:
        """The matches among these pairs."""
        pairs, image = NearPairs(*(column[rows] for column in self.pairs)), np.asarray(self._views.logged.image)
        starts = np.searchsorted(image, np.arange(len(self.records.sizes), dtype=image.dtype)).astype(np.int32)
        with on_cpu():
            given = self._objects, pairs, pairs.detection - starts[image[pairs.detection]]
            settings, given = self._views.settings, tf.nest.map_structure(tf.constant, given)
            (taken,) = as_arrays(warmed(taken_pairs, (settings.rules,), match_tables(settings), given))
        return NearPairs(*(column[taken] for column in pairs))


class LazyEvidence:
    """Builds it on the first call. Unlike a cached closure, it can be pickled with its report."""

    def __init__(self, build: Callable[..., Surveyed], *arguments: Any) -> None:
        self._build = functools.partial(build, *arguments)

    def __call__(self) -> Surveyed:
        return self._built

    def confusions(self) -> Confusions:
        return self._built.confusions()

    @functools.cached_property
    def _built(self) -> Surveyed:
        return self._build()


def _joined(parts: Sequence[Any]) -> Any:
    return tf.nest.map_structure(lambda *columns: np.concatenate(columns), *parts)
