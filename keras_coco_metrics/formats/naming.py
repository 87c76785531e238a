"""Images by their file names and categories by their names, as different tools spell them."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_coco_metrics.formats import ids
from keras_coco_metrics.formats.columns import Images

UNKNOWN, AMBIGUOUS = -1, -2

_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_GAPS = re.compile(r"[\s_-]+")


def composed(name: str) -> str:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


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


class ImageFinder:
    """Finds images by name, whatever the folder, slashes or extension, and tells where that is ambiguous."""

    def __init__(self, images: Images) -> None:
        # An id that is text is a name too, and goes first: the name in a VOC file is often out of date.
        tiers = (
            [images.file_names] if all(isinstance(id_, int) for id_ in images.ids) else [images.ids, images.file_names]
        )
        self._tiers = [[_parts(str(name)) for name in names] for names in tiers]
        self._by_stem: list[dict[str | int, list[int]]] = [defaultdict(list) for _ in tiers]
        for paths, by_stem in zip(self._tiers, self._by_stem, strict=True):
            for row, path in enumerate(paths):
                by_stem[ids.normalised(without_extension(path[-1]))].append(row)

    def candidates(self, name: Any) -> list[int]:
        """The rows of the images that fit the name best."""
        path = _parts(str(name))
        for paths, by_stem in zip(self._tiers, self._by_stem, strict=True):
            rows = by_stem.get(ids.normalised(path[-1])) or by_stem.get(ids.normalised(without_extension(path[-1])))
            if rows and path[-1]:
                return rows if len(rows) == 1 else _best(rows, [_likeness(path, paths[row]) for row in rows])
        return []

    def rows(self, names: Sequence[Any]) -> np.ndarray:
        """The row of each name's image, or else `UNKNOWN` or `AMBIGUOUS`."""
        return np.array([only(self.candidates(name)) for name in names], np.int32)


def categories_named(name: str, known: Sequence[str]) -> list[int]:
    """The positions of the name, or else of those that differ from it only in case, spaces, hyphens or underscores."""
    exact = [label for label, other in enumerate(known) if other == name]
    return exact or [label for label, other in enumerate(known) if _plain(other) == _plain(name)]


def differ(this: str, that: str) -> bool:
    """Whether two names cannot be of one file: they have other folders, or other extensions."""
    these, those = _parts(this), _parts(that)
    extensions = {found[0].lower() for name in (this, that) if (found := _EXTENSION.search(name))}
    return len(extensions) > 1 or _likeness(these, those)[1] < min(len(these), len(those)) - 1


def only(candidates: list[int]) -> int:
    return candidates[0] if len(candidates) == 1 else AMBIGUOUS if candidates else UNKNOWN


def _parts(name: str) -> list[str]:
    return composed(name).replace("\\", "/").split("/")


def _likeness(these: list[str], those: list[str]) -> tuple[bool, int, bool]:
    """Whether two paths have the very same stem, how many folders above it agree, and whether all the name does."""
    agree = [this == that for this, that in zip(these[-2::-1], those[-2::-1], strict=False)]
    same_stem = without_extension(those[-1]) in (these[-1], without_extension(these[-1]))
    return same_stem, [*agree, False].index(False), these[-1] == those[-1]


def _best(rows: list[int], merits: list[Any]) -> list[int]:
    highest = max(merits)
    return [row for row, merit in zip(rows, merits, strict=True) if merit == highest]


@functools.lru_cache(maxsize=2**16)
def _plain(name: str) -> str:
    return _GAPS.sub(" ", composed(name)).strip().casefold()
