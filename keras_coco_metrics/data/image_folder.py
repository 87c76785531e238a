"""A dataset from a folder of images that have no labels."""

import os

import numpy as np
import tensorflow as tf

from keras_coco_metrics.data.cache import open_cache
from keras_coco_metrics.data.dataset import DetectionDataset
from keras_coco_metrics.data.image_set import ImageSet, ids_for_float32
from keras_coco_metrics.data.images import Size
from keras_coco_metrics.data.loader import Loader
from keras_coco_metrics.data.options import Options
from keras_coco_metrics.data.origins import File, Origin, absolute_path
from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import GroundTruth, Images, ObjectColumns
from keras_coco_metrics.formats.files import as_os_errors, is_remote
from keras_coco_metrics.formats.image_headers import EXTENSIONS
from keras_coco_metrics.formats.naming import images_named


def from_images(
    folder: str | os.PathLike[str],
    image_size: Size = (640, 640),
    batch_size: int = 16,
    bounding_box_format: str = "xyxy",
    label_format: str = "packed",
    cache: str | os.PathLike[str] | None = None,
    *,
    cache_limit: float | None = None,
    image_dtype: str = "uint8",
    workers: int = 8,
    apply_exif: bool = True,
) -> DetectionDataset:
    """Batches of `(images, y_true)` from a folder of images, for prediction. `y_true` has no objects.

    The image ids are the files' stems as integers if these are distinct whole numbers, as COCO's are. Otherwise
    they are the file names, relative to `folder`. The images come in the order of their ids.

    Example:

    ```python
    dataset = kcm.data.from_images("photos/", image_size=(512, 512))
    outputs = model.predict(dataset)
    ```

    Args:
        folder: Any path that `tf.io.gfile` reads. Its subfolders are searched too. Hidden files and folders, and
            files without an image's extension, are skipped.
        image_size: Height and width. Images keep their aspect ratio and are padded on the right and below.
        batch_size: Images per batch. The last batch may be short.
        bounding_box_format: The format of the boxes that a model gives for these images.
        label_format: `"packed"` for one tensor, or `"dict"`.
        cache: `None`, `"memory"` or a local folder.
        cache_limit: The most bytes that the cache may hold. By default it stops well before the disk or memory is full.
        image_dtype: `"uint8"` or a float type. Values run from 0 to 255 in each.
        workers: How many images are fetched and decoded at once.
        apply_exif: Whether to turn photos as their EXIF tag says.
    """
    options = Options(
        image_size, batch_size, bounding_box_format, label_format, image_dtype, False, None, None, workers
    )
    folder = absolute_path(folder)
    images = _list_images(folder)
    origins: list[Origin] = [File(os.path.join(folder, name)) for name in images.file_names]
    image_set = ImageSet(
        GroundTruth(images, [], [], _no_objects()),
        origins,
        ids_for_float32(images.ids),
        apply_exif,
        image_dir=None if is_remote(folder) else folder,
    )
    return DetectionDataset(Loader(image_set, open_cache(cache, cache_limit), options.image_size), options)


def image_names(folder: str, argument: str) -> list[str]:
    """Of the images in a folder and its subfolders, relative to it, and sorted."""
    with as_os_errors(folder):
        if not tf.io.gfile.isdir(folder):
            raise ValueError(f"`{argument}` must be a folder of images. Received: {folder!r}, which is not a folder")
        names = folders.files_in(folder, EXTENSIONS, tf.io.gfile.walk if is_remote(folder) else os.walk)
    if not names:
        raise ValueError(f"{folder} and its subfolders hold no image: no file name ends in {', '.join(EXTENSIONS)}.")
    return names


def _list_images(folder: str) -> Images:
    names = image_names(folder, "folder")
    ids, order = images_named(names, names)
    return Images(ids, np.zeros((len(ids), 2), np.int64), [names[row] for row in order], [""] * len(ids))


def _no_objects() -> ObjectColumns:
    rows, flags = np.zeros(0, np.int32), np.zeros(0, bool)
    return ObjectColumns(rows, rows, np.zeros((0, 4)), np.zeros(0), None, None, crowd=flags, unlabelled=flags)
