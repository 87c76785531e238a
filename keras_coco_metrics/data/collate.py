"""Loading samples on several threads into padded batches, and turning those into `(images, y_true)`."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core import packed
from keras_coco_metrics.core.boxes import from_xywh
from keras_coco_metrics.core.geometries.quadrilaterals import enclosing_rectangle
from keras_coco_metrics.data import interrupts, samples, shutdown
from keras_coco_metrics.data.budget import in_megabytes
from keras_coco_metrics.data.cache import Arrays
from keras_coco_metrics.data.image_set import MAX_IMAGES
from keras_coco_metrics.data.loader import Loader
from keras_coco_metrics.data.options import Options
from keras_coco_metrics.data.transforms import Tensors
from keras_coco_metrics.data.workers import Workers

MAX_BATCH_BYTES = 4 * 2**30
_ALIGNMENT = 64  # bytes
_LONGEST_WAIT = 0.1  # seconds between two chances to end a stalled pass

_Started = tuple[Arrays, list[Future[bool]]]  # a batch, and the tasks that are still filling it


def make_batches(loader: Loader, options: Options) -> tf.data.Dataset:
    batcher = _Batcher(loader, options)
    dataset = tf.data.Dataset.from_generator(batcher.one_pass, output_signature=batcher.signature)
    # A predicate that only returns a field is not run as a function, and so costs nothing.
    dataset = dataset.filter(tf.autograph.experimental.do_not_convert(lambda batch: batch["has_images"]))
    dataset = dataset.apply(
        tf.data.experimental.assert_cardinality(math.ceil(len(loader.image_set) / options.batch_size))
    )
    return dataset.map(tf.autograph.experimental.do_not_convert(lambda batch: _lay_out(batch, options))).prefetch(2)


class _Batcher:
    def __init__(self, loader: Loader, options: Options) -> None:
        self._loader, self._options = loader, options
        self._random = np.random.default_rng(options.seed)
        self._lists = loader.image_set.class_lists
        in_rows = self._lists.values() if options.label_format == "packed" else []
        self._least_width = max([1, loader.image_set.most_objects, *(listed.shape[1] for listed in in_rows)])
        self._width = options.max_objects or self._least_width
        self._fields = self._make_signature()
        self.signature = {**self._fields, "has_images": tf.TensorSpec([], tf.bool)}
        self._check_limits()

    def _make_signature(self) -> dict[str, tf.TensorSpec]:
        size = self._options.image_size
        fields = {"ids": tf.TensorSpec([None, 2], tf.int64)}  # for packed labels and for dicts; each field costs time
        for name, spec in samples.signature(self._loader.image_set.truth.objects).items():
            shapes = {"image": [*size, 3], "scale": [], "masks": [self._width, *size]}
            shape = shapes[name] if name in shapes else [self._width, *spec.shape[1:]]
            fields[name] = tf.TensorSpec([None, *shape], tf.float64 if name in ("boxes", "corners") else spec.dtype)
        if self._lists:
            fields["frequency"] = fields["labels"]
        return fields | {name: tf.TensorSpec([None, each.shape[1]], tf.int32) for name, each in self._lists.items()}

    def _check_limits(self) -> None:
        image_set = self._loader.image_set
        if len(image_set) == 0 or image_set.packed_ids[-1] >= MAX_IMAGES:
            raise ValueError(f"A dataset must have between 1 and {MAX_IMAGES:,} images. Received: {len(image_set):,}")
        if self._width < self._least_width:
            raise ValueError(f"`max_objects` must be at least {self._least_width}. Received: {self._width}")
        image_bytes = sum(math.prod(spec.shape[1:]) * spec.dtype.size for spec in self._fields.values())
        if (batch_bytes := image_bytes * min(self._options.batch_size, len(image_set))) > MAX_BATCH_BYTES:
            raise ValueError(
                f"One batch would take {batch_bytes / 2**30:,.1f} GiB, and the limit is {MAX_BATCH_BYTES >> 30} GiB. "
                "Lower `batch_size` or `image_size`."
            )

    def one_pass(self) -> Iterator[Arrays]:
        """The batches, with empty ones in between while it waits."""
        count, batch_size = len(self._loader.image_set), self._options.batch_size
        order = self._random.permutation(count) if self._options.shuffle else np.arange(count)
        ahead = max(2, math.ceil(self._options.workers / batch_size))  # enough to keep every worker busy
        pending: deque[Future[_Started]] = deque()
        pool = Workers(self._options.workers)
        try:
            for start in range(0, count, batch_size):
                pending.append(pool.submit(self._start, order[start : start + batch_size], pool))
                if len(pending) > ahead:
                    yield from self._finish(pending.popleft())
            while pending:
                yield from self._finish(pending.popleft())
        except MemoryError:
            raise MemoryError(self._explain_lack_of_memory()) from None
        finally:
            shutdown.note_activity()
            pool.close()

    def _finish(self, started: Future[_Started]) -> Iterator[Arrays]:
        yield from self._wait_for(started)
        batch, tasks = started.result()
        for task in tasks:
            yield from self._wait_for(task)
            task.result()
        yield batch

    def _wait_for(self, task: Future[Any]) -> Iterator[Arrays]:
        """TensorFlow can drop an iterator only between two batches, so an empty one goes out now and then."""
        shutdown.note_activity()
        shutdown.stop_if_exiting()
        while not _ends_soon(task):
            shutdown.note_activity()
            shutdown.stop_if_exiting()
            interrupts.stop_if_pending()
            yield self._allocate(np.arange(0))

    def _explain_lack_of_memory(self) -> str:
        cache, advice = self._loader.cache, "Lower `batch_size`, `image_size` or `workers`"
        if cache.location == "memory":
            advice += f", or set a `cache_limit` below the {in_megabytes(cache.size())} that the cache holds"
        return f"The process ran out of memory while loading a batch. {advice}."

    def _start(self, rows: np.ndarray, pool: Workers) -> _Started:
        """Copies in the samples that are ready, which is quicker than handing them out, and hands out the rest."""
        batch, tasks = self._allocate(rows), []
        for slot, row in enumerate(rows.tolist()):
            if not self._fill(batch, slot, row, self._loader.load_if_ready):
                tasks.append(pool.submit(self._fill, batch, slot, row, self._loader.load))
        return batch, tasks

    def _allocate(self, rows: np.ndarray) -> Arrays:
        """A batch that is all padding."""
        batch = {name: _aligned_zeros([len(rows), *spec.shape[1:]], spec.dtype) for name, spec in self._fields.items()}
        batch["has_images"] = np.array(len(rows) > 0)
        batch["labels"][:] = -1
        batch["ids"][:, 0] = self._loader.image_set.packed_ids[rows]
        batch["ids"][:, 1] = self._loader.image_set.integer_ids[rows]
        return batch | {name: listed[rows] for name, listed in self._lists.items()}

    def _fill(self, batch: Arrays, slot: int, row: int, load: Callable[[int], Arrays | None]) -> bool:
        try:
            if (sample := load(row)) is None:
                return False
            self._check_fits(sample)
        except MemoryError:  # no fault of the image's
            raise
        except Exception as error:  # whatever else went wrong, the user needs to know for which image
            reason = error.message if isinstance(error, tf.errors.OpError) else str(error) or repr(error)
            raise ValueError(f"Cannot load {self._loader.describe(row)}: {reason}") from None
        if self._lists:
            sample = sample | {"frequency": self._loader.image_set.frequencies_of(sample["labels"], row)}
        for name, array in sample.items():
            batch[name][slot, ...][tuple(map(slice, array.shape))] = array
        return True

    def _check_fits(self, sample: Arrays) -> None:
        size, limit = sample["image"].shape[:2], self._options.image_size
        if size[0] > limit[0] or size[1] > limit[1]:
            raise ValueError(f"a transform gave it the size {size}, which does not fit `image_size` {limit}")
        if len(sample["labels"]) > self._width:
            raise ValueError(f"a transform gave it {len(sample['labels'])} objects; set `max_objects` to make room")


def _aligned_zeros(shape: list[int], dtype: tf.DType) -> np.ndarray:
    """TensorFlow adopts an aligned array as it is. Any other it copies, which costs more than a cache hit does."""
    memory = np.zeros(math.prod(shape) * dtype.size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype.as_numpy_dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)


def _ends_soon(task: Future[Any]) -> bool:
    with contextlib.suppress(TimeoutError):
        task.exception(_LONGEST_WAIT)
    return task.done()


def _lay_out(batch: Tensors, options: Options) -> tuple[tf.Tensor, Any]:
    y_true = {name: tensor for name, tensor in batch.items() if name != "has_images"}
    images = tf.cast(y_true.pop("image"), options.image_dtype)
    packed_id, y_true["image_id"] = tf.unstack(y_true.pop("ids"), axis=-1)
    sizes = tf.tile([options.image_size], [tf.size(packed_id), 1])
    y_true["image_size"] = tf.ensure_shape(sizes, [None, 2])
    if "corners" in y_true:
        boxes = enclosing_rectangle(tf.reshape(y_true["corners"], [-1, 4, 2]))
        boxes = tf.reshape(boxes, [-1, y_true["labels"].shape[1], 5])
        y_true["corners"] = tf.cast(y_true["corners"], tf.float32)
    else:
        boxes = from_xywh(y_true["boxes"], options.bounding_box_format, sizes)
    y_true["boxes"] = tf.cast(boxes, tf.float32)
    return images, y_true if options.label_format == "dict" else _pack(y_true, packed_id)


def _pack(y_true: Tensors, packed_id: tf.Tensor) -> tf.Tensor:
    height, width = tf.unstack(y_true["image_size"], axis=-1)
    per_image = {"height": height, "width": width, "scale": y_true["scale"], "image_id": packed_id}
    columns = y_true | dict(zip(packed.COORDINATES, tf.unstack(y_true["boxes"], axis=-1), strict=True))
    columns |= {name: tf.broadcast_to(value[:, None], tf.shape(y_true["labels"])) for name, value in per_image.items()}
    names, width = packed.FULL_TRUTH, y_true["labels"].shape[1]
    if "frequency" in y_true:
        names += packed.FEDERATED_COLUMNS
        for name in packed.CLASS_LISTS:
            columns[name] = tf.pad(y_true[name], [[0, 0], [0, width - y_true[name].shape[1]]], constant_values=-1)
    rows = tf.stack([tf.cast(columns[name], tf.float32) for name in names], axis=-1)
    return tf.ensure_shape(rows, [None, width, len(names)])
