"""Reading single records of a prepared TFDS split.

TFDS streams TFRecord files from start to end. Noting where each record starts lets one image be read
alone, which selecting, shuffling and a half-filled cache all need.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import tensorflow as tf

from keras_coco_metrics.data.pipeline.cache import Stamp
from keras_coco_metrics.data.pipeline.origins import absolute_path, file_stamp

Place = tuple[int, int, int]  # which part of the split, where the record starts, and its length

_BEFORE_RECORD, _AFTER_RECORD = 12, 4  # bytes in a TFRecord file: the length with its checksum; the data's checksum


class TFRecords:
    def __init__(self, builder: Any, split: str) -> None:
        parts = builder.info.splits[split].file_instructions
        self.parts = [(absolute_path(part.filename), part.skip, part.take) for part in parts]

    def scan(self) -> Iterator[tuple[Place, bytes]]:
        for part, (path, skip, take) in enumerate(self.parts):
            start = _BEFORE_RECORD
            for position, record in enumerate(islice(tf.data.TFRecordDataset(path).as_numpy_iterator(), skip + take)):
                if position >= skip:
                    yield (part, start, len(record)), record
                start += len(record) + _AFTER_RECORD + _BEFORE_RECORD

    def read(self, place: Place) -> bytes:
        part, start, length = place
        with tf.io.gfile.GFile(self.parts[part][0], "rb") as file:
            file.seek(start)
            return file.read(length)


class IndexedRecords(TFRecords):
    """ArrayRecord and Parquet files, which TFDS itself can index. A record's start is its position in its file."""

    def __init__(self, builder: Any, split: str) -> None:
        super().__init__(builder, split)
        self._records = builder.as_data_source(split).data_source
        self._lock = threading.Lock()

    def scan(self) -> Iterator[tuple[Place, bytes]]:
        for part, (_, skip, take) in enumerate(self.parts):
            for position in range(skip, skip + take):
                yield (part, position, 0), self.read((part, position, 0))

    def read(self, place: Place) -> bytes:
        part, position, _ = place
        earlier = sum(take for _, _, take in self.parts[:part])
        with self._lock:
            return self._records[earlier + position - self.parts[part][1]]


@dataclass(frozen=True)
class RecordImage:
    """The origin of an image that is stored in a record."""

    records: TFRecords
    place: Place

    @property
    def address(self) -> str:
        return f"{self.records.parts[self.place[0]][0]}#{self.place[1]}"

    def stamp(self) -> Stamp:
        return file_stamp(self.records.parts[self.place[0]][0])

    def read(self) -> bytes:
        return features_of(self.records.read(self.place))["image"].bytes_list.value[0]


def features_of(record: bytes) -> Any:
    return tf.train.Example.FromString(record).features.feature
