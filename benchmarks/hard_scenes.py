"""Piles of boxes that all overlap, and masks in tensors."""

import contextlib
import functools
import io
from typing import Any

import numpy as np
import tensorflow as tf
from pycocotools import mask as coco_mask

import keras_coco_metrics as kcm
from benchmarks import peers, tensors, workloads
from benchmarks.measure import OURS, cell, check_equal, heading, race, row

MASK_IMAGES, MASK_BATCHES = 8, 4


def piles(seed: int, rounds: int) -> None:
    names = ("pycocotools", *peers.RUST)
    heading("One pile", "Objects, and detections", OURS, *names, "Against pycocotools", "Against the fastest")
    random = np.random.default_rng(seed)
    for count in (100, 200, 400, 1000):
        boxes = (np.array([100, 100, 200, 200]) + random.normal(0, 4, (2, 1, count, 4))).astype(np.float32)
        zeros, scores = np.zeros((1, count), np.int32), random.random((1, count), np.float32)
        arrays = {
            "gt_boxes": boxes[0],
            "gt_classes": zeros,
            "gt_crowd": zeros > 0,
            "gt_area": boxes[0, ..., 2:].prod(-1),
        }
        arrays |= {"dt_boxes": boxes[1], "dt_classes": zeros, "dt_scores": scores}
        metric = kcm.COCOMetrics([0], "xywh", max_detections=count)
        epoch = functools.partial(tensors.epoch, metric, tensors.in_batches(arrays, 1))
        runs = {peer: functools.partial(_peers_ap, peer, *peers.as_rows(arrays, 1), count) for peer in names}
        times = race({OURS: lambda epoch=epoch: epoch()[0], **runs}, min(rounds, 3), once=names[:1])
        ours, *theirs = (timing.seconds for timing in times.values())
        row(
            f"{count:,}",
            *(f"{each:.3g} s" for each in (ours, *theirs)),
            *(f"{t / ours:.2f}x" for t in (theirs[0], min(theirs))),
        )


def _peers_ap(peer: str, truth: dict[str, Any], rows: np.ndarray, cap: int) -> float:
    """From the array of precisions, since their summaries look for AP at 100 detections."""
    indexed = peers.indexed(peer, truth)
    job = peers.PEERS[peer][1](indexed, indexed.loadRes(rows), "bbox")
    job.params.maxDets = [1, 10, cap]
    job.evaluate()
    job.accumulate()
    return float(np.asarray(job.eval["precision"])[:, :, :, 0, -1].mean())


def masks(seed: int, rounds: int) -> None:
    """Ellipses in the boxes of `coco`. hotcoco has to encode masks before it can score them, and only that is timed."""
    heading(
        f"Masks in tensors: {MASK_BATCHES} batches of {MASK_IMAGES} images with 100 masks",
        "Masks",
        OURS,
        "hotcoco's `mask.encode`",
        "Against it",
    )
    shape = workloads.SHAPES["coco"]._replace(images=MASK_IMAGES, max_objects=30)
    arrays = workloads.make(shape, seed)
    truth, found = _ellipses(arrays["gt_boxes"]), _ellipses(arrays["dt_boxes"])
    y_true = {"masks": tf.constant(truth), "labels": arrays["gt_classes"]}
    y_true |= {"is_crowd": arrays["gt_crowd"], "area": arrays["gt_area"]}
    expected = _scored_by_hotcoco(arrays, shape.classes, truth, found)

    for name, given in {"bool": found, "float32": found.astype(np.float32)}.items():
        y_pred = {"masks": tf.constant(given), "labels": arrays["dt_classes"], "confidence": arrays["dt_scores"]}
        metric = kcm.COCOMetrics(range(shape.classes), "xywh", iou_type="segm")

        def encode(given: np.ndarray = given) -> None:
            for image in [*given] * MASK_BATCHES:
                peers.hotcoco.mask.encode(
                    (image if image.dtype == bool else image > 0.5).view(np.uint8).transpose(1, 2, 0)
                )

        runs = {OURS: functools.partial(tensors.epoch, metric, [(y_true, y_pred)] * MASK_BATCHES), "hotcoco": encode}
        ours, theirs = race(runs, rounds, same_results=False).values()
        check_equal({"hotcoco": expected, OURS: tensors.epoch(metric, [(y_true, y_pred)])})
        row(name, cell(ours), cell(theirs), f"{theirs.seconds / ours.seconds:.2f}x")


def _ellipses(boxes: np.ndarray) -> np.ndarray:
    width, height = workloads.IMAGE_SIZE
    bitmaps, (y, x) = np.zeros((*boxes.shape[:2], height, width), bool), np.ogrid[:height, :width]
    for place in zip(*np.nonzero(boxes[..., 2]), strict=True):
        left, top, across, down = boxes[place]
        bitmaps[place] = ((x - left) / across - 0.5) ** 2 + ((y - top) / down - 0.5) ** 2 < 0.25
    return bitmaps


def _scored_by_hotcoco(arrays: dict[str, np.ndarray], classes: int, *sides: np.ndarray) -> np.ndarray:
    truth, results = workloads.to_coco(arrays, classes)
    for records, bitmaps, side in zip((truth["annotations"], results), sides, ("gt", "dt"), strict=True):
        for record, bitmap in zip(records, bitmaps[arrays[f"{side}_classes"] >= 0], strict=True):
            mask = coco_mask.encode(np.asfortranarray(bitmap, np.uint8))
            record["segmentation"] = mask | {"counts": mask["counts"].decode()}
    with contextlib.redirect_stdout(io.StringIO()):
        indexed = peers.indexed("hotcoco", truth)
        boxless = [{key: value for key, value in record.items() if key != "bbox"} for record in results]
        return peers.evaluate("hotcoco", indexed, indexed.loadRes(boxless), "segm")
