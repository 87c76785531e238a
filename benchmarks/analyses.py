"""`kcm.compare` and `report.errors()` beside hotcoco's, and every analysis on inputs of several sizes."""

import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import hotcoco
import numpy as np

import keras_coco_metrics as kcm
from benchmarks import peers, shape_workloads, workloads
from benchmarks.measure import OURS, added_memory, cell, heading, race, row, timed
from keras_coco_metrics.evaluation import warming

TIDE_NAMES = {"classification": "Cls", "localization": "Loc", "both": "Both"}
TIDE_NAMES |= {"duplicate": "Dupe", "background": "Bkg", "missed": "Miss"}
# Where an object has errors of both of the first two kinds, hotcoco lets only one of their fixes find it.
COMPARABLE_GAINS = list(TIDE_NAMES)[2:]


def analyses_against_hotcoco(seed: int, rounds: int) -> None:
    """Both sides have scored their inputs beforehand. Reports keep results, so each run gets a new one."""
    heading("Analyses, on `coco`", "Analysis", OURS, "hotcoco", "Against it")
    arrays = workloads.make(workloads.SHAPES["coco"], seed)
    truth, a = peers.as_rows(arrays, 80)
    b = _worse(a, seed)
    for resamples, times in ((100, min(rounds, 3)), (1000, 0)):
        reports, jobs = [_reports(truth, a, b) for _ in range(times + 2)], [_job(truth, rows) for rows in (a, b)]
        runs = {
            OURS: functools.partial(_differences, reports, resamples),
            "hotcoco": functools.partial(_hotcocos_differences, jobs, resamples),
        }
        _show(f"`compare`, {resamples:,} resamples", race(runs, times, once=() if times else runs))

    # hotcoco takes a crowd for an object that a false positive can be aimed at.
    truth, a = peers.as_rows(arrays | {"gt_crowd": np.zeros_like(arrays["gt_crowd"])}, 80)
    for title, eager_batches in (("`errors`", 0), ("`errors`, in a process's first calls", math.inf)):
        with mock.patch.object(warming, "EAGER_BATCHES", eager_batches):
            reports, job = _reports(truth, *[a] * (rounds + 2)), _job(truth, a)
            runs = {OURS: functools.partial(_errors, reports), "hotcoco": functools.partial(_hotcocos_errors, job)}
            _show(title, race(runs, rounds))


def each_analysis(seed: int, rounds: int) -> None:
    """One run each, on a new report and after a warm-up on a small one."""
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "page.html"
        analyses: dict[str, Callable[[kcm.Report], Any]] = {
            "`errors`": kcm.Report.errors,
            "`matches`": kcm.Report.matches,
            "`calibration`": kcm.Report.calibration,
            "`interval`": kcm.Report.interval,
            "`save_json`": lambda report: report.save_json(Path(folder) / "report.json", resamples=0),
            "`save_html`": lambda report: report.save_html(page, resamples=0),
        }
        heading("Each analysis", "Workload", *analyses, "The page")
        for name, score in _workloads(seed):
            cells = []
            for analysis in analyses.values():
                if name == "small":
                    analysis(score())
                report = score()
                with added_memory() as added:
                    seconds = timed(functools.partial(analysis, report))[0]
                cells.append(f"{seconds:.3g} s, {added():.0f} MB")
            row(f"`{name}`", *cells, f"{page.stat().st_size / 1e6:.1f} MB")


def _workloads(seed: int) -> Iterator[tuple[str, Callable[[], kcm.Report]]]:
    shapes = {"small": workloads.Shape(200, 10, 5, 50, 50)} | workloads.SHAPES
    for name in ("small", "coco", "coco10x", "lvis", "crowd"):
        yield (
            name,
            functools.partial(kcm.evaluate, *peers.as_rows(workloads.make(shapes[name], seed), shapes[name].classes)),
        )
    yield "segm", functools.partial(kcm.evaluate, *shape_workloads.make_masks(seed), "segm")
    yield "keypoints", functools.partial(kcm.evaluate, *shape_workloads.make_keypoints(seed), "keypoints")


def _worse(rows: np.ndarray, seed: int) -> np.ndarray:
    """Another detector's: each box is about a pixel off."""
    noise = np.random.default_rng(seed).normal(size=rows.shape) * [0, 1, 1, 0, 0, 0, 0]
    return rows + noise


def _reports(truth: dict[str, Any], *results: np.ndarray) -> list[kcm.Report]:
    return [kcm.evaluate(truth, rows) for rows in results]


def _job(truth: dict[str, Any], rows: np.ndarray) -> Any:
    indexed = peers.indexed("hotcoco", truth)
    job = hotcoco.COCOeval(indexed, indexed.loadRes(rows), "bbox")
    job.evaluate()
    return job


def _differences(reports: list[list[kcm.Report]], resamples: int) -> list[float]:
    document = kcm.compare(*reports.pop(), resamples).to_dict()
    return [change["difference"] for change in document["summary"].values()]


def _hotcocos_differences(jobs: list[Any], resamples: int) -> list[float]:
    found = hotcoco.compare(*jobs, n_bootstrap=resamples)
    return [found["deltas"][key] for key in found["metric_keys"]]


def _errors(reports: list[kcm.Report]) -> list[float]:
    errors = reports.pop().errors()
    return [*(errors[name].count for name in TIDE_NAMES), *(errors[name].ap_gain for name in COMPARABLE_GAINS)]


def _hotcocos_errors(job: Any) -> list[float]:
    found = job.tide_errors()
    return [
        *map(found["counts"].get, TIDE_NAMES.values()),
        *(found["delta_ap"][TIDE_NAMES[n]] for n in COMPARABLE_GAINS),
    ]


def _show(title: str, times: dict[str, Any]) -> None:
    row(title, *map(cell, times.values()), f"{times['hotcoco'].seconds / times[OURS].seconds:.2f}x")
