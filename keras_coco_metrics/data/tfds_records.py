"""Reading single records of a prepared TFDS split.

TFDS streams its files from start to end. Noting where each record lies lets one image be read alone, which
selecting, shuffling and a half-filled cache all need. Each shard is opened by itself, since TFDS's own data source
for Parquet loads every shard into memory and ignores the slice.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import tensorflow as tf
import xxhash

from keras_coco_metrics.data.cache import Stamp
from keras_coco_metrics.data.origins import absolute_path

Span = tuple[int, int]  # where a record lies in its shard, in the terms of the file format

_BEFORE_RECORD, _AFTER_RECORD = 12, 4  # bytes in a TFRecord file: the length with its checksum; the data's checksum
_ROW_GROUPS_KEPT = 8


class Place(NamedTuple):
    part: int  # of the split
    first: int  # this and the next are the record's `Span`
    second: int
    checksum: int


class Records(ABC):
    """The records of a split, which is a list of parts: a shard's path, the records to skip and those to take."""

    def __init__(self, parts: list[tuple[str, int, int]]) -> None:
        self.parts = parts

    def scan(self) -> Iterator[tuple[Place, bytes]]:
        for part, (path, skip, take) in enumerate(self.parts):
            missing = take
            for span, record in islice(self._scan_shard(path), skip, skip + take):
                missing -= 1
                yield Place(part, *span, xxhash.xxh32_intdigest(record)), record
            if missing:
                raise ValueError(
                    f"{path} lacks {missing:,} of the {take:,} records that the split takes from it. "
                    'Prepare the dataset again, with `file_format="tfrecord"`.'
                )

    def read(self, place: Place) -> bytes:
        record = self._read_span(self.parts[place.part][0], (place.first, place.second))
        if xxhash.xxh32_intdigest(record) != place.checksum:
            raise ValueError("its shard has changed since the labels were read. Call `from_tfds` again.")
        return record

    @abstractmethod
    def _scan_shard(self, path: str) -> Iterator[tuple[Span, bytes]]: ...

    @abstractmethod
    def _read_span(self, path: str, span: Span) -> bytes: ...


class TFRecords(Records):
    """A span is a record's first byte and its length."""

    def _scan_shard(self, path: str) -> Iterator[tuple[Span, bytes]]:
        start = _BEFORE_RECORD
        for record in tf.data.TFRecordDataset(path).as_numpy_iterator():
            yield (start, len(record)), record
            start += len(record) + _AFTER_RECORD + _BEFORE_RECORD

    def _read_span(self, path: str, span: Span) -> bytes:
        with tf.io.gfile.GFile(path, "rb") as file:
            file.seek(span[0])
            return file.read(span[1])


class ArrayRecords(Records):
    """A span is a record's position, and 0."""

    def __init__(self, parts: list[tuple[str, int, int]]) -> None:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        super().__init__(parts)
        self._shard, self._lock = cache(ArrayRecordDataSource), threading.Lock()

    def _scan_shard(self, path: str) -> Iterator[tuple[Span, bytes]]:
        for position in range(len(self._shard(path))):
            yield (position, 0), self._read_span(path, (position, 0))

    def _read_span(self, path: str, span: Span) -> bytes:
        with self._lock:
            return self._shard(path)[span[0]]


class ParquetRecords(Records):
    """A span is a row group, which can only be read whole, and a row in it."""

    def __init__(self, parts: list[tuple[str, int, int]]) -> None:
        super().__init__(parts)
        self._row_group = lru_cache(_ROW_GROUPS_KEPT)(_read_row_group)

    def _scan_shard(self, path: str) -> Iterator[tuple[Span, bytes]]:
        from pyarrow import parquet

        for group in range(parquet.read_metadata(path).num_row_groups):
            for row, record in enumerate(_read_row_group(path, group)):
                yield (group, row), record.as_py()

    def _read_span(self, path: str, span: Span) -> bytes:
        return self._row_group(path, span[0])[span[1]].as_py()


def _read_row_group(path: str, group: int) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        return file.read_row_group(group, use_threads=False).column(0)


_READERS: dict[str, type[Records]] = {"tfrecord": TFRecords, "array_record": ArrayRecords, "parquet": ParquetRecords}


def open_records(builder: Any, split: str) -> Records:
    file_format = builder.info.file_format.value if builder.info.file_format else "tfrecord"  # older ones record none
    if file_format not in _READERS:
        raise ValueError(
            f"The `file_format` of {builder.name} must be one of {tuple(_READERS)}. Received: {file_format!r}. "
            "Prepare it in one of those, in another `data_dir`."
        )
    parts = builder.info.splits[split].file_instructions
    return _READERS[file_format]([(absolute_path(part.filename), part.skip, part.take) for part in parts])


@dataclass(frozen=True)
class RecordImage:
    """The origin of an image that is stored in a record."""

    records: Records
    place: Place
    is_slow_to_stamp = False

    @property
    def address(self) -> str:
        return f"{self.records.parts[self.place.part][0]}#{self.place.first},{self.place.second}"

    def stamp(self) -> Stamp:
        """The version that the labels came from, so a pass never has to ask about the shard."""
        return self.place.checksum

    def read(self) -> bytes:
        return features_of(self.records.read(self.place))["image"].bytes_list.value[0]


def features_of(record: bytes) -> Any:
    return tf.train.Example.FromString(record).features.feature
