"""Chooses the images that the page holds, so that each class and each kind of error has examples."""

import itertools
from collections.abc import Iterator

import numpy as np

from keras_coco_metrics.reporting.analyses import Analyses
from keras_coco_metrics.reporting.errors import KINDS, MISSED

WORST, WORST_OF_A_KIND = 12, 4
CLASSES_WITH_THEIR_WORST = 80  # those with the most errors; the others have some example
OTHER_THRESHOLDS = (-np.inf, 0.25, 0.5, 0.75)
ENOUGH = 200  # images; more are taken only for a class or kind that has no example yet


def examples(report: Analyses) -> Iterator[int]:
    """Positions in `image_ids`, each once, the most telling first."""
    image, label, kind, is_shown = _errors(report)
    taken = np.zeros(len(report.image_ids), bool)
    weight = np.where(is_shown, 1, 1e-6)  # errors below the default threshold only break ties

    def worst(errors: np.ndarray, count: int) -> list[int]:
        return np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))].tolist()

    def worst_at(score: float | None, count: int) -> list[int]:
        counts = report.counts_per_image(score)
        return worst(counts.false_positives + counts.misses, count)

    def worst_among(rows: np.ndarray | slice, count: int) -> list[int]:
        return worst(np.bincount(image[rows], weight[rows], len(taken)), count)

    def covering(group: np.ndarray) -> Iterator[int]:
        """One for each group that has none yet. The rarest go first, each to the image that serves most others too."""
        telling = is_shown | (np.bincount(group, is_shown) == 0)[group]
        groups, images = np.divmod(np.unique(group[telling].astype(np.int64) * len(taken) + image[telling]), len(taken))
        sizes = np.bincount(groups)
        is_open = (sizes > 0) & (np.bincount(groups, taken[images]) == 0)
        for each in worst(is_open / sizes.clip(1), len(is_open)):
            if is_open[each]:
                own = images[slice(*groups.searchsorted([each, each + 1]))]
                best = own[np.bincount(images, is_open[groups])[own].argmax()]
                is_open[groups[images == best]] = False
                yield int(best)

    def the_rest() -> Iterator[int]:
        yield from itertools.takewhile(lambda _: taken.sum() < ENOUGH, worst_among(slice(None), ENOUGH))

    for position in itertools.chain(
        worst_at(None, WORST),
        *(worst_among(kind == each, WORST_OF_A_KIND) for each in range(len(KINDS))),
        (
            position
            for each in worst(np.bincount(label, weight), CLASSES_WITH_THEIR_WORST)
            for position in worst_among(label == each, 1)
        ),
        covering(label),
        *(worst_at(score, WORST_OF_A_KIND) for score in OTHER_THRESHOLDS),
        covering(label * len(KINDS) + kind),
        the_rest(),
        itertools.takewhile(lambda _: len(taken) <= ENOUGH, range(len(taken))),  # a higher threshold gives any misses
    ):
        if not taken[position]:
            taken[position] = True
            yield position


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
