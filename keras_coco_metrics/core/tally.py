"""What is kept of the images scored so far: an immutable value that can be merged with others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.batch import NO_ID
from keras_coco_metrics.core.fingerprints import NO_FINGERPRINT
from keras_coco_metrics.core.tracing import any_size, fixed_width

NO_PARTNER, IGNORED_PARTNER = -1, -2

# Which entry of `Tally.lengths` gives the number of filled rows in each log.
IMAGES, DETECTIONS, MATCHES = KINDS = range(3)
LENGTH_OF = {"images": IMAGES, "scores": DETECTIONS, "tags": DETECTIONS, "partners": DETECTIONS, "matches": MATCHES}


class Totals(NamedTuple):
    """The counts that add up over images. All are int64."""

    # [K * caps, L]: hits, each under the smallest cap that admits it. A batch lists only the rows that it adds to.
    found: tf.Tensor | tf.IndexedSlices
    objects: tf.Tensor  # [K, A]
    non_finite: tf.Tensor  # []: detections with NaN or infinity in them
    beyond_cap: tf.Tensor  # []: detections that the largest cap left out
    by_frequency: tf.Tensor  # [K, frequencies]: objects. Unless the rules are federated, one row of zeros


class Extremes(NamedTuple):
    """The largest values in any image, which show when the settings do not suit the data."""

    objects_under_one_cap: tf.Tensor  # exact if they are more than the cap
    true_coordinate: tf.Tensor
    predicted_coordinate: tf.Tensor


class ImageRows(NamedTuple):
    """The columns of the log of images. Each is `[images]` int64."""

    id: tf.Tensor  # or `NO_ID`
    detections: tf.Tensor  # how many of the logged ones are this image's
    objects: tf.Tensor  # how many count in the first area range
    fingerprint: tf.Tensor  # or `NO_FINGERPRINT`

    @classmethod
    def of(cls, log: tf.Tensor) -> "ImageRows":
        return cls(*tf.unstack(log, len(cls._fields), axis=1))

    def log(self) -> tf.Tensor:
        return tf.stack(self, axis=1)


class MatchRows(NamedTuple):
    """The columns of the log of detections that matched in any lane. All are int64."""

    row: tf.Tensor  # [matches]: in the logs of detections
    hit: tf.Tensor  # [matches, W]: the lanes where it is a true positive
    spared: tf.Tensor  # [matches, W]: the lanes where it is in range, yet no false positive

    @classmethod
    def of(cls, log: tf.Tensor) -> "MatchRows":
        words = log.shape[1] // 2
        row, hit, spared = tf.split(log, [1, words, words], axis=1)
        return cls(tf.squeeze(row, 1), hit, spared)

    def log(self) -> tf.Tensor:
        return tf.concat([tf.expand_dims(self.row, 1), self.hit, self.spared], axis=1)


class Tally(NamedTuple):
    """Totals, which are all that recall needs, and logs, which precision needs. Logs may end in unused rows.

    images    `ImageRows`
    scores    [detections] int64, from `sortable`: image after image, best first
    tags      [detections] float32: label * buckets + bucket. TensorFlow keeps int32 variables off GPUs
    partners  [detections] float32: the label of the object matched across classes, for the confusion matrix
    matches   `MatchRows`
    """

    totals: Totals
    extremes: tf.Tensor  # float64: `Extremes`, stacked
    lengths: tf.Tensor  # [KINDS] int64
    logs: dict[str, tf.Tensor]

    def specs(self) -> "Tally":
        logs = {name: fixed_width(log) if log.shape.rank > 1 else any_size(log) for name, log in self.logs.items()}
        return Tally(Totals(*map(any_size, self.totals)), fixed_width(self.extremes), fixed_width(self.lengths), logs)

    def filled(self, name: str) -> tf.Tensor:
        """A log without its unused rows."""
        return self.logs[name][: self.lengths[LENGTH_OF[name]]]

    def trimmed(self) -> "Tally":
        return self._replace(logs={name: self.filled(name) for name in self.logs})

    def logs_after(self, lengths: tf.Tensor) -> dict[str, tf.Tensor]:
        """The logs as they read when appended to logs of these `lengths`."""
        if "matches" not in self.logs:
            return self.logs
        matches = self.logs["matches"]
        only_the_row = np.eye(1, int(matches.shape[1]), MatchRows._fields.index("row"), np.int64)
        return self.logs | {"matches": matches + lengths[DETECTIONS] * only_the_row}


def merge(first: Tally, *others: Tally) -> Tally:
    """Joins trimmed tallies, as if their images had come one after another. The first has all rows of `found`."""
    tallies = [first, *others]
    starts = tf.cumsum(tf.stack([tally.lengths for tally in tallies]), exclusive=True)
    logs = [tally.logs_after(starts[index]) for index, tally in enumerate(tallies)]
    return Tally(
        Totals(*(_sum(*parts) for parts in zip(*(tally.totals for tally in tallies), strict=True))),
        tf.reduce_max([tally.extremes for tally in tallies], axis=0),
        tf.add_n([tally.lengths for tally in tallies]),
        {name: tf.concat([log[name] for log in logs], axis=0) for name in first.logs},
    )


def shared_image_ids(tallies: Sequence[Tally]) -> tf.Tensor:
    """The ids of the images that occur in more than one tally. Where a fingerprint is missing, the id alone tells."""
    logs = [tally.filled("images") for tally in tallies]
    images = ImageRows.of(tf.concat(logs, axis=0))
    owner = tf.repeat(tf.range(len(logs)), [tf.shape(log)[0] for log in logs])

    def highest_among_equal(keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        group = tf.unique(keys).idx
        return tf.gather(tf.math.unsorted_segment_max(values, group, tf.size(group)), group)

    unsure = highest_among_equal(images.id, tf.cast(images.fingerprint == NO_FINGERPRINT, tf.int32)) > 0
    last_owner = tf.where(unsure, highest_among_equal(images.id, owner), highest_among_equal(images.fingerprint, owner))
    return tf.boolean_mask(images.id, (last_owner > owner) & (images.id != NO_ID))


def _sum(total: tf.Tensor, *parts: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    for part in parts:
        if isinstance(part, tf.IndexedSlices):
            total = tf.tensor_scatter_nd_add(total, part.indices[:, None], part.values)
        else:
            total += part
    return total
