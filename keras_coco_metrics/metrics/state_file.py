"""A tally on disk: an uncompressed NumPy `.npz` archive, without pickle, whose `header` entry is JSON."""

import io
import json
import os
import zipfile
from typing import IO, Any

import numpy as np
import tensorflow as tf

from keras_coco_metrics.core.counting import TallyOptions
from keras_coco_metrics.core.defaults import FREQUENCIES
from keras_coco_metrics.core.fingerprints import NO_FINGERPRINT
from keras_coco_metrics.core.settings import Settings
from keras_coco_metrics.core.tally import LENGTH_OF, Extremes, Tally
from keras_coco_metrics.core.tracing import with_paths
from keras_coco_metrics.formats.files import as_os_errors, is_remote
from keras_coco_metrics.formats.writing import StrPath, write_whole

FORMAT, VERSION = "keras-coco-metrics state", 3

SettingsRecord = dict[str, Any]

# What `zipfile`, NumPy and `json` raise for bytes that make no sense.
_DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, MemoryError, OSError, RuntimeError, TypeError, ValueError)


def settings_record(settings: Settings, options: TallyOptions) -> SettingsRecord:
    """What must be equal for two tallies to merge, as it reads back from JSON."""
    record = {
        "class_ids": settings.class_ids,
        "iou_type": settings.geometry.name,
        "rules": settings.rules.name,
        "iou_thresholds": settings.iou_thresholds,
        "recall_thresholds": settings.recall_thresholds,
        "area_ranges": list(settings.area_ranges.items()),  # their order matters
        "max_detections": settings.max_detections,
        "measure": "precision" if options.precision else "recall",
        "confusion": options.confusion,
    }
    return json.loads(json.dumps(record | settings.geometry.options_that_matter()))


def check_same_settings(ours: SettingsRecord, theirs: SettingsRecord, source: str) -> None:
    for key, value in ours.items():
        if theirs.get(key) != value:
            here, there = (repr(setting)[:200] for setting in (value, theirs.get(key)))
            raise ValueError(f"The settings differ: `{key}` is {here} in this metric, but {there} in {source}.")


def save(path: StrPath, settings: SettingsRecord, tally: Tally) -> None:
    """Replaces the file only once the new one is whole."""
    archive = io.BytesIO()
    header = {"format": FORMAT, "version": VERSION, "settings": settings}
    np.savez(archive, header=json.dumps(header), **_entries(tally.trimmed()))
    write_whole(path, archive.getvalue())


def load(path: StrPath, settings: SettingsRecord, like: Tally) -> Tally:
    """Reads a tally that was saved with these `settings`, and so has the form of `like`."""
    path = os.fspath(path)
    with as_os_errors(path), tf.io.gfile.GFile(path, "rb") if is_remote(path) else open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(str(arrays["header"]))
            kind, version, saved_settings = header["format"], header["version"], dict(header.get("settings", {}))
            if (kind, version) == (FORMAT, 1):
                arrays, version = _from_version_1(arrays), 2
            if (kind, version) == (FORMAT, 2):  # which knew only COCO's rules
                arrays["by_frequency"] = np.zeros((1, len(FREQUENCIES)), np.int64)
                saved_settings["rules"], version = "coco", 3
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or was not written by `save_state`: {error}") from None
    if (kind, version) != (FORMAT, VERSION):
        raise ValueError(
            f"{path} has format {kind!r} version {version}. This release reads {FORMAT!r} up to version {VERSION}."
        )
    check_same_settings(settings, saved_settings, path)

    for name, model in _entries(like.trimmed()).items():
        shape = model.shape if name not in LENGTH_OF else (int(arrays["lengths"][LENGTH_OF[name]]), *model.shape[1:])
        if name not in arrays or (arrays[name].shape, arrays[name].dtype) != (shape, model.dtype):
            raise ValueError(f"{path} is damaged: `{name}` should be {model.dtype} of shape {shape}.")
        if name not in LENGTH_OF and np.any(arrays[name] < 0):
            raise ValueError(f"{path} is damaged: `{name}` holds a negative count.")
    return tf.nest.pack_sequence_as(like, [tf.constant(arrays[name]) for name in _entries(like)])


def _from_version_1(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """It has `found` as `[K, caps, L]`, and nothing from which to tell a repeated image or to make notes."""
    classes, caps, lanes = arrays["found"].shape
    return arrays | {
        "found": arrays["found"].reshape(classes * caps, lanes),
        "images": np.pad(arrays["images"], [(0, 0), (0, 1)], constant_values=NO_FINGERPRINT),
        "beyond_cap": np.zeros((), np.int64),
        "extremes": np.zeros(len(Extremes._fields)),
    }


def _read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        # Without compression, the arrays cannot take more memory than the file takes room.
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")
        if (entry := archive.testzip()) is not None:
            raise ValueError(f"{entry} fails its checksum")
        return {name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()}


def _entries(tally: Tally) -> dict[str, Any]:
    return {str(path[-1]): np.asarray(value) for path, value in with_paths(tally)}
