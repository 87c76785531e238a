"""The batches that a callback scores, in the forms that Keras takes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.core.settings import positive_integer

_READ_EACH_EPOCH = "`validation_data` must be readable once for each epoch, unlike a generator."
_YIELD_BATCHES = (
    "`validation_data` must yield batches of (images, y_true) or (images, y_true, sample_weight), or dicts of "
    '"images" and "bounding_boxes". For arrays, pass [(images, y_true)].'
)


class RanDry(ValueError):
    """The data ended before a pass did."""


class ValidationData:
    """Checks as much as can be told without reading a batch."""

    def __init__(self, data: Iterable[Any], steps: int | None) -> None:
        self._data, self._steps = data, None if steps is None else positive_integer("steps", steps)
        if steps is None and _is_endless(data):
            raise ValueError("`validation_data` must end, unless `steps` is given. Received a dataset that repeats.")
        if isinstance(data, tf.data.Dataset):
            _unpacked(data.element_spec)
        elif isinstance(data, tuple | list):
            for batch in data:
                _unpacked(batch)
        elif not isinstance(data, Iterable | keras.utils.PyDataset):
            raise ValueError(f"{_YIELD_BATCHES} Received: {type(data).__name__}")

    def check_readable(self, passes: int) -> None:
        """A generator can serve several passes only if each takes just some steps of it."""
        if isinstance(self._data, Iterator) and self._steps is None and passes > 1:
            raise ValueError(f"{_READ_EACH_EPOCH} Received: {type(self._data).__name__}")

    def first_batch(self) -> tuple[Any, Any, Any]:
        """Without using it up."""
        batch = next(self.one_pass())
        if isinstance(self._data, Iterator):
            self._data = itertools.chain([batch], self._data)
        return batch

    def one_pass(self) -> Iterator[tuple[Any, Any, Any]]:
        """Images, `y_true` and `sample_weight`."""
        data, count = self._data, 0
        batches = (
            map(data.__getitem__, itertools.islice(itertools.count(), data.num_batches))
            if isinstance(data, keras.utils.PyDataset)
            else data
        )
        for batch in itertools.islice(batches, self._steps):
            count += 1
            yield _unpacked(batch)
        if not count:
            raise RanDry(f"{_READ_EACH_EPOCH} It gave no batch.")
        if isinstance(data, Iterator) and count < (self._steps or 0):
            raise RanDry(f"{_READ_EACH_EPOCH} It gave {count} of the {self._steps} batches.")

    def length(self) -> int | None:
        try:
            return min(len(self._data), self._steps or len(self._data))  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return self._steps


def _is_endless(data: Any) -> bool:
    if isinstance(data, tf.data.Dataset):
        return bool(data.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(data, keras.utils.PyDataset) and data.num_batches is None


def _unpacked(batch: Any) -> tuple[Any, Any, Any]:
    if isinstance(batch, Mapping) and {"images", "bounding_boxes"} <= set(batch):
        return batch["images"], batch["bounding_boxes"], None
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise ValueError(f"{_YIELD_BATCHES} Received a batch of type {type(batch).__name__}")
    return keras.utils.unpack_x_y_sample_weight(tuple(batch))
