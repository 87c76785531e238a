import gc
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO

from keras_coco_metrics import data
from keras_coco_metrics.core.boxes import FORMATS
from keras_coco_metrics.data.samples import round_areas
from keras_coco_metrics.formats.readers import read_ground_truth
from tests.data.scenes import assert_same, bright_box, draw, make_scene, one_image, read


@pytest.mark.parametrize("seed", range(4))
def test_packed_labels_restate_the_annotations(tmp_path, seed):
    scene = make_scene(tmp_path, seed=seed)
    height, width, batch_size = np.random.default_rng(seed).integers([20, 20, 1], [400, 400, 9]).tolist()
    dataset = data.from_coco(scene, tmp_path, (height, width), batch_size, "xyxy")
    images, y_true = read(dataset)

    assert len(dataset) == len(list(dataset)) == -(-7 // batch_size)
    assert dataset.element_spec[1].shape.as_list() == [None, y_true.shape[1], 11]
    assert (images.shape, images.dtype, y_true.dtype) == ((7, height, width, 3), np.uint8, np.float32)
    for order, image in enumerate(sorted(scene["images"], key=lambda image: image["id"])):
        scale = float(np.float32(min(height / image["height"], width / image["width"])))
        expected = np.tile([0, 0, 0, 0, -1, 0, 0, height, width, scale, order], (y_true.shape[1], 1))
        for row, found in enumerate(a for a in scene["annotations"] if a["image_id"] == image["id"]):
            x, y, w, h = np.array(found["bbox"]) * scale
            label = [2, 7, 40].index(found["category_id"])
            expected[row, :7] = x, y, x + w, y + h, label, found["iscrowd"], found["area"]
        np.testing.assert_array_equal(y_true[order], expected.astype(np.float32))
        assert bright_box(images[order, ..., 0] > 0) == [0, 0, *(round(image[s] * scale) for s in ("width", "height"))]


def test_dict_labels_agree_with_packed_ones(build, scene):
    dataset = build(label_format="dict")
    packed, y_true = read(build())[1], read(dataset)[1]

    assert set(y_true) == {"boxes", "labels", "is_crowd", "area", "image_size", "scale", "image_id"}
    np.testing.assert_array_equal(y_true["boxes"], packed[..., :4])
    np.testing.assert_array_equal(np.stack([y_true[k] for k in ("labels", "is_crowd", "area")], -1), packed[..., 4:7])
    np.testing.assert_array_equal(np.column_stack([y_true["image_size"], y_true["scale"]]), packed[:, 0, 7:10])
    assert y_true["image_id"].tolist() == dataset.image_ids == sorted(image["id"] for image in scene["images"])
    assert dataset.class_ids == [0, 1, 2]
    assert (dataset.category_ids, dataset.class_names) == ([2, 7, 40], ["two", "seven", "forty"])


@pytest.mark.parametrize("box_format", FORMATS)
def test_boxes_are_in_the_format_as_keras_defines_it(build, box_format):
    boxes = read(build(bounding_box_format=box_format))[1][..., :4]
    as_xyxy = keras.utils.bounding_boxes.convert_format(boxes, box_format, "xyxy", height=64, width=80)
    np.testing.assert_allclose(as_xyxy, read(build())[1][..., :4], atol=1e-4)


@pytest.mark.parametrize("ids", [["b", "a10", "a2"], [2**70, 3, 4]])
def test_ids_that_int64_cannot_hold_give_way_to_the_order(tmp_path, ids):
    draw(tmp_path / "a.png", 8, 8, [])
    scene = {"images": [{"id": i, "file_name": "a.png"} for i in ids], "annotations": [], "categories": []}
    dataset = data.from_coco(scene, tmp_path, (8, 8), label_format="dict")
    y_true = read(dataset)[1]
    assert dataset.image_ids == sorted(ids)
    assert (y_true["image_id"].tolist(), y_true["labels"].tolist()) == ([0, 1, 2], [[-1]] * 3)


def test_rounding_keeps_each_area_on_its_side_of_the_bounds():
    bounds = np.repeat([1024.0, 9216.0], 200)
    areas = bounds + np.random.default_rng(0).choice([-1, 0, 1], 400) * np.tile(np.logspace(-11, -1, 200), 2)
    np.testing.assert_array_equal(np.sign(round_areas(areas) - bounds), np.sign(areas - bounds))
    np.testing.assert_allclose(round_areas(areas), areas, rtol=2e-7)


def test_a_path_a_dict_and_read_columns_give_the_same_data(build, scene, tmp_path):
    (tmp_path / "gt.json").write_text(json.dumps(scene))
    for annotations in (tmp_path / "gt.json", read_ground_truth(scene, "segm")):
        assert_same(read(data.from_coco(annotations, tmp_path / "images", (64, 80))), read(build()))


def test_images_may_be_anywhere_that_gfile_reads(build, scene, tmp_path):
    folder = f"ram://{tmp_path.name}"
    for path in (tmp_path / "images").iterdir():
        tf.io.write_file(f"{folder}/{path.name}", path.read_bytes())
    assert_same(read(data.from_coco(scene, folder, (64, 80))), read(build()))


def test_building_and_selecting_read_no_image(build, decoded):
    dataset = build(cache="memory")
    subset = dataset.transform(data.flip_left_right).select(image_ids=dataset.image_ids[2:4], category_ids=[7])
    subset.locations()
    assert not decoded
    read(subset)
    assert len(decoded) == 2


def test_packed_labels_carry_the_ids_that_float32_holds(tmp_path):
    draw(tmp_path / "a.png", 8, 8, [])
    scene = {
        "images": [{"id": i, "file_name": "a.png"} for i in (2**24 - 1, 0, 139)],
        "annotations": [],
        "categories": [],
    }
    assert read(data.from_coco(scene, tmp_path, (8, 8)))[1][:, 0, 10].tolist() == [0, 139, 2**24 - 1]


def test_a_selection_keeps_image_order_and_renumbers_labels(build):
    dataset = build()
    subset = dataset.select(image_ids=dataset.image_ids[:0:-1]).select(dataset.image_ids[2::2], category_ids=[40, 7])
    (all_images, everything), (images, y_true) = read(dataset), read(subset)

    assert (subset.class_ids, subset.category_ids, subset.class_names) == ([0, 1], [7, 40], ["seven", "forty"])
    assert y_true[:, 0, 10].tolist() == [2, 4, 6]
    np.testing.assert_array_equal(images, all_images[2::2])
    expected = everything[2::2][everything[2::2, :, 4] > 0] - np.eye(11)[4]
    assert len(expected) > 0
    np.testing.assert_array_equal(y_true[y_true[..., 4] >= 0], expected)


def test_shuffling_changes_only_the_order_and_follows_the_seed(build):
    dataset = build(shuffle=True, seed=3)
    first, second = read(dataset), read(dataset)
    assert first[1][:, 0, 10].tolist() != second[1][:, 0, 10].tolist()
    assert_same(first, read(build(shuffle=True, seed=3)))
    assert_same(tuple(part[np.argsort(second[1][:, 0, 10])] for part in second), read(build()))


def test_float_images_keep_the_range(build):
    images = read(build(image_dtype="float32"))[0]
    assert images.dtype == np.float32
    np.testing.assert_array_equal(images, read(build())[0])


def test_an_iterator_outlives_its_dataset(build):
    iterator = iter(build().repeat(2))
    keras.backend.clear_session()
    gc.collect()
    assert sum(len(images) for images, _ in iterator) == 14


def test_masks_and_keypoints_stay_on_their_object(tmp_path):
    draw(tmp_path / "a.png", 100, 200, [[20, 40, 60, 30]])
    scene = one_image("a.png", 100, 200, [20, 40, 60, 30], keypoints=[20, 40, 2, 0, 0, 0, 80, 70, 1], num_keypoints=2)
    dataset = data.from_coco(scene, tmp_path, (100, 100), 1, "xywh", "dict", masks=True, keypoints=True, max_objects=2)
    flipped = dataset.transform(lambda sample: data.flip_left_right(sample, mirrored_keypoints=[2, 1, 0]))

    for variant, box, keypoints in [
        (dataset, [10, 20, 30, 15], [[10, 20, 2], [0, 0, 0], [40, 35, 1]]),
        (flipped, [60, 20, 30, 15], [[60, 35, 1], [0, 0, 0], [90, 20, 2]]),
        (flipped.resize((200, 200)), [120, 40, 60, 30], [[120, 70, 1], [0, 0, 0], [180, 40, 2]]),
    ]:
        images, y_true = read(variant)
        assert bright_box(images[0]) == bright_box(y_true["masks"][0, 0]) == y_true["boxes"][0, 0].tolist() == box
        assert y_true["keypoints"][0, 0].tolist() == keypoints
        assert y_true["num_keypoints"].tolist() == [[2, 0]]
        assert y_true["masks"].shape == (1, 2, *variant.image_size) and not y_true["masks"][0, 1].any()


def test_real_masks_at_their_own_size_are_those_of_pycocotools(shared_data):
    folder, image_id = shared_data / "coco17-50-images", 397133
    reference = COCO(folder / "gt.json")
    size = reference.imgs[image_id]["height"], reference.imgs[image_id]["width"]
    dataset = data.from_coco(folder / "gt.json", folder / "images", size, label_format="dict", masks=True)
    masks = read(dataset.select([image_id]))[1]["masks"][0]
    np.testing.assert_array_equal(masks, [reference.annToMask(found) for found in reference.imgToAnns[image_id]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image_size": 64}, "`image_size` must be two positive integers"),
        ({"image_size": (0, 4)}, "`image_size`"),
        ({"image_size": (50_000, 50_000)}, "limit is 4 GiB"),
        ({"batch_size": 0}, "`batch_size` must be a positive integer. Received: 0"),
        ({"label_format": "list"}, "`label_format` must be one of"),
        ({"bounding_box_format": "xxyy"}, "xxyy"),
        ({"image_dtype": "int8"}, "`image_dtype`"),
        ({"max_objects": 1}, "`max_objects` must be at least"),
        ({"masks": True}, 'need `label_format="dict"`'),
        ({"stream": True}, "either `image_dir`"),
        ({"cache": True}, "`cache` must be None"),
        ({"cache": "ram://cache"}, "local folder"),
        ({"cache": __file__}, "is a file"),
    ],
)
def test_wrong_arguments_are_named(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(**arguments)


def test_annotations_that_cannot_give_a_dataset_are_refused(scene, tmp_path):
    with pytest.raises(ValueError, match="read without the masks"):
        data.from_coco(read_ground_truth(scene), tmp_path, label_format="dict", masks=True)
    with pytest.raises(ValueError, match="between 1 and"):
        data.from_coco({**scene, "images": []}, tmp_path)
    with pytest.raises(ValueError, match="Image 5 has no `file_name`"):
        data.from_coco(one_image("", 8, 8), tmp_path)
