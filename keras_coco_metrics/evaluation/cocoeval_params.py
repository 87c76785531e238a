"""The `params` of `COCOeval`, and scoring two `COCO` objects as they ask."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_coco_metrics.core.settings import Settings, area_range
from keras_coco_metrics.evaluation.scoring import score
from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.coco.api_objects import records_of, records_within
from keras_coco_metrics.formats.parsing import JsonInput
from keras_coco_metrics.formats.readers import read_detections, read_ground_truth
from keras_coco_metrics.formats.selection import select
from keras_coco_metrics.reporting.findings import Curves
from keras_coco_metrics.reporting.report import Report

Dataset = Mapping[str, Any]  # a `COCO` object's `dataset`


class Params:
    """What `COCOeval` scores, under pycocotools' names and with its defaults."""

    def __init__(self, iouType: str = "segm") -> None:
        self._reset(iouType)
        self.iouType = iouType
        self.useSegm: int | None = None

    def setDetParams(self) -> None:
        self._reset("bbox")

    def setKpParams(self) -> None:
        self._reset("keypoints")

    def _reset(self, iou_type: str) -> None:
        usual = Settings.build([0], iou_type)
        self.imgIds: Any = []
        self.catIds: Any = []
        self.iouThrs: Any = np.array(usual.iou_thresholds)
        self.recThrs: Any = np.array(usual.recall_thresholds)
        self.maxDets: Any = list(usual.max_detections)
        self.areaRng: Any = [list(bounds) for bounds in usual.area_ranges.values()]
        self.areaRngLbl: Any = list(usual.area_ranges)
        self.useCats: Any = 1
        if usual.geometry.sigmas:
            self.kpt_oks_sigmas: Any = np.array(usual.geometry.sigmas)


