"""A tally on disk: an uncompressed NumPy `.npz` archive, without pickle, whose `header` entry is JSON."""

import io
import json
import os
import zipfile
from typing import IO, Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.tally import LENGTH_OF, Tally, trimmed
from keras_coco_metrics.data.files import as_os_errors, is_remote
from keras_coco_metrics.data.writing import StrPath, write_whole

FORMAT, VERSION = "keras-coco-metrics state", 1

Settings = dict[str, Any]  # what must be equal for two tallies to merge, as it reads back from JSON

# What `zipfile`, NumPy and `json` raise for bytes that make no sense.
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


def check_same_settings(ours: Settings, theirs: Settings, source: str) -> None:
    for key, value in ours.items():
        if theirs.get(key) != value:
            here, there = (repr(setting)[:200] for setting in (value, theirs.get(key)))
            raise ValueError(f"The settings differ: `{key}` is {here} in this metric, but {there} in {source}.")


def save(path: StrPath, settings: Settings, tally: Tally) -> None:
    """Replaces the file only once the new one is whole."""
    archive = io.BytesIO()
    header = {"format": FORMAT, "version": VERSION, "settings": settings}
    np.savez(archive, header=json.dumps(header), **_entries(trimmed(tally)))
    write_whole(path, archive.getvalue())


def load(path: StrPath, settings: Settings, like: Tally) -> Tally:
    """Reads a tally that was saved with these `settings`, and so has the form of `like`."""
    path = os.fspath(path)
    with as_os_errors(path), tf.io.gfile.GFile(path, "rb") if is_remote(path) else open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(str(arrays["header"]))
            kind, version, saved_settings = header["format"], header["version"], dict(header.get("settings", {}))
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or was not written by `save_state`: {error}") from None
    if (kind, version) != (FORMAT, VERSION):
        raise ValueError(
            f"{path} has format {kind!r} version {version}. This release reads {FORMAT!r} version {VERSION}."
        )
    check_same_settings(settings, saved_settings, path)

    for name, model in _entries(trimmed(like)).items():
        shape = model.shape if name not in LENGTH_OF else (int(arrays["lengths"][LENGTH_OF[name]]), *model.shape[1:])
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (shape, model.dtype):
            raise ValueError(f"{path} is damaged: `{name}` should be {model.dtype} of shape {shape}.")
        if name not in LENGTH_OF and np.any(arrays[name] < 0):
            raise ValueError(f"{path} is damaged: `{name}` holds a negative count.")
    counts = [tf.constant(arrays[name]) for name in Tally._fields[:-1]]
    return Tally._make([*counts, {name: tf.constant(arrays[name]) for name in like.logs}])


def _read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        # Without compression, the arrays cannot take more memory than the file takes room.
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")
        if (entry := archive.testzip()) is not None:
            raise ValueError(f"{entry} fails its checksum")
        return {name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()}


def _entries(tally: Tally) -> dict[str, Any]:
    entries = tally._asdict()
    logs = entries.pop("logs")
    return {name: np.asarray(value) for name, value in (entries | logs).items()}
