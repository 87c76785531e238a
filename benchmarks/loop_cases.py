"""What the loop benchmark measures. Each function yields its figures as it gets them, so a cap loses only the rest."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from benchmarks import workloads
from keras_coco_metrics.core.defaults import AREA_RANGES
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.graphs.traces import GraphSize, trace_update, unrolled_loop, with_loop
from keras_coco_metrics.metrics.base import BaseMetric

Figures = dict[str, Any]

UNROLLED, ONE_A_STEP, DEFAULT = FORMS = ("unrolled range()", "tf.range, one a step", "default")
BATCHES, BATCH_SIZE = 2, 32
STEADY_SECONDS, FEWEST_PASSES = 0.7, 3
TOY_STEPS = 20


def twelve_metrics(class_ids: range) -> list[BaseMetric]:
    """COCO's summary as separate metrics."""
    sizes: list[dict[str, Any]] = [{"area_range": AREA_RANGES[name]} for name in ("small", "medium", "large")]
    precisions = [{}, {"iou_thresholds": [0.5]}, {"iou_thresholds": [0.75]}, *sizes]
    recalls = [{"max_detections": 1}, {"max_detections": 10}, {}, *sizes]
    return [
        *(kcm.COCOMeanAveragePrecision(class_ids, "xywh", **options) for options in precisions),
        *(kcm.COCORecall(class_ids, "xywh", **options) for options in recalls),
    ]


METRICS: dict[str, Callable[[range], list[BaseMetric]]] = {
    "recall": lambda class_ids: [kcm.COCORecall(class_ids, "xywh")],
    "mAP": lambda class_ids: [kcm.COCOMeanAveragePrecision(class_ids, "xywh")],
    "twelve": twelve_metrics,
}


def metric_update(subject: str, classes: int, form: str) -> Iterator[Figures]:
    shape = workloads.SHAPES["coco"]._replace(images=BATCHES * BATCH_SIZE, classes=classes)
    sides = workloads.packed(workloads.make(shape))
    batches = list(zip(*(tf.split(side, BATCHES) for side in sides), strict=True))
    loop = {UNROLLED: unrolled_loop(classes), ONE_A_STEP: Loop(categories_per_step=1), DEFAULT: Loop()}[form]
    metrics = [with_loop(metric, loop) for metric in METRICS[subject](range(classes))]

    def update(index: int) -> None:
        for metric in metrics:
            metric.update_state(*batches[index])

    def reset() -> None:
        for metric in metrics:
            metric.reset_state()

    yield from _measure(lambda: [trace_update(metric, *batches[0]).function for metric in metrics], update, reset)
    yield {"results": np.stack([metric.result_per_class() for metric in metrics])}  # of the last pass


def toy_loop(form: str) -> Iterator[Figures]:
    @tf.function
    def product(x: tf.Tensor) -> tf.Tensor:
        for i in range(1, TOY_STEPS + 1) if form == UNROLLED else tf.range(1, TOY_STEPS + 1, dtype=x.dtype):
            x = x * i
        return x

    one = tf.constant(1, tf.int64)
    yield from _measure(lambda: [product.get_concrete_function(one)], lambda _: product(one))
    yield {"results": product(one).numpy()}


def resnet() -> Iterator[Figures]:
    """The size of ResNet-50's forward pass, for scale."""
    model = keras.applications.ResNet50(weights=None)
    forward = tf.function(lambda images: model(images), autograph=False)
    yield GraphSize.of(forward.get_concrete_function(tf.TensorSpec([None, 224, 224, 3])))._asdict()


def _measure(
    trace: Callable[[], list[Any]], call: Callable[[int], Any], reset: Callable[[], None] = lambda: None
) -> Iterator[Figures]:
    """`trace` gives the concrete functions that `call` runs, on the batch with that index. `reset` is untimed."""
    start = time.perf_counter()
    functions = trace()
    yield {"trace": time.perf_counter() - start}

    sizes = [GraphSize.of(function) for function in set(functions)]  # metrics can share a graph
    yield {"nodes": sum(size.nodes for size in sizes), "bytes": sum(size.bytes for size in sizes)}

    start = time.perf_counter()
    call(0)
    yield {"first_call": time.perf_counter() - start}

    passes: list[float] = []
    while sum(passes) < STEADY_SECONDS or len(passes) < FEWEST_PASSES:
        reset()
        start = time.perf_counter()
        for index in range(BATCHES):
            call(index)
        passes.append(time.perf_counter() - start)
    yield {"steady": np.percentile(passes, [25, 50, 75]) / BATCHES}
