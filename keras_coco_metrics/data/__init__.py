"""Images and their labels as a cached `tf.data.Dataset`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keras_coco_metrics.data.cache import cache_size as cache_size
    from keras_coco_metrics.data.cache import clear_cache as clear_cache
    from keras_coco_metrics.data.coco_json import from_coco as from_coco
    from keras_coco_metrics.data.dataset import DetectionDataset as DetectionDataset
    from keras_coco_metrics.data.image_folder import from_images as from_images
    from keras_coco_metrics.data.label_folders import from_dota as from_dota
    from keras_coco_metrics.data.label_folders import from_voc as from_voc
    from keras_coco_metrics.data.label_folders import from_yolo as from_yolo
    from keras_coco_metrics.data.tfds import from_tfds as from_tfds
    from keras_coco_metrics.data.transforms import flip_left_right as flip_left_right
    from keras_coco_metrics.data.transforms import random_flip_left_right as random_flip_left_right

# Loaded on first use, so that scoring files does not wait for the image and network libraries.
_MODULE_OF = {
    "DetectionDataset": "dataset",
    "cache_size": "cache",
    "clear_cache": "cache",
    "flip_left_right": "transforms",
    "from_coco": "coco_json",
    "from_dota": "label_folders",
    "from_images": "image_folder",
    "from_tfds": "tfds",
    "from_voc": "label_folders",
    "from_yolo": "label_folders",
    "random_flip_left_right": "transforms",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULE_OF)
