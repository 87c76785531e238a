"""What a tally shows about its input that a reader of the figures should know."""

import numpy as np

from keras_coco_metrics.core.batch import NO_ID
from keras_coco_metrics.core.rules import IMAGE
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.tally import IMAGES, Extremes, ImageRows, Tally

# Boxes look normalised if no coordinate is above the first of these, beside boxes with one above the second.
NORMALISED_UP_TO, PIXELS_FROM = 1.5, 3


def notes_on(tally: Tally, settings: Settings) -> dict[str, str]:
    """By kind."""
    extremes = Extremes(*tally.extremes.numpy().tolist())
    images = ImageRows(*np.asarray(tally.logs["images"])[: tally.lengths.numpy()[IMAGES]].T)
    notes = {
        "non_finite": _non_finite(int(tally.totals.non_finite)),
        "repeated": _repeated(images.id),
        "cap": _cap(settings, int(extremes.objects_under_one_cap), int(tally.totals.beyond_cap)),
        "normalised": _normalised(extremes),
    }
    return {kind: note for kind, note in notes.items() if note is not None}


def _non_finite(count: int) -> str | None:
    return f"{count} of the detections had NaN or infinite values, and count as false positives." if count else None


def _repeated(ids: np.ndarray) -> str | None:
    ids, counts = np.unique(ids[ids != NO_ID], return_counts=True)
    if not len(repeated := ids[counts > 1]):
        return None
    return (
        f"{len(repeated)} of the image ids came more than once with other objects, such as {repeated[0]}. Each such "
        "picture counts, as an augmented one or one from a second dataset should."
    )


def _cap(settings: Settings, most_objects: int, beyond_cap: int) -> str | None:
    cap, scope = settings.max_detections[-1], settings.rules.cap_scope
    subject = f"The cap of {cap} detections for each {scope}"
    remedy = "Raise it with `max_detections` (--max-detections)."
    if most_objects > cap:
        kind = "" if scope == IMAGE else " of one class"
        return f"{subject} limits recall: an image has {most_objects} objects{kind}. {remedy}"
    return (
        f"{subject} left out {beyond_cap} of the detections, which may limit recall. {remedy}" if beyond_cap else None
    )


def _normalised(extremes: Extremes) -> str | None:
    (least, small), (most, large) = sorted(
        [(extremes.true_coordinate, "y_true"), (extremes.predicted_coordinate, "y_pred")]
    )
    if not (0 < least <= NORMALISED_UP_TO and most > PIXELS_FROM):
        return None
    return (
        f"The boxes of `{small}` seem to be normalised to the range 0 to 1, while those of `{large}` are in pixels: "
        f"their coordinates reach {least:.3g} and {most:.4g}. Both must be in the metric's `bounding_box_format`."
    )
