"""How much a detection overlaps an object: all that the matcher knows of boxes, masks or keypoints.

Objects are numbered as in `Batch.objects`, and detections by their position in the flattened `[images, M]` input.
The arithmetic follows pycocotools' step for step, because the last bit decides an overlap that sits on a threshold.
"""

import abc

import tensorflow as tf


class Overlap(abc.ABC):
    pair_cost = 1  # the memory that testing a pair takes, in units of the work budget

    @abc.abstractmethod
    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        """The float64 overlap of each pair."""

    def well_formed(self) -> tf.Tensor | None:
        """Which detections have a shape that can be a hit, if not all do."""
        return None

    def centres(self) -> list[tf.Tensor]:
        """Coordinates that locate the detections, for ruling out far pairs cheaply. There may be none."""
        return []

    def reach(self, threshold: tf.Tensor) -> tf.Tensor | None:
        """`[2, axes, objects]`: the lowest and highest `centres` that can overlap each object by `threshold`."""
        return None


def intersection_over_union(shared: tf.Tensor, truth: tf.Tensor, found: tf.Tensor, covers: tf.Tensor) -> tf.Tensor:
    """Where the object `covers`, the detection's own area stands in for the union."""
    return tf.math.xdivy(shared, tf.where(covers, found, found + truth - shared))
