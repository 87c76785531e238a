"""Images by their file names and categories by their names, as different tools spell them."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import Images
from keras_coco_metrics.formats.image_headers import EXTENSIONS

# In place of a position: nothing fits a name, several things do, or the one that does fits another name as well.
UNKNOWN, AMBIGUOUS, CONTESTED = -1, -2, -3

# Only these are cut off, since a stem can have dots too.
_EXTENSIONS = {*EXTENSIONS, ".dcm", ".dng", ".exr", ".heic", ".jp2", ".mpo", ".npy", ".pfm", ".xml"}
_GAPS = re.compile(r"[\s_-]+")


def composed(name: str) -> str:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def without_extension(name: str) -> str:
    stem, _, extension = name.rpartition(".")
    return stem if f".{extension.lower()}" in _EXTENSIONS else name


def images_named(file_names: list[str], plain_ids: list[str]) -> tuple[list[Any], list[int]]:
    """Ids for images that have only file names, in ascending order, and the position of each among the names.

    The ids are the stems as integers if these are distinct whole numbers, as COCO's are, and otherwise `plain_ids`.
    """
    given: list[Any] = plain_ids
    stems = [without_extension(name.rpartition("/")[2]) for name in file_names]
    if all(stem.isascii() and stem.isdigit() for stem in stems) and len(set(map(int, stems))) == len(stems):
        given = list(map(int, stems))
    order = sorted(range(len(given)), key=given.__getitem__)
    return [given[row] for row in order], order


class ImageName(NamedTuple):
    folders: tuple[str, ...]  # the nearest first
    stem: str
    extension: str

    @classmethod
    def of(cls, name: Any) -> "ImageName":
        last, *folders = composed(str(name)).replace("\\", "/").split("/")[::-1]
        stem = without_extension(last)
        return cls(tuple(folders), stem, last[len(stem) :].lower())

    def likeness(self, other: "ImageName") -> tuple[int, bool, bool]:
        """How many of the nearest folders agree, and whether the very stems do, and the extensions."""
        agree = [own == others for own, others in zip(self.folders, other.folders, strict=False)]
        return [*agree, False].index(False), self.stem == other.stem, self.extension == other.extension

    def excludes(self, other: "ImageName") -> bool:
        """Whether the two cannot be names of one file."""
        folders, stem, extension = self.likeness(other)
        other_kind = bool(self.extension and other.extension and not extension)
        return other_kind or not stem or folders < min(len(self.folders), len(other.folders))


class ImageFinder:
    """Finds images by name, whatever the folder, slashes or extension, and tells where that is ambiguous."""

    def __init__(self, images: Images) -> None:
        # An id that is text is a name too, and goes first: the name in a VOC file is often out of date.
        tiers = [images.file_names] if {*map(type, images.ids)} <= {int} else [images.ids, images.file_names]
        self._tiers = [_Index([ImageName.of(name) for name in names]) for names in tiers]

    def candidates(self, name: Any) -> list[int]:
        """The rows of the images that fit the name best."""
        return self._look_up(ImageName.of(name))[0]

    def rows(self, names: Sequence[Any], likely: Iterable[int] = ()) -> np.ndarray:
        """The row of each name's image. The `likely` rows, for the first names, decide among equally good ones."""
        rows, claims = [], defaultdict(list)
        for key, (name, guess) in enumerate(
            zip(map(ImageName.of, names), chain(likely, repeat(UNKNOWN)), strict=False)
        ):
            candidates, known = self._look_up(name)
            place = bisect_left(candidates, guess)
            is_guessed = candidates[place : place + 1] == [guess]
            rows.append(int(guess) if is_guessed else only(candidates))
            if rows[-1] >= 0:
                claims[rows[-1]].append(((*name.likeness(known[rows[-1]]), is_guessed), key, name))
        for rivals in (rivals for rivals in claims.values() if len(rivals) > 1):
            (highest, first, best), *others = sorted(rivals, reverse=True)
            for merit, key, _ in (claim for claim in others if claim[2].excludes(best)):
                rows[key] = UNKNOWN if merit < highest else CONTESTED
                rows[first] = rows[first] if merit < highest else CONTESTED
        return np.array(rows, np.int32)

    def _look_up(self, name: ImageName) -> tuple[list[int], list[ImageName]]:
        return next(((rows, tier.names) for tier in self._tiers if (rows := tier.best(name))), ([], []))


class _Index:
    """Names by their stems, as numbers where they are such, and then by more and more of their folders."""

    def __init__(self, names: list[ImageName]) -> None:
        self.names, self._rows = names, defaultdict[tuple[Any, ...], list[int]](list)
        for row, name in enumerate(names):
            self._rows[(ids.normalised(name.stem),)].append(row)
        for (stem,), rows in [group for group in self._rows.items() if len(group[1]) > 1]:
            for row in rows:
                for depth in range(1, len(names[row].folders) + 1):
                    self._rows[(stem, *names[row].folders[:depth])].append(row)
        self._best: dict[Any, list[int]] = {}

    def best(self, name: ImageName) -> list[int]:
        """Ascending."""
        key: tuple[Any, ...] = (ids.normalised(name.stem),)
        for folder in name.folders:
            if (*key, folder) not in self._rows:
                break
            key = (*key, folder)
        rows = self._rows.get(key, []) if name.stem else []
        if len(rows) > 1 and (key, name[1:]) not in self._best:
            merits = [name.likeness(self.names[row])[1:] for row in rows]
            highest = max(merits)
            self._best[key, name[1:]] = [row for row, merit in zip(rows, merits, strict=True) if merit == highest]
        return self._best.get((key, name[1:]), rows)


class CategoryFinder:
    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._labels = names, defaultdict(list)
        for label, name in enumerate(names):
            self._labels[_plain(name)].append(label)

    def candidates(self, name: str) -> list[int]:
        """The labels of the name, or else of those that differ from it only in case, spaces, hyphens or underscores."""
        alike = self._labels.get(_plain(name), [])
        return [label for label in alike if self._names[label] == name] or alike


def only(candidates: list[int]) -> int:
    return candidates[0] if len(candidates) == 1 else AMBIGUOUS if candidates else UNKNOWN


def _plain(name: str) -> str:
    return _GAPS.sub(" ", composed(name)).strip().casefold()