@dataclass(frozen=True)
class ScoringRequest:
    """A checked copy of `params`. Each list keeps the order and the repeats that the arrays of `eval` must have."""

    settings: Settings
    image_ids: list[Any]
    category_ids: list[Any]
    pooled: bool
    recall_thresholds: list[float]
    area_ranges: list[tuple[float, float]]
    max_detections: list[int]

    @classmethod
    def of(cls, params: Params) -> "ScoringRequest":
        ranges = [area_range("params.areaRng[...]", bounds) for bounds in params.areaRng]
        names = list(params.areaRngLbl)
        if not len(ranges) == len(names) == len(set(names)):  # only `summarize` needs the labels to fit
            names = [f"range{number}" for number in range(len(ranges))]
        if not len(params.maxDets):
            raise ValueError("`params.maxDets` is empty. It must list at least one number.")
        settings = Settings.build(
            [0],
            params.iouType,
            params.iouThrs,
            params.recThrs,
            dict(zip(names, ranges, strict=True)),
            params.maxDets,
            getattr(params, "kpt_oks_sigmas", None) if params.iouType == "keypoints" else None,
        )
        return cls(
            settings,
            id_array(params.imgIds).tolist(),
            id_array(params.catIds).tolist(),
            not params.useCats,
            [float(threshold) for threshold in params.recThrs],
            ranges,
            [int(limit) for limit in params.maxDets],
        )

    def run(self, truth: Dataset, results: Dataset, notes: list[str]) -> Report | None:
        """None if no image or no category is left to score. Adds to `notes` what the user should know of the input.

        The records are narrowed before they are read, so a loop over the categories reads each of them once.
        """
        iou_type = self.settings.geometry.name
        objects, object_numbers = records_within(records_of(truth), self.image_ids, self.category_ids)
        found, found_numbers = records_within(records_of(results), self.image_ids, self.category_ids)
        images = _listed(truth.get("images", []), self.image_ids, [*objects, *found], "image_id")
        categories = _listed(truth.get("categories", []), self.category_ids, [*objects, *found], "category_id")
        if not images or not categories:
            name = "catIds" if images else "imgIds"
            notes.append(f"`params.{name}` has no id that the ground truth has, so every metric is -1.")
            return None
        if len(found) < len(records_of(results)):
            self._note_strays(truth, results, notes)

        # Where no object is left to show how many keypoints there are, the reader asks the categories.
        categories = [{**category, "keypoints": list(self.settings.geometry.sigmas)} for category in categories]
        document = {"images": images, "categories": categories, "annotations": objects}
        columns = read_ground_truth(
            JsonInput("cocoGt", given=document, numbers=object_numbers), iou_type, notes=notes, for_scoring=False
        )
        source = JsonInput("cocoDt", given=found, numbers=found_numbers, from_coco_object=True)
        # pycocotools goes by ids alone.
        nameless = replace(columns.images, file_names=[""] * len(columns.images.ids))
        detections = read_detections(source, replace(columns, images=nameless), iou_type, notes=notes)
        if columns.rules != "coco":
            notes.append("cocoGt: is an LVIS file, but is scored by COCO's rules, as in pycocotools.")
        if self.pooled:
            labels = ids.positions(self.category_ids, columns.category_ids)
            order = [columns.category_ids[label] for label in labels[labels >= 0]]
            columns, detections = select(columns, detections, category_ids=order, class_agnostic=True)
            if iou_type == "keypoints":
                notes.append("With `useCats=0` keypoints are matched across categories. pycocotools matches none.")
            if len(set(order)) < len(order):
                notes.append("`params.catIds` repeats ids. Each counts once here, and each time in pycocotools.")
        return score(columns, detections, self.settings, notes)

    def curves(self, report: Report | None) -> Curves:
        """New arrays in the layout that was asked for, with -1 for a category that the report lacks."""
        settings = self.settings
        shape = [
            len(settings.iou_thresholds),
            len(self.recall_thresholds),
            1 if self.pooled else len(self.category_ids),
        ]
        shape += [len(self.area_ranges), len(self.max_detections)]
        if report is None:
            return Curves(np.full(shape, -1.0), np.full(shape, -1.0), np.full([shape[0], *shape[2:]], -1.0))

        labels = ids.positions([-1] if self.pooled else self.category_ids, report.findings.class_ids)
        recalls = np.searchsorted(settings.recall_thresholds, self.recall_thresholds).tolist()
        areas = [list(settings.area_ranges.values()).index(bounds) for bounds in self.area_ranges]
        limits = [settings.max_detections.index(limit) for limit in self.max_detections]

        def arranged(values: np.ndarray, *middle_axes: Sequence[int]) -> np.ndarray:
            values = values[np.ix_(range(len(values)), *middle_axes, labels.tolist(), areas, limits)]
            values[..., labels < 0, :, :] = -1
            return values

        return Curves(arranged(report.precision, recalls), arranged(report.scores, recalls), arranged(report.recall))

    def follows_from(self, evaluated: "ScoringRequest") -> bool:
        """Whether pycocotools' `accumulate` gives this request's scores after `evaluate` ran with the other.

        It finds images, categories and area ranges by position, so only their lists' ends can be cut off.
        """
        lists = [
            (getattr(self, name), getattr(evaluated, name)) for name in ("image_ids", "category_ids", "area_ranges")
        ]
        return (
            all(now == before[: len(now)] for now, before in lists)
            and set(self.max_detections) <= set(evaluated.max_detections)
            and self.pooled == evaluated.pooled
            and self.settings.geometry == evaluated.settings.geometry
            and self.settings.iou_thresholds == evaluated.settings.iou_thresholds
        )

    def _note_strays(self, truth: Dataset, results: Dataset, notes: list[str]) -> None:
        """Leaving out other images and categories is what `params` asks for, but ids known to neither are a slip."""
        for key, listing, wanted in (
            ("image_id", "images", self.image_ids),
            ("category_id", "categories", self.category_ids),
        ):
            known = {None, *wanted, *(entry["id"] for entry in truth.get(listing, []))}
            if strays := {record.get(key) for record in records_of(results)} - known:
                notes.append(
                    f"cocoDt: results are left out, as in pycocotools, because the ground truth's `{listing}` "
                    f"lack their `{key}`: {ids.listing(sorted(strays, key=str))}."
                )


def id_array(given: Any) -> np.ndarray:
    """Ids as scripts give them: in a list, an array, a set or a range, or one alone."""
    several = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "__array__")
    return np.ravel(list(given) if several else given)


def _listed(entries: Iterable[Any], wanted: Collection[Any], records: list[Any], key: str) -> list[Any]:
    """The wanted images or categories. pycocotools also scores a wanted id that only records have."""
    chosen = set(wanted)
    kept = [entry for entry in entries if entry["id"] in chosen]
    if unlisted := chosen - {entry["id"] for entry in kept}:
        kept += [{"id": value} for value in unlisted & {record.get(key) for record in records}]
    return kept
