"""The public metrics."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.core import settings as checks
from keras_coco_metrics.core.defaults import AREA_RANGES
from keras_coco_metrics.core.rules import Figure
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.metrics.base import BaseMetric
from keras_coco_metrics.metrics.capacity import DEFAULT_CAPACITY
from keras_coco_metrics.metrics.decoding import Decode
from keras_coco_metrics.reporting.assembly import TallyViews
from keras_coco_metrics.reporting.findings import Findings
from keras_coco_metrics.reporting.notes import notes_on
from keras_coco_metrics.reporting.report import Report

Numbers = Iterable[float] | None


class _SingleFigure(BaseMetric):
    """A metric for one area range and one cap, in place of those in `settings`."""

    def __init__(
        self, measure: str, settings: Settings, area_range: Numbers, cap: int | None, *arguments: Any, **options: Any
    ) -> None:
        bounds = AREA_RANGES["all"] if area_range is None else checks.area_range("area_range", area_range)
        cap = settings.max_detections[-1] if cap is None else checks.positive_integer("max_detections", cap)
        settings = dataclasses.replace(settings, area_ranges={"all": bounds}, max_detections=(cap,))
        super().__init__(settings, [Figure(measure, measure, None, "all", cap)], *arguments, **options)

    def get_config(self) -> dict[str, Any]:
        settings = self._scorer.settings
        return super().get_config() | {
            "area_range": list(settings.area_ranges["all"]),
            "max_detections": settings.max_detections[0],
        }


@keras.saving.register_keras_serializable("keras_coco_metrics")
class COCORecall(_SingleFigure):
    """COCO's average recall: the share of objects found, averaged over classes and IoU thresholds.

    Args:
        class_ids: The classes to score, as non-negative integers. Gaps are allowed.
        bounding_box_format: One of the nine formats of `keras.utils.bounding_boxes`, such as `"xyxy"`.
        iou_thresholds: By default 0.5 to 0.95 in steps of 0.05.
        area_range: `(low, high)`, both inclusive, of the objects that count, in square pixels. By default all.
        max_detections: How many detections count for each image and class. By default 100, or 20 for keypoints.
        name: The metric's key in the logs.

    The keyword-only arguments are those of `COCOMetrics`.

    Example:

    >>> metric = COCORecall(class_ids=[0], bounding_box_format="xywh")
    >>> metric.update_state([[[0, 0, 10, 10, 0], [50, 50, 10, 10, 0]]], [[[0, 0, 10, 10, 0, 0.9]]])
    >>> float(metric.result())
    0.5
    """

    def __init__(
        self,
        class_ids: Iterable[int],
        bounding_box_format: str,
        iou_thresholds: Numbers = None,
        area_range: Numbers = None,
        max_detections: int | None = None,
        name: str | None = None,
        *,
        iou_type: str = "bbox",
        rules: str = "coco",
        sigmas: Numbers = None,
        ignore_other_classes: bool = False,
        image_size: Sequence[int] | None = None,
        mask_threshold: float = 0.5,
        categories_per_step: int | None = None,
        capacity: int = DEFAULT_CAPACITY,
        dtype: Any = None,
        decode: Decode | None = None,
    ) -> None:
        super().__init__(
            "AR",
            Settings.build(class_ids, iou_type, iou_thresholds, None, None, None, sigmas, mask_threshold, rules),
            area_range,
            max_detections,
            bounding_box_format,
            name,
            ignore_other_classes=ignore_other_classes,
            image_size=image_size,
            categories_per_step=categories_per_step,
            capacity=capacity,
            dtype=dtype,
            decode=decode,
        )


@keras.saving.register_keras_serializable("keras_coco_metrics")
class COCOMeanAveragePrecision(_SingleFigure):
    """COCO's average precision, averaged over classes and IoU thresholds.

    It takes the arguments of `COCORecall`, and `recall_thresholds`: where precision is sampled, by default
    0 to 1 in steps of 0.01.

    Example:

    >>> metric = COCOMeanAveragePrecision(class_ids=[0], bounding_box_format="xywh")
    >>> metric.update_state([[[0, 0, 10, 10, 0]]], [[[50, 50, 10, 10, 0, 0.9], [0, 0, 10, 10, 0, 0.8]]])
    >>> float(metric.result())
    0.5
    """

    def __init__(
        self,
        class_ids: Iterable[int],
        bounding_box_format: str,
        recall_thresholds: Numbers = None,
        iou_thresholds: Numbers = None,
        area_range: Numbers = None,
        max_detections: int | None = None,
        name: str | None = None,
        *,
        iou_type: str = "bbox",
        rules: str = "coco",
        sigmas: Numbers = None,
        ignore_other_classes: bool = False,
        image_size: Sequence[int] | None = None,
        mask_threshold: float = 0.5,
        categories_per_step: int | None = None,
        capacity: int = DEFAULT_CAPACITY,
        dtype: Any = None,
        decode: Decode | None = None,
    ) -> None:
        super().__init__(
            "AP",
            Settings.build(
                class_ids, iou_type, iou_thresholds, recall_thresholds, None, None, sigmas, mask_threshold, rules
            ),
            area_range,
            max_detections,
            bounding_box_format,
            name,
            ignore_other_classes=ignore_other_classes,
            image_size=image_size,
            categories_per_step=categories_per_step,
            capacity=capacity,
            dtype=dtype,
            decode=decode,
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"recall_thresholds": list(self._scorer.settings.recall_thresholds)}


@keras.saving.register_keras_serializable("keras_coco_metrics")
class COCOMetrics(BaseMetric):
    """All of COCO's summary figures from one matching pass. `result()` is a dict.

    Args:
        class_ids: The classes to score, as non-negative integers. Gaps are allowed.
        bounding_box_format: One of the nine formats of `keras.utils.bounding_boxes`, such as `"xyxy"`.
        name: A prefix for the keys: `name="masks"` gives `masks_AP` and so on.
        iou_type: `"bbox"`, `"segm"`, `"keypoints"` or `"rotated"`.
        rules: `"coco"`, `"lvis"`, `"lvis_fixed"`, `"voc"` or `"voc07"`. The defaults below are those of the first.
        iou_thresholds: By default 0.5 to 0.95 in steps of 0.05.
        recall_thresholds: By default 0 to 1 in steps of 0.01.
        area_ranges: Names with `(low, high)` in square pixels, in place of small, medium and large.
        max_detections: The caps for each image and class, by default `(1, 10, 100)`. One number replaces the largest.
        sigmas: For keypoints, the tolerance of each. By default COCO's 17.
        class_names: A name for each of `class_ids`, for the report.
        confusion: Also match across classes, which the report's confusion matrix needs.
        ignore_other_classes: Leave out rows whose class is not in `class_ids`, instead of raising an error.
        image_size: `(height, width)` of all images, for relative box formats when `y_true` does not carry it.
        mask_threshold: A pixel of a float mask is set if its value is above this.
        categories_per_step: How many categories each iteration of the category loop takes. By default, as many
            as fit a work budget. The results are the same.
        capacity: The detections that the metric reserves room for under XLA, which cannot grow it within a pass.
        dtype: The float type of the results, by default float64. They are computed in float64 in any case.
        decode: Turns a model's raw output into `y_pred`, inside the step. A layer or a registered function is saved
            with the model.

    Example:

    >>> metric = COCOMetrics(class_ids=[0], bounding_box_format="xywh")
    >>> metric.update_state([[[0, 0, 10, 10, 0]]], [[[0, 0, 10, 9, 0, 0.9]]])
    >>> round(float(metric.result()["AP"]), 6)
    0.9
    """

    def __init__(
        self,
        class_ids: Iterable[int],
        bounding_box_format: str,
        name: str | None = None,
        *,
        iou_type: str = "bbox",
        rules: str = "coco",
        iou_thresholds: Numbers = None,
        recall_thresholds: Numbers = None,
        area_ranges: Mapping[str, Iterable[float]] | None = None,
        max_detections: int | Iterable[int] | None = None,
        sigmas: Numbers = None,
        class_names: Sequence[str] | None = None,
        confusion: bool = False,
        ignore_other_classes: bool = False,
        image_size: Sequence[int] | None = None,
        mask_threshold: float = 0.5,
        categories_per_step: int | None = None,
        capacity: int = DEFAULT_CAPACITY,
        dtype: Any = None,
        decode: Decode | None = None,
    ) -> None:
        if class_names is not None and isinstance(class_ids, Iterator):
            class_ids = list(class_ids)  # read twice
        settings = Settings.build(
            *(class_ids, iou_type, iou_thresholds, recall_thresholds, area_ranges, max_detections, sigmas),
            mask_threshold=mask_threshold,
            rules=rules,
        )
        # Keras infers that "val_AP" should rise only if a metric is called "AP".
        super().__init__(
            settings,
            settings.summary_figures(),
            bounding_box_format,
            name or "AP",
            confusion=confusion,
            ignore_other_classes=ignore_other_classes,
            image_size=image_size,
            categories_per_step=categories_per_step,
            capacity=capacity,
            dtype=dtype,
            decode=decode,
        )
        self._given_name = name
        self._class_names = None
        if class_names is not None:
            if (
                isinstance(class_names, str | Mapping)
                or not isinstance(class_names, Sized)
                or len(class_names) != len(settings.class_ids)
            ):
                raise ValueError(
                    f"`class_names` must have one name for each of the {len(settings.class_ids)} `class_ids`. "
                    f"Received: {repr(class_names)[:200]}"
                )
            self._class_names = [str(name) for _, name in sorted(zip(map(int, class_ids), class_names, strict=True))]

    @property
    def result_keys(self) -> list[str]:
        """The keys of `result()`, in order."""
        prefix = f"{self._given_name}_" if self._given_name else ""
        return [prefix + figure.key for figure in self._scorer.figures]

    def report(self) -> Report:
        """Per-class figures, counts, F1, curves and more, for the images so far."""
        return Report(self.views_and_findings()[1])

    def views_and_findings(self) -> tuple[TallyViews, Findings]:
        """What a report is made from."""
        scorer = self._scorer
        # A copy, since the logs are written in place and the report reads them later.
        tally = tf.nest.map_structure(lambda tensor: tf.constant(tensor.numpy()), self._checked_tally().trimmed())
        names = self._class_names or [str(class_id) for class_id in scorer.settings.class_ids]
        notes = list(notes_on(tally, scorer.settings).values())
        views = TallyViews(tally, scorer.settings, scorer.result_tables)
        return views, views.findings(scorer.figures, scorer.summary(tally), list(names), notes)

    def get_config(self) -> dict[str, Any]:
        settings = self._scorer.settings
        return super().get_config() | {
            "name": self._given_name,
            "recall_thresholds": list(settings.recall_thresholds),
            "area_ranges": {name: list(bounds) for name, bounds in settings.area_ranges.items()},
            "max_detections": list(settings.max_detections),
            "class_names": self._class_names and list(self._class_names),
            "confusion": self._scorer.options.confusion,
        }

    def _present(self, figures: tf.Tensor) -> dict[str, tf.Tensor]:
        keys = self.result_keys
        return dict(zip(keys, tf.unstack(tf.cast(figures, self.dtype), len(keys)), strict=True))
