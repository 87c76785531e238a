"""Why each false positive is one, and what fixing each kind of error would gain.

The six kinds are those of TIDE (Bolya, Foley, Hays and Hoffman, 2020).
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.core.survey import BACKGROUND_IOU
from keras_coco_metrics.reporting.counts import UNDEFINED
from keras_coco_metrics.reporting.findings import Evidence, Findings, Judged, Variants

MEANINGS = {
    "classification": "on an object, but of the wrong class",
    "localization": "of the right class, but badly placed",
    "both": "of the wrong class, and badly placed",
    "duplicate": "on an object that a better detection took",
    "background": "on no object",
    "missed": "an object that no detection was aimed at",
}
KINDS = tuple(MEANINGS)
CLASSIFICATION, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(len(KINDS))
NO_ERROR = -1
# The groups of `Variants`, after the five kinds of false positive.
_HIT, _RELABELLED, _MOVED, _UNCOUNTED = range(5, 9)


@dataclass(frozen=True)
class ErrorKind:
    """How often one kind of error occurs, and the AP that fixing it alone would add.

    The gain is -1 where no object is left after the fix. A false positive counts under its predicted class.
    """

    count: int
    ap_gain: float
    per_class: list[dict[str, Any]] = field(repr=False)  # `id`, `name`, `count` and `ap_gain`


class Diagnosis(NamedTuple):
    """What became of each detection and each object at one IoU threshold."""

    judged: Judged
    kind: np.ndarray  # [rows of judged] a position in `KINDS`, or `NO_ERROR`
    nearest: np.ndarray  # [rows] the object that decides a false positive's kind, or -1
    nearest_overlap: np.ndarray  # [rows]
    aimed: np.ndarray  # the rows of errors of classification and localization, each a failed try at its nearest object
    unfound: np.ndarray  # [objects] bool: it counts, and no detection took it
    missed: np.ndarray  # [objects] bool: nor was any aimed at it

    @classmethod
    def of(cls, judged: Judged, evidence: Evidence) -> "Diagnosis":
        rows, objects, (own, other) = _nearest_objects(judged, evidence)
        tests = {
            LOCALIZATION: (own >= BACKGROUND_IOU) & (own <= judged.iou),
            CLASSIFICATION: other >= judged.iou,
            DUPLICATE: own >= judged.iou,
            BOTH: other > BACKGROUND_IOU,
        }
        found = np.select(list(tests.values()), list(tests), BACKGROUND)
        is_own, is_near = (found == LOCALIZATION) | (found == DUPLICATE), found != BACKGROUND

        kind = np.where(judged.false, np.int8(BACKGROUND), np.int8(NO_ERROR))
        nearest, overlap = np.full(len(kind), -1, np.int32), np.zeros(len(kind))
        kind[rows] = found
        nearest[rows] = np.where(is_near, np.where(is_own, *objects), -1)
        overlap[rows] = np.where(is_own, own, other) * is_near
        aimed = rows[(found == CLASSIFICATION) | (found == LOCALIZATION)]

        unfound = evidence.counted.copy()
        unfound[judged.object[judged.hit]] = False
        missed = unfound.copy()
        missed[nearest[aimed]] = False
        return cls(judged, kind, nearest, overlap, aimed, unfound, missed)

    def best_scores(self) -> np.ndarray:
        """For each object, that of the best detection that took it or was aimed at it. Above that, it is missed."""
        judged, best = self.judged, np.full(len(self.missed), -np.inf)
        best[judged.object[judged.hit]] = judged.score[judged.hit]
        np.maximum.at(best, self.nearest[self.aimed], judged.score[self.aimed])
        return best

    def mended(self, kind: int) -> np.ndarray:
        """The rows that become hits once this kind is fixed: for each unfound object, the best that is aimed at it."""
        rows = self.aimed[(self.kind[self.aimed] == kind) & self.unfound[self.nearest[self.aimed]]]
        return np.sort(rows[np.unique(self.nearest[rows], return_index=True)[1]])


def _nearest_objects(judged: Judged, evidence: Evidence) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The false positives near an object that counts, and `[2, those]` objects and overlaps.

    The first is the best of the same class, and the second of any other. The overlap is -1 where there is none.
    """
    pairs = evidence.pairs
    kept = np.flatnonzero(judged.false[pairs.detection] & evidence.counted[pairs.object])
    thing, detection, overlap = (column[kept] for column in pairs)
    is_near = np.zeros(len(judged.row), bool)
    is_near[detection] = True
    rows = np.flatnonzero(is_near)
    position = np.empty(len(is_near), np.int64)
    position[rows] = np.arange(len(rows))

    cell = position[detection] + len(rows) * (evidence.records.objects.label[thing] != judged.label[detection])
    best, first = np.full(2 * len(rows), -1.0), np.full(2 * len(rows), len(evidence.counted), thing.dtype)
    np.maximum.at(best, cell, overlap)
    is_best = overlap == best[cell]
    np.minimum.at(first, cell[is_best], thing[is_best])
    return rows, first.reshape(2, -1), best.reshape(2, -1)


def error_kinds(diagnosis: Diagnosis, evidence: Evidence, findings: Findings) -> dict[str, ErrorKind]:
    classes, object_labels = len(findings.class_ids), evidence.records.objects.label
    cells = diagnosis.judged.label * (MISSED + 1) + (diagnosis.kind + 1)
    false = np.bincount(cells, minlength=classes * (MISSED + 1)).reshape(classes, -1).T[1:]
    counts = np.vstack([false, np.bincount(object_labels[diagnosis.missed], minlength=classes)])
    variants = _fixes(diagnosis, object_labels, findings.class_objects, counts[MISSED])
    overall, per_class = (
        np.where(ap[:-1] < 0, UNDEFINED, ap[:-1] - ap[-1]) for ap in evidence.average_precision(variants)
    )

    def by_class(kind: int) -> list[dict[str, Any]]:
        each = zip(
            findings.class_ids, findings.class_names, counts[kind].tolist(), per_class[kind].tolist(), strict=True
        )
        return [{"id": int(class_id), "name": name, "count": n, "ap_gain": gain} for class_id, name, n, gain in each]

    return {
        name: ErrorKind(int(counts[kind].sum()), float(overall[kind]), by_class(kind))
        for kind, name in enumerate(KINDS)
    }


def _fixes(diagnosis: Diagnosis, object_labels: np.ndarray, objects: np.ndarray, missed: np.ndarray) -> Variants:
    """One variant with each kind fixed, and a last with none.

    A fix removes the errors of its kind. A mended detection comes a second time, as a hit of its object's class.
    """
    judged, variant = diagnosis.judged, np.arange(len(KINDS) + 1)
    false, hit = np.zeros((2, _UNCOUNTED + 1, len(variant)), bool)
    for kind in (CLASSIFICATION, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND):
        false[kind] = variant != kind
    hit[_HIT], hit[_RELABELLED], hit[_MOVED] = True, variant == CLASSIFICATION, variant == LOCALIZATION

    group = np.where(judged.false, diagnosis.kind, np.where(judged.hit, np.int8(_HIT), np.int8(_UNCOUNTED)))
    again = np.sort(np.concatenate([diagnosis.mended(CLASSIFICATION), diagnosis.mended(LOCALIZATION)]))
    return Variants(
        np.insert(np.arange(len(group)), again, again),
        np.insert(judged.label, again, object_labels[diagnosis.nearest[again]]),
        np.insert(group, again, np.where(diagnosis.kind[again] == CLASSIFICATION, _RELABELLED, _MOVED)),
        hit,
        false,
        objects[:, None] - missed[:, None] * (variant == MISSED),
    )
