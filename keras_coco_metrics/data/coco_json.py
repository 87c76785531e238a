"""A dataset from a COCO annotation file."""

import os
from dataclasses import replace
from typing import Any

from keras_coco_metrics.data.cache import open_cache
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.data.image_set import ImageSet, ids_for_float32
from keras_coco_metrics.data.images import Size
from keras_coco_metrics.data.loader import Loader
from keras_coco_metrics.data.options import Options
from keras_coco_metrics.data.origins import Downloader, File, Origin, Url, absolute_path
from keras_coco_metrics.formats.coco.ground_truth import read_coco
from keras_coco_metrics.formats.columns import GroundTruth, Images
from keras_coco_metrics.formats.files import is_remote
from keras_coco_metrics.formats.regions import fields_for


def from_coco(
    annotations: str | os.PathLike[str] | dict[str, Any] | GroundTruth,
    image_dir: str | os.PathLike[str] | None = None,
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
    masks: bool = False,
    keypoints: bool = False,
    rotated: bool = False,
    apply_exif: bool | None = None,
    stream: bool = False,
    timeout: float = 30.0,
    retries: int = 3,
) -> DetectionDataset:
    """Batches of `(images, y_true)` from COCO annotations. No image is read until the dataset is.

    Example:

    ```python
    dataset = kcm.data.from_coco("val.json", "val/", cache="cache/")
    model.compile(loss=loss, metrics=[kcm.COCOMetrics(dataset.class_ids, "xyxy")])
    model.evaluate(dataset, return_dict=True)
    ```

    Args:
        annotations: The path of a COCO file, its loaded contents, or a `GroundTruth`.
        image_dir: The folder that each `file_name` starts from, at any path that `tf.io.gfile` reads.
        image_size: Height and width. Images keep their aspect ratio and are padded on the right and below.
        batch_size: Images per batch. The last batch may be short.
        bounding_box_format: The format of the boxes in `y_true`.
        label_format: `"packed"` for one tensor, which compiled metrics need, or `"dict"`.
        cache: `None`, `"memory"` or a local folder.
        cache_limit: The most bytes that the cache may hold. By default it stops well before the disk or memory is full.
        image_dtype: `"uint8"` or a float type. Values run from 0 to 255 in each.
        shuffle: Whether each pass takes the images in a new order.
        seed: Makes that sequence of orders repeatable.
        max_objects: The rows per image in `y_true`. By default, the most objects that any image has.
        workers: How many images are fetched and decoded at once.
        masks: Whether `y_true` has `masks`. Needs `label_format="dict"`.
        keypoints: Whether `y_true` has `keypoints` and `num_keypoints`. Needs `label_format="dict"`.
        rotated: Whether `y_true` has rotated `boxes` of five numbers, and their `corners`. Needs
            `label_format="dict"` and `bounding_box_format="center_xywh"`.
        apply_exif: Whether to turn photos as their EXIF tag says. By default the annotated size decides.
        stream: Whether to download each image from its `coco_url`, in place of `image_dir`.
        timeout: The seconds allowed for one attempt at a download.
        retries: Further attempts after a time-out, a broken connection or a busy server.
    """
    options = Options(
        image_size, batch_size, bounding_box_format, label_format, image_dtype, shuffle, seed, max_objects, workers
    )
    if (masks or keypoints) and label_format != "dict":
        raise ValueError(f'`masks` and `keypoints` need `label_format="dict"`. Received: {label_format!r}')
    if rotated and (label_format, bounding_box_format) != ("dict", "center_xywh"):
        raise ValueError(
            '`rotated` needs `label_format="dict"` and `bounding_box_format="center_xywh"`. '
            f"Received: {label_format!r} and {bounding_box_format!r}"
        )
    if isinstance(annotations, GroundTruth):
        image_dir = annotations.image_dir if image_dir is None and not stream else image_dir
        apply_exif = True if apply_exif is None and annotations.follows_exif else apply_exif
    if stream == (image_dir is not None):
        raise ValueError("Give either `image_dir`, or `stream=True` to download each image from its `coco_url`.")
    truth = _read(annotations, masks, keypoints, rotated)
    folder = None if image_dir is None else absolute_path(image_dir)
    if folder is None:
        origins = _urls(truth.images, Downloader(timeout, retries, workers))
    else:
        origins = _files(truth.images, folder)
    local_folder = None if folder is None or is_remote(folder) else folder
    image_set = ImageSet(truth, origins, ids_for_float32(truth.images.ids), apply_exif, image_dir=local_folder)
    return DetectionDataset(Loader(image_set, open_cache(cache, cache_limit), options.image_size), options)


def iou_types_for(masks: bool = False, keypoints: bool = False, rotated: bool = False, **_: Any) -> list[str]:
    """From the options of `from_coco`."""
    return ["bbox"] + ["segm"] * masks + ["keypoints"] * keypoints + ["rotated"] * rotated


def _read(annotations: Any, masks: bool, keypoints: bool, rotated: bool) -> GroundTruth:
    """The ground truth with exactly the shapes that were asked for."""
    truth = annotations
    if not isinstance(truth, GroundTruth):
        truth = read_coco(annotations, fields_for(iou_types_for(masks, keypoints, rotated)), None, for_scoring=False)
    wanted = {"masks": masks, "keypoints": keypoints, "corners": rotated}
    if any(is_wanted and getattr(truth.objects, name) is None for name, is_wanted in wanted.items()):
        raise ValueError("`annotations` was read without the masks, keypoints or rotated boxes that were asked for.")
    unwanted: dict[str, Any] = {name: None for name, is_wanted in wanted.items() if not is_wanted}
    return replace(truth, objects=replace(truth.objects, **unwanted))


def _files(images: Images, folder: str) -> list[Origin]:
    _require(images, images.file_names, "file_name")
    return [File(os.path.join(folder, name.replace("\\", "/"))) for name in images.file_names]


def _urls(images: Images, downloader: Downloader) -> list[Origin]:
    _require(images, images.urls, "coco_url")
    return [Url(url, downloader) for url in images.urls]


def _require(images: Images, values: list[str], field: str) -> None:
    if "" in values:
        raise ValueError(f"Image {images.ids[values.index('')]!r} has no `{field}`, so it cannot be loaded.")
