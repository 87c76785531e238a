"""One image's objects and detections with their fates, as the page's scripts take them."""

import math
from typing import Any

import numpy as np

from keras_coco_metrics.formats.columns import RecordColumns, take
from keras_coco_metrics.reporting import outlines, text
from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.counts import finite_or_none
from keras_coco_metrics.reporting.steps import level_of

HIT, IGNORED = -1, -2  # beside the kinds of error


class Scenes:
    """Scores are shortened, but stay on the same side of each of the `levels`."""

    def __init__(self, report: Analyses, levels: np.ndarray) -> None:
        self._report, self._levels = report, np.append(levels, -np.inf)
        self._evidence, self._diagnosis = report.evidence, report.diagnosis()
        images = self._evidence.records.objects.image
        self._by_image = np.argsort(images, kind="stable")
        every = np.arange(len(report.image_ids) + 1)
        self._object_starts = np.searchsorted(images[self._by_image], every)
        self._detection_starts = np.searchsorted(self._diagnosis.judged.image, every)

    def of(self, image: int) -> dict[str, Any]:
        """Takes a position in `image_ids`. Each side is a dict of columns."""
        findings, records, diagnosis = self._report.findings, self._evidence.records, self._diagnosis
        own = self._by_image[self._object_starts[image] : self._object_starts[image + 1]]
        judged, rows = diagnosis.judged, slice(*self._detection_starts[image : image + 2])
        objects, detections = take(records.objects, own), take(records.detections, judged.row[rows])
        size = _size(records.sizes[image], records.mask_grids[image], objects, detections)

        why_ignored = [findings.settings.rules.crowd_name, "no labelled points"]
        ignored = np.select(
            [self._evidence.counted[own], objects.crowd, objects.unlabelled], ["", *why_ignored], "size"
        )
        partner, scores = np.maximum(judged.object[rows], diagnosis.nearest[rows]), judged.score[rows]
        shorter = np.clip(np.floor(scores * 1e4) / 1e4, self._levels[level_of(scores, self._levels[:-1])], scores)
        return {
            "image": image,
            "id": text.printable(str(self._report.image_ids[image])),
            "fileName": text.printable(findings.file_names[image]),
            "size": size,
            "maskScale": float(records.mask_grids[image, 2]),
            "objects": self._shapes(objects, image, size) | {"ignored": ignored.tolist()},
            "detections": self._shapes(detections, image, size)
            | {
                "score": finite_or_none(shorter),
                "kind": np.select(
                    [judged.hit[rows], judged.false[rows]], [HIT, diagnosis.kind[rows]], IGNORED
                ).tolist(),
                "object": np.where(partner < 0, -1, np.searchsorted(own, partner)).tolist(),
                "overlap": (
                    np.floor((judged.overlap[rows] + diagnosis.nearest_overlap[rows]) * 100 + 1e-9) / 100
                ).tolist(),
            },
        }

    def limbs(self) -> list[tuple[int, int]]:
        records = self._evidence.records
        points = 0 if records.objects.keypoints is None else records.objects.keypoints.shape[1]
        limbs = records.skeleton or (outlines.HUMAN_LIMBS if points == 17 else [])
        return [limb for limb in limbs if min(limb) >= 0 and max(limb) < points]

    def _shapes(self, columns: RecordColumns, image: int, size: list[float]) -> dict[str, Any]:
        decimals = max(3 - math.floor(math.log10(max(size))), 0)
        shapes = {"label": columns.label.tolist(), "box": finite_or_none(columns.box.round(decimals))}
        if columns.corners is not None:
            shapes["corners"] = finite_or_none(columns.corners.round(decimals))
        if columns.keypoints is not None:
            shapes["keypoints"] = finite_or_none(columns.keypoints.round(decimals))
        if columns.masks is not None:
            shapes["mask"] = outlines.mask_paths(columns, *self._evidence.records.mask_grids[image, :2].astype(int))
        return shapes


def _size(annotated: np.ndarray, mask_grid: np.ndarray, *sides: RecordColumns) -> list[float]:
    """Height and width: as annotated, or else those of the masks, or else as far as the boxes reach."""
    for size in (annotated, mask_grid[:2] * mask_grid[2]):
        if size.all():
            return size.tolist()
    corners = np.concatenate([side.box[:, 1::-1] + side.box[:, :1:-1] for side in sides])
    return corners.max(axis=0, initial=1e-6, where=np.abs(corners) < 1e9).tolist()
