"""Refusing a `map` function that resizes the images and keeps `scale`, which would move APs, APm and APl."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.boxes import is_relative

_RESIZING_OPS = {"ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ScaleAndTranslate"}
_MESSAGE = (
    "The function given to `map` resizes the images and leaves `scale` as it was, so detections would count as small, "
    "medium or large by the wrong size. Use `dataset.augment(keras.layers.Resizing(height, width))` or "
    "`dataset.resize((height, width))`, which keep the boxes, `area` and `scale` right."
)


def guarding_scale(function: Callable[..., Any], bounding_box_format: str) -> Callable[..., Any]:
    """`function`, checked. Relative boxes are measured by the labels' own `image_size`, so they suit any resize."""
    if is_relative(bounding_box_format):
        return function

    def guarded(images: tf.Tensor, y_true: Any) -> Any:
        result = function(images, y_true)
        _check_scale(images, y_true, result)
        return result

    return guarded


@tf.autograph.experimental.do_not_convert
def _check_scale(images: tf.Tensor, y_true: Any, result: Any) -> None:
    outputs = [output for output in tf.nest.flatten(result) if isinstance(output, tf.Tensor)]
    if not _are_resized(images, outputs):
        return
    holder = y_true["scale"] if isinstance(y_true, dict) else y_true
    column = packed.FULL_TRUTH.index("scale")
    for output in outputs:
        if output is holder:
            raise ValueError(_MESSAGE)
        if holder is y_true and output.shape[1:] == y_true.shape[1:]:  # packed anew, so only the values can tell
            old, new = (tf.reduce_max(tf.cast(rows[..., column], tf.float32)) for rows in (y_true, output))
            tf.debugging.Assert(tf.not_equal(old, new), [_MESSAGE])


def _are_resized(images: tf.Tensor, outputs: list[tf.Tensor]) -> bool:
    """False in any doubt. Padding, cropping and a stretch that keeps the area all leave `scale` right."""
    old = images.shape[1:3]
    sizes = [output.shape[1:3] for output in outputs if output.shape.rank == 4 and output.shape[3] == 3]
    sizes = [size for size in sizes if size.is_fully_defined()]
    if not sizes or any(size[0] == old[0] or size[1] == old[1] or math.prod(size) == math.prod(old) for size in sizes):
        return False
    graph = tf.compat.v1.get_default_graph().as_graph_def()
    nodes = chain(graph.node, *(function.node_def for function in graph.library.function))
    return any(node.op in _RESIZING_OPS for node in nodes)
