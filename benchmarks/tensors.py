"""The metrics on tensors: alone, streamed, inside `model.evaluate` and under XLA."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from benchmarks import peers, workloads
from benchmarks.measure import OURS, cell, check_equal, heading, race, row, timed

Batches = list[tuple[tf.Tensor, tf.Tensor]]

OTHERS = {
    "small": workloads.Shape(200, 10, 5, 30, 50),
    "wide": workloads.Shape(3000, 365, 15, 120, 150),
    "many": workloads.Shape(2500, 365, 12, 100, 100),
    "deep": workloads.Shape(2000, 20, 5, 40, 300),
}
SHAPES = workloads.SHAPES | OTHERS


@functools.lru_cache(maxsize=1)
def scenes(name: str, seed: int) -> dict[str, np.ndarray]:
    return workloads.make(SHAPES[name], seed)


def in_batches(arrays: dict[str, np.ndarray], size: int) -> Batches:
    y_true, y_pred = workloads.packed(arrays)
    return [
        (tf.constant(y_true[at : at + size]), tf.constant(y_pred[at : at + size])) for at in range(0, len(y_true), size)
    ]


def new_metric(name: str) -> kcm.COCOMetrics:
    return kcm.COCOMetrics(range(SHAPES[name].classes), "xywh")


def epoch(metric: kcm.COCOMetrics, batches: Batches, update: Callable[..., Any] | None = None) -> list[float]:
    metric.reset_state()
    for batch in batches:
        (update or metric.update_state)(*batch)
    return [float(value) for value in metric.result().values()]


def one_batch(seed: int, rounds: int) -> None:
    heading("One batch: update and result", "Workload", OURS, *peers.RUST, "Against the faster")
    for name in ("coco", "voc", "lvis", "crowd", "coco10x", "small", "wide", "many"):
        arrays, shape = scenes(name, seed), SHAPES[name]
        truth, rows = peers.as_rows(arrays, shape.classes)
        runs = {OURS: functools.partial(epoch, new_metric(name), in_batches(arrays, shape.images))}
        times = race(
            runs | {peer: peers.from_arrays(peer, truth, rows) for peer in peers.RUST},
            3 if name == "coco10x" else rounds,
        )
        ratio = min(times[peer].seconds for peer in peers.RUST) / times[OURS].seconds
        row(f"`{name}`", *map(cell, times.values()), f"{ratio:.2f}x")


def streamed(seed: int, rounds: int) -> None:
    heading("In batches: updates and result", "Workload", "Batch", OURS, "hotcoco `StreamingEval`", "Against it")
    cases = {"coco": (32, 16, 8, 4, 1), "lvis": (32, 16), "wide": (32,), "deep": (8,)}
    for name, size in ((name, size) for name, sizes in cases.items() for size in sizes):
        arrays = scenes(name, seed)
        runs = {
            OURS: functools.partial(epoch, new_metric(name), in_batches(arrays, size)),
            "hotcoco": peers.streaming(*peers.as_rows(arrays, SHAPES[name].classes), size),
        }
        ours, theirs = race(runs, rounds).values()
        row(f"`{name}`", size, cell(ours), cell(theirs), f"{theirs.seconds / ours.seconds:.2f}x")


def in_keras(seed: int, rounds: int) -> None:
    heading("Inside Keras, on `coco` in batches of 8", "Measure", "Time", "Compared with", "Ratio")
    arrays = scenes("coco", seed)
    y_true, y_pred = workloads.packed(arrays)
    data = tf.data.Dataset.from_tensor_slices((y_pred, y_true)).batch(8).cache()
    scored, bare = _identity_model([new_metric("coco")]), _identity_model([])

    def evaluate(model: keras.Model, repeats: int = 1) -> Callable[[], dict[str, float]]:
        return lambda: model.evaluate(data.repeat(repeats), verbose=0, return_dict=True)

    callback, idle = (kcm.COCOEvaluationCallback(data, range(80), "xywh", verbose=0) for _ in range(2))
    idle.metric.update_state = lambda *_: None
    for each in (callback, idle):
        each.set_model(bare)
    runs = {
        "alone": functools.partial(epoch, new_metric("coco"), in_batches(arrays, 8)),
        "`model.evaluate`": evaluate(scored),
        "bare": evaluate(bare),
        "constant": evaluate(_identity_model([_TwelveConstants()])),
        "the callback": callback.evaluate,
        "idle": idle.evaluate,
    }
    times = {name: timing.seconds for name, timing in race(runs, rounds, same_results=False).items()}
    for name, without in {"`model.evaluate`": "bare", "the callback": "idle"}.items():
        logs, added = runs[name](), times[name] - times[without]
        check_equal({"alone": runs["alone"](), name: [logs[key] for key in callback.metric.result_keys]})
        alone = f"the same updates alone: {times['alone']:.3g} s"
        row(f"Time that scoring adds to {name}", f"{added:.3g} s", alone, f"{added / times['alone']:.2f}x as long")
    row("Time that any metric of twelve values adds", f"{times['constant'] - times['bare']:.3g} s", "", "")
    runs = {"once": evaluate(scored), "tenfold": evaluate(scored, 10)}
    once, tenfold = (timing.seconds for timing in race(runs, 3, same_results=False).values())
    row(
        "`model.evaluate` on ten times the images",
        f"{tenfold:.3g} s",
        f"once: {once:.3g} s",
        f"{tenfold / once:.1f}x as long",
    )


def under_xla(seed: int, rounds: int) -> None:
    heading("Updates in a `tf.function` and the result, on `coco`", "Batch", "XLA", "Graph", "XLA's first epoch")
    for size in (32, 8):
        batches, runs = in_batches(scenes("coco", seed), size), {}
        for compiled in (True, False):
            metric = new_metric("coco")
            runs[compiled] = functools.partial(
                epoch, metric, batches, tf.function(metric.update_state, jit_compile=compiled)
            )
        first = timed(runs[True])[0]
        row(size, *(f"{timing.seconds:.3g} s" for timing in race(runs, min(rounds, 5)).values()), f"{first:.3g} s")


class _TwelveConstants(keras.metrics.Metric):
    """Costs only what Keras spends on the logs of each step."""

    def __init__(self) -> None:
        super().__init__()
        self.values = self.add_variable((12,), "zeros", "float64")

    def update_state(self, *_: Any, **__: Any) -> None:
        pass

    def result(self) -> dict[str, tf.Tensor]:
        return {str(key): value for key, value in enumerate(tf.unstack(self.values.value))}


def _identity_model(metrics: list[keras.metrics.Metric]) -> keras.Model:
    model = keras.Sequential([keras.Input((None, 6)), keras.layers.Identity()])
    model.compile(loss=lambda y_true, y_pred: y_pred[:, 0, 0], metrics=metrics, jit_compile=False)
    return model
