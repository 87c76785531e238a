"""How much a detection overlaps an object: all that the matcher knows of boxes, masks or keypoints.

Objects are numbered as in `Batch.objects`, and detections by their position in the flattened `[images, M]` input.
The arithmetic follows pycocotools' step for step, because the last bit decides an overlap that sits on a threshold.
"""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_CHUNK_BYTES = 2**21  # few enough for the processor's cache

Reach = list[tuple[tf.Tensor | None, tf.Tensor | None]]  # lowest and highest, `[objects]`; None for no bound


class Overlap(abc.ABC):
    """A subclass is a dataclass of tensors, or of nests of them, so that a graph can take them as arguments."""

    @abc.abstractmethod
    def of(self, objects: tf.Tensor, detections: tf.Tensor) -> tf.Tensor:
        """The float64 overlap of each pair. There can be millions, so a bulky one goes `in_chunks`."""

    def well_formed(self) -> tf.Tensor | None:
        """Which detections have a shape that can be a hit, if not all do."""
        return None

    def centres(self) -> list[tf.Tensor]:
        """Numbers of about the size of pixel coordinates, for ruling out hopeless pairs cheaply. There may be none."""
        return []

    def reach(self, threshold: tf.Tensor) -> Reach:
        """For each of `centres`, the lowest and the highest that can overlap each object by `threshold`."""
        return []

    def for_low_thresholds(self) -> "Overlap":
        """The same overlap, with the `centres` that rule out most where the threshold is far below 0.5."""
        return self


def meeting_bounds(objects: list[tf.Tensor], covers: tf.Tensor, threshold: tf.Tensor) -> Reach:
    """The `reach` for shapes that are told by their left, top, right and bottom, and the root of their area.

    To overlap by t, the bounds must meet, and each area must be at least t of the other.
    """
    left, top, right, bottom, size = objects
    margin, ratio = tf.where(threshold > 0, np.float64(0), np.inf), tf.sqrt(threshold) * (1 - 1e-6)
    return [
        *((None, far + margin) for far in (right, bottom)),
        *((near - margin, None) for near in (left, top)),
        (size * ratio * tf.cast(~covers, tf.float64), (size + 1e-30) / ratio),
    ]


def intersection_over_union(shared: tf.Tensor, truth: tf.Tensor, found: tf.Tensor, covers: tf.Tensor) -> tf.Tensor:
    """Where the object `covers`, the detection's own area stands in for the union."""
    return tf.math.xdivy(shared, tf.where(covers, found, found + truth - shared))


def in_chunks(function: Callable[[tf.Tensor], Any], dtypes: Any, rows: tf.Tensor, row_bytes: tf.Tensor) -> Any:
    """`function(rows)`, a few rows at a time. XLA needs chunks of one size, so the last repeats its final row."""
    count = tf.shape(rows)[0]
    chunks = tf.maximum(-(-count // (_CHUNK_BYTES // tf.maximum(row_bytes, 1) + 1)), 1)
    size = -(-count // chunks)
    chunked = tf.gather(rows, tf.reshape(tf.minimum(tf.range(chunks * size), count - 1), [chunks, size]))
    at_once = 1 if tf.executing_eagerly() else 2
    results = tf.map_fn(function, chunked, fn_output_signature=dtypes, parallel_iterations=at_once)

    def joined(result: tf.Tensor) -> tf.Tensor:
        return tf.reshape(result, tf.concat([[chunks * size], tf.shape(result)[2:]], axis=0))[:count]

    return tf.nest.map_structure(joined, results)
