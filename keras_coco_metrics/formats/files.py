"""The bytes of a local or remote file, with gzip undone and size limited."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO

MAX_BYTES = 2 * 2**30
MAX_EXPANSION = 200  # of gzip, beyond the first block
_BLOCK_BYTES = 2**24
_GZIP_SIGNATURE = b"\x1f\x8b"


def read_bytes(path: str) -> bytes:
    """The contents of a file of at most `MAX_BYTES`, before and after decompression."""
    data = _read_remote(path) if is_remote(path) else _read_local(path)
    if not data.startswith(_GZIP_SIGNATURE):
        return data
    try:
        with gzip.open(io.BytesIO(data)) as unzipped:
            return _read_blocks(unzipped, path, min(MAX_BYTES, _BLOCK_BYTES + MAX_EXPANSION * len(data)))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: the gzip data is damaged or cut short ({error}).") from None


def is_remote(path: str) -> bool:
    return "://" in path


@contextlib.contextmanager
def as_os_errors(path: str) -> Iterator[None]:
    """Gives failures of `tf.io.gfile` the type that Python's own files raise."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"{path}: {error.message}") from None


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

    with as_os_errors(path), tf.io.gfile.GFile(path, "rb") as file:
        _check_size(file.size(), path, MAX_BYTES)
        return file.read()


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
