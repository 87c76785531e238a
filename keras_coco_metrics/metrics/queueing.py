"""Small batches wait here, so that the category loop runs once for many of them.

Matching takes hundreds of ops whatever the batch size. Only a batch that is sure to pass the update's checks may wait,
so any other is still refused by the call that brought it. Batches that wait are joined in order, and padded with rows
that count for nothing.

Eager calls keep their batches in a list, which takes a fraction of the time that running any graph does. A graph cannot
see that list. So once one has been traced, graphs' batches wait in `buffers.py`'s variables, and eager ones do not.
"""

from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf

from keras_coco_metrics.metrics import screening
from keras_coco_metrics.metrics.buffers import Backlog, Buffers
from keras_coco_metrics.metrics.inputs import Inputs, form_of, labels_of
from keras_coco_metrics.metrics.keys import filler_of
from keras_coco_metrics.metrics.reading import InputOptions

MOST_BYTES = 2**22  # of the inputs that wait, padding included
_LARGEST_BATCH = MOST_BYTES // 4  # a larger one gains too little

# Matches a batch for each replica, and clears the `Backlog`. In a graph, it gives the op that fails on a refusal.
Score = Callable[[list[Inputs]], tf.Operation | None]
Trace = Callable[[Inputs], None]  # prepares that for a form of batch, or raises if the form will not do


class Queue:
    """Hands all batches on to `score`, in order. The caller holds the state's lock."""

    def __init__(
        self, reading: InputOptions, class_ids: tf.Tensor, backlog: tf.Variable, score: Score, trace: Trace
    ) -> None:
        self._reading, self._class_ids, self._backlog, self._score = reading, class_ids, backlog, score
        self._listed: Listed | None = Listed(reading, class_ids.numpy(), backlog, score, trace)  # until a graph comes
        self._buffers: Buffers | None = None  # for the form of the first small batch in a graph
        self._may_make_buffers = True  # until a graph reads the tally, and would not know of them

    def add(self, batches: list[Inputs]) -> None:
        """One batch, or one for each replica. Those do not wait, since they are refused or taken together."""
        if len(batches) == 1 and not self._reading.geometry.bulky and _known_bytes(batches[0]) <= _LARGEST_BATCH:
            if (listed := self._list()) is not None:
                return listed.add(batches[0])
            if not tf.executing_eagerly() and (buffers := self._buffers_for(batches[0])) is not None:
                return self._add_to_buffers(buffers, batches[0])
        self.flush()
        self._score(batches)

    def flush(self) -> None:
        """Scores what waits, and frees its memory."""
        if (listed := self._list()) is not None:
            listed.flush()
        elif (buffers := self._buffers) is not None:
            self._score_buffers(buffers, then=buffers.release)
        elif not tf.executing_eagerly():
            self._may_make_buffers = False

    def forget(self) -> None:
        """For a reset, which also clears the `Backlog`."""
        if (listed := self._list()) is not None:
            listed.clear()

    def close(self) -> None:
        """No batch waits from now on, not even in graphs that are traced already. For eager calls."""
        self.flush()
        self._listed, self._may_make_buffers = None, False
        if self._buffers is not None:
            self._buffers.close()

    def rows(self) -> tf.Tensor | int:
        """The detections that wait, padding included."""
        if (listed := self._list()) is not None:
            return listed.rows
        backlog = Backlog.of(self._backlog)
        return backlog.images * backlog.detections

    def variables(self) -> list[tf.Variable]:
        """With the store's, they hold all that has been given."""
        if self._listed is not None:
            with tf.init_scope():
                self.flush()
        return [] if self._buffers is None else self._buffers.variables

    def _list(self) -> "Listed | None":
        """The list, which the first graph to come by empties for good."""
        if self._listed is not None and not tf.executing_eagerly():
            with tf.init_scope():
                self._listed.flush()
            self._listed = None
        return self._listed

    def _buffers_for(self, inputs: Inputs) -> Buffers | None:
        if self._buffers is None and self._may_make_buffers:
            self._buffers = Buffers(inputs, self._reading, self._class_ids, self._backlog, MOST_BYTES)
        return self._buffers if self._buffers is not None and self._buffers.form == form_of(inputs) else None

    def _add_to_buffers(self, buffers: Buffers, inputs: Inputs) -> None:
        def start_again() -> None:
            self._score_buffers(buffers)
            with tf.control_dependencies([self._score([inputs])]):
                buffers.make_room(inputs)

        tf.cond(buffers.offer(inputs), lambda: None, start_again)

    def _score_buffers(self, buffers: Buffers, then: Callable[[], None] = lambda: None) -> None:
        def score() -> None:
            self._score([buffers.waiting()])
            then()

        tf.cond(Backlog.of(self._backlog).images > 0, score, lambda: None)


class Listed:
    """Batches of one form, as NumPy arrays."""

    def __init__(
        self, reading: InputOptions, class_ids: np.ndarray, backlog: tf.Variable, score: Score, trace: Trace
    ) -> None:
        self._reading, self._class_ids, self._backlog = reading, class_ids, backlog
        self._score, self._trace = score, trace
        self.clear()

    def clear(self) -> None:
        self._batches: list[dict[str, np.ndarray]] = []
        self._form: Hashable = None
        self._images = self._image_bytes = self.rows = 0

    def add(self, inputs: Inputs) -> None:
        arrays = {key: value.numpy() for key, value in inputs.items()}  # copies: a tensor may share the caller's array
        if not screening.is_plainly_valid(arrays, self._reading, self._class_ids, screening.NUMPY):
            self.flush()
            self._score([inputs])
            return
        form, (images, width) = form_of(arrays), labels_of("y_pred", arrays).shape[:2]
        image_bytes = sum([array.nbytes for array in arrays.values()]) // max(images, 1)
        if form != self._form or (self._images + images) * max(self._image_bytes, image_bytes) > MOST_BYTES:
            self._trace(inputs)
            self.flush()
        if images:
            self._batches.append(arrays)
            self._form, self._image_bytes = form, max(self._image_bytes, image_bytes)
            self._images, self.rows = self._images + images, self.rows + images * width

    def flush(self) -> None:
        if not self._batches:
            return
        joined = {key: tf.constant(_joined(key, self._batches)) for key in self._batches[0]}
        self._backlog.assign(Backlog(self._images, 0, 0, 0))
        try:
            self._score([joined])
        finally:  # Ctrl-C may come before the images are scored or just after, and only the backlog tells which
            if not self._backlog.numpy().any():
                self.clear()


def _joined(key: str, batches: list[dict[str, np.ndarray]]) -> np.ndarray:
    arrays = [batch[key] for batch in batches]
    widths = {array.shape[1:2] for array in arrays}
    if len(widths) == 1:
        return np.concatenate(arrays)
    shape = [sum(map(len, arrays)), *max(widths), *arrays[0].shape[2:]]
    joined, start = np.full(shape, filler_of(key), arrays[0].dtype), 0
    for array in arrays:
        joined[start : start + len(array), : array.shape[1]] = array
        start += len(array)
    return joined


def _known_bytes(inputs: Inputs) -> int:
    return sum([(value.shape.num_elements() or 0) * value.dtype.size for value in inputs.values()])
