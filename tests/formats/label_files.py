"""One scene, written as COCO's, YOLO's and Pascal VOC's files."""

import dataclasses
import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.reference import random_scene

CLASSES = ["hen", "goat", "potting_shed", "café table"]
SIZE = (256, 512)  # powers of two, so that fractions of them are exact


def named_scene(seed, crowds=False):
    """Classes from 0, images that are called "photo 10" and so on, and boxes whose areas are their own."""
    scene = random_scene(seed, class_ids=range(len(CLASSES)))
    ids = {image_id: f"photo {row + 10}" for row, image_id in enumerate(sorted(scene.image_ids))}
    objects = [
        record | {"image_id": ids[record["image_id"]], "area": record["bbox"][2] * record["bbox"][3]}
        for record in scene.objects
        if crowds or not record["iscrowd"]
    ]
    detections = [record | {"image_id": ids[record["image_id"]]} for record in scene.detections]
    return dataclasses.replace(scene, image_ids=sorted(ids.values()), objects=objects, detections=detections, size=SIZE)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_image(path, size=SIZE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((*size, 3), sum(path.stem.encode()) % 256, np.uint8)).save(path, **options)


def coco_truth(scene, first_id=0):
    """With image ids of its own, and the images' names as file names."""
    truth, _ = scene.files()
    numbers = {name: number for number, name in enumerate(scene.image_ids)}
    return {
        "images": [
            image | {"id": numbers[image["id"]], "file_name": f"{image['id']}.png"} for image in truth["images"]
        ],
        "categories": [{"id": label + first_id, "name": name} for label, name in enumerate(CLASSES)],
        "annotations": [
            record | {"image_id": numbers[record["image_id"]], "category_id": record["category_id"] + first_id}
            for record in truth["annotations"]
        ],
    }


def yolo_line(record, shape="bbox"):
    sides = np.array(SIZE[::-1])
    corner, extent = np.reshape(record["bbox"], (2, 2)) / sides
    numbers = [*(corner + extent / 2), *extent]
    if shape == "segm":
        numbers = (np.reshape(record["segmentation"], (-1, 2)) / sides).ravel()
    if shape == "keypoints":
        numbers += [*(np.reshape(record["keypoints"], (-1, 3)) / [*sides, 1]).ravel()]
    score = [record["score"]] if "score" in record else []
    return " ".join([str(record["category_id"]), *(repr(float(number)) for number in [*numbers, *score])]) + "\n"


def write_yolo_texts(folder, records, shape="bbox"):
    for name in {record["image_id"] for record in records}:
        write(folder / f"{name}.txt", "".join(yolo_line(r, shape) for r in records if r["image_id"] == name))
    return folder


def write_yolo(folder, scene, shape="bbox", more=""):
    """The data.yaml and the folder of predictions."""
    for name in scene.image_ids:
        write_image(folder / "images" / "val" / f"{name}.png")
    write_yolo_texts(folder / "labels" / "val", scene.objects, shape)
    description = write(
        folder / "data.yaml", f"val: images/val\nnames: {json.dumps(CLASSES, ensure_ascii=False)}\n{more}"
    )
    return description, write_yolo_texts(folder / "predictions", scene.detections, shape)


def corners(record):
    x, y, width, height = record["bbox"]
    return x + 1, y + 1, x + width, y + height


def voc_object(record, inside=""):
    box = "".join(
        f"<{tag}>{n}</{tag}>" for tag, n in zip(("xmin", "ymin", "xmax", "ymax"), corners(record), strict=True)
    )
    return (
        f"\t<object>\n\t\t<name>{CLASSES[record['category_id']]}</name>{inside}\n"
        f"\t\t<difficult>{record['iscrowd']}</difficult>\n\t\t<bndbox>{box}</bndbox>\n\t</object>\n"
    )


def voc_text(name, objects):
    size = f"<size><width>{SIZE[1]}</width><height>{SIZE[0]}</height><depth>3</depth></size>"
    return f"<annotation>\n\t<filename>{name}.png</filename>\n\t{size}\n{objects}</annotation>\n"


def write_voc(folder, scene):
    """The folder of annotations and that of the results."""
    for name in scene.image_ids:
        objects = "".join(voc_object(record) for record in scene.objects if record["image_id"] == name)
        write(folder / "Annotations" / f"{name}.xml", voc_text(name, objects))
    for label, name in enumerate(CLASSES):
        own = (record for record in scene.detections if record["category_id"] == label)
        lines = (" ".join(map(str, [record["image_id"], record["score"], *corners(record)])) + "\n" for record in own)
        write(folder / "results" / f"comp4_det_val_{name}.txt", "".join(lines))
    return folder / "Annotations", folder / "results"


def rewrite(folder, pattern, change):
    for path in folder.rglob(pattern):
        write(path, change(path.read_text("utf-8")))
