"""`kcm.evaluate`, its report and the command, from JSON files."""

import functools
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec

import keras_coco_metrics as kcm
from benchmarks import peers, shape_workloads, workloads
from benchmarks.measure import OURS, cell, check_equal, heading, race, row
from keras_coco_metrics.evaluation import warming

SLOW = "faster-coco-eval"


def from_files(seed: int, rounds: int) -> None:
    heading("From files, warm", "Task", OURS, "Its first calls", *peers.RUST, SLOW, "Against the fastest")
    tasks = {
        "bbox": functools.partial(_boxes, "coco"),
        "segm": shape_workloads.make_masks,
        "keypoints": shape_workloads.make_keypoints,
    }
    for iou_type, make in tasks.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = _write(Path(folder), *make(seed))
            runs = {
                OURS: functools.partial(_summary_after, 0, *paths, iou_type),
                "first": functools.partial(_summary_after, math.inf, *paths, iou_type),
                **{peer: peers.from_files(peer, *paths, iou_type) for peer in (*peers.RUST, SLOW)},
            }
            times = race(runs, min(rounds, 5), once=[SLOW])
        fastest = min(times[peer].seconds for peer in peers.RUST)
        ratios = f"{fastest / times[OURS].seconds:.2f}x, at first {fastest / times['first'].seconds:.2f}x"
        row(f"`{iou_type}`", *map(cell, times.values()), ratios)


def _summary_after(eager_batches: float, *arguments: Any) -> list[float]:
    """As a process scores files once it has traced the matcher, or before that."""
    with mock.patch.object(warming, "EAGER_BATCHES", eager_batches):
        return _summary(*arguments)


def command_and_report(seed: int, rounds: int) -> None:
    heading("The command and the report", "Measure", "Time", "Compared with", "Ratio")
    for name in ("coco", "lvis"):
        with tempfile.TemporaryDirectory() as folder:
            paths = _write(Path(folder), *_boxes(name, seed))
            runs = {
                "all": functools.partial(_counted, *paths),
                "summary": functools.partial(_summary, *paths, "bbox"),
            }
            with mock.patch.object(warming, "EAGER_BATCHES", 0):
                whole, summary = (timing.seconds for timing in race(runs, min(rounds, 3)).values())
            row(
                f"Counts, curves and confusions, `{name}`",
                f"{whole:.3g} s",
                f"the summary alone: {summary:.3g} s",
                f"{whole / summary:.2f}x as long",
            )
            if name == "coco":
                _command(paths, min(rounds, 5))


def _command(paths: tuple[Path, Path], rounds: int) -> None:
    def process(*arguments: Any) -> Any:
        return lambda: subprocess.run(arguments, check=True, capture_output=True).stdout

    command = process(Path(sys.executable).with_name("keras-coco-metrics"), "evaluate", *paths, "--json")
    check_equal({"in process": _summary(*paths, "bbox"), OURS: list(json.loads(command())["summary"].values())})
    runs = {"command": command, "import": process(sys.executable, "-c", "import tensorflow")}
    ours, bare = (timing.seconds for timing in race(runs, rounds, same_results=False).values())
    row(
        "The whole command, `coco`",
        f"{ours:.3g} s",
        f'`python -c "import tensorflow"`: {bare:.3g} s',
        f"{ours / bare:.2f}x as long",
    )


def _summary(truth: Path, detections: Path, iou_type: str) -> list[float]:
    return list(kcm.evaluate(truth, detections, iou_type).summary.values())


def _counted(truth: Path, detections: Path) -> list[float]:
    report = kcm.evaluate(truth, detections)
    assert report.best_f1_per_class() and report.confusion_matrix() and report.worst_images()
    assert report.counts_per_class() and [report.curve(row["id"]) for row in report.per_class]
    assert report.precision.shape == report.scores.shape
    return list(report.summary.values())


def _boxes(name: str, seed: int) -> tuple[Any, Any]:
    shape = workloads.SHAPES[name]
    return workloads.to_coco(workloads.make(shape, seed), shape.classes)


def _write(folder: Path, truth: Any, detections: Any) -> tuple[Path, Path]:
    paths = folder / "ground_truth.json", folder / "detections.json"
    for path, contents in zip(paths, (truth, detections), strict=True):
        path.write_bytes(msgspec.json.encode(contents))
    return paths
