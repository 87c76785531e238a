"""Other COCO evaluators, each by its fastest documented way in. Every function returns a run that gives the summary."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faster_coco_eval
import hotcoco
import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
import ultrafast_pycocotools

from benchmarks import workloads

Run = Callable[[], np.ndarray]

PEERS = {
    "hotcoco": (hotcoco.COCO, hotcoco.COCOeval),
    "ultrafast-pycocotools": (ultrafast_pycocotools.COCO, ultrafast_pycocotools.COCOeval),
    "faster-coco-eval": (faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster),
    "pycocotools": (pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval),
}
RUST = ("hotcoco", "ultrafast-pycocotools")


def as_rows(arrays: dict[str, np.ndarray], classes: int) -> tuple[dict[str, Any], np.ndarray]:
    """A workload as a ground-truth document, and detections as rows of image id, box, score and category id."""
    truth, _ = workloads.to_coco(arrays | {"dt_classes": np.full_like(arrays["dt_classes"], -1)}, classes)
    image, column = np.nonzero(arrays["dt_classes"] >= 0)
    boxes, scores, labels = (arrays[f"dt_{field}"][image, column] for field in ("boxes", "scores", "classes"))
    return truth, np.column_stack([image + 1, boxes, scores, labels + 1]).astype(np.float64)


def indexed(peer: str, truth: dict[str, Any]) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        if peer != "pycocotools":
            return PEERS[peer][0](truth)
        coco = pycocotools.coco.COCO()
        coco.dataset = truth
        coco.createIndex()
        return coco


def from_arrays(peer: str, truth: dict[str, Any], rows: np.ndarray) -> Run:
    """The ground truth is indexed beforehand, outside the timing."""
    coco = indexed(peer, truth)
    return lambda: evaluate(peer, coco, coco.loadRes(rows), "bbox")


def from_files(peer: str, truth: Path, detections: Path, iou_type: str) -> Run:
    def run() -> np.ndarray:
        coco = PEERS[peer][0](str(truth))
        return evaluate(peer, coco, coco.loadRes(str(detections)), iou_type)

    return run


def streaming(truth: dict[str, Any], rows: np.ndarray, batch_size: int) -> Run:
    """hotcoco's `StreamingEval`, with each batch's records made beforehand."""
    annotations = defaultdict(list)
    for annotation in truth["annotations"]:
        annotations[(annotation["image_id"] - 1) // batch_size].append(annotation)
    starts = range(0, len(truth["images"]), batch_size)
    detections = np.split(rows, np.searchsorted(rows[:, 0] - 1, starts[1:]))
    batches = [
        (truth["images"][start : start + batch_size], annotations[n], detections[n]) for n, start in enumerate(starts)
    ]

    def run() -> np.ndarray:
        stream = hotcoco.StreamingEval(truth["categories"], iou_type="bbox")
        for batch in batches:
            stream.update(*batch)
        return _accumulated(stream.finalize())

    return run


def evaluate(peer: str, truth: Any, detections: Any, iou_type: str) -> np.ndarray:
    return summary(PEERS[peer][1](truth, detections, iou_type))


def summary(job: Any) -> np.ndarray:
    job.evaluate()
    return _accumulated(job)


def _accumulated(job: Any) -> np.ndarray:
    job.accumulate()
    job.summarize()
    return np.array(job.stats)
