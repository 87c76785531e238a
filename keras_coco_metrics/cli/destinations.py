"""Checks the paths that the command is asked to write, before it starts on the work."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from keras_coco_metrics.formats.files import is_remote


def check_files(outputs: Mapping[str, str], inputs: Iterable[str]) -> None:
    """Refuses a file that cannot be written, or would replace an input or another output. Keys name the options."""
    taken = {_located(path.removeprefix("file://")): f"the input {path}" for path in inputs}
    for option, path in outputs.items():
        name, target = f"{option} {path}", _located(path)
        if is_remote(path):
            raise ValueError(f"{name}: must be a local file.")
        if target.is_dir() or path.endswith(("/", os.sep)):
            raise ValueError(f"{name}: must be a file, not a folder.")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise ValueError(f"{name}: cannot be written (Permission denied).")
        if os.path.exists(path) and not os.path.isfile(path):
            continue  # a pipe or device has nothing to lose
        for other, description in taken.items():
            if _would_change(target, other):
                raise ValueError(f"{name}: would overwrite {description}.")
        if target.exists() and _is_picture(target):
            raise ValueError(f"{name}: would overwrite an image.")
        _try_writing_in(target.parent, name)
        taken[target] = f"the file of {option}"


def check_folder(option: str, path: str) -> None:
    """Refuses a local folder that cannot be made or written in."""
    if not path:
        raise ValueError(f"{option}: must not be empty.")
    if not is_remote(path):
        _try_writing_in(_located(path), f"{option} {path}")


def _located(path: str) -> Path:
    return Path(os.path.realpath(path))


def _would_change(target: Path, other: Path) -> bool:
    """Whether `target` is `other` under any name, or one of its files if that is a folder, as a SavedModel is."""
    if target.exists() and other.exists():
        return target.samefile(other) or target.is_relative_to(other)
    return target == other


def _is_picture(path: Path) -> bool:
    """The images are inputs too, but which files they are is known only once the ground truth has been read."""
    from PIL import Image

    try:
        Image.open(path).close()
    except OSError:
        return False
    except Image.DecompressionBombError:
        return True
    return True


def _try_writing_in(folder: Path, name: str) -> None:
    """Missing folders are made later, so the nearest one that exists is tried."""
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        raise ValueError(f"{name}: cannot be written, as {nearest} is not a folder.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise ValueError(f"{name}: cannot be written ({error.strerror}).") from None
