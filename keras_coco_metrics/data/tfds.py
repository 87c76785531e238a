"""A dataset from TensorFlow Datasets."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from keras_coco_metrics.core.packed import CLASS_LISTS
from keras_coco_metrics.data.cache import Arrays, Cache, make_key, open_cache
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.data.image_set import ImageSet, ids_for_float32
from keras_coco_metrics.data.images import Size
from keras_coco_metrics.data.loader import ENTRY_VERSION, Loader
from keras_coco_metrics.data.options import Options
from keras_coco_metrics.data.origins import Origin
from keras_coco_metrics.data.stamps import file_stamp
from keras_coco_metrics.data.tfds_records import Place, RecordImage, Records, features_of, open_records
from keras_coco_metrics.formats.columns import ClassLists, GroundTruth, Images, ObjectColumns

_MOST_IMAGES = (10, 100)  # in LVIS's training set, of a rare class and of a common one


def from_tfds(
    name: Any,
    split: str = "validation",
    image_size: Size = (640, 640),
    batch_size: int = 16,
    bounding_box_format: str = "xyxy",
    label_format: str = "packed",
    cache: str | os.PathLike[str] | None = None,
    *,
    cache_limit: float | None = None,
    image_dtype: str = "uint8",
    shuffle: bool = False,
    seed: int | None = None,
    max_objects: int | None = None,
    workers: int = 8,
    data_dir: str | os.PathLike[str] | None = None,
    download: bool = False,
) -> DetectionDataset:
    """Batches of `(images, y_true)` from a TFDS detection dataset, such as `"coco/2017"`.

    The dataset needs the features `image`, `objects/bbox` and `objects/label`. `image/id`, `objects/area`,
    `objects/is_crowd`, `objects/is_difficult` and LVIS's lists of classes are used where it has them. TFDS stores
    annotations and images in the same records, so building goes through the split once, decoding no image. For LVIS it
    goes through "train" too, which tells each class's frequency. The cache keeps what those passes find.

    Args:
        name: The dataset's name, or its `tfds.core.DatasetBuilder`.
        split: A split or a slice of one, such as `"train[:10%]"`.
        data_dir: Where TFDS keeps its datasets.
        download: Whether to download and prepare the dataset if that has not been done.

    The other arguments are those of `from_coco`.
    """
    import tensorflow_datasets as tfds

    options = Options(
        image_size, batch_size, bounding_box_format, label_format, image_dtype, shuffle, seed, max_objects, workers
    )
    store = open_cache(cache, cache_limit)
    builder = tfds.builder(name, data_dir=data_dir) if isinstance(name, str) else name
    _check_features(builder)
    if not builder.is_prepared():
        if not download:
            raise ValueError(f"{builder.name} is not prepared in {builder.data_dir}. Set `download=True` to fetch it.")
        builder.download_and_prepare()
    records, features = open_records(builder, split), builder.info.features
    found, class_names = _cached_scan(records, store, workers), features["objects"]["label"].names
    image_set = _to_image_set(found, records, class_names)
    if CLASS_LISTS[0] in features:
        frequencies = np.zeros(len(class_names), np.int32)
        if "train" in builder.info.splits:
            train = found if split == "train" else _cached_scan(open_records(builder, "train"), store, workers)
            frequencies = _frequencies(train, len(class_names))
        image_set = replace(image_set, truth=replace(image_set.truth, lists=_lists(found), frequencies=frequencies))
    image_set = replace(image_set, counts_from_one=builder.name == "voc")
    return DetectionDataset(Loader(image_set, store, options.image_size), options)


def _check_features(builder: Any) -> None:
    import tensorflow_datasets as tfds

    features = builder.info.features
    try:
        image, box, label = features["image"], features["objects"]["bbox"], features["objects"]["label"]
        box_format = box.bbox_format.value if box.bbox_format else "REL_YXYX"  # older datasets record none
        is_usable = isinstance(image, tfds.features.Image) and box_format == "REL_YXYX" and label.names
    except (AttributeError, KeyError, TypeError):
        is_usable = False
    if not is_usable:
        raise ValueError(
            f"{builder.name} must have the features `image` (Image), `objects/bbox` (BBoxFeature, REL_YXYX) and "
            f"`objects/label` (ClassLabel). Received: {features}"
        )


def _cached_scan(records: Records, cache: Cache, workers: int) -> Arrays:
    """Asks about each shard once. One that is gone or out of reach is taken to be as it was."""
    with ThreadPoolExecutor(workers) as pool:
        stamps = list(pool.map(file_stamp, [path for path, _, _ in records.parts]))
    key = make_key(ENTRY_VERSION, records.parts)
    found = cache.get(key, 0)
    if found is None or any(now not in (None, then) for now, then in zip(stamps, found["stamp"].tolist(), strict=True)):
        found = {**_scan(records), "stamp": np.array([stamp or 0 for stamp in stamps], np.uint64)}
        cache.put(key, 0, found)
    return found


def _scan(records: Records) -> Arrays:
    """Each record's place and id, and the objects of all records."""
    places: list[Place] = []
    ids, counts = [], []
    columns: dict[str, list[float]] = {"bbox": [], "label": [], "area": [], "is_crowd": []}
    listed: list[tuple[int, int, int]] = []  # image id, label, and which list
    for place, record in records.scan():
        features = features_of(record)
        count = len(_numbers(features["objects/label"]))
        ids.append(next(iter(features["image/id"].int64_list.value), len(places)))
        places.append(place)
        counts.append(count)
        listed += [
            (ids[-1], n, which) for which, name in enumerate(CLASS_LISTS) for n in features[name].int64_list.value
        ]
        defaults = {"area": [np.nan] * count, "is_crowd": _numbers(features["objects/is_difficult"]) or [0] * count}
        for name, column in columns.items():
            column.extend(_numbers(features[f"objects/{name}"]) or defaults.get(name, []))
    return {
        **{name: np.array(column, np.float64) for name, column in columns.items()},
        **{name: np.array(values, np.int64) for name, values in dict(place=places, id=ids, count=counts).items()},
        "listed": np.array(listed, np.int64).reshape(-1, 3),
    }


