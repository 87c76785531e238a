import numpy as np
import pytest
import tensorflow_datasets as tfds

from keras_coco_metrics import data
from keras_coco_metrics.data.pipeline.tfds_records import TFRecords
from tests.data.pipeline.scenes import assert_same, cached_flags, make_scene, read


class Rectangles(tfds.core.GeneratorBasedBuilder):
    """The generated scene, with the features of `coco/2017`."""

    VERSION = tfds.core.Version("1.0.0")
    left_out = ()

    def _info(self):
        label = tfds.features.ClassLabel(names=["two", "seven", "forty"])
        objects = {"area": np.int64, "bbox": tfds.features.BBoxFeature(), "label": label, "is_crowd": np.bool_}
        features = {"image": tfds.features.Image(), "image/id": np.int64}
        features["objects"] = tfds.features.Sequence(self._kept(objects))
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(self._kept(features)))

    def _kept(self, fields):
        return {name: value for name, value in fields.items() if name not in self.left_out}

    def _split_generators(self, dl_manager):
        return {"validation": self._generate_examples()}

    def _generate_examples(self):
        for image in self.scene["images"]:
            objects = [self._object(a, image) for a in self.scene["annotations"] if a["image_id"] == image["id"]]
            example = {"image": self.folder / image["file_name"], "image/id": image["id"], "objects": objects}
            yield image["id"], self._kept(example)

    def _object(self, found, image):
        x, y, w, h = np.array(found["bbox"]) / ([image["width"], image["height"]] * 2)
        fields = {"area": found["area"], "label": [2, 7, 40].index(found["category_id"])}
        return self._kept({**fields, "bbox": tfds.features.BBox(y, x, y + h, x + w), "is_crowd": found["iscrowd"] > 0})


class BareRectangles(Rectangles):
    left_out = ("image/id", "area", "is_crowd")


class Unboxed(Rectangles):
    left_out = ("bbox",)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def make_builder(kind, root, seed=0, **options):
    builder = kind(data_dir=root / "tfds", **options)
    builder.folder = root / "images"
    builder.scene = make_scene(builder.folder, seed=seed)
    return builder


def prepare(kind, root, **options):
    builder = make_builder(kind, root, **options)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2))
    return builder


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_the_data_is_that_of_the_coco_file(tmp_path, build, file_format):
    builder = prepare(Rectangles, tmp_path, file_format=file_format)
    dataset = data.from_tfds("rectangles:1.0.0", "validation", (64, 80), 3, data_dir=tmp_path / "tfds")
    assert_same(read(dataset), read(build()))
    assert (dataset.image_ids, dataset.class_names, len(dataset)) == (build().image_ids, build().class_names, 3)

    part = data.from_tfds(builder, "validation[2:6]", (64, 80))
    by_tfds = (builder.as_dataset if file_format == "tfrecord" else builder.as_data_source)("validation[2:6]")
    assert part.image_ids == sorted(int(example["image/id"]) for example in by_tfds)
    np.testing.assert_array_equal(read(part)[0], read(build().select(part.image_ids))[0])


def test_images_are_read_late_and_records_only_once(tmp_path, decoded, monkeypatch):
    builder = prepare(Rectangles, tmp_path)
    dataset = data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")
    assert not decoded
    read(dataset.select(dataset.image_ids[:2]))
    assert cached_flags(dataset) == [True] * 2 + [False] * 5
    expected = read(dataset)

    monkeypatch.delattr(TFRecords, "scan")
    monkeypatch.delattr(TFRecords, "read")
    assert_same(read(data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")), expected)


def test_a_dataset_prepared_anew_is_fresh(tmp_path):
    for seed in (0, 1):
        builder = prepare(Rectangles, tmp_path, seed=seed)
        cached, uncached = (data.from_tfds(builder, image_size=(32, 32), cache=c) for c in (tmp_path / "cache", None))
        assert_same(read(cached), read(uncached))
        (tmp_path / "tfds").rename(tmp_path / f"earlier-{seed}")


def test_ids_areas_and_crowds_are_optional(tmp_path):
    builder = make_builder(BareRectangles, tmp_path)
    with pytest.raises(ValueError, match=r"not prepared.*download=True"):
        data.from_tfds(builder)
    y_true = read(data.from_tfds(builder, image_size=(32, 32), label_format="dict", download=True))[1]

    assert y_true["image_id"].tolist() == list(range(7)) and not y_true["is_crowd"].any()
    areas = sorted(found["area"] for found in builder.scene["annotations"])
    np.testing.assert_array_equal(np.sort(y_true["area"][y_true["labels"] >= 0]), areas)


def test_the_features_of_real_coco_are_accepted_and_others_refused(tmp_path):
    with pytest.raises(ValueError, match="coco is not prepared"):
        data.from_tfds("coco/2017", data_dir=tmp_path)
    with pytest.raises(ValueError, match="must have the features"):
        data.from_tfds(make_builder(Unboxed, tmp_path))
