"""Where finished images are kept: nowhere, in memory or in a folder.

An entry is a set of named arrays under a key. It also records a stamp, the version of the file that it
was made from, and is served only for that stamp.
"""

import contextlib
import os
import struct
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from keras_coco_metrics.data.files import is_remote

Arrays = dict[str, np.ndarray]
Stamp = int | None  # None when the file is gone; whatever version was stored last is then served

_SUFFIX = ".kcm"
_ENTRY_PATTERN = "[0-9a-f]" * 32 + _SUFFIX
# A file is this header, then a body: the name, dtype and shape of each array, followed by the arrays' bytes.
_HEADER = struct.Struct("<QQQQ")  # stamp, length of the body, length of its first part, checksum of the body


def make_key(*parts: Any) -> str:
    """A digest of everything that decides an entry's contents. It is also the entry's file name."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(parts, enc_hook=lambda array: array.tolist()))


class Cache:
    """The interface of a cache, and the cache that keeps nothing."""

    location = "none"

    def holds(self, key: str, stamp: Stamp) -> bool:
        return False

    def get(self, key: str, stamp: Stamp) -> Arrays | None:
        return None

    def put(self, key: str, stamp: Stamp, arrays: Arrays) -> None:
        pass

    def size(self) -> int:
        return 0

    def clear(self) -> None:
        pass


class MemoryCache(Cache):
    location = "memory"

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Stamp, Arrays]] = {}

    def holds(self, key: str, stamp: Stamp) -> bool:
        return self.get(key, stamp) is not None

    def get(self, key: str, stamp: Stamp) -> Arrays | None:
        stored_stamp, arrays = self._entries.get(key, (None, None))
        return arrays if stamp in (None, stored_stamp) else None

    def put(self, key: str, stamp: Stamp, arrays: Arrays) -> None:
        self._entries[key] = stamp, arrays

    def size(self) -> int:
        return sum(array.nbytes for _, arrays in list(self._entries.values()) for array in arrays.values())

    def clear(self) -> None:
        self._entries.clear()


class FolderCache(Cache):
    """One checksummed file per entry.

    Entries are written in place, with no lock and no temporary file. One that is half written, by a
    killed run or by another process just now, fails its checksum like any damaged one and is made again.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike) or is_remote(str(folder)) or folder == "":
            raise ValueError(f'`cache` must be None, "memory" or the path of a local folder. Received: {folder!r}')
        self.location = os.path.abspath(os.path.expanduser(folder))
        if os.path.isfile(self.location):
            raise ValueError(f"`cache` must be a folder, but {self.location} is a file.")
        self._has_warned = False

    def holds(self, key: str, stamp: Stamp) -> bool:
        """Checks the entry's header and length without reading its pixels."""
        try:
            with open(self._path(key), "rb") as file:
                stored_stamp, length, _, _ = _HEADER.unpack(file.read(_HEADER.size))
                return stamp in (None, stored_stamp) and os.fstat(file.fileno()).st_size == _HEADER.size + length
        except (OSError, struct.error):
            return False

    def get(self, key: str, stamp: Stamp) -> Arrays | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                contents = memoryview(file.read())
            stored_stamp, length, start, checksum = _HEADER.unpack_from(contents)
        except (OSError, struct.error):
            return None
        body = contents[_HEADER.size :]
        if stamp not in (None, stored_stamp) or length != len(body):
            return None
        if checksum != _checksum(key, [body[:start], body[start:]]):
            return None
        arrays = {}
        for name, dtype, shape in msgspec.msgpack.decode(body[:start]):
            arrays[name] = np.ndarray(shape, dtype, body, offset=start)
            start += arrays[name].nbytes
        return arrays

    def put(self, key: str, stamp: Stamp, arrays: Arrays) -> None:
        layout = msgspec.msgpack.encode([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
        body = [memoryview(layout), *(array.ravel().data for array in arrays.values())]
        header = _HEADER.pack(stamp or 0, sum(part.nbytes for part in body), len(layout), _checksum(key, body))
        try:
            os.makedirs(self.location, exist_ok=True)
            with open(self._path(key), "wb") as file:
                file.writelines([header, *body])
        except OSError as error:
            with contextlib.suppress(OSError):
                os.remove(self._path(key))
            if not self._has_warned:
                self._has_warned = True
                message = f"Cannot write to the cache in {self.location} ({error.strerror})."
                warnings.warn(f"{message} Images that are not in it yet come from their origin.", stacklevel=2)

    def size(self) -> int:
        total = 0
        for entry in self._entries():
            with contextlib.suppress(FileNotFoundError):  # another process may be clearing the cache
                total += entry.stat().st_size
        return total

    def clear(self) -> None:
        for entry in self._entries():
            entry.unlink(missing_ok=True)

    def _path(self, key: str) -> str:
        return os.path.join(self.location, key + _SUFFIX)

    def _entries(self) -> list[Path]:
        return list(Path(self.location).glob(_ENTRY_PATTERN))


def _checksum(key: str, body: list[memoryview]) -> int:
    """Covers the key too, so that an intact entry under another entry's name fails, and the first part's length."""
    state = xxhash.xxh3_64(f"{key} {body[0].nbytes}".encode())
    for part in body:
        state.update(part)
    return state.intdigest()


def open_cache(cache: str | os.PathLike[str] | None) -> Cache:
    if cache is None:
        return Cache()
    return MemoryCache() if cache == "memory" else FolderCache(cache)


def cache_size(folder: str | os.PathLike[str]) -> int:
    """The bytes that cached images take in `folder`."""
    return FolderCache(folder).size()


def clear_cache(folder: str | os.PathLike[str]) -> None:
    """Removes the cached images in `folder`, and nothing else."""
    FolderCache(folder).clear()
