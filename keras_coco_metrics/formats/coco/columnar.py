"""The quick way through a results file: Arrow parses pieces of it into columns, on all cores.

It takes only files whose values have exactly the usual types. `records.py` reads any other, and words the errors.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from keras_coco_metrics.formats.cores import on_all_cores
from keras_coco_metrics.formats.table import Keys, Table, as_matrix

_PIECE_BYTES = 2**19  # Arrow refuses a document of twice that
_FIRST_KEY = re.compile(rb'\s*(\[)\s*\{\s*("\w+")')
_TEXT_ID = re.compile(rb'"image_id"\s*:\s*(")?')
_NUMBERS = pa.list_(pa.float64())
_RLE = pa.struct({"size": pa.list_(pa.int64()), "counts": pa.string()})
_SHAPES = {"keypoints": _NUMBERS, "segmentation": _RLE, "rbox": _NUMBERS}


class _Declined(Exception):
    """The text is not a plain list of results."""


def results_table(text: bytes, name: str, place: str, shaped: bool) -> Table | None:
    """With the masks, keypoints and rotated boxes if `shaped`. None if the text has to be read record by record."""
    try:
        return _table(_records(text, shaped), name, place, shaped)
    except (_Declined, pa.ArrowException, UnicodeDecodeError):
        return None


def _records(text: bytes, shaped: bool) -> pa.Table:
    first_id = _TEXT_ID.search(text)
    fields = {"image_id": pa.string() if first_id and first_id[1] else pa.int64(), "category_id": pa.int64()}
    fields |= {"file_name": pa.string(), "bbox": _NUMBERS, "score": pa.float64(), **(_SHAPES if shaped else {})}
    options = arrow_json.ParseOptions(pa.schema({"list": pa.list_(pa.struct(fields))}), True, "ignore")
    return pa.Table.from_batches(on_all_cores(functools.partial(_parse, options), _pieces(text)))


def _pieces(text: bytes) -> Iterator[list[Any]]:
    """Each as the parts of an object with one list. A cut that is not between two records leaves a bracket open."""
    if (opening := _FIRST_KEY.match(text)) is None:
        raise _Declined
    between_records, start = re.compile(rb"\}\s*(,)\s*\{\s*" + opening[2]), opening.end(1)
    while cut := between_records.search(text, start + _PIECE_BYTES):
        yield [b'{"list":[', memoryview(text)[start : cut.start(1)], b"]}"]
        start = cut.end(1)
    yield [b'{"list":[', memoryview(text)[start:], b"}"]


def _parse(options: arrow_json.ParseOptions, parts: list[Any]) -> pa.RecordBatch:
    piece = b"".join(parts)
    parsed = arrow_json.read_json(pa.BufferReader(piece), arrow_json.ReadOptions(False, len(piece) + 1), options)
    if len(parsed) != 1:
        raise _Declined
    return pa.RecordBatch.from_struct_array(_complete(parsed["list"].chunk(0).flatten()))


def _table(records: pa.Table, name: str, place: str, shaped: bool) -> Table:
    image_ids, image = _coded(_complete(records["image_id"]))
    category_ids, category = _coded(_complete(records["category_id"]))
    images = Keys(image_ids)
    if records["file_name"].null_count < len(records):
        names, named = _coded(records["file_name"])
        pairs, image = np.unique(image.astype(np.int64) * len(names) + named, return_inverse=True)
        images = Keys([image_ids[row] for row in pairs // len(names)], [names[row] for row in pairs % len(names)])
    boxes, box_length = _lists(records["bbox"])
    columns = {"box": as_matrix(boxes, box_length, 4), "box_length": box_length, "score": records["score"].to_numpy()}
    if shaped:
        keypoints, length = _lists(records["keypoints"])
        columns |= {"keypoints": as_matrix(keypoints, length), "keypoints_length": length, **_masks(records)}
        rbox, length = _lists(records["rbox"])
        columns |= {"rbox": as_matrix(rbox, length, 5), "rbox_length": length}
    return Table(name, place, images, Keys(category_ids), np.arange(len(records)), image, category, **columns)


def _masks(records: pa.Table) -> dict[str, np.ndarray]:
    sizes, counts = records["segmentation"].flatten()
    sides, length = _lists(sizes)
    has_counts = counts.is_valid().to_numpy()
    if (length != 2 * has_counts).any():
        raise _Declined
    rle_size = np.where(has_counts[:, None], as_matrix(sides, length, 2), np.nan)
    return {"segmentation": counts.to_numpy(), "rle_size": rle_size}


def _coded(column: pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _lists(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers end to end, and how many each record has."""
    numbers = np.concatenate([_complete(chunk.flatten()).to_numpy() for chunk in column.chunks], dtype=np.float64)
    return numbers, np.concatenate([np.diff(chunk.offsets) for chunk in column.chunks])


def _complete(values: Any) -> Any:
    if values.null_count:
        raise _Declined
    return values
