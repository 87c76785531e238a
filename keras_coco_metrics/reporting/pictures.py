"""Small copies of a dataset's images, for embedding in a page."""

import base64
import io
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from keras_coco_metrics.data.images import decode
from keras_coco_metrics.formats.cores import on_all_cores
from keras_coco_metrics.formats.writing import StrPath
from keras_coco_metrics.reporting.analyses import Analyses

LARGE, SMALL = 900, 560  # the longer side: of the first pictures, and of the rest
LARGE_PICTURES = 24
AT_ONCE = 8


def picture_folder(report: Analyses, image_dir: StrPath | None) -> Path | None:
    """By default the dataset's."""
    given = report.findings.image_dir if image_dir is None else image_dir
    if given is not None and not Path(given).is_dir():
        raise NotADirectoryError(f"`image_dir` must be the folder that holds the images. Received: {str(given)!r}")
    return None if given is None else Path(given)


def pictures_of(report: Analyses, images: Sequence[int], folder: Path | None, room: float) -> list[dict[str, Any]]:
    """For each position in `image_ids`, a `uri` and the original's `size`, or else a `problem`. `room` is in bytes."""
    if folder is None:
        return [{} for _ in images]
    if report.evidence.records.is_transformed:
        return [{"problem": "the dataset is transformed, so its shapes would not line up"} for _ in images]
    pictures: list[dict[str, Any]] = []
    while len(pictures) < len(images) and room > 0:
        side = LARGE if len(pictures) < LARGE_PICTURES else SMALL
        for picture in on_all_cores(partial(_load, report, folder, side), images[len(pictures) :][:AT_ONCE]):
            room -= len(picture.get("uri", ""))
            pictures += [picture] * (room > 0)
    if pictures and all("problem" in picture for picture in pictures):
        warnings.warn(
            f"The image folder (--images) {str(folder)!r} holds none of the page's pictures. For "
            f"{report.findings.file_names[images[0]]!r}, {pictures[0]['problem']}.",
            stacklevel=4,
        )
    return pictures + [{"problem": "the page has no room for more pictures"}] * (len(images) - len(pictures))


def _load(report: Analyses, folder: Path, side: int, image: int) -> dict[str, Any]:
    """Decoded as the pipeline does, and encoded afresh as a JPEG. A problem's words give away no local path."""
    name, (height, width) = report.findings.file_names[image], report.evidence.records.sizes[image].tolist()
    side = min(side, max(height, width) or side)
    try:
        content = _inside(folder, name).read_bytes()
        decoded = decode(content, (height, width), (side, side), report.findings.apply_exif, repr(name))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return {"problem": str(getattr(error, "strerror", None) or error)}
    encoded = io.BytesIO()
    Image.fromarray(decoded["image"]).save(encoded, "JPEG", quality=70, optimize=True)
    uri = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return {"uri": uri, "size": decoded["original_size"].tolist()}


def _inside(folder: Path, file_name: str) -> Path:
    path = (folder / file_name.replace("\\", "/")).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ValueError("its name leads outside the image folder")
    if not path.is_file():
        raise ValueError("the image folder has no such file")
    return path
