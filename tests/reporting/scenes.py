"""Inputs for the report's tests, and plain loops that state what the report should find in them."""

import dataclasses
from collections import Counter

import numpy as np

A, B, FAR = [0, 0, 10, 10], [50, 50, 10, 10], [200, 200, 10, 10]
CLASS_IDS = [2, 3, 7, 11]  # the last one has detections but no objects
IMAGE_IDS = list(range(10, 22))


def coco_files(objects, detections, names=("cat", "dog"), images=({},)):
    """Objects are (image, class, box) and detections (image, class, box, score), with ids counted from 1."""
    truth = {
        "images": [{"id": n, "height": 300, "width": 400, **image} for n, image in enumerate(images, 1)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [_annotation(n, *row) for n, row in enumerate(objects, 1)],
    }
    return truth, [_result(*row) for row in detections]


def random_files(seed):
    """Boxes on a coarse grid and scores in tenths, so that overlaps, IoUs and scores often tie."""
    rng = np.random.default_rng(seed)

    def box():
        return (10 * np.concatenate([rng.integers(0, 5, 2), rng.integers(2, 12, 2)])).tolist()

    objects, detections = [], []
    for image in IMAGE_IDS:
        for _ in range(rng.integers(0, 7)):
            label, place = int(rng.choice(CLASS_IDS[:-1])), box()
            objects.append((image, label, place, int(rng.random() < 0.12)))
            for _ in range(rng.integers(0, 3)):
                guess = label if rng.random() < 0.7 else int(rng.choice(CLASS_IDS))
                near = (place + 5 * rng.integers(0, 2, 4)).tolist()
                detections.append((image, guess, near, int(rng.integers(3, 11)) / 10))
        for _ in range(rng.integers(0, 4)):
            detections.append((image, int(rng.choice(CLASS_IDS)), box(), int(rng.integers(0, 7)) / 10))
    truth, results = coco_files(objects, detections, images=[{"id": image} for image in IMAGE_IDS])
    return truth | {"categories": [{"id": n, "name": f"class {n}"} for n in CLASS_IDS]}, results


def _annotation(number, image, label, box, crowd=0):
    return {"id": number, "image_id": image, "category_id": label, "bbox": box, "area": _area(box), "iscrowd": crowd}


def _result(image, label, box, score):
    return {"image_id": image, "category_id": label, "bbox": box, "score": score}


def _area(box):
    return box[2] * box[3]


def _overlap(detection, thing):
    a, b = detection["bbox"], thing["bbox"]
    width, height = (max(0, min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    shared = width * height
    return shared and shared / (_area(a) if thing["iscrowd"] else _area(a) + _area(b) - shared)


def _pairs(objects, detections, score, iou):
    """Greedy matching. Yields (object, detection), with None for the partner of a miss or a false positive."""
    free = [thing for thing in objects if not thing["iscrowd"]]
    for detection in sorted((d for d in detections if d["score"] >= score), key=lambda d: -d["score"]):
        near = [thing for thing in free if _overlap(detection, thing) >= iou]
        if near:
            partner = max(reversed(near), key=lambda thing: _overlap(detection, thing))
            free.remove(partner)
            yield partner, detection
        elif not any(thing["iscrowd"] and _overlap(detection, thing) >= iou for thing in objects):
            yield None, detection
    for thing in free:
        yield thing, None


def _of(records, image, labels):
    return [record for record in records if record["image_id"] == image and record["category_id"] in labels]


def loop_counts(files, score, iou=0.5, images=IMAGE_IDS, labels=CLASS_IDS):
    """True positives, false positives and misses, matched afresh among the detections that reach `score`."""
    truth, results = files
    kinds = Counter(
        (thing is not None, detection is not None)
        for image in images
        for label in labels
        for thing, detection in _pairs(
            _of(truth["annotations"], image, [label]), _of(results, image, [label]), score, iou
        )
    )
    return kinds[True, True], kinds[False, True], kinds[True, False]


def loop_confusion(files, score, images=IMAGE_IDS, labels=CLASS_IDS):
    truth, results = files
    matrix = np.zeros((len(labels) + 1, len(labels) + 1), int)
    for image in images:
        for pair in _pairs(_of(truth["annotations"], image, labels), _of(results, image, labels), score, 0.5):
            row, column = (-1 if record is None else labels.index(record["category_id"]) for record in pair)
            matrix[row, column] += 1
    return matrix


def really_repeated(scene, resamples, seed):
    """Each resample as the manual describes it, as a scene in which every drawn image has an id of its own."""
    generator, ids = np.random.default_rng(seed), sorted(scene.image_ids)
    for _ in range(resamples):
        drawn = dict(enumerate(ids[row] for row in sorted(generator.integers(len(ids), size=len(ids)))))
        objects, detections = (
            [record | {"image_id": new} for new, old in drawn.items() for record in side if record["image_id"] == old]
            for side in (scene.objects, scene.detections)
        )
        lists = {"lists": {new: scene.lists[old] for new, old in drawn.items()}} if hasattr(scene, "lists") else {}
        yield dataclasses.replace(scene, image_ids=list(drawn), objects=objects, detections=detections, **lists)


def triple(counts):
    return counts.true_positives, counts.false_positives, counts.misses
