"""A set of annotated images, whatever format it came in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from keras_coco_metrics.core.defaults import RELABELLED
from keras_coco_metrics.core.packed import CLASS_LISTS
from keras_coco_metrics.data.origins import Origin
from keras_coco_metrics.formats.columns import GroundTruth
from keras_coco_metrics.formats.selection import select_truth

MAX_IMAGES = 2**24  # float32 holds every whole number below this


def ids_for_float32(ids: list[int] | list[str]) -> np.ndarray:
    """The sorted ids if float32 holds them all, and otherwise their positions, which break tied scores alike."""
    small = all(isinstance(image_id, int) and 0 <= image_id < MAX_IMAGES for image_id in ids)
    return np.array(ids if small else range(len(ids)), np.int64)


@dataclass(frozen=True)
class ImageSet:
    """Images are addressed by their row in `truth.images`."""

    truth: GroundTruth
    origins: list[Origin]
    packed_ids: np.ndarray  # [images] int64: from `ids_for_float32`, before any selection
    apply_exif: bool | None
    relative: bool = False  # boxes are fractions of the image, and an area of NaN stands for the box's own
    counts_from_one: bool = False  # relative boxes were made from Pascal VOC's corners as they stand
    image_dir: str | None = None  # the local folder that the file names start from

    def __len__(self) -> int:
        return len(self.origins)

    @cached_property
    def objects_by_image(self) -> list[np.ndarray]:
        """For each image, its rows of `truth.objects` in file order."""
        images = self.truth.objects.image
        return np.split(np.argsort(images, kind="stable"), np.cumsum(np.bincount(images, minlength=len(self)))[:-1])

    @cached_property
    def most_objects(self) -> int:
        return max(map(len, self.objects_by_image))

    @cached_property
    def class_lists(self) -> dict[str, np.ndarray]:
        """LVIS's two lists, if there are any, as `[images, longest]` labels that are padded with -1."""
        if (lists := self.truth.lists) is None:
            return {}
        padded = {}
        for name, own in zip(CLASS_LISTS, (~lists.not_exhaustive, lists.not_exhaustive), strict=True):
            order = np.argsort(lists.image[own], kind="stable")
            image, label = lists.image[own][order], lists.label[own][order]
            column = np.arange(len(image)) - np.searchsorted(image, image)
            padded[name] = np.full([len(self), column.max(initial=0) + 1], -1, np.int32)
            padded[name][image, column] = label
        return padded

    @cached_property
    def integer_ids(self) -> np.ndarray:
        """The images' ids where int64 holds them, else their positions."""
        ids = np.array(self.truth.images.ids)
        return ids if ids.dtype == np.int64 else self.packed_ids

    def frequencies_of(self, labels: np.ndarray, row: int) -> np.ndarray:
        """For the labels of an image's sample, which a transform may have changed."""
        assert self.truth.frequencies is not None
        is_own = np.isin(labels, self.truth.objects.label[self.objects_by_image[row]])
        return np.where(is_own, self.truth.frequencies.take(labels, mode="clip"), RELABELLED * (labels >= 0))

    def select(self, image_ids: Iterable[Any] | None, category_ids: Iterable[int] | None) -> "ImageSet":
        truth = select_truth(self.truth, image_ids=image_ids, category_ids=category_ids)
        row_of = {image_id: row for row, image_id in enumerate(self.truth.images.ids)}
        rows = [row_of[image_id] for image_id in truth.images.ids]
        return replace(self, truth=truth, origins=[self.origins[row] for row in rows], packed_ids=self.packed_ids[rows])
