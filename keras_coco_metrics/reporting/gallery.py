"""Chooses the images that the page holds, so that each class and each kind of error has examples."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.counts import largest
from keras_coco_metrics.reporting.errors import KINDS, MISSED

WORST, WORST_OF_A_KIND = 12, 4
CLASSES_WITH_THEIR_WORST = 80  # those with the most errors; the others have some example
OTHER_THRESHOLDS = (-np.inf, 0.25, 0.5, 0.75)
ENOUGH = 200  # images; more are taken only for a class or kind that has no example yet


def examples(report: Analyses) -> Iterator[int]:
    """Positions in `image_ids`, each once, the most telling first."""
    picker = _Picker(report)
    for position in picker.wishes():
        if not picker.taken[position]:
            picker.taken[position] = True
            yield position


class _Picker:
    def __init__(self, report: Analyses) -> None:
        self._report, (self._image, self._label, self._kind, self._is_shown) = report, _errors(report)
        self._weight = np.where(self._is_shown, 1, 1e-6)  # errors below the default threshold only break ties
        self.taken = np.zeros(len(report.image_ids), bool)

    def wishes(self) -> Iterator[int]:
        yield from self._worst_at(None, WORST)
        for kind in range(len(KINDS)):
            yield from self._worst_among(self._kind == kind, WORST_OF_A_KIND)
        for label in largest(np.bincount(self._label, self._weight), CLASSES_WITH_THEIR_WORST):
            yield from self._worst_among(self._label == label, 1)
        yield from self._covering(self._label)
        for score in OTHER_THRESHOLDS:
            yield from self._worst_at(score, WORST_OF_A_KIND)
        yield from self._covering(self._label * len(KINDS) + self._kind)
        yield from itertools.takewhile(lambda _: self.taken.sum() < ENOUGH, self._worst_among(slice(None), ENOUGH))
        if len(self.taken) <= ENOUGH:
            yield from range(len(self.taken))  # at a higher threshold, any image can have misses

    def _worst_at(self, score: float | None, count: int) -> list[int]:
        counts = self._report.counts_per_image(score)
        return largest(counts.false_positives + counts.misses, count).tolist()

    def _worst_among(self, errors: np.ndarray | slice, count: int) -> list[int]:
        return largest(np.bincount(self._image[errors], self._weight[errors]), count).tolist()

    def _covering(self, group: np.ndarray) -> Iterator[int]:
        """One for each group of errors that has none yet. The rarest go first, to the image that serves most others."""
        telling = self._is_shown | (np.bincount(group, self._is_shown) == 0)[group]
        pairs = np.unique(group[telling].astype(np.int64) * len(self.taken) + self._image[telling])
        groups, images = np.divmod(pairs, len(self.taken))  # which groups each image can serve
        is_served = np.bincount(groups, self.taken[images]) > 0
        present, sizes = np.unique(groups, return_counts=True)
        for each in present[np.argsort(sizes, kind="stable")]:
            if not is_served[each]:
                candidates = images[groups == each]
                best = candidates[np.bincount(images, ~is_served[groups])[candidates].argmax()]
                is_served[groups[images == best]] = True
                yield int(best)


def _errors(report: Analyses) -> list[np.ndarray]:
    """Image, class and kind of each error at any threshold, and whether it is one at the default threshold."""
    diagnosis, objects, lowest = report.diagnosis(), report.evidence.records.objects, report.counts().score
    judged, counted = diagnosis.judged, report.evidence.counted
    missed = diagnosis.best_scores() <= np.nextafter(lowest, -np.inf)
    false = [column[judged.false] for column in (judged.image, judged.label, diagnosis.kind, judged.score >= lowest)]
    unfound = [
        column[counted & missed] for column in (objects.image, objects.label, np.full(len(missed), MISSED), missed)
    ]
    return [np.concatenate(both) for both in zip(false, unfound, strict=True)]
