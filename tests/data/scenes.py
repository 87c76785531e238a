"""Generated images whose objects are white rectangles on a dark ground, so that pixels can check labels."""

import numpy as np
import tensorflow as tf
from PIL import Image

CATEGORIES = [{"id": 7, "name": "seven"}, {"id": 2, "name": "two"}, {"id": 40, "name": "forty"}]


def draw(path, height, width, boxes, shade=40):
    pixels = np.full((height, width, 3), shade, np.uint8)
    for x, y, w, h in boxes:
        pixels[y : y + h, x : x + w] = 255
    Image.fromarray(pixels).save(path, "PNG")


def make_scene(folder, count=7, seed=0):
    """Writes `count` images into `folder` and returns their annotations. The second image has no objects."""
    random = np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    images, annotations = [], []
    for number, image_id in enumerate((2**40 + random.permutation(count) * 3).tolist()):
        height, width = random.integers(130, 260, 2).tolist()
        boxes = []
        for _ in range(0 if number == 1 else random.integers(1, 5)):
            w, h = [(32, 32), (96, 96), random.integers(12, 120, 2).tolist()][random.integers(3)]
            boxes.append([int(random.integers(width - w)), int(random.integers(height - h)), w, h])
            annotations.append(annotation(len(annotations) + 1, image_id, boxes[-1], int(random.choice([2, 7, 40]))))
            annotations[-1]["iscrowd"] = int(random.random() < 0.15)
        draw(folder / f"{number}.png", height, width, boxes)
        images.append({"id": image_id, "file_name": f"{number}.png", "height": height, "width": width})
    return {"images": images, "annotations": annotations, "categories": CATEGORIES}


def annotation(annotation_id, image_id, box, category_id=2):
    x, y, w, h = box
    return {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": category_id,
        "bbox": box,
        "area": w * h,
        "iscrowd": 0,
        "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
    }


def one_image(file_name, height, width, box=(1, 1, 2, 2), **fields):
    image = {"id": 5, "file_name": file_name, "height": height, "width": width}
    return {"images": [image], "annotations": [annotation(1, 5, list(box)) | fields], "categories": CATEGORIES}


def read(dataset):
    """One pass as `(images, y_true)`, with its batches joined."""
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset.as_numpy_iterator())


def assert_same(first, second):
    tf.nest.map_structure(np.testing.assert_array_equal, first, second)


def bright_box(picture):
    """The x, y, width and height of the bright part of an image or mask."""
    ys, xs = np.nonzero(picture if picture.dtype == bool else picture[..., 0] > 147)
    return [xs.min(), ys.min(), xs.max() + 1 - xs.min(), ys.max() + 1 - ys.min()]


def cached_flags(dataset):
    return [location.cached for location in dataset.locations().values()]
