"""YOLO and VOC datasets give the batches of the same scenes in COCO's format."""

import dataclasses

import numpy as np
import pytest

import keras_coco_metrics as kcm
from tests.formats.label_files import CLASSES, coco_truth, named_scene, rewrite, write_image, write_voc, write_yolo

OPTIONS = {"image_size": (64, 96), "batch_size": 5}


def assert_same_batches(these, those):
    assert these.class_names == those.class_names
    np.testing.assert_equal(list(these.as_numpy_iterator()), list(those.as_numpy_iterator()))


@pytest.mark.parametrize("shape", ["bbox", "segm", "keypoints"])
def test_from_yolo(tmp_path, shape):
    def with_shapes(record):
        x, y, width, height = record["bbox"]
        points = {"segmentation": [[x, y, x + width, y, x, y + height]], "keypoints": [x, y, 2, x + width, y, 0]}
        return {key: record[key] for key in record if key != "area"} | points

    scene = named_scene(3)
    scene = dataclasses.replace(scene, objects=[*map(with_shapes, scene.objects)], detections=[])
    description, _ = write_yolo(tmp_path, scene, shape, "kpt_shape: [2, 3]" * (shape == "keypoints"))
    options = OPTIONS | {"masks": shape == "segm", "keypoints": shape == "keypoints"}
    options |= {"label_format": "packed" if shape == "bbox" else "dict"}
    dataset = kcm.data.from_yolo(description, cache=tmp_path / "cache", **options)
    for _ in range(2):
        assert_same_batches(dataset, kcm.data.from_coco(coco_truth(scene), tmp_path / "images" / "val", **options))
    assert all(location.cached for location in dataset.locations().values())


def test_from_voc(tmp_path):
    scene = named_scene(1, crowds=True)
    annotations, _ = write_voc(tmp_path, scene)
    for name in scene.image_ids:
        write_image(tmp_path / "images" / f"{name}.png")
    expected = kcm.data.from_coco(coco_truth(scene, first_id=1), tmp_path / "images", **OPTIONS)

    def load():
        return kcm.data.from_voc(annotations, tmp_path / "images", class_names=CLASSES, **OPTIONS)

    assert_same_batches(load(), expected)
    first = annotations / f"{scene.image_ids[0]}.xml"
    rewrite(annotations, "photo 2*.xml", lambda text: text.replace("<filename>photo", "<filename>old"))
    first.rename(annotations / "0.xml")  # then only its <filename> tells
    assert_same_batches(load(), expected)
    (tmp_path / "images" / f"{first.stem}.png").unlink()
    with pytest.raises(ValueError, match=r"label file 0, whose <filename> is 'photo 10.png', fits none of its images"):
        load()
