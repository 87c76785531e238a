"""What a benchmark's rules have a say in. `rule_sets.py` has the values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.accumulate import Integrator
from keras_coco_metrics.core.defaults import IOU_THRESHOLDS, RECALL_THRESHOLDS
from keras_coco_metrics.core.geometries.geometry import Geometry
from keras_coco_metrics.core.greedy import Chooser


class Figure(NamedTuple):
    """One summary number: mean precision or recall over the classes that have objects in an area range."""

    key: str
    measure: str  # "AP" or "AR"
    iou: float | None  # None for the mean over all thresholds
    area: str
    cap: int
    frequency: str | None = None  # one of `FREQUENCIES`, for the mean over only those classes


class Grid(NamedTuple):
    """What there is to make figures of."""

    geometry: Geometry
    iou_thresholds: Sequence[float]
    areas: Sequence[str]  # "all" comes first
    caps: Sequence[int]  # ascending


class Roles(NamedTuple):
    """The three ways in which an object can be special. Every field is `[objects]` bool."""

    ignored: tf.Tensor  # it need not be found, and a detection of it is no false positive
    reusable: tf.Tensor  # any number of detections can match it
    covers: tf.Tensor  # overlap with it is taken over the detection's own area, instead of the union


# What a cap can apply to, as messages name it.
IMAGE_AND_CLASS, IMAGE, CLASS = "image and class", "image", "class"


@dataclasses.dataclass(frozen=True)
class Rules:
    name: str  # as users pass it
    title: str
    roles: Callable[[tf.Tensor], Roles]  # from the objects' crowd flags
    choose: Chooser  # which object each detection takes
    average_precision: Integrator  # how precision is integrated over recall
    figures: Callable[[Grid], tuple[Figure, ...]]  # the summary
    cap_scope: str = IMAGE_AND_CLASS
    federated: bool = False  # each image is labelled for only some classes, as in `federation.py`
    crowd_name: str = "crowd"  # what an object with the crowd flag is called
    iou_types: tuple[str, ...] | None = None  # None for all

    # The settings that users can change. None leaves one to the geometry.
    iou_thresholds: tuple[float, ...] = tuple(IOU_THRESHOLDS)
    recall_thresholds: tuple[float, ...] = tuple(RECALL_THRESHOLDS)
    area_names: tuple[str, ...] | None = None
    only_cap: int | None = None

    def cap_group(self, label: tf.Tensor) -> tf.Tensor:
        """A number that is equal for the detections of an image that share a cap. Padding stays -1."""
        return tf.minimum(label, 0) if self.cap_scope == IMAGE else label
