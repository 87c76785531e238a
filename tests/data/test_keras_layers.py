"""Keras's layers in `augment`. The labels are checked against the pixels, and the pixels against Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

from keras_coco_metrics import data
from keras_coco_metrics.data.colour_layers import COLOUR
from tests.data.scenes import CATEGORIES, annotation, assert_same, bright_box, one_image, read

# Each object lights one channel, which its label gives. The second is a crowd.
BOXES = [[8, 12, 40, 32], [120, 60, 72, 52], [70, 30, 24, 80]]
MOVING = {
    "flip": lambda: layers.RandomFlip(seed=1),
    "crop": lambda: layers.RandomCrop(30, 44, seed=1, bounding_box_format="rel_yxyx"),
    "crop of a smaller image": lambda: layers.RandomCrop(90, 70, seed=1),
    "centre crop": lambda: layers.CenterCrop(40, 50),
    "zoom": lambda: layers.RandomZoom(0.5, seed=1, bounding_box_format="center_xywh"),
    "uneven zoom": lambda: layers.RandomZoom((-0.5, 0.1), (0.1, 0.6), interpolation="nearest", seed=1),
    "shift": lambda: layers.RandomTranslation(0.4, 0.5, seed=1, data_format="channels_first"),
    "stretch": lambda: layers.Resizing(90, 70, bounding_box_format="xywh"),
    "resize and crop": lambda: layers.Resizing(80, 70, crop_to_aspect_ratio=True),
    "resize and pad": lambda: layers.Resizing(110, 90, pad_to_aspect_ratio=True),
}


@pytest.fixture
def rectangles(tmp_path):
    """Builds a dataset of one 120 x 200 image, at half its size, that comes `count` times."""
    pixels = np.zeros((120, 200, 3), np.uint8)
    objects = []
    for channel, (x, y, w, h) in enumerate(BOXES):
        pixels[y : y + h, x : x + w, channel] = 255
        points = [0, 0, 0, x + 6, y + 6, 2, x + w - 6, y + 6, 1] + [0] * 42  # no nose; the left eye, then the right
        fields = {"iscrowd": int(channel == 1), "keypoints": points, "num_keypoints": 2}
        objects.append(annotation(0, 0, [x, y, w, h], [2, 7, 40][channel]) | fields)
    Image.fromarray(pixels).save(tmp_path / "a.png")

    def build(count=1, **options):
        images = [{"id": number, "file_name": "a.png", "height": 120, "width": 200} for number in range(count)]
        found = [each | {"image_id": number} for number in range(count) for each in objects]
        found = [each | {"id": number + 1} for number, each in enumerate(found)]
        scene = {"images": images, "annotations": found, "categories": CATEGORIES}
        return data.from_coco(scene, tmp_path, (60, 100), 8, "xywh", "dict", "memory", **options)

    return build


def assert_labels_match_pixels(images, y_true, tolerance):
    for number, image in enumerate(images):
        y = {name: value[number] for name, value in y_true.items()}
        for channel, (_, _, width, height) in enumerate(BOXES):
            lit = image[..., channel] > 127
            if channel not in y["labels"]:
                assert not lit.any() or min(bright_box(lit)[2:]) <= tolerance + 1
                continue
            row = y["labels"].tolist().index(channel)
            box = y["boxes"][row]
            if min(box[2:]) > 2:
                seen = np.reshape(bright_box(lit), (2, 2)).cumsum(0)
                np.testing.assert_allclose(box.reshape(2, 2).cumsum(0), seen, atol=tolerance)
            assert y["is_crowd"][row] == (channel == 1)
            assert y["area"][row] <= width * height
            if "masks" in y:
                assert (y["masks"][row] != lit).sum() <= box[2:].sum()
                assert y["area"][row] * y["scale"] ** 2 == pytest.approx(lit.sum(), abs=2 * float(box[2:].sum()))
                points = y["keypoints"][row][y["keypoints"][row, :, 2] > 0].astype(int)
                assert lit[points[:, 1], points[:, 0]].all()
                assert y["num_keypoints"][row] == len(points)
            else:
                assert y["area"][row] == pytest.approx(box[2] * box[3] / y["scale"] ** 2, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [(name, False) for name in MOVING] + [(name, True) for name in ("flip", "crop", "uneven zoom", "shift")],
)
def test_labels_follow_the_pixels(rectangles, name, shapes):
    images, y_true = read(rectangles(40, masks=shapes, keypoints=shapes).augment(MOVING[name]()))
    assert_labels_match_pixels(images, y_true, tolerance=0.55)
    assert (y_true["labels"] >= 0).any()
    if name in ("crop", "shift"):
        assert (y_true["labels"] < 0).any()


@pytest.mark.parametrize(
    "layer",
    [
        layers.RandomZoom((0.3, 0.3), (-0.2, -0.2), fill_mode="constant", fill_value=9),
        layers.RandomTranslation((0.21, 0.21), (-0.125, -0.125), fill_mode="constant"),
        layers.CenterCrop(33, 47),
        layers.CenterCrop(80, 47),
        layers.Resizing(33, 47, "bicubic", antialias=True),
        layers.Resizing(71, 47, "nearest", crop_to_aspect_ratio=True),
        layers.Resizing(71, 47, pad_to_aspect_ratio=True, fill_value=114),
        layers.RandomBrightness((0.2, 0.2)),
        layers.RandomColorJitter(brightness_factor=(-0.2, -0.2), saturation_factor=(0.2, 0.2)),
        layers.RandomGrayscale(1.0),
        layers.Solarization(threshold_factor=(0.0, 0.0)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_the_pixels_are_those_of_keras(rectangles, layer):
    expected = np.clip(layer(read(rectangles())[0].astype(np.float32), training=True), 0, 255)
    np.testing.assert_allclose(read(rectangles().augment(layer))[0], expected, atol=0.51)


@pytest.mark.parametrize("container", [list, layers.Pipeline, keras.Sequential])
def test_several_layers_run_in_order_and_set_the_size(rectangles, container):
    inner = layers.Pipeline([layers.RandomFlip(seed=2), layers.RandomCrop(50, 90, seed=2)])
    dataset = rectangles(24).augment(container([layers.Resizing(120, 150), inner, layers.RandomZoom(0.2, seed=2)]))
    images, y_true = read(dataset)
    assert dataset.image_size == images.shape[1:3] == tuple(y_true["image_size"][0]) == (50, 90)
    assert_labels_match_pixels(images, y_true, tolerance=1.2)


def test_functions_mix_with_layers_and_a_given_size_wins(rectangles):
    dataset = rectangles().augment([layers.Resizing(30, 50), data.flip_left_right], image_size=(32, 64))
    images, y_true = read(dataset)
    assert images.shape == (1, 32, 64, 3)
    assert y_true["boxes"][0, 0].tolist() == [38, 3, 10, 8]
    assert y_true["scale"] == 0.25


def test_a_mirrored_left_eye_is_a_right_eye(rectangles):
    _, y_true = read(rectangles(32, keypoints=True).augment(layers.RandomFlip(seed=0)))
    found = {(*box[0, :2], *points[0, 1]) for box, points in zip(y_true["boxes"], y_true["keypoints"], strict=True)}
    # The box's corner and the left eye, whose flag tells which point it was: unflipped, in x, in y, and in both.
    assert found == {(4, 6, 7, 9, 2), (76, 6, 79, 9, 1), (4, 38, 21, 51, 1), (76, 38, 93, 51, 2)}


def test_a_cut_mask_decides_the_area(tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "a.png")
    corner = [[0, 0, 40, 0, 40, 10, 10, 10, 10, 40, 0, 40]]
    scene = one_image("a.png", 40, 40, [0, 0, 40, 40], segmentation=corner, area=700)
    dataset = data.from_coco(scene, tmp_path, (40, 40), label_format="dict", masks=True)
    assert read(dataset.augment(layers.CenterCrop(30, 30)))[1]["area"] == pytest.approx(30 * 30 - 25 * 25)
    assert read(dataset.augment(layers.CenterCrop(16, 16)))[1]["labels"] == -1


def test_an_image_without_objects_passes(build):
    dataset = build(label_format="dict", masks=True).augment([MOVING[name]() for name in ("flip", "zoom", "stretch")])
    assert (read(dataset)[1]["labels"] < 0).all(axis=1).any()


@pytest.mark.parametrize("name", [name for name in COLOUR if hasattr(layers, name)])
def test_a_colour_layer_changes_only_the_pixels(build, name):
    arguments = {
        "Equalization": {"bins": 8},  # Keras traces a loop over the bins
        "RandomColorJitter": {"brightness_factor": 0.3, "contrast_factor": 0.3, "hue_factor": 0.3},
        "RandomGrayscale": {"factor": 1.0},
        "RandomPosterization": {"factor": 2},
        "RandomSharpness": {"factor": (0.0, 0.2)},
        "Solarization": {"threshold_factor": (0.5, 0.5)},
    }.get(name, {"factor": (0.8, 0.9)} if name.startswith("Random") else {})
    seed = {"seed": 0} if name.startswith("Random") else {}
    tinted = build(label_format="dict").transform(lambda sample: {**sample, "image": sample["image"] // [1, 2, 3]})
    (before, expected), (after, y_true) = read(tinted), read(tinted.augment(getattr(layers, name)(**arguments, **seed)))
    assert_same(y_true, expected)
    assert (after != before).any()


@pytest.mark.parametrize("options", [{"value_range": (0, 1)}, {"value_range": (-1, 1)}, {"dtype": "bfloat16"}])
def test_the_range_and_type_of_a_layer_do_not_matter(rectangles, options):
    images, _ = read(rectangles().augment(layers.RandomBrightness((0.2, 0.2), **options)))
    np.testing.assert_array_equal(images, np.minimum(read(rectangles())[0] + 51.0, 255))


def state_of(layer):
    return layer.get_config(), layer.generator.state.numpy().tolist(), layer.built


def test_each_image_gets_its_own_draw_and_the_layer_stays(rectangles):
    shift, jitter = (
        layers.RandomTranslation(0.05, 0.05, seed=3),
        layers.RandomColorJitter(brightness_factor=0.4, seed=3),
    )
    before = state_of(shift), state_of(jitter)
    images, y_true = read(rectangles(48).augment([shift, jitter]).repeat(2))
    assert len(np.unique(y_true["boxes"][:, 2], axis=0)) == 96
    brightness = images[:, 2, 70, 0] + images[:, 14, 14, 0].astype(int)  # of the ground, and inside the first object
    assert len(np.unique(brightness)) > 50
    assert abs(np.corrcoef(brightness, y_true["boxes"][:, 2, 0])[0, 1]) < 0.5
    assert before == (state_of(shift), state_of(jitter))


def test_a_seed_repeats_on_one_worker(rectangles):
    first, again, other = (read(rectangles(4, workers=1).augment(layers.RandomZoom(0.3, seed=s))) for s in (1, 1, 2))
    assert_same(first, again)
    assert (first[0] != other[0]).any()


def test_only_a_fixed_layer_can_be_cached(rectangles):
    layer = layers.Resizing(30, 70)
    assert_same(read(rectangles().transform(layer)), read(rectangles().augment(layer)))
    with pytest.raises(ValueError, match="`augment`"):
        rectangles().transform(layers.RandomFlip(seed=0))


class RandomFlip(layers.RandomFlip):
    pass


@pytest.mark.parametrize(
    "layer",
    [
        layers.RandomRotation(0.1),
        layers.RandomShear(0.1),
        layers.RandomPerspective(),
        layers.RandomErasing(),
        layers.MixUp(),
        layers.CutMix(),
        layers.RandAugment(),
        layers.Rescaling(1 / 255),
        RandomFlip(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_other_layers_are_refused(build, layer):
    with pytest.raises(ValueError, match=f"`{type(layer).__name__}`"):
        build().augment(layers.Pipeline([layers.RandomBrightness(0.1), layer]))


def test_a_flip_of_unknown_keypoints_is_refused(tmp_path):
    scene = one_image("a.png", 9, 9, keypoints=[1, 1, 2, 2, 2, 2], num_keypoints=2)
    with pytest.raises(ValueError, match="mirrored_keypoints"):
        data.from_coco(scene, tmp_path, label_format="dict", keypoints=True).augment(layers.RandomFlip())


def halved(images):
    return layers.Resizing(32, 40)(images)


def test_map_refuses_a_resize_that_keeps_the_scale(build):
    advice = r"dataset\.augment.*dataset\.resize"
    with pytest.raises(ValueError, match=advice):
        build().map(lambda images, y: (halved(images), y))
    with pytest.raises(ValueError, match=advice):
        build(label_format="dict").map(lambda images, y: (halved(images), {**y, "boxes": y["boxes"] / 2}))
    with pytest.raises(tf.errors.InvalidArgumentError, match=advice):
        read(build().map(lambda images, y: (halved(images), tf.concat([y[..., :4] / 2, y[..., 4:]], -1))))


def with_a_branch(images, y_true):
    if tf.shape(images)[0] > 1:
        images = images[::-1]
    return images, y_true


@pytest.mark.parametrize(
    ("options", "function"),
    [
        ({}, with_a_branch),
        ({}, lambda images, y: halved(images)),
        ({}, lambda images, y: (tf.pad(images, [[0, 0], [0, 32], [0, 16], [0, 0]]), y)),
        ({}, lambda images, y: (images[:, :32, :40], y)),
        ({}, lambda images, y: (tf.transpose(images, [0, 3, 1, 2]), y)),
        ({}, lambda images, y: ({"large": images, "small": halved(images)}, y)),
        ({}, lambda images, y: (halved(images), y * [0.5, 0.5, 0.5, 0.5, 1, 1, 1, 0.5, 0.5, 0.5, 1])),
        ({"label_format": "dict"}, lambda images, y: (halved(images), {**y, "scale": y["scale"] / 2})),
        ({"bounding_box_format": "rel_xyxy"}, lambda images, y: (halved(images), y)),
    ],
)
def test_map_is_otherwise_that_of_tensorflow(build, options, function):
    dataset = build(**options)
    assert_same(read(dataset.map(function, num_parallel_calls=2)), read(tf.data.Dataset.map(dataset, function)))
