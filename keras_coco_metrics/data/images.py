"""Decoding an image and fitting it into a size."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from keras_coco_metrics.data.cache import Arrays
from keras_coco_metrics.formats.image_headers import FORMATS, QUARTER_TURNED

Size = tuple[int, int]  # height, width

_TURNED = range(2, 9)  # the EXIF orientations other than upright


def decode(encoded: bytes, annotated_size: Size, image_size: Size, apply_exif: bool | None, name: str) -> Arrays:
    """The RGB pixels, as large as fits `image_size`, with the `original_size` that the annotations refer to."""
    try:
        picture: Image.Image = Image.open(io.BytesIO(encoded), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"its {len(encoded):,} bytes are none of {', '.join(FORMATS)}") from None
    if _exif_says_turn(picture, annotated_size, name) if apply_exif is None else apply_exif:
        picture = ImageOps.exif_transpose(picture)
    size = picture.height, picture.width
    if all(annotated_size) and size != annotated_size:
        raise ValueError(
            f"it is {size[1]}x{size[0]} pixels but annotated as {annotated_size[1]}x{annotated_size[0]}, "
            "so its boxes would not line up"
        )
    pixels = resize_picture(_to_rgb(picture), scaled_size(size, fitting_scale(size, image_size)))
    return {"image": pixels, "original_size": np.array(size)}


def _exif_says_turn(picture: Image.Image, annotated_size: Size, name: str) -> bool:
    """Some labelling tools turn a photo as its EXIF tag says and some do not. The annotated size tells which."""
    orientation = picture.getexif().get(ExifTags.Base.Orientation)
    if orientation not in _TURNED:
        return False
    if orientation in QUARTER_TURNED and all(annotated_size) and picture.height != picture.width:
        return annotated_size == (picture.width, picture.height)
    warnings.warn(
        f"The EXIF tag of {name} turns it, and its annotated size does not show whether it was labelled turned. "
        "It is used as stored. Set `apply_exif` to True or False to decide.",
        stacklevel=2,
    )
    return False


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):  # `convert` would clip these to 255
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def fitting_scale(size: Size, image_size: Size) -> float:
    """The largest factor at which `size` fits, rounded to the float32 value that `y_true` will carry."""
    return float(np.float32(min(image_size[0] / size[0], image_size[1] / size[1])))


def scaled_size(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_picture(picture: Image.Image, size: Size) -> np.ndarray:
    return np.asarray(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Each new pixel takes the value under its centre."""
    return np.asarray(Image.fromarray(mask.astype(np.uint8)).resize((size[1], size[0]), Image.Resampling.NEAREST)) > 0
