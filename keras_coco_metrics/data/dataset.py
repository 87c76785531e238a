"""The dataset that `from_coco` and the other builders return."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import WrappedDataset
from keras_coco_metrics.data import interrupts, samples
from keras_coco_metrics.data.collate import make_batches
from keras_coco_metrics.data.images import Size
from keras_coco_metrics.data.keras_layers import Changes, sample_functions
from keras_coco_metrics.data.loader import Loader
from keras_coco_metrics.data.map_guard import guarding_scale
from keras_coco_metrics.data.options import Options
from keras_coco_metrics.data.transforms import Step, trace


class Location(NamedTuple):
    """Where an image would come from if it were read now."""

    cached: bool
    address: str  # "memory", the cache's folder, or the path or URL of the origin


class DetectionDataset(WrappedDataset):
    """Batches of `(images, y_true)`, with what is known about the images and classes in them.

    `select`, `transform`, `resize` and `augment` read no image. Each returns a new `DetectionDataset` that
    shares this one's cache. The methods of `tf.data.Dataset` work too, on batches, and return plain datasets.

    Attributes:
        class_ids: The labels in `y_true`, 0 to K-1.
        class_names: The name of each label.
        category_ids: The id that each label has in the annotations.
        image_ids: The images' ids, sorted.
        image_size: The height and width of the padded images.
        bounding_box_format: The format of the boxes in `y_true`.
        ground_truth: The columns of its images and objects as they were read, without what `select` left out.
            From TFDS, boxes are fractions of the image, sizes are 0, and an area that is not given is NaN.
        image_dir: The local folder that the file names start from. `None` for streams, TFDS and remote folders.
        apply_exif: Whether photos are turned as their EXIF tags say. `None` if the annotated size decides.
    """

    def __init__(self, loader: Loader, options: Options) -> None:
        truth = loader.image_set.truth
        self.class_ids = list(range(len(truth.category_ids)))
        self.class_names = list(truth.category_names)
        self.category_ids = list(truth.category_ids)
        self.image_ids: list[Any] = list(truth.images.ids)
        self.image_size = options.image_size
        self.bounding_box_format = options.bounding_box_format
        self.ground_truth = truth
        self.image_dir = loader.image_set.image_dir
        self.apply_exif = loader.image_set.apply_exif
        self._loader, self._batch_options = loader, options
        super().__init__(make_batches(loader, options))
        interrupts.listen()

    def __iter__(self) -> tf.data.Iterator:
        interrupts.listen()  # again, since an event loop may have come and gone
        return super().__iter__()

    def select(
        self, image_ids: Iterable[Any] | None = None, category_ids: Iterable[int] | None = None
    ) -> "DetectionDataset":
        """Keeps some images, or the objects of some categories, whose labels then run from 0 again."""
        image_set = self._loader.image_set.select(image_ids, category_ids)
        return DetectionDataset(replace(self._loader, image_set=image_set), self._batch_options)

    def transform(self, function: Changes, image_size: Size | None = None) -> "DetectionDataset":
        """Applies a deterministic function to each sample, and caches the result.

        Args:
            function: TensorFlow code that takes and returns a dict with one resized, unpadded `image`, its
                `scale`, and its objects' `boxes` (x, y, width, height in pixels), `labels`, `is_crowd`, `area`
                and any `masks`, `keypoints`, `num_keypoints` and `corners`. It is traced now and cached under what
                it computes, so a change to its code, closure or globals gives fresh results. Also a layer
                or a list, as for `augment`, if it draws no random numbers.
            image_size: The size to pad the results to, if not this dataset's.
        """
        return self._after(function, image_size, cached=True)

    def resize(self, image_size: Size) -> "DetectionDataset":
        """Fits the samples into another size, starting from the cached pixels, and caches the result."""
        options = self._options_for(image_size)
        step = Step(lambda sample: samples.resize(sample, options.image_size), f"resize to {options.image_size}", True)
        return DetectionDataset(self._loader.then(step), options)

    def augment(self, function: Changes, image_size: Size | None = None) -> "DetectionDataset":
        """Like `transform`, but `function` runs after the cache on every pass, so it may use `tf.random`.

        Example:

        ```python
        train = train.augment([keras.layers.RandomFlip("horizontal"), keras.layers.RandomCrop(512, 512)])
        ```

        Args:
            function: A function of one sample, a Keras augmentation layer, or a list, `keras.layers.Pipeline` or
                `keras.Sequential` of them. Layers need no box format, and are left unchanged. One under which
                the labels cannot be kept right, such as `RandomRotation`, is refused.
            image_size: The size to pad the results to. By default that of the last layer that fixes one, such as
                `Resizing` or `RandomCrop`, or else this dataset's.
        """
        return self._after(function, image_size, cached=False)

    def map(self, map_func: Callable[..., Any], *args: Any, **kwargs: Any) -> tf.data.Dataset:
        """`tf.data.Dataset.map`, which here refuses a function that resizes the images and keeps their `scale`."""
        return super().map(guarding_scale(map_func, self.bounding_box_format), *args, **kwargs)

    @property
    def is_transformed(self) -> bool:
        """Whether a `transform` or `augment` may have moved the objects. `resize` can be undone, and is none."""
        return not all(step.only_resizes for step in (*self._loader.cached_steps, *self._loader.fresh_steps))

    @property
    def is_as_annotated(self) -> bool:
        """Whether `ground_truth` describes the images in the batches, in their original pixels."""
        return not (self.is_transformed or self._loader.image_set.relative)

    def rows_of(self, image_ids: np.ndarray, packed: bool) -> np.ndarray:
        """The position in `image_ids` of each image, from the id that a packed or a dict `y_true` has for it."""
        image_set = self._loader.image_set
        return np.searchsorted(image_set.packed_ids if packed else image_set.integer_ids, image_ids)

    def original_size(self, row: int) -> Size:
        """The height and width of the image at a position in `image_ids`. It is read if the annotations give none."""
        return self._loader.original_size(row)

    def locations(self) -> dict[Any, Location]:
        """For each image id, whether the image now comes from its origin or the cache. Reads no image."""
        loader = self._loader
        in_cache = Location(True, loader.cache.location)
        with ThreadPoolExecutor(self._batch_options.workers) as pool:
            each = pool.map if loader.image_set.origins[0].is_slow_to_stamp else map
            cached = list(each(loader.is_cached, range(len(self.image_ids))))
        return {
            image_id: in_cache if cached[row] else Location(False, loader.image_set.origins[row].address)
            for row, image_id in enumerate(self.image_ids)
        }

    def cache_size(self) -> int:
        """The bytes in this dataset's cache, with those of other datasets that share it."""
        return self._loader.cache.size()

    def clear_cache(self) -> None:
        """Empties this dataset's cache. Other files in its folder stay."""
        self._loader.cache.clear()

    def _after(self, changes: Changes, image_size: Size | None, cached: bool) -> "DetectionDataset":
        loader, signature, fixed_size = self._loader, samples.signature(self.ground_truth.objects), None
        for function, size, is_layer in sample_functions(changes, len(loader.fresh_steps)):
            loader = loader.then(trace(function, signature, cached, trusted=is_layer))
            fixed_size = size or fixed_size
        return DetectionDataset(loader, self._options_for(fixed_size if image_size is None else image_size))

    def _options_for(self, image_size: Size | None) -> Options:
        return self._batch_options if image_size is None else replace(self._batch_options, image_size=image_size)
