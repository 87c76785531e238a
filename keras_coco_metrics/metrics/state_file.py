"""A tally on disk: a NumPy `.npz` archive, without pickle, whose `header` entry is JSON."""

import dataclasses
import io
import json
import os
import zipfile
from typing import Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.protocol import Protocol
from keras_coco_metrics.core.tally import LENGTH_OF, Tally, trimmed
from keras_coco_metrics.data.files import read_bytes, write_bytes

FORMAT, VERSION = "keras-coco-metrics state", 1
MAX_BYTES = 2**36


def settings_of(protocol: Protocol, tally: Tally) -> dict[str, Any]:
    """What must be equal for two tallies to merge, as it reads back from JSON."""
    settings = dataclasses.asdict(protocol) | {
        "area_ranges": list(protocol.area_ranges.items()),  # their order matters
        "measure": "precision" if "scores" in tally.logs else "recall",
        "confusion": "partners" in tally.logs,
    }
    return json.loads(json.dumps(settings))


def check_same_settings(ours: dict[str, Any], theirs: dict[str, Any], source: str) -> None:
    for key, value in ours.items():
        if theirs.get(key) != value:
            here, there = (repr(setting)[:200] for setting in (value, theirs.get(key)))
            raise ValueError(f"The settings differ: `{key}` is {here} in this metric, but {there} in {source}.")


def save(path: str | os.PathLike[str], protocol: Protocol, tally: Tally) -> None:
    """Replaces the file only once the new one is whole."""
    header = {"format": FORMAT, "version": VERSION, "settings": settings_of(protocol, tally)}
    archive = io.BytesIO()
    np.savez(archive, header=json.dumps(header), **_entries(trimmed(tally)))
    write_bytes(os.fspath(path), archive.getvalue())


def load(path: str | os.PathLike[str], protocol: Protocol, like: Tally) -> Tally:
    """Reads a tally that was saved with the settings of `protocol` and `like`."""
    path, expected = os.fspath(path), _entries(trimmed(like))
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_BYTES >> 30} GiB")
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()
            }
        header = json.loads(str(arrays["header"]))
        kind, version, settings = header["format"], header["version"], header["settings"]
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or was not written by `save_state`: {error}") from None
    if (kind, version) != (FORMAT, VERSION):
        raise ValueError(
            f"{path} has format {kind!r} version {version}. This release reads {FORMAT!r} version {VERSION}."
        )
    check_same_settings(settings_of(protocol, like), settings, path)

    for name, model in expected.items():
        shape = model.shape if name not in LENGTH_OF else (arrays["lengths"][LENGTH_OF[name]], *model.shape[1:])
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (shape, model.dtype):
            raise ValueError(f"{path} is damaged: `{name}` should be {model.dtype} of shape {shape}.")
    return Tally(
        *(tf.constant(arrays[name]) for name in Tally._fields[:-1]),
        {name: tf.constant(arrays[name]) for name in like.logs},
    )


def _entries(tally: Tally) -> dict[str, Any]:
    entries = tally._asdict()
    logs = entries.pop("logs")
    return {name: np.asarray(value) for name, value in (entries | logs).items()}
