"""The queue as graphs see it: a variable for each input, which holds one batch after another."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import plain_variable, read_without_copy
from keras_coco_metrics.core.tracing import current_shape, on_cpu
from keras_coco_metrics.metrics import screening
from keras_coco_metrics.metrics.inputs import Inputs, form_of, input_specs, labels_of
from keras_coco_metrics.metrics.keys import LIST_KEYS, filler_of
from keras_coco_metrics.metrics.reading import InputOptions

_GROWTH = 8  # the room starts small, which is cheap for those who read the result after every batch


class Backlog(NamedTuple):
    """How the buffers are filled. Scoring anything, or a reset, sets all four to 0."""

    images: tf.Tensor  # that wait
    free: tf.Tensor  # images that there is still room for
    objects: tf.Tensor  # rows for each image
    detections: tf.Tensor  # likewise

    @classmethod
    def of(cls, variable: tf.Variable) -> "Backlog":
        return cls(*tf.unstack(variable.read_value(), len(cls._fields)))


class Buffers:
    """For batches of the same form as `example`."""

    def __init__(
        self, example: Inputs, reading: InputOptions, class_ids: tf.Tensor, backlog: tf.Variable, most_bytes: int
    ) -> None:
        self.form, self._reading, self._class_ids, self._backlog = form_of(example), reading, class_ids, backlog
        with tf.init_scope(), on_cpu():
            specs = input_specs(example).items()
            self._inputs = {key: plain_variable(_nothing(spec), spec.shape, "buffer") for key, spec in specs}
            self._most_bytes = plain_variable(tf.constant(most_bytes, tf.int64), [], "most_bytes")
        self.variables = [*self._inputs.values(), self._most_bytes]

    def offer(self, inputs: Inputs) -> tf.Tensor:
        """Whether the batch has been taken. A refusal writes no rows, which is quicker than a branch."""
        with tf.name_scope("queue"), on_cpu():
            counts, sizes = self._backlog.read_value(), _sizes(inputs)
            valid = screening.is_plainly_valid(inputs, self._reading, self._class_ids, screening.TENSORFLOW)
            taken = tf.reduce_all(sizes <= counts[1:]) & valid
            for key in filter(inputs.__contains__, LIST_KEYS):
                taken &= tf.shape(inputs[key], tf.int64)[1] <= current_shape(self._inputs[key])[1]
            images = sizes[0] * tf.cast(taken, tf.int64)
            all_or_none = tf.minimum(images, 1)
            places = tf.range(images) + counts[0]
            for key, value in inputs.items():
                buffer, shape = self._inputs[key], tf.shape(value, tf.int64) * all_or_none
                after_each_image = np.outer(np.arange(value.shape.rank) > 0, [0, 1])
                rows = tf.slice(value, np.zeros(value.shape.rank, np.int64), shape)
                missing = (current_shape(buffer) - shape)[:, None] * after_each_image
                rows = tf.pad(rows, missing, constant_values=filler_of(key))
                tf.raw_ops.ResourceScatterUpdate(resource=buffer.handle, indices=places, updates=rows)
            self._backlog.assign_add(images * np.array(Backlog(1, -1, 0, 0)), read_value=False)
        return taken

    def make_room(self, inputs: Inputs) -> None:
        """Once nothing waits. The buffers stay as wide as the widest batch since they were released."""
        with tf.name_scope("queue"), on_cpu(), self._once_scored():
            before = {key: current_shape(buffer) for key, buffer in self._inputs.items()}
            each = {key: tf.maximum(before[key], tf.shape(value, tf.int64))[1:] for key, value in inputs.items()}
            image_bytes = tf.add_n([tf.reduce_prod(each[key]) * value.dtype.size for key, value in inputs.items()])
            wanted = tf.maximum(2 * _sizes(inputs)[0], _GROWTH * labels_of("y_pred", before)[0])
            room = tf.minimum(wanted, self._most_bytes // tf.maximum(image_bytes, 1))
            for key, buffer in self._inputs.items():
                buffer.assign(tf.zeros(tf.concat([[room], each[key]], 0), buffer.dtype), read_value=False)
            objects, detections = (labels_of(argument, each)[0] for argument in ("y_true", "y_pred"))
            self._backlog.assign(tf.stack(Backlog(np.int64(0), room, objects, detections)), read_value=False)

    def waiting(self) -> Inputs:
        """The images that wait, as one batch."""
        images = Backlog.of(self._backlog).images
        return {key: read_without_copy(buffer)[:images] for key, buffer in self._inputs.items()}

    def release(self) -> None:
        """Frees the memory, once nothing waits."""
        with self._once_scored():
            for buffer in self._inputs.values():
                buffer.assign(_nothing(buffer), read_value=False)

    def close(self) -> None:
        """Once nothing waits: there is never room again."""
        self._most_bytes.assign(0)
        self._backlog.assign(tf.zeros_like(self._backlog))

    def _once_scored(self) -> AbstractContextManager[None]:
        """A graph orders only the uses of one variable, and the scoring that comes first may yet be cancelled."""
        return tf.control_dependencies([self._backlog.read_value()])


def _sizes(inputs: Inputs) -> tf.Tensor:
    """The images, and their rows for objects and for detections."""
    truth, found = (tf.shape(labels_of(argument, inputs), tf.int64) for argument in ("y_true", "y_pred"))
    return tf.concat([truth[:2], found[1:2]], axis=0)


def _nothing(like: tf.TensorSpec | tf.Variable) -> tf.Tensor:
    return tf.zeros([size or 0 for size in like.shape], like.dtype)
