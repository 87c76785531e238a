"""Reads the ground truth of a YOLO dataset."""

import functools
import os

import numpy as np

from keras_coco_metrics.formats import folders, ids, naming
from keras_coco_metrics.formats.columns import GroundTruth, Images
from keras_coco_metrics.formats.image_headers import displayed_size
from keras_coco_metrics.formats.objects import as_objects
from keras_coco_metrics.formats.table import Keys
from keras_coco_metrics.formats.yolo.description import Description, read_description
from keras_coco_metrics.formats.yolo.rows import yolo_table

# What labelling tools leave among the label files.
_OTHER_TEXTS = ("classes", "labels", "predefined_classes", "readme", "notes")


def read_yolo(path: str, split: str, fields: set[str], notes: list[str] | None, for_scoring: bool) -> GroundTruth:
    """The images of a split of the `data.yaml` at `path`. One without a label file has no objects."""
    description = read_description(path, split)
    if "keypoints" in fields and description.pose is None:
        raise ValueError(f"{path}: has no `kpt_shape`, so its labels have no keypoints.")
    folder = os.path.commonpath({image.rpartition("/")[0] or "/" for image in description.images})
    file_names = [image[len(folder) :].lstrip("/") for image in description.images]
    stems = [naming.without_extension(name) for name in file_names]
    image_ids, order = naming.images_named(file_names, stems if len(set(stems)) == len(stems) else file_names)
    paths = [description.images[row] for row in order]

    label_files = _label_files(paths, description, notes)
    labelled = np.array([row for row, file in enumerate(label_files) if file is not None], np.int32)
    if for_scoring and not len(labelled):
        raise ValueError(
            f"{path}: no image of the split {split!r} has a label file, so there is nothing to score against. "
            f"That of {paths[0]} would be {'/'.join(_label_place(paths[0]))}.txt."
        )
    sizes = np.array([displayed_size(image) for image in paths], np.int64)
    lines = folders.read_lines([file for file in label_files if file is not None])
    keys = Keys([image_ids[row] for row in labelled])
    table = yolo_table(lines, path, keys, sizes[labelled], description.pose, scored=False, fields=fields)

    category_ids = list(description.names)
    image, label = labelled[table.image], ids.positions(table.categories.ids, category_ids)[table.category]
    if (label < 0).any():
        unknown = table.categories.ids[table.category[label.argmin()]]
        table.refuse(label < 0, f"has the class {unknown}, but {path} names only {ids.listing(category_ids)}.")
    objects = as_objects(table, image, label, sizes[image], fields, notes)
    images = Images(image_ids, sizes, [file_names[row] for row in order], [""] * len(order))
    points = 0 if description.pose is None else description.pose[0]
    return GroundTruth(
        images,
        category_ids,
        list(description.names.values()),
        objects,
        points=points,
        image_dir=folder,
        follows_exif=True,
    )


def is_other_text(stem: str) -> bool:
    return stem.lower().partition(".")[0] in _OTHER_TEXTS


def _label_files(images: list[str], description: Description, notes: list[str] | None) -> list[str | None]:
    texts = functools.cache(_texts_in)
    places = [_label_place(image) for image in images]
    found = [texts(folder).get(stem) for folder, stem in places]
    label_folders = dict.fromkeys(folder for folder, _ in places)
    if notes is not None and any(found) and (absent := [each for each in label_folders if not os.path.isdir(each)]):
        notes.append(f"{absent[0]}: there is no such folder, so the images whose labels it would hold are background.")
    if notes is not None and not description.is_listed:
        used, listed = set(found), map(texts, label_folders)
        strays = [
            file for each in listed for stem, file in each.items() if file not in used and not is_other_text(stem)
        ]
        if strays:
            others = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
            notes.append(f"{min(strays)}{others}: left out, because no image has that name.")
    return found


def _label_place(image: str) -> tuple[str, str]:
    """The folder and the stem of an image's label file: the last "images" in its path becomes "labels"."""
    folder, _, name = image.rpartition("/")
    before, found, after = f"{folder}/".rpartition("/images/")
    return f"{before}/labels/{after}"[:-1] if found else folder, naming.composed(name.rpartition(".")[0] or name)


def _texts_in(folder: str) -> dict[str, str]:
    """The paths by their stems."""
    listed = os.listdir(folder) if os.path.isdir(folder) else []
    texts = (name for name in listed if name.lower().endswith(".txt") and not name.startswith("."))
    return {naming.composed(name[: -len(".txt")]): f"{folder}/{name}" for name in texts}
