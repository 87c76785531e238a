"""Each way in that has no peer, on few images, on as many as COCO's validation set has, and on ten times that."""

import contextlib
import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from benchmarks import label_files, peers, workloads
from benchmarks.measure import check_equal, heading, row, timed

SIZES = (50, 5000, 50_000)
DETECTIONS, BATCH, PICTURE = 20, 8, (64, 48)

Runs = Iterator[tuple[str, Callable[[], Any]]]


def interfaces(seed: int, rounds: int) -> None:
    heading("Each interface", "Call", *(f"{images:,} images" for images in SIZES), "Growth for the last tenfold")
    arrays = workloads.make(workloads.SHAPES["coco"]._replace(max_objects=30, detections=DETECTIONS), seed)
    times = defaultdict(list)
    for images in SIZES:
        with tempfile.TemporaryDirectory() as name:
            first = {key: array[:images] for key, array in arrays.items()}
            folder = label_files.write_dataset(Path(name), first, images, PICTURE)
            for call, run in _runs(folder, seed):
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    times[call].append(min(timed(run)[0] for _ in range(1 if images == SIZES[-1] else 3)))
    for call, seconds in times.items():
        row(call, *(f"{each:.3g} s" for each in seconds), f"{seconds[-1] / seconds[-2]:.1f}x")


def _runs(folder: Path, seed: int) -> Runs:
    """Each group of runs is checked against the others once it has been timed."""
    options = {"image_size": PICTURE[::-1], "batch_size": BATCH, "bounding_box_format": "xywh", "cache": "memory"}
    kept: dict[str, Any] = {}

    def keeping(name: str, run: Callable[[], Any]) -> tuple[str, Callable[[], Any]]:
        return name, lambda: kept.update({name: run()})

    yield "`from_voc`", lambda: kcm.data.from_voc(folder / "Annotations", folder / "images", **options)
    yield keeping("`from_yolo`", lambda: kcm.data.from_yolo(folder / "data.yaml", **options))
    dataset, model = kept["`from_yolo`"], _detector(seed)
    dataset.reduce(0, lambda count, _: count)
    yield "A cached pass through the model, unscored", lambda: model.predict(dataset, verbose=0)

    callback = kcm.COCOEvaluationCallback(dataset, verbose=0)
    callback.set_model(model)
    scored = kcm.ScoredModel(model.input, model.output)
    scored.compile(
        loss=lambda _, found: found[:, 0, 0], metrics=[kcm.COCOMetrics(range(80), "xywh")], jit_compile=False
    )
    yield keeping("`ScoredModel.evaluate`", lambda: scored.evaluate(dataset, verbose=0, return_dict=True)["AP"])
    yield keeping("The callback", lambda: callback.evaluate()["AP"])
    yield "`save_state` and `load_state`", lambda: _through_a_file(callback.metric, folder / "state")
    yield keeping("`evaluate_model`", lambda: kcm.evaluate_model(model, dataset).summary["AP"])
    yield keeping("`predict`", lambda: kcm.predict(model, dataset))

    results, truth = kept["`predict`"], dataset.ground_truth
    _write_predictions(folder / "predictions", results)
    yield "`evaluate`, YOLO's files", lambda: kcm.evaluate(folder / "data.yaml", folder / "predictions")
    indexed = peers.indexed("pycocotools", _document(truth))
    with contextlib.redirect_stdout(io.StringIO()):
        loaded = indexed.loadRes(results)
    yield keeping("`COCOeval`", lambda: _cocoeval(indexed, loaded))
    check_equal({name: value for name, value in kept.items() if np.isscalar(value)})


def _detector(seed: int) -> keras.Model:
    """It finds the same boxes in every image, so that the model itself takes almost no time."""
    random = np.random.default_rng(seed)
    boxes = random.integers(1, 30, (DETECTIONS, 4)) + 0.25
    rows = np.c_[boxes, random.integers(0, 3, DETECTIONS), random.random(DETECTIONS)].astype(np.float32)
    images = keras.Input((*PICTURE[::-1], 3))
    return keras.Model(images, keras.layers.Lambda(lambda batch: batch[:, :1, :1, 0] * 0 + tf.constant(rows))(images))


def _through_a_file(metric: kcm.COCOMetrics, path: Path) -> None:
    metric.save_state(path)
    metric.empty_copy().load_state(path)


def _write_predictions(folder: Path, results: list[dict[str, Any]]) -> None:
    first = results[:DETECTIONS]
    boxes = label_files.yolo_numbers(np.array([r["bbox"] for r in first]) * np.tile(workloads.IMAGE_SIZE / PICTURE, 2))
    text = "".join(f"{r['category_id']} {box} {r['score']:.6f}\n" for r, box in zip(first, boxes, strict=True))
    folder.mkdir()
    for record in results[::DETECTIONS]:
        (folder / f"{record['image_id']:06}.txt").write_text(text)


def _document(truth: Any) -> dict[str, Any]:
    each = zip(truth.objects.image.tolist(), truth.objects.label.tolist(), truth.objects.box.tolist(), strict=True)
    return {
        "images": [{"id": image_id} for image_id in truth.images.ids],
        "categories": [{"id": category_id} for category_id in truth.category_ids],
        "annotations": [
            {"id": number, "image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3]}
            for number, (image, label, box) in enumerate(each, 1)
        ],
    }


def _cocoeval(truth: Any, results: Any) -> float:
    job = kcm.COCOeval(truth, results, "bbox")
    job.evaluate()
    job.accumulate()
    job.summarize()
    return job.stats[0]
