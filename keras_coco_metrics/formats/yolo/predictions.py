"""Reads a folder of YOLO predictions, with a text file for each image."""

import contextlib
import os

import numpy as np

from keras_coco_metrics.formats import folders
from keras_coco_metrics.formats.columns import GroundTruth
from keras_coco_metrics.formats.folders import Lines
from keras_coco_metrics.formats.image_joining import find_images
from keras_coco_metrics.formats.naming import ImageFinder
from keras_coco_metrics.formats.table import Keys, Table
from keras_coco_metrics.formats.yolo.labels import is_other_text
from keras_coco_metrics.formats.yolo.rows import FAR_OUTSIDE, yolo_table


def read_predictions_folder(
    folder: str, files: list[str], truth: GroundTruth, finder: ImageFinder, fields: set[str]
) -> Table:
    """The ground truth gives the size of each image, and the number of keypoints."""
    stems = {file: file[: -len(".txt")] for file in files}
    files = [file for file in files if not is_other_text(os.path.basename(file)) or finder.candidates(stems[file])]
    lines, names = folders.read_lines([os.path.join(folder, file) for file in files]), [stems[file] for file in files]
    # The names are declared, so that a stem such as "12" is never taken for another image's id.
    images = Keys(names, list[str | None](names), dict(zip(names, names, strict=True)))

    # The boxes need their images' sizes, so a table without them is joined first.
    none = np.zeros(len(lines.file), np.int32)
    bare = Table(folder, None, images, Keys([]), lines.number, lines.file, none, none, none, lines.files, lines.file)
    rows = find_images(bare, truth, notes=None)[0]
    sizes = np.vstack([truth.images.sizes, [1, 1]])[np.maximum(rows, -1)]  # results on other images are refused later
    problem = "is in fractions of the image, but the ground truth gives no width and height for that."
    lines.refuse((sizes == 0).any(axis=1)[lines.file], problem)
    return yolo_table(lines, folder, images, sizes, _pose(lines, truth, fields), scored=True, fields=fields)


def starts_as_yolos(path: str) -> bool:
    """Whether a file's first line is numbers, all of them small but the class."""
    words = folders.first_words(path)
    with contextlib.suppress(ValueError):
        return bool(words) and all(abs(number) <= FAR_OUTSIDE for number in [*map(float, words)][1:])
    return False


def _pose(lines: Lines, truth: GroundTruth, fields: set[str]) -> tuple[int, int] | None:
    """A pose is told from a polygon by its count of numbers: class, box, keypoints and score."""
    points = truth.points if truth.objects.keypoints is None else truth.objects.keypoints.shape[1]
    # Lines without their score count too, to be refused for that.
    forms = [(numbers, others) for others in (6, 5) for numbers in (3, 2)]
    poses = [
        (points, numbers) for numbers, others in forms if points and (lines.length == others + points * numbers).all()
    ]
    return poses[0] if poses else (points, 3) if "keypoints" in fields else None
