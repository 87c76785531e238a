"""Which files are images, and how large each is. No pixel is read."""

from PIL import ExifTags, Image, UnidentifiedImageError

EXTENSIONS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".ppm", ".pgm")
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
QUARTER_TURNED = range(5, 9)  # the EXIF orientations that swap height and width


def displayed_size(path: str) -> tuple[int, int]:
    """The height and width once the image is turned as its EXIF tag says."""
    try:
        with Image.open(path, formats=FORMATS) as picture:
            # Pillow turns a TIFF by itself. A PNG's own `getexif` would decode it, in search of a tag after the pixels.
            exif = {} if picture.format == "TIFF" else Image.Image.getexif(picture)
            is_turned = exif.get(ExifTags.Base.Orientation) in QUARTER_TURNED
            return picture.size if is_turned else (picture.height, picture.width)
    except UnidentifiedImageError:
        raise ValueError(f"{path}: is none of {', '.join(FORMATS)}, so its size cannot be read.") from None
    except (Image.DecompressionBombError, OSError, SyntaxError) as error:
        raise ValueError(f"{path}: its size cannot be read. {getattr(error, 'strerror', None) or error}") from None
