import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from pyarrow import parquet

from keras_coco_metrics import data
from keras_coco_metrics.data import tfds_records
from keras_coco_metrics.data.tfds_records import Records
from tests.data.scenes import assert_same, cached_flags, make_scene, read

FORMATS = ["tfrecord", "array_record", "parquet"]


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


def make_builder(kind, root, seed=0, count=7, **options):
    builder = kind(data_dir=root / "tfds", **options)
    builder.folder = root / "images"
    builder.scene = make_scene(builder.folder, count, seed)
    return builder


def prepare(kind, root, **options):
    builder = make_builder(kind, root, **options)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2))
    return builder


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_data_is_that_of_the_coco_file(tmp_path, build, file_format):
    builder = prepare(Rectangles, tmp_path, file_format=file_format)
    dataset = data.from_tfds("rectangles:1.0.0", "validation", (64, 80), 3, data_dir=tmp_path / "tfds")
    assert_same(read(dataset), read(build()))
    assert (dataset.image_ids, dataset.class_names, len(dataset)) == (build().image_ids, build().class_names, 3)
    assert builder.info.file_format.value == file_format


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_slice_has_the_images_that_tfds_gives(tmp_path, file_format):
    builder = prepare(Rectangles, tmp_path, count=22, file_format=file_format)
    for shard in (tmp_path / "tfds").rglob("*.parquet-*"):
        parquet.write_table(parquet.read_table(shard), shard, row_group_size=4)
    whole = data.from_coco(builder.scene, builder.folder, (32, 32))
    by_tfds = builder.as_data_source if file_format == "array_record" else builder.as_dataset  # it has no as_dataset
    for split in ["v[5:19]", "v[12:14]", "v[-3:]", "v[20%:70%]", "v[:2]+v[5:]", "v[13:15]+v[1:3]", "all"]:
        split = split.replace("v[", "validation[")
        part = data.from_tfds(builder, split, (32, 32), cache=tmp_path / "cache", max_objects=4)
        assert part.image_ids == sorted(int(example["image/id"]) for example in by_tfds(split))
        (images, y_true), expected = read(part), read(whole.select(part.image_ids))
        np.testing.assert_array_equal(images, expected[0])
        np.testing.assert_array_equal(y_true[:, : expected[1].shape[1], :10], expected[1][..., :10])


def test_a_shard_that_lacks_records_is_refused(tmp_path):
    builder = prepare(Rectangles, tmp_path, count=8, file_format="parquet")
    shard = min((tmp_path / "tfds").rglob("*.parquet-*"))
    parquet.write_table(parquet.read_table(shard)[:3], shard)
    with pytest.raises(ValueError, match="lacks 1 of the 4 records"):
        data.from_tfds(builder)


def test_a_format_that_cannot_be_read_is_named(tmp_path):
    assert {kind.value for kind in tfds.core.FileFormat} - set(FORMATS) == {"riegeli"}
    builder = prepare(Rectangles, tmp_path)
    builder.info.set_file_format("riegeli", override=True, override_if_initialized=True)
    with pytest.raises(ValueError, match=r"`file_format` .*tfrecord.*array_record.*parquet.*Received: 'riegeli'"):
        data.from_tfds(builder)


