"""How samples are batched and laid out."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from keras_coco_metrics.core.boxes import check_format
from keras_coco_metrics.data.images import Size

_IMAGE_DTYPES = ("uint8", "float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Options:
    """The arguments that `from_coco` describes, checked."""

    image_size: Size
    batch_size: int
    bounding_box_format: str
    label_format: str
    image_dtype: str
    shuffle: bool
    seed: int | None
    max_objects: int | None
    workers: int

    def __post_init__(self) -> None:
        size = self.image_size
        if not (isinstance(size, tuple | list) and len(size) == 2 and all(map(_is_count, size))):
            raise ValueError(f"`image_size` must be two positive integers, height and width. Received: {size!r}")
        object.__setattr__(self, "image_size", (int(size[0]), int(size[1])))
        _check_count("batch_size", self.batch_size)
        _check_count("workers", self.workers)
        if self.max_objects is not None:
            _check_count("max_objects", self.max_objects)
        check_format(self.bounding_box_format)
        _check_choice("label_format", self.label_format, ("packed", "dict"))
        _check_choice("image_dtype", self.image_dtype, _IMAGE_DTYPES)


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _check_count(name: str, value: Any) -> None:
    if not _is_count(value):
        raise ValueError(f"`{name}` must be a positive integer. Received: {value!r}")


def _check_choice(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"`{name}` must be one of {allowed}. Received: {value!r}")
