"""Folders of YOLO and VOC labels, beside merely reading their files."""

import functools
import io
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import workloads
from benchmarks.measure import heading, race, row
from keras_coco_metrics.formats.readers import read_ground_truth

WIDTH, HEIGHT = workloads.IMAGE_SIZE.tolist()
CLASSES = [f"class{label:02}" for label in range(80)]
DISTINCT = 5000  # scenes; further images repeat them


def label_folders(seed: int, rounds: int) -> None:
    heading("Loading labels", "Format", "Images", "Time", "Reading the files and image headers", "Ratio")
    arrays = workloads.make(workloads.SHAPES["coco"]._replace(images=DISTINCT, detections=5), seed)
    for images in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            folder = write_dataset(Path(name), arrays, images)
            for kind, (source, labels) in {"YOLO": ("data.yaml", "labels"), "VOC": ("Annotations",) * 2}.items():
                runs = {
                    "ours": functools.partial(read_ground_truth, folder / source),
                    "bare": functools.partial(_merely_read, folder / labels, folder / "images"),
                }
                ours, bare = (
                    timing.seconds for timing in race(runs, 1 if images > 10_000 else 3, same_results=False).values()
                )
                expected = np.tile(arrays["gt_boxes"][arrays["gt_classes"] >= 0], (images // DISTINCT, 1))
                np.testing.assert_allclose(runs["ours"]().objects.box, expected, atol=1e-3)
                row(kind, f"{images:,}", f"{ours:.3g} s", f"{bare:.3g} s", f"{ours / bare:.2f}x as long")


def write_dataset(folder: Path, arrays: dict[str, np.ndarray], images: int, size: Any = (WIDTH, HEIGHT)) -> Path:
    """Blank JPEGs of this `size`, with labels in both formats. Image n has the scene at n modulo their number."""
    picture, scenes = io.BytesIO(), len(arrays["gt_boxes"])
    Image.new("RGB", size).save(picture, "JPEG")
    texts = [_texts(arrays["gt_boxes"][scene], arrays["gt_classes"][scene], size) for scene in range(scenes)]
    for part in ("images", "labels", "Annotations"):
        (folder / part).mkdir()
    for image in range(images):
        (folder / "images" / f"{image:06}.jpg").write_bytes(picture.getvalue())
        (folder / "labels" / f"{image:06}.txt").write_text(texts[image % scenes][0])
        (folder / "Annotations" / f"{image:06}.xml").write_text(texts[image % scenes][1].format(f"{image:06}"))
    (folder / "data.yaml").write_text(f"val: images\nnames: {CLASSES}\n")
    return folder


def yolo_numbers(boxes: np.ndarray) -> list[str]:
    fractions = np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]) / np.tile(workloads.IMAGE_SIZE, 2)
    return [" ".join(f"{number:.6f}" for number in box) for box in fractions.tolist()]


def _texts(boxes: np.ndarray, labels: np.ndarray, size: Any) -> tuple[str, str]:
    boxes, labels = boxes[labels >= 0].astype(np.float64), labels[labels >= 0].tolist()
    objects = "".join(
        f"<object>\n<name>{CLASSES[label]}</name>\n<pose>Unspecified</pose>\n<truncated>0</truncated>\n"
        f"<difficult>0</difficult>\n<bndbox>\n<xmin>{x + 1:.4f}</xmin>\n<ymin>{y + 1:.4f}</ymin>\n"
        f"<xmax>{x + width:.4f}</xmax>\n<ymax>{y + height:.4f}</ymax>\n</bndbox>\n</object>\n"
        for label, (x, y, width, height) in zip(labels, boxes * np.tile(size / workloads.IMAGE_SIZE, 2), strict=True)
    )
    head = f"<filename>{{}}.jpg</filename>\n<size>\n<width>{size[0]}</width>\n<height>{size[1]}</height>\n</size>\n"
    lines = "".join(f"{label} {box}\n" for label, box in zip(labels, yolo_numbers(boxes), strict=True))
    return lines, f"<annotation>\n{head}{objects}</annotation>\n"


def _merely_read(labels: Path, images: Path) -> None:
    for entry in os.scandir(labels):
        with open(entry.path, "rb") as file:
            file.read()
    for entry in os.scandir(images):
        Image.open(entry.path).close()
