"""Small copies of a dataset's images, for embedding in a page."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from keras_coco_metrics.data.images import Size, decode

LARGEST_SIZE = (900, 900)


class Picture(NamedTuple):
    uri: str
    size: Size  # of the original


class PictureError(Exception):
    """Why an image cannot be shown, in words that give away no local path."""


def load_picture(folder: Path, file_name: str, annotated_size: Size) -> Picture:
    """The image of that name inside `folder`, decoded as the pipeline does and encoded afresh as a JPEG."""
    try:
        decoded = decode(_inside(folder, file_name).read_bytes(), annotated_size, LARGEST_SIZE, None, repr(file_name))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise PictureError(f"Not shown: {getattr(error, 'strerror', None) or error}") from error
    encoded = io.BytesIO()
    Image.fromarray(decoded["image"]).save(encoded, "JPEG", quality=80)
    height, width = decoded["original_size"].tolist()
    return Picture(f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", (height, width))


def _inside(folder: Path, file_name: str) -> Path:
    path = (folder / file_name.replace("\\", "/")).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ValueError("its name leads outside the image folder")
    if not path.is_file():
        raise ValueError("the image folder has no such file")
    return path
