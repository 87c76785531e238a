"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path

from keras_coco_metrics.formats.files import as_os_errors, is_remote

StrPath = str | os.PathLike[str]


def write_whole(path: StrPath, content: str | bytes) -> None:
    """Writes bytes, or text as UTF-8, making folders as needed. After a failure, a file at `path` is as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if is_remote(os.fspath(path)):
        _replace_remote(os.fspath(path), data)
        return
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # a pipe or device must be written to, never replaced
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        # Name the path that was asked for, not the draft beside it.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def check_writable_folder(path: StrPath) -> None:
    """Makes a local or remote folder if need be, and raises `OSError` unless a file can be written in it."""
    import tensorflow as tf

    trial = tf.io.gfile.join(os.fspath(path), f".trial-{secrets.token_hex(8)}.tmp")
    with as_os_errors(os.fspath(path)):
        tf.io.gfile.makedirs(os.fspath(path))
        with tf.io.gfile.GFile(trial, "wb") as file:
            file.write(b"")
        tf.io.gfile.remove(trial)


def _replace_remote(path: str, data: bytes) -> None:
    import tensorflow as tf  # here, so that a report can be loaded and saved without it

    draft = f"{path}.{secrets.token_hex(8)}.tmp"
    with as_os_errors(path):
        with tf.io.gfile.GFile(draft, "wb") as file:
            file.write(data)
        tf.io.gfile.rename(draft, path, overwrite=True)


def _replace(target: Path, data: bytes) -> None:
    if not target.parent.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".draft-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