class OfBenchmark(Rectangles):
    """The scene, under the features that TFDS's own builder for a benchmark declares."""

    def _info(self):
        features = tfds.builder(self.benchmark, data_dir=self._data_dir_root).info.features
        objects = {name: features["objects"][name] for name in self.of_objects}
        features = {name: features[name] for name in self.of_images} | {"objects": tfds.features.Sequence(objects)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _kept(self, fields):
        if "bbox" in fields:
            return {name: (fields | {"is_difficult": fields["is_crowd"]})[name] for name in self.of_objects}
        listed = {"neg_category_ids": [5, 1202][: len(fields["objects"])], "not_exhaustive_category_ids": [0]}
        return {name: (fields | listed)[name] for name in (*self.of_images, "objects")}


class SmallLvis(OfBenchmark):
    benchmark, of_objects = "lvis", ("area", "bbox", "label")
    of_images = ("image", "image/id", "neg_category_ids", "not_exhaustive_category_ids")

    def _split_generators(self, dl_manager):
        _, example = next(self._generate_examples())
        found = example["objects"][0]
        # Class 0 is twice in each of 10 images, class 1 in 11, and class 2 in 101.
        labels = [[0, 0, 1, 2]] * 10 + [[1, 2]] + [[2]] * 90
        train = (
            (number, example | {"image/id": number, "objects": [found | {"label": label} for label in own]})
            for number, own in enumerate(labels)
        )
        return {"validation": self._generate_examples(), "train": train}


class SmallVoc(OfBenchmark):
    benchmark, of_objects, of_images = "voc/2007", ("bbox", "label", "is_difficult"), ("image",)


def test_lvis_has_its_lists_and_the_frequencies_of_its_training_set(tmp_path):
    builder = prepare(SmallLvis, tmp_path)
    for _ in ("scanned", "from the cache"):
        dataset = data.from_tfds(builder, image_size=(32, 32), label_format="dict", cache=tmp_path / "cache")
        y_true = read(dataset)[1]
        objects = (y_true["labels"] >= 0).sum(axis=1)
        assert y_true["neg_category_ids"].tolist() == [[5 if n else -1, 1202 if n > 1 else -1] for n in objects]
        assert y_true["not_exhaustive_category_ids"].tolist() == [[0]] * 7
        np.testing.assert_array_equal(y_true["frequency"], y_true["labels"] + 1)
        assert dataset.ground_truth.rules == "lvis"


def test_voc_has_its_difficult_objects_and_its_corners_count_from_one(tmp_path):
    builder = prepare(SmallVoc, tmp_path)
    builder.name = "voc"
    y_true = read(data.from_tfds(builder, image_size=(32, 32), bounding_box_format="xywh", label_format="dict"))[1]
    rows = np.dstack([y_true["boxes"] / y_true["scale"][:, None, None], y_true["is_crowd"]])[y_true["labels"] >= 0]
    expected = [[*np.add(each["bbox"], [-1, -1, 1, 1]), each["iscrowd"]] for each in builder.scene["annotations"]]
    assert sorted(rows.round(3).tolist()) == sorted(expected) and rows[:, 4].any()


def test_images_are_read_late_and_records_only_once(tmp_path, decoded, monkeypatch):
    builder = prepare(Rectangles, tmp_path)
    dataset = data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")
    assert not decoded
    read(dataset.select(dataset.image_ids[:2]))
    assert cached_flags(dataset) == [True] * 2 + [False] * 5
    expected = read(dataset)

    monkeypatch.delattr(Records, "scan")
    monkeypatch.delattr(Records, "read")
    assert_same(read(data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")), expected)


def test_a_dataset_prepared_anew_is_fresh(tmp_path):
    for seed in (0, 1):
        builder = prepare(Rectangles, tmp_path, seed=seed)
        cached, uncached = (data.from_tfds(builder, image_size=(32, 32), cache=c) for c in (tmp_path / "cache", None))
        assert_same(read(cached), read(uncached))
        (tmp_path / "tfds").rename(tmp_path / f"earlier-{seed}")


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_shard_replaced_under_a_dataset_never_pairs_new_images_with_old_labels(tmp_path, file_format):
    builder = prepare(Rectangles, tmp_path, file_format=file_format)
    cached = data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")
    expected = read(cached)
    uncached = data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache").resize((16, 16))
    shutil.rmtree(tmp_path / "tfds")
    prepare(Rectangles, tmp_path, seed=1, file_format=file_format)
    assert_same(read(cached), expected)
    uncached.clear_cache()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Call `from_tfds` again"):
        read(uncached)


def test_remote_shards_are_checked_once_each_and_may_be_out_of_reach(tmp_path, remote, monkeypatch):
    monkeypatch.setattr(tfds_records, "absolute_path", lambda path: f"file://{path}")
    for seed in (0, 1):
        shutil.rmtree(tmp_path / "tfds", ignore_errors=True)
        builder = prepare(Rectangles, tmp_path, seed=seed)
        expected = read(data.from_coco(builder.scene, builder.folder, (32, 32)))
        remote.asked.clear()
        assert_same(read(data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")), expected)
        assert len(remote.asked) == len(set(remote.asked)) == 2

    remote.is_down = True
    monkeypatch.delattr(Records, "scan")
    monkeypatch.delattr(Records, "read")
    assert_same(read(data.from_tfds(builder, image_size=(32, 32), cache=tmp_path / "cache")), expected)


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
