"""Start-up costs and memory."""

import contextlib
import io
import subprocess
import sys

import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from benchmarks import peers, tensors, workloads
from benchmarks.measure import OURS, added_memory, check_equal, heading, resident, row, timed
from keras_coco_metrics.core.defaults import AREA_RANGES

_TIME_IMPORT = "import time; start = time.perf_counter(); import tensorflow; print(time.perf_counter() - start)"


def start_up(seed: int, rounds: int) -> None:
    """Must be the first use of the metrics in its process, or the traces would be warm."""
    heading("Start-up", "Measure", "Time")
    imports = [subprocess.run([sys.executable, "-c", _TIME_IMPORT], check=True, capture_output=True) for _ in range(3)]
    row("`import tensorflow`", f"{np.median([float(done.stdout) for done in imports]):.2f} s")
    (batch,) = tensors.in_batches(tensors.scenes("tiny", seed), 8)

    def twelve() -> list[float]:
        sizes = [{"area_range": AREA_RANGES[size]} for size in ("small", "medium", "large")]
        thresholds = [{}, {"iou_thresholds": [0.5]}, {"iou_thresholds": [0.75]}]
        caps = [{"max_detections": cap} for cap in (1, 10, 100)]
        metrics = [kcm.COCOMeanAveragePrecision(range(1000), "xywh", **options) for options in thresholds + sizes]
        metrics += [kcm.COCORecall(range(1000), "xywh", **options) for options in caps + sizes]
        return [float(metric(*batch)) for metric in metrics]

    seconds, separately = timed(twelve)
    row("Twelve single metrics with 1,000 classes, from construction to first results", f"{seconds:.2f} s")
    seconds, together = timed(lambda: tensors.epoch(tensors.new_metric("tiny"), [batch]))
    row("`COCOMetrics` after those, which traces its own update", f"{seconds:.2f} s")
    check_equal({"twelve": separately, "one": together})


def memory(seed: int, rounds: int) -> None:
    heading("Memory", "Measure", "Result")
    arrays = tensors.scenes("coco10x", seed)
    batches = tensors.in_batches(arrays, 32)
    with added_memory() as added:
        tensors.epoch(tensors.new_metric("coco10x"), batches)
    row("`coco10x` in batches of 32, with the result and tracing", f"adds {added():.0f} MB")

    first = {name: array[:5000] for name, array in arrays.items()}
    batches, metric, recall = (
        tensors.in_batches(first, 32),
        tensors.new_metric("coco"),
        kcm.COCORecall(range(80), "xywh"),
    )
    tensors.epoch(metric, batches)
    row(
        "State of `COCOMetrics` on `coco`, spare room included",
        f"{_state_bytes(metric) / first['dt_scores'].size:.1f} bytes a detection",
    )
    empty = _state_bytes(recall)
    for batch in batches:
        recall.update_state(*batch)
    recall.result()
    row("State of `COCORecall`, before and after `coco`", f"{empty:,} and {_state_bytes(recall):,} bytes")

    for span in ("1 to 100", "101 to 200"):
        before = resident()
        for _ in range(100):
            tensors.epoch(metric, batches)
        row(
            f"Epochs {span} of reset, update and result on `coco`",
            f"the process changes by {resident() - before:+.1f} MB",
        )
    _one_dense_image(seed)


def _one_dense_image(seed: int) -> None:
    # The workload draws the number of objects around its mean, so a far larger mean gives exactly the most allowed.
    arrays = workloads.make(workloads.Shape(1, 1, 50_000, 5000, 10_000), seed)
    metric, batches = kcm.COCOMetrics([0], "xywh", max_detections=10_000), tensors.in_batches(arrays, 1)
    with added_memory() as added:
        seconds, figures = timed(lambda: tensors.epoch(metric, batches))
    truth, rows = peers.as_rows(arrays, 1)
    with contextlib.redirect_stdout(io.StringIO()):
        indexed = peers.hotcoco.COCO(truth)
        job = peers.hotcoco.COCOeval(indexed, indexed.loadRes(rows), "bbox")
        job.params.maxDets = [1, 10, 10_000]
        job.evaluate()
        job.accumulate()
    precision = np.asarray(job.eval["precision"])
    check_equal({"hotcoco": precision, OURS: metric.report().precision})
    check_equal({"hotcoco": precision[:, :, :, 0, -1].mean(), OURS: figures[0]})
    row(
        f"One image with {len(rows):,} detections and {len(truth['annotations']):,} objects",
        f"adds {added():.0f} MB, in {seconds:.2f} s",
    )


def _state_bytes(metric: kcm.COCOMetrics | kcm.COCORecall) -> int:
    return sum(int(tf.size(variable)) * variable.dtype.size for variable in metric.variables)
