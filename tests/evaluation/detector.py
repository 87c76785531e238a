"""A small real detector with raw heads, its loss and its decoder, and pictures to train it on. It suits any backend."""

import json

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from PIL import Image, ImageDraw

from tests.formats.scenes import reference_summary
from tests.reference import BOX_KEYS

SIZE, STRIDE, CLASSES = 48, 8, 2
GRID = SIZE // STRIDE
CENTRES = (np.indices([GRID, GRID])[::-1].reshape(2, -1).T.astype("float32") + 0.5) * STRIDE


def draw_scenes(folder, name, image_ids):
    """Red and blue rectangles, in pictures of several shapes. Gives the path of their COCO file."""
    random, images, annotations = np.random.default_rng(image_ids[0]), [], []
    for image_id in image_ids:
        size = [(96, 96), (120, 90), (100, 130)][image_id % 3]
        picture = Image.new("RGB", size)
        for _ in range(random.integers(1, 3)):
            kind, (x, y, w, h) = random.integers(2), random.integers([0, 0, 26, 26], [44, 44, 46, 46]).tolist()
            ImageDraw.Draw(picture).rectangle([x, y, x + w - 1, y + h - 1], fill=["red", "blue"][kind])
            shape = {"category_id": [3, 8][kind], "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **shape})
        picture.save(folder / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "width": size[0], "height": size[1]})
    categories = [{"id": 3, "name": "red"}, {"id": 8, "name": "blue"}]
    (folder / name).write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return folder / name


def pycocotools_summary(truth_path, results):
    return dict(zip(BOX_KEYS, reference_summary(json.loads(truth_path.read_text()), results), strict=True))


@keras.saving.register_keras_serializable("tests")
class Cells(layers.Layer):
    def call(self, features):
        return ops.reshape(features, [-1, GRID * GRID, features.shape[-1]])


def build(kind=keras.Model):
    """For each cell, the distances from its centre to a box's sides in strides, and a logit for each class."""
    keras.utils.set_random_seed(0)
    images = keras.Input([SIZE, SIZE, 3])
    features = layers.Rescaling(1 / 255)(images)
    for filters, strides in [(12, 2), (24, 2), (32, 2), (32, 1)]:
        features = layers.Conv2D(filters, 3, strides, padding="same", activation="relu")(features)
    sides, logits = (Cells()(layers.Conv2D(width, 3, padding="same")(features)) for width in (4, CLASSES))
    return kind(images, {"sides": sides, "logits": logits})


def corners(sides):
    return ops.add(np.tile(CENTRES, 2), ops.multiply(sides + 1, np.float32([-1, -1, 1, 1]) * STRIDE))


@keras.saving.register_keras_serializable("tests")
def decode(heads):
    boxes, scores = (
        ops.convert_to_numpy(part) if keras.backend.backend() != "tensorflow" else part
        for part in (corners(heads["sides"]), ops.sigmoid(heads["logits"] - 3))
    )
    return tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 10, 20, clip_boxes=False)


@keras.saving.register_keras_serializable("tests")
def loss(y_true, heads):
    """Each object is asked of the cell that holds its centre. `y_true` is packed, with boxes as xyxy."""
    cell, label = (y_true[..., :2] + y_true[..., 2:4]) // (2 * STRIDE), ops.cast(y_true[..., 4], "int32")
    real = ops.cast(label >= 0, "float32")[..., None]
    assigned = ops.one_hot(ops.cast(cell[..., 1] * GRID + cell[..., 0], "int32"), GRID * GRID) * real
    box_error = ops.abs(ops.matmul(assigned, corners(heads["sides"])) - y_true[..., :4]) * real
    wanted = ops.minimum(ops.einsum("boc,bok->bck", assigned, ops.one_hot(ops.maximum(label, 0), CLASSES)), 1)
    score_error = ops.binary_crossentropy(wanted, heads["logits"] - 3, from_logits=True)
    return ops.sum(box_error, axis=[1, 2]) / 4 + ops.sum(score_error, axis=[1, 2])


@keras.saving.register_keras_serializable("tests")
class WithLoss(keras.Model):
    """For the plain models, whose `compile` would split the heads among losses."""

    def __init__(self, network=None, **options):
        super().__init__(**options)
        self.network = network or build()

    def call(self, images):
        return self.network(images)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return ops.mean(loss(y, y_pred))
