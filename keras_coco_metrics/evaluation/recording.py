"""Keeps what a callback's metric is given, so that its report can tell of single objects and detections.

Most epochs' reports are never asked for, so small batches are merely kept. A bulky one, as of masks, is digested at
once. A digest is a survey, which needs no shapes for what follows, and a rough copy of the shapes to draw.
"""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.lanes import MatchTables
from keras_coco_metrics.core.tables import match_tables
from keras_coco_metrics.core.tracing import on_cpu
from keras_coco_metrics.evaluation.digests import Digest, digest
from keras_coco_metrics.evaluation.evidence import LazyEvidence, Surveyed, SurveyPart
from keras_coco_metrics.formats.columns import GroundTruth, joined
from keras_coco_metrics.metrics.coco import COCOMetrics
from keras_coco_metrics.metrics.inputs import labels_of, standardize
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Originals
from keras_coco_metrics.reporting.report import Report

if TYPE_CHECKING:
    from keras_coco_metrics.data.dataset import DetectionDataset

MOST_BYTES = 2**30  # in all; beyond that, nothing is kept
MOST_MASK_BYTES = 2**27  # of those; later masks are drawn as their boxes
BULKY_BYTES = 2**16  # of an image
DIGEST_IMAGES = 1024  # at once

Arrays = dict[str, np.ndarray]


class _Annotations(NamedTuple):
    """What a dataset from `kcm.data` knows beyond its batches."""

    truth: GroundTruth
    rows: list[int]  # of the recorded images
    is_transformed: bool

    def added_to(self, records: Originals) -> Originals:
        """Unless it is transformed, `y_true` has each image's objects in the order of the annotations."""
        truth, objects = self.truth, records.objects
        records = records._replace(skeleton=truth.skeleton, is_transformed=self.is_transformed)
        if self.is_transformed or truth.objects.id is None:
            return records
        order = np.argsort(truth.objects.image, kind="stable")
        first = np.searchsorted(truth.objects.image[order], self.rows)[objects.image]
        objects = dataclasses.replace(objects, id=truth.objects.id[order[first + objects.id]])
        return records._replace(objects=objects, sizes=truth.images.sizes[self.rows])


class Recorder:
    """For one pass over the data. It outlives that in reports, so it holds on to neither the metric nor the dataset."""

    def __init__(self, metric: COCOMetrics) -> None:
        self._settings, self._options = metric.settings, metric.input_options
        self._waiting, self._digests, self._seen = list[Arrays](), list[Digest](), set[int]()
        self._bytes = self._mask_bytes = 0
        self._is_full = False

    def add(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        """Takes a batch that the metric has accepted."""
        if self._is_full:
            return
        inputs = standardize(y_true, y_pred, sample_weight, self._settings)
        size = sum(value.shape.num_elements() * value.dtype.size for value in inputs.values())
        if size > BULKY_BYTES * len(labels_of("y_pred", inputs)):
            self._digest_waiting()
            self._digest(inputs)
        else:
            self._waiting.append({key: value.numpy() for key, value in inputs.items()})
            self._bytes += size
        if self._bytes > MOST_BYTES:
            self._waiting, self._digests, self._is_full = [], [], True

    def report(self, metric: COCOMetrics, dataset: "DetectionDataset | None") -> Report:
        (views, findings), annotations = metric.views_and_findings(), None
        if dataset is not None:
            images, is_packed = dataset.ground_truth.images, not isinstance(dataset.element_spec[1], dict)
            rows = dataset.rows_of(np.array(findings.image_ids, np.int64), is_packed).tolist()
            ids, names = ([column[row] for row in rows] for column in (images.ids, images.file_names))
            findings = dataclasses.replace(findings, image_ids=ids, file_names=names, apply_exif=dataset.apply_exif)
            findings = dataclasses.replace(findings, image_dir=dataset.image_dir if dataset.is_as_annotated else None)
            annotations = _Annotations(dataset.ground_truth, rows, dataset.is_transformed)
        if self._is_full:
            why = f"They would take over {MOST_BYTES // 2**20:,} MB here. Use `kcm.evaluate` on the model's results."
            return Report(dataclasses.replace(findings, evidence=why))
        evidence = LazyEvidence(self._evidence, views, annotations)
        confusions = findings.confusions or evidence.confusions
        return Report(dataclasses.replace(findings, evidence=evidence, confusions=confusions))

    def _evidence(self, views: TallyViews, annotations: _Annotations | None) -> Surveyed:
        self._digest_waiting()
        objects, detections, parts, images = [], [], list[SurveyPart](), 0
        starts = np.zeros(2, int)
        for each in self._digests:
            objects.append(dataclasses.replace(each.objects, image=each.objects.image + images))
            detections.append(dataclasses.replace(each.detections, image=each.detections.image + images))
            ends = starts + np.array([len(each.objects.image), len(each.detections.image)])
            object_rows, detection_rows = map(np.arange, starts, ends)
            parts.append(SurveyPart(object_rows, each.surveyed, detection_rows, each.pairs))
            starts, images = ends, images + len(each.mask_grids)
        if (images, starts[1]) != (len(views.tally.logs["images"]), len(views.logged.image)):
            raise ValueError(
                "The callback's metric holds other images than the callback has seen, as after `merge_state` or with "
                "several workers. Use the report of `kcm.evaluate_model` or `kcm.evaluate`."
            )
        grids, scales = (
            np.concatenate(each) for each in zip(*((d.mask_grids, d.scales) for d in self._digests), strict=True)
        )
        records = Originals(joined(objects), joined(detections), np.zeros((images, 2), int), grids, scales=scales)
        return Surveyed(records if annotations is None else annotations.added_to(records), parts, views)

    def _digest_waiting(self) -> None:
        while self._waiting:
            shapes = _shapes(self._waiting[0])
            most = DIGEST_IMAGES // max(len(labels_of("y_pred", self._waiting[0])), 1) + 1
            alike = list(itertools.takewhile(lambda each: _shapes(each) == shapes, self._waiting[:most]))  # noqa: B023
            with on_cpu():
                self._digest({key: tf.constant(np.concatenate([each[key] for each in alike])) for key in shapes})
            self._bytes -= sum(value.nbytes for each in alike for value in each.values())
            del self._waiting[: len(alike)]

    def _digest(self, inputs: dict[str, tf.Tensor]) -> None:
        made = digest(inputs, self._options, self._tables, self._seen, with_masks=self._mask_bytes < MOST_MASK_BYTES)
        self._digests.append(made)
        self._mask_bytes += made.mask_bytes()
        self._bytes += made.bytes()

    @functools.cached_property
    def _tables(self) -> MatchTables:
        with on_cpu():
            return match_tables(self._settings)


def _shapes(batch: Arrays) -> dict[str, Any]:
    return {key: (value.dtype, value.shape[1:]) for key, value in batch.items()}
