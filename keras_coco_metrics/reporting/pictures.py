"""Small copies of a dataset's images, for embedding in a page."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

LONGEST_SIDE = 800
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")


class Picture(NamedTuple):
    uri: str
    size: tuple[int, int]  # height and width of the original


class PictureError(Exception):
    """Why an image cannot be shown, in words that give away no local path."""


def load_picture(folder: Path, file_name: str, annotated_size: tuple[int, int]) -> Picture:
    """The image of that name inside `folder`, turned as its annotation has it and encoded afresh as a JPEG."""
    try:
        with Image.open(_inside(folder, file_name), formats=FORMATS) as stored:
            image = _as_annotated(stored, annotated_size).convert("RGB")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise PictureError("The image folder has no such file.") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise PictureError("The file cannot be read as an image.") from error

    size = (image.height, image.width)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return Picture(f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", size)


def _inside(folder: Path, file_name: str) -> Path:
    path = (folder / file_name.replace("\\", "/")).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise PictureError("The file name leads outside the image folder.")
    return path


def _as_annotated(stored: Image.Image, annotated_size: tuple[int, int]) -> Image.Image:
    """Some labelling tools follow a photo's EXIF rotation and some do not. The annotated size tells which."""
    if not all(annotated_size) or (stored.height, stored.width) == annotated_size:
        return stored
    turned = ImageOps.exif_transpose(stored)
    if (turned.height, turned.width) != annotated_size:
        height, width = annotated_size
        raise PictureError(f"The file is {stored.width}x{stored.height}, but was annotated as {width}x{height}.")
    return turned
