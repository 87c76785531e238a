"""Datasets that are folders of small files: listing them, and reading their lines of numbers."""

import os
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

MAX_FILE_BYTES = 2**28
MAX_FILES = 2**23  # in a folder and its subfolders

Walk = Callable[..., Iterable[tuple[str, list[str], list[str]]]]  # as `os.walk`


class Lines(NamedTuple):
    """The lines of some files that are not blank, each a list of numbers."""

    files: list[str]
    file: np.ndarray  # [lines] position in `files`
    number: np.ndarray  # [lines] in its file, from 1
    length: np.ndarray  # [lines] how many numbers it has
    numbers: np.ndarray  # all of them, end to end
    names: list[str]  # what stands before the numbers, if lines begin with a name

    @property
    def start(self) -> np.ndarray:
        return np.cumsum(self.length) - self.length

    def refuse(self, faulty: np.ndarray, problem: str) -> None:
        """Raises an error about the first line that is flagged, if any is. `{}` stands for its count of numbers."""
        if faulty.any():
            row = faulty.argmax()
            problem = problem.replace("{}", str(self.length[row]), 1)
            raise ValueError(f"{self.files[self.file[row]]}: line {self.number[row]} {problem}")

    def any_number(self, flags: np.ndarray) -> np.ndarray:
        """For each line, whether any of its numbers is flagged."""
        return np.logical_or.reduceat(flags, self.start)


def is_folder(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)


def files_in(folder: str, extensions: Collection[str], walk: Walk | None = None) -> list[str]:
    """Relative to the folder, with forward slashes, and sorted. Skips hidden ones, and by default follows links."""
    found, files = [], 0
    for parent, _, names in (walk or _walk_locally)(folder, onerror=_raise):
        if (files := files + len(names)) > MAX_FILES:
            raise ValueError(f"{folder}: holds more than the limit of {MAX_FILES:,} files.")
        parts = PurePath(os.path.relpath(parent, folder)).parts
        if all(map(_is_shown, parts)):
            prefix = "".join(f"{part}/" for part in parts)
            found += [
                prefix + name for name in names if _is_shown(name) and name[name.rfind(".") :].lower() in extensions
            ]
    return sorted(found)


def read_small(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path}: holds more than the limit of {MAX_FILE_BYTES:,} bytes.")
        return file.read()


def read_text(path: str) -> str:
    try:
        return read_small(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def read_list(path: str) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    return {number: line.strip() for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()}


def read_lines(paths: list[str], after_a_name: int = 0) -> Lines:
    """With `after_a_name`, a line ends in that many numbers, and all before them is a name."""
    numbers, places, names = array("d"), array("i"), []
    for file, path in enumerate(paths):
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not (words := line.strip().rsplit(None, after_a_name or -1)):
                continue
            if after_a_name:
                names.append(words.pop(0))
            try:
                numbers.extend(map(float, words))
            except ValueError:
                raise ValueError(f"{path}: line {number} {no_numbers(words)}") from None
            places.extend((file, number, len(words)))
    lines = Lines(paths, *np.array(places).reshape(-1, 3).T, np.array(numbers), names)  # type: ignore[call-arg]
    if after_a_name:
        lines.refuse(lines.length < after_a_name, f"has {{}} numbers after the name, and needs {after_a_name}.")
    lines.refuse(lines.any_number(~np.isfinite(lines.numbers)), "has NaN or infinity.")
    return lines


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def first_words(path: str) -> list[str]:
    """Of the first line that is not blank."""
    return read_text(path).lstrip().partition("\n")[0].partition("\r")[0].split()


def no_numbers(words: Iterable[str]) -> str:
    """The problem with words of which one is no number."""
    word = next(word for word in words if not is_number(word))
    return f"has {word!r:.40} in place of a number. Numbers have spaces between them, and a point for decimals."


def _walk_locally(folder: str, onerror: Callable[[OSError], None]) -> Iterator[tuple[str, list[str], list[str]]]:
    """Follows links, but enters no folder twice."""
    seen = {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, onerror=onerror, followlinks=True):
        places = {os.path.realpath(os.path.join(parent, name)): name for name in sorted(folders) if _is_shown(name)}
        folders[:] = [name for place, name in places.items() if place not in seen]
        seen |= set(places)
        yield parent, folders, names


def _is_shown(name: str) -> bool:
    return not name.startswith(".")


def _raise(error: Exception) -> None:
    """A walk would otherwise pass over a folder that it cannot read."""
    raise error
