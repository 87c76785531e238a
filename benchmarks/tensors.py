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

# Shapes that no tuning was done on.
UNTUNED = {"small": workloads.Shape(200, 10, 5, 30, 50), "wide": workloads.Shape(3000, 365, 15, 120, 150)}
SHAPES = workloads.SHAPES | UNTUNED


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
    for name in ("coco", "voc", "lvis", "crowd", "coco10x", *UNTUNED):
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
    for name, size in (("coco", 32), ("coco", 8), ("coco", 1), ("lvis", 32), ("wide", 32)):
        arrays = scenes(name, seed)
        runs = {
            OURS: functools.partial(epoch, new_metric(name), in_batches(arrays, size)),
            "hotcoco": peers.streaming(*peers.as_rows(arrays, SHAPES[name].classes), size),
        }
        ours, theirs = race(runs, rounds if size > 1 else 1).values()
        row(f"`{name}`", size, cell(ours), cell(theirs), f"{theirs.seconds / ours.seconds:.2f}x")


def in_keras(seed: int, rounds: int) -> None:
    heading("Inside Keras and under XLA, on `coco` in batches of 32", "Measure", "Time", "Compared with", "Ratio")
    arrays = scenes("coco", seed)
    batches, metric = in_batches(arrays, 32), new_metric("coco")
    y_true, y_pred = workloads.packed(arrays)
    data = tf.data.Dataset.from_tensor_slices((y_pred, y_true)).batch(32).cache()
    scored, bare = _identity_model([new_metric("coco")]), _identity_model([])

    def evaluate(model: keras.Model, repeats: int = 1) -> Callable[[], dict[str, float]]:
        return lambda: model.evaluate(data.repeat(repeats), verbose=0, return_dict=True)

    runs = {"with": evaluate(scored), "without": evaluate(bare), "alone": functools.partial(epoch, metric, batches)}
    times = {name: timing.seconds for name, timing in race(runs, rounds, same_results=False).items()}
    logs = runs["with"]()
    check_equal({"alone": runs["alone"](), "evaluate": [logs[key] for key in metric.result()]})
    added = times["with"] - times["without"]
    row(
        "Time that the metric adds to `model.evaluate`",
        f"{added:.3g} s",
        f"alone: {times['alone']:.3g} s",
        f"{added / times['alone']:.2f}x as long",
    )
    runs = {"once": evaluate(scored), "tenfold": evaluate(scored, 10)}
    once, tenfold = (timing.seconds for timing in race(runs, 3, same_results=False).values())
    row(
        "`model.evaluate` on ten times the images",
        f"{tenfold:.3g} s",
        f"once: {once:.3g} s",
        f"{tenfold / once:.1f}x as long",
    )

    compiled = functools.partial(epoch, metric, batches, tf.function(metric.update_state, jit_compile=True))
    first = timed(compiled)[0]
    peer = peers.from_arrays("faster-coco-eval", *peers.as_rows(arrays, 80), load_once=True)
    ours, theirs = (timing.seconds for timing in race({OURS: compiled, "peer": peer}, 3).values())
    row(
        "XLA updates and result",
        f"{ours:.3g} s",
        f"faster-coco-eval, already loaded: {theirs:.3g} s",
        f"{theirs / ours:.1f}x as fast",
    )
    row("The first such epoch, which compiles two batch shapes", f"{first:.3g} s", "", "")


def _identity_model(metrics: list[kcm.COCOMetrics]) -> keras.Model:
    model = keras.Sequential([keras.Input((None, 6)), keras.layers.Identity()])
    model.compile(loss=lambda y_true, y_pred: y_pred[:, 0, 0], metrics=metrics, jit_compile=False)
    return model
