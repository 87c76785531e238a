"""The keys of `y_true` and `y_pred` as dicts: what each holds, its other names, and what people type by mistake."""

import difflib
import functools
from collections.abc import Hashable

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.geometries.geometry import Axes, Geometry

# The axes of each entry. Axes of one name must have one size. A geometry adds its own entries.
_AXES: dict[str, Axes] = {
    "y_true": ("batch", "N", "columns"),
    "y_true.boxes": ("batch", "N", 4),
    "y_true.labels": ("batch", "N"),
    "y_true.is_crowd": ("batch", "N"),
    "y_true.area": ("batch", "N"),
    "y_true.image_id": ("batch",),
    "y_true.image_size": ("batch", 2),
    "y_true.scale": ("batch",),
    "y_true.neg_category_ids": ("batch", "absent"),
    "y_true.not_exhaustive_category_ids": ("batch", "not exhaustive"),
    "y_true.frequency": ("batch", "N"),
    "y_pred": ("batch", "M", len(packed.ROW_COLUMNS["y_pred"])),
    "y_pred.boxes": ("batch", "M", 4),
    "y_pred.labels": ("batch", "M"),
    "y_pred.confidence": ("batch", "M"),
    "y_pred.num_detections": ("batch",),
    "sample_weight": ("batch",),
}
# The names in KerasCV, torchvision, the Object Detection API and `tf.image.combined_non_max_suppression`.
_SYNONYMS = {
    "boxes": ("detection_boxes", "nmsed_boxes"),
    "labels": ("classes", "detection_classes", "nmsed_classes"),
    "confidence": ("scores", "detection_scores", "nmsed_scores"),
    "is_crowd": ("iscrowd",),
    "frequency": ("frequencies",),
    "num_detections": ("valid_detections",),
}
# Other words for an entry, which spelling alone would not give away.
_MISTAKEN_FOR = {
    "boxes": ("box", "bbox", "boundingbox"),
    "labels": ("class", "classid", "category", "categoryid"),
    "confidence": ("score", "conf"),
    "is_crowd": ("crowd", "crowded"),
    "image_id": ("imgid",),
    "image_size": ("imgsize", "imageshape", "imgshape"),
    "scale": ("scalefactor", "imagescale"),
    "num_detections": ("numdet", "validdetection", "ndetection"),
}
_LEAST_LIKENESS = 0.85

LIST_KEYS = tuple(f"y_true.{name}" for name in packed.CLASS_LISTS)
FEDERATED_KEYS = tuple(f"y_true.{name}" for name in packed.FEDERATED_COLUMNS)


def holds_labels(key: str) -> bool:
    """Whether an entry has class ids, among which -1 is padding."""
    return key in packed.WIDTHS or key.endswith(".labels") or key in LIST_KEYS


def filler_of(key: str) -> int:
    """What counts for nothing, where all entries are padded alike. A row of zeros does, but a listed class 0 counts."""
    return -1 if key in LIST_KEYS else 0


@functools.cache
def axes_of(geometry: Geometry) -> dict[str, Axes]:
    """For every entry that this geometry reads."""
    return _AXES | dict(geometry.entries)


@functools.lru_cache(maxsize=256)
def meanings(argument: str, keys: tuple[Hashable, ...], geometry: Geometry) -> dict[str, Hashable]:
    """For each entry that a dict with these keys has, such as "y_true.boxes", the key that it is under."""
    known = [entry.partition(".")[2] for entry in axes_of(geometry) if entry.startswith(f"{argument}.")]
    firsts = {next((key for key in (name, *others) if key in keys), name): name for name, others in _SYNONYMS.items()}
    named = {firsts.get(str(key), str(key)): key for key in keys}
    absent = [name for name in known if name not in (*named, *packed.FEDERATED_COLUMNS)]  # few rules use those
    required = geometry.required[argument]
    hints = [
        f"`{argument}` has the key {key!r}, which would be ignored. Rename it to {name!r}, or else leave it out."
        for key in named
        for name in absent
        if key not in known and _resembles(key, name)
    ]
    if not set(required) <= set(named):
        problem = f"`{argument}` must have the keys {required}. Received the keys {list(keys)}"
        raise ValueError(". ".join([f"For iou_type={geometry.name!r}, {problem}", *hints[:1]]))
    if hints:
        raise ValueError(hints[0])
    return {f"{argument}.{name}": key for name, key in named.items() if name in known}


def _resembles(key: str, name: str) -> bool:
    """Whether `key` is `name` in another case or number, with a typing error, or in another word."""
    typed = _letters(key).removeprefix("gt").removeprefix("pred")
    if {typed, typed.removesuffix("s"), typed.removesuffix("es")} & {_letters(name), *_MISTAKEN_FOR.get(name, ())}:
        return True
    swapped = sorted(typed) == sorted(_letters(name))
    return swapped or difflib.SequenceMatcher(None, key.lower(), name).ratio() >= _LEAST_LIKENESS


def _letters(key: str) -> str:
    return "".join(filter(str.isalpha, key.lower()))
