"""Telling whether a local or remote file has changed, from what its file system says about it."""

import os
import time
from urllib.parse import urlsplit

import tensorflow as tf
import xxhash

from keras_coco_metrics.data.cache import Stamp
from keras_coco_metrics.formats.files import is_remote

_REST_FACTOR = 10  # a store that failed to answer is left alone for this many times as long as the failure took

_resting_until: dict[tuple[str, str], float] = {}  # by scheme and host


def file_stamp(path: str) -> Stamp:
    """A number that changes when the file does, or None if it is gone or out of reach."""
    version = _remote_version(path) if is_remote(path) else _local_version(path)
    return None if version is None else xxhash.xxh3_64_intdigest(version)


def _local_version(path: str) -> bytes | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # The change time gives away an edit that kept the size and restored the modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()


def _remote_version(path: str) -> bytes | None:
    store, asked = urlsplit(path)[:2], time.monotonic()
    if asked < _resting_until.get(store, asked):
        return None
    try:
        if path.startswith("ram://"):  # it keeps no times, and costs nothing to read
            with tf.io.gfile.GFile(path, "rb") as file:
                return file.read()
        status = tf.io.gfile.stat(path)
    except (tf.errors.NotFoundError, tf.errors.PermissionDeniedError):
        return None
    except tf.errors.OpError:
        now = time.monotonic()
        _resting_until[store] = now + _REST_FACTOR * (now - asked)
        return None
    return f"{status.length} {status.mtime_nsec}".encode()
