"""The bytes of a local or remote file, with gzip undone and size limited."""

import gzip
import io
import zlib
from typing import IO

MAX_BYTES = 2 * 2**30
MAX_EXPANSION = 200  # of gzip, beyond the first block
_BLOCK_BYTES = 2**24
_GZIP_SIGNATURE = b"\x1f\x8b"


def read_bytes(path: str) -> bytes:
    """The contents of a file of at most `MAX_BYTES`, before and after decompression."""
    data = _read_remote(path) if _is_remote(path) else _read_local(path)
    if not data.startswith(_GZIP_SIGNATURE):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as unzipped:
            return _read_blocks(unzipped, path, min(MAX_BYTES, _BLOCK_BYTES + MAX_EXPANSION * len(data)))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the gzip data is damaged or cut short ({error}).") from None


def write_bytes(path: str, data: bytes) -> None:
    """Replaces the contents of a file."""
    if not _is_remote(path):
        with open(path, "wb") as file:
            file.write(data)
        return
    import tensorflow as tf

    try:
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(data)
    except tf.errors.OpError as error:
        raise OSError(f"{path}: cannot be written ({error.message}).") from None


def _is_remote(path: str) -> bool:
    return "://" in path


def _read_local(path: str) -> bytes:
    with open(path, "rb") as file:
        size = file.seek(0, io.SEEK_END) if file.seekable() else 0
        if size == 0:  # a pipe, whose size is known only once it has been read
            return _read_blocks(file, path, MAX_BYTES)
        _check_size(size, path, MAX_BYTES)
        file.seek(0)
        return file.read(size)


def _read_remote(path: str) -> bytes:
    import tensorflow as tf

    try:
        with tf.io.gfile.GFile(path, "rb") as file:
            _check_size(file.size(), path, MAX_BYTES)
            return file.read()
    except tf.errors.OpError as error:
        raise OSError(f"{path}: cannot be read ({error.message}).") from None


def _read_blocks(file: IO[bytes] | gzip.GzipFile, path: str, limit: int) -> bytes:
    contents = io.BytesIO()
    while block := file.read(_BLOCK_BYTES):
        _check_size(contents.tell() + len(block), path, limit)
        contents.write(block)
    return contents.getvalue()


def _check_size(size: int, path: str, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f"{path}: holds more than the limit of {limit:,} bytes of JSON (for gzip, the limit is also about "
            f"{MAX_EXPANSION} times the file's size). Load it yourself and pass the data."
        )
