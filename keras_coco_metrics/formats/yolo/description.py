"""A `data.yaml`: the classes, and the images of a split. Its `download` entry is never run."""

import os
from typing import Any, NamedTuple

import yaml

from keras_coco_metrics.core.settings import MAX_CLASSES
from keras_coco_metrics.formats import folders, ids, naming
from keras_coco_metrics.formats.image_headers import EXTENSIONS

MAX_YAML_BYTES = 2**22
_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_VALIDATION = ("val", "valid", "validation")
_NOTHING = ("", "~", "null", None)


class Description(NamedTuple):
    names: dict[int, str]  # by class number, ascending
    pose: tuple[int, int] | None  # `kpt_shape`: the points, and the numbers for each
    images: list[str]  # absolute paths
    is_listed: bool  # some are named in a text file, so their folders may hold others


def is_description(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith((".yaml", ".yml"))


def read_description(path: str, split: str) -> Description:
    entries = _load(path)
    names, pose = _names(entries, path), _pose(entries, path)
    key = next(
        (key for key in (split, *_VALIDATION * (split in _VALIDATION)) if entries.get(key) not in _NOTHING), None
    )
    if key is None:
        others = ids.listing(key for key in _SPLITS if entries.get(key) not in _NOTHING)
        raise ValueError(f"{path}: has no split {split!r}. It has {others}; choose one with `split` (--split).")

    images, is_listed = [], False
    for entry in entries[key] if isinstance(entries[key], list) else [entries[key]]:
        place, root = _locate(entry, entries, path, key)
        if os.path.isdir(place):
            images += [f"{place}/{name}" for name in folders.files_in(place, EXTENSIONS)]
        elif place.lower().endswith(EXTENSIONS):
            images, is_listed = [*images, place], True
        else:
            images, is_listed = images + _listed_images(place, root), True
    if not images:
        raise ValueError(f"{path}: `{key}` has no image: no file name ends in {', '.join(EXTENSIONS)}.")
    return Description(names, pose, list(dict.fromkeys(images)), is_listed)


def _load(path: str) -> dict[str, Any]:
    """With every value as text, so that a class called `no`, `on` or `007` keeps its name."""
    if os.path.getsize(path) > MAX_YAML_BYTES:
        raise ValueError(f"{path}: holds more than the limit of {MAX_YAML_BYTES:,} bytes.")
    try:
        entries = yaml.load(folders.read_text(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = "" if error.problem_mark is None else f" at line {error.problem_mark.line + 1}"
        raise ValueError(f"{path}: is not valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise ValueError(f"{path}: is nested too deeply; the limit is Python's recursion limit.") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{path}: must have entries such as `val:` and `names:`, as a YOLO dataset's data.yaml has.")
    return entries


def _names(entries: dict[str, Any], path: str) -> dict[int, str]:
    given, count = entries.get("names"), entries.get("nc")
    if count not in _NOTHING and not (_is_count(count) and int(count) <= MAX_CLASSES):
        raise ValueError(f"{path}: `nc` must be the number of classes, at most {MAX_CLASSES:,}.")
    if given in _NOTHING and count not in _NOTHING:
        given = [str(number) for number in range(int(count))]
    if isinstance(given, list):
        given = {str(number): name for number, name in enumerate(given)}
    if not (given and isinstance(given, dict) and all(_is_count(key) and isinstance(given[key], str) for key in given)):
        raise ValueError(f"{path}: `names` must be a list of the classes' names, or have lines such as `0: person`.")
    if count not in _NOTHING and int(count) != len(given):
        raise ValueError(f"{path}: `nc` is {count}, but `names` has {len(given)} classes.")
    return dict(sorted((int(number), naming.composed(name)) for number, name in given.items()))


def _pose(entries: dict[str, Any], path: str) -> tuple[int, int] | None:
    shape = entries.get("kpt_shape")
    if shape in _NOTHING:
        return None
    if not (isinstance(shape, list) and len(shape) == 2 and _is_count(shape[0]) and shape[1] in ("2", "3")):
        raise ValueError(f"{path}: `kpt_shape` must be the number of keypoints and then 2 or 3, such as [17, 3].")
    return int(shape[0]), int(shape[1])


def _is_count(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 10


def _locate(entry: Any, entries: dict[str, Any], path: str, key: str) -> tuple[str, str]:
    """The folder or list that an entry means, and the dataset's folder.

    `path:` is often that of another machine, and Roboflow's "../valid/images" lies beside the file, not above it.
    """
    stated = entries.get("path")
    if not isinstance(entry, str) or not (stated in _NOTHING or isinstance(stated, str)):
        raise ValueError(f"{path}: `path` must be a folder, and `{key}` a folder, a text file, or a list of those.")
    home = os.path.dirname(os.path.abspath(path))
    roots = [home] if stated in _NOTHING else [_joined(home, stated), _joined(os.getcwd(), stated), home]
    if stated not in _NOTHING and not os.path.isabs(stated):
        roots.insert(1, roots.pop())  # a dataset beside the file goes before one in the working folder
    entry = entry.replace("\\", "/")
    spellings = [entry, entry.removeprefix("../")]
    spellings = spellings[::-1] if "roboflow" in entries else spellings
    tried = {_joined(root, spelling): root for root in roots for spelling in spellings}
    if (place := next(filter(os.path.exists, tried), None)) is None:
        raise ValueError(f"{path}: `{key}` is {entry!r}, which is not at {' nor at '.join(tried)}.")
    return place, tried[place]


def _listed_images(listing: str, root: str) -> list[str]:
    images = []
    for number, line in folders.read_list(listing).items():
        spellings = line, line.removeprefix("data/")  # CVAT writes that before each, but makes no such folder
        places = (_joined(start, each) for each in spellings for start in (os.path.dirname(listing), root, os.getcwd()))
        if (place := next(filter(os.path.isfile, places), None)) is None:
            raise ValueError(f"{listing}: line {number} names {line!r:.200}, and there is no such file.")
        images.append(place)
    return images


def _joined(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))).replace(os.sep, "/")
