"""The public metrics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.core import protocol as protocols
from keras_coco_metrics.core.protocol import Figure, Protocol
from keras_coco_metrics.core.tally import trimmed
from keras_coco_metrics.metrics.base import COCOMetric, notes_on
from keras_coco_metrics.metrics.findings import Analysis
from keras_coco_metrics.reporting.report import Report

Numbers = Iterable[float] | None


class _SingleFigure(COCOMetric):
    """A metric for one area range and one cap."""

    def __init__(
        self,
        measure: str,
        class_ids: Iterable[int],
        bounding_box_format: str,
        area_range: Numbers,
        max_detections: int | None,
        name: str | None,
        protocol_options: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        bounds = protocols.AREA_RANGES["all"] if area_range is None else protocols.area_range("area_range", area_range)
        if max_detections is None:
            max_detections = 20 if protocol_options["iou_type"] == "keypoints" else 100
        cap = protocols.positive_integer("max_detections", max_detections)
        protocol = Protocol.build(class_ids, area_ranges={"all": bounds}, max_detections=[cap], **protocol_options)
        super().__init__(
            protocol, [Figure(measure, measure, None, "all", cap)], bounding_box_format, name, False, **options
        )

    def get_config(self) -> dict[str, Any]:
        protocol = self._scorer.protocol
        return super().get_config() | {
            "area_range": list(protocol.area_ranges["all"]),
            "max_detections": protocol.max_detections[0],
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
        iou_type: `"bbox"`, `"segm"` or `"keypoints"`.
        sigmas: For keypoints, the tolerance of each. By default COCO's 17.
        **options: See `COCOMetric`.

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
        sigmas: Numbers = None,
        **options: Any,
    ) -> None:
        settings = {"iou_type": iou_type, "iou_thresholds": iou_thresholds, "sigmas": sigmas}
        super().__init__("AR", class_ids, bounding_box_format, area_range, max_detections, name, settings, options)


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
        sigmas: Numbers = None,
        **options: Any,
    ) -> None:
        settings = {
            "iou_type": iou_type,
            "iou_thresholds": iou_thresholds,
            "recall_thresholds": recall_thresholds,
            "sigmas": sigmas,
        }
        super().__init__("AP", class_ids, bounding_box_format, area_range, max_detections, name, settings, options)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"recall_thresholds": list(self._scorer.protocol.recall_thresholds)}


@keras.saving.register_keras_serializable("keras_coco_metrics")
class COCOMetrics(COCOMetric):
    """All of COCO's summary figures from one matching pass. `result()` is a dict.

    Args:
        class_ids: The classes to score, as non-negative integers. Gaps are allowed.
        bounding_box_format: One of the nine formats of `keras.utils.bounding_boxes`, such as `"xyxy"`.
        name: A prefix for the keys: `name="masks"` gives `masks_AP` and so on.
        iou_type: `"bbox"`, `"segm"` or `"keypoints"`.
        iou_thresholds: By default 0.5 to 0.95 in steps of 0.05.
        recall_thresholds: By default 0 to 1 in steps of 0.01.
        area_ranges: Names with `(low, high)` in square pixels, in place of small, medium and large.
        max_detections: The caps for each image and class, by default `(1, 10, 100)`. One number replaces the largest.
        sigmas: For keypoints, the tolerance of each. By default COCO's 17.
        class_names: A name for each of `class_ids`, for the report.
        confusion: Also match across classes, which the report's confusion matrix needs.
        **options: See `COCOMetric`.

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
        iou_thresholds: Numbers = None,
        recall_thresholds: Numbers = None,
        area_ranges: Mapping[str, Iterable[float]] | None = None,
        max_detections: int | Iterable[int] | None = None,
        sigmas: Numbers = None,
        class_names: Sequence[str] | None = None,
        confusion: bool = False,
        **options: Any,
    ) -> None:
        if class_names is not None and isinstance(class_ids, Iterator):
            class_ids = list(class_ids)  # read twice
        protocol = Protocol.build(
            class_ids, iou_type, iou_thresholds, recall_thresholds, area_ranges, max_detections, sigmas
        )
        # Keras infers that "val_AP" should rise only if a metric is called "AP".
        super().__init__(protocol, protocol.summary_figures(), bounding_box_format, name or "AP", confusion, **options)
        self._given_name = name
        self._class_names = None
        if class_names is not None:
            if (
                isinstance(class_names, str | Mapping)
                or not isinstance(class_names, Sized)
                or len(class_names) != len(protocol.class_ids)
            ):
                raise ValueError(
                    f"`class_names` must have one name for each of the {len(protocol.class_ids)} `class_ids`. "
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
        scorer = self._scorer
        # A copy, since the logs are written in place and the report reads them later.
        tally = tf.nest.map_structure(lambda tensor: tf.constant(tensor.numpy()), trimmed(self._checked_tally()))
        names = self._class_names or [str(class_id) for class_id in scorer.protocol.class_ids]
        notes = list(notes_on(tally).values())
        analysis = Analysis(tally, scorer.protocol, scorer.result_tables)
        return Report(analysis.for_report(scorer.figures, scorer.summary(tally), list(names), notes))

    def get_config(self) -> dict[str, Any]:
        protocol = self._scorer.protocol
        return super().get_config() | {
            "name": self._given_name,
            "recall_thresholds": list(protocol.recall_thresholds),
            "area_ranges": {name: list(bounds) for name, bounds in protocol.area_ranges.items()},
            "max_detections": list(protocol.max_detections),
            "class_names": self._class_names and list(self._class_names),
            "confusion": self._scorer.recipe.confusion,
        }

    def _present(self, figures: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(self.result_keys, tf.unstack(figures, len(self.result_keys)), strict=True))
