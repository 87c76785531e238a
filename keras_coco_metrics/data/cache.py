"""Where finished images are kept: nowhere, in memory or in a folder.

An entry is a set of named arrays under a key. It also records a stamp, the version of the file that it
was made from, and is served only for that stamp.
"""

import contextlib
import os
import struct
import threading
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from keras_coco_metrics.data.budget import Budget, Full, check_limit
from keras_coco_metrics.data.space import disk_spaces, memory_spaces
from keras_coco_metrics.formats.files import is_remote

Arrays = dict[str, np.ndarray]
Stamp = int | None  # None when the file is gone or out of reach; whatever version was stored last is then served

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


class _Notice:
    """A warning that is given once, however many threads have cause for it."""

    def __init__(self) -> None:
        self._given = threading.Lock()

    def give(self, problem: str) -> None:
        if self._given.acquire(blocking=False):
            warnings.warn(f"{problem} Images that are not in it come from their origin.", stacklevel=2)

    def give_for_full(self, location: str, reason: Full) -> None:
        self.give(f"The cache in {location} has stopped growing: {reason}. `cache_limit` sets its size in bytes.")


class MemoryCache(Cache):
    location = "memory"

    def __init__(self, limit: float | None = None) -> None:
        self._entries: dict[str, tuple[Stamp, Arrays]] = {}
        self._budget, self._notice = Budget(limit, self.size, memory_spaces), _Notice()

    def holds(self, key: str, stamp: Stamp) -> bool:
        return self.get(key, stamp) is not None

    def get(self, key: str, stamp: Stamp) -> Arrays | None:
        stored_stamp, arrays = self._entries.get(key, (None, None))
        return arrays if stamp in (None, stored_stamp) else None

    def put(self, key: str, stamp: Stamp, arrays: Arrays) -> None:
        _, outdated = self._entries.pop(key, (None, {}))
        self._budget.refund(_bytes_in(outdated))
        try:
            with self._budget.spend(_bytes_in(arrays)):
                self._entries[key] = stamp, arrays
        except Full as reason:
            self._notice.give_for_full(self.location, reason)

    def size(self) -> int:
        return sum(_bytes_in(arrays) for _, arrays in list(self._entries.values()))

    def clear(self) -> None:
        self._entries.clear()
        self._budget.reset()


def _bytes_in(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


class FolderCache(Cache):
    """One checksummed file per entry.

    Entries are written in place, with no lock and no temporary file. One that is half written, by a
    killed run or by another process just now, fails its checksum like any damaged one and is made again.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: float | None = None) -> None:
        if not isinstance(folder, str | os.PathLike) or is_remote(str(folder)) or folder == "":
            raise ValueError(f'`cache` must be None, "memory" or the path of a local folder. Received: {folder!r}')
        self.location = os.path.abspath(os.path.expanduser(folder))
        if os.path.isfile(self.location):
            raise ValueError(f"`cache` must be a folder, but {self.location} is a file.")
        self._budget, self._notice = Budget(limit, self.size, lambda: disk_spaces(self.location)), _Notice()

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
        length = sum(part.nbytes for part in body)
        header = _HEADER.pack(stamp or 0, length, len(layout), _checksum(key, body))
        self._budget.refund(self._remove(key))
        try:
            os.makedirs(self.location, exist_ok=True)
            with self._budget.spend(len(header) + length), open(self._path(key), "wb") as file:
                file.writelines([header, *body])
        except Full as reason:
            self._notice.give_for_full(self.location, reason)
        except OSError as error:
            self._remove(key)
            self._notice.give(f"Cannot write to the cache in {self.location} ({error.strerror}).")

    def size(self) -> int:
        total = 0
        for entry in self._entries():
            with contextlib.suppress(FileNotFoundError):  # another process may be clearing the cache
                total += entry.stat().st_size
        return total

    def clear(self) -> None:
        for entry in self._entries():
            entry.unlink(missing_ok=True)
        self._budget.reset()

    def _remove(self, key: str) -> int:
        """Removes the entry if there is one, and returns the bytes that this freed."""
        try:
            size = os.path.getsize(self._path(key))
            os.remove(self._path(key))
        except OSError:
            return 0
        return size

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


def open_cache(cache: str | os.PathLike[str] | None, limit: float | None) -> Cache:
    check_limit(limit)
    if cache is None:
        return Cache()
    return MemoryCache(limit) if cache == "memory" else FolderCache(cache, limit)


def cache_size(folder: str | os.PathLike[str]) -> int:
    """The bytes that cached images take in `folder`."""
    return FolderCache(folder).size()


def clear_cache(folder: str | os.PathLike[str]) -> None:
    """Removes the cached images in `folder`, and nothing else."""
    FolderCache(folder).clear()