def _numbers(feature: Any) -> list[float]:
    return [*feature.int64_list.value, *feature.float_list.value]


def _lists(found: Arrays) -> ClassLists:
    image_id, label, which = found["listed"].T
    return ClassLists(
        np.searchsorted(np.sort(found["id"]), image_id).astype(np.int32), label.astype(np.int32), which > 0
    )


def _frequencies(train: Arrays, classes: int) -> np.ndarray:
    """TFDS does not store them, but LVIS defines them by how many training images a class is in."""
    pairs = np.unique(np.repeat(np.arange(len(train["count"])), train["count"]) * classes + train["label"].astype(int))
    return 1 + np.searchsorted(_MOST_IMAGES, np.bincount(pairs % classes, minlength=classes)).astype(np.int32)


def _to_image_set(found: Arrays, records: Records, class_names: list[str]) -> ImageSet:
    ids, by_id, row_of_record = np.unique(found["id"], return_index=True, return_inverse=True)
    if len(ids) < len(row_of_record):
        raise ValueError(f"The split holds image {ids[np.bincount(row_of_record).argmax()]} more than once.")
    if (found["label"] < 0).any():
        raise ValueError("The split has objects without a label, as test splits may.")
    top, left, bottom, right = found["bbox"].reshape(-1, 4).T
    objects = ObjectColumns(
        image=np.repeat(row_of_record, found["count"]).astype(np.int32),
        label=found["label"].astype(np.int32),
        box=np.stack([left, top, right - left, bottom - top], axis=-1),
        area=found["area"],
        masks=None,
        keypoints=None,
        crowd=found["is_crowd"].astype(bool),
        unlabelled=np.zeros(len(top), bool),
    )
    images = Images(ids.tolist(), np.zeros((len(ids), 2), np.int64), [""] * len(ids), [""] * len(ids))
    truth = GroundTruth(images, list(range(len(class_names))), list(class_names), objects)
    origins: list[Origin] = [RecordImage(records, Place(*place)) for place in found["place"][by_id].tolist()]
    return ImageSet(truth, origins, ids_for_float32(truth.images.ids), apply_exif=False, relative=True)
