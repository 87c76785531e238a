"""Small COCO documents for the tests of the readers."""

import contextlib
import copy
import io
import json

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_coco_metrics.formats.readers import read_detections, read_ground_truth

A, B, FAR = [0, 0, 10, 10], [50, 50, 10, 10], [200, 200, 10, 10]
HEIGHT, WIDTH = 240, 320


def annotation(bbox=A, **fields):
    return {"image_id": 1, "category_id": 1, "bbox": bbox, "area": 100, "iscrowd": 0, **fields}


def result(bbox=A, score=0.9, **fields):
    return {"image_id": 1, "category_id": 1, "bbox": bbox, "score": score, **fields}


def document(*annotations, images=(1,), categories=(1,), size=(HEIGHT, WIDTH)):
    return {
        "images": [{"id": image_id, "height": size[0], "width": size[1]} for image_id in images],
        "categories": [{"id": category_id, "name": f"class {category_id}"} for category_id in categories],
        "annotations": [{"id": number, **record} for number, record in enumerate(annotations, 1)],
    }


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def encode(bitmap):
    mask = coco_mask.encode(np.asfortranarray(bitmap, np.uint8))
    return {"size": mask["size"], "counts": mask["counts"].decode()}


def rectangle(x, y, width, height):
    bitmap = np.zeros((HEIGHT, WIDTH), bool)
    bitmap[y : y + height, x : x + width] = True
    return encode(bitmap)


def save(path, data):
    path.write_text(json.dumps(data))
    return path


def read(truth, results, iou_type="bbox", **options):
    columns = read_ground_truth(truth, iou_type, notes=options.get("notes"))
    return columns, read_detections(results, columns, iou_type, **options)


def assert_same_columns(these, those):
    """But for the ids, which are line numbers or are spelled as in the file."""
    np.testing.assert_equal(vars(these) | {"id": None}, vars(those) | {"id": None})


def load_reference(truth, results):
    """Both as pycocotools loads them."""
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = copy.deepcopy(truth)
        coco.createIndex()
        return coco, coco.loadRes(copy.deepcopy(results))


def reference_summary(truth, results, iou_type="bbox", **parameters):
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(*load_reference(truth, results), iou_type)
        vars(evaluation.params).update(parameters)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats
