import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from keras_coco_metrics import data
from tests.data.scenes import bright_box, draw, one_image, read


@pytest.mark.parametrize(
    ("mode", "colour", "file_format", "expected"),
    [
        ("RGB", (200, 30, 90), "PNG", (200, 30, 90)),
        ("RGBA", (200, 30, 90, 255), "PNG", (200, 30, 90)),
        ("P", (200, 30, 90), "GIF", (200, 30, 90)),
        ("L", 120, "JPEG", (120, 120, 120)),
        ("I;16", 120 * 257, "PNG", (120, 120, 120)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
    ],
)
def test_any_image_named_jpg_gets_three_channels(tmp_path, mode, colour, file_format, expected):
    (tmp_path / "sub").mkdir()
    Image.new(mode, (16, 16), colour).save(tmp_path / "sub" / "é.jpg", file_format)
    images, _ = read(data.from_coco(one_image("sub\\é.jpg", 16, 16), tmp_path, (8, 8)))
    np.testing.assert_allclose(images, np.broadcast_to(expected, (1, 8, 8, 3)), atol=2)


def save_turned(path, orientation):
    """40 high and 80 wide as stored, with a bright 20 by 10 patch at the top left."""
    draw(path, 40, 80, [[0, 0, 20, 10]])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(path).save(path, "JPEG", exif=exif, quality=95)


@pytest.mark.parametrize(("size", "box"), [((40, 80), [0, 0, 20, 10]), ((80, 40), [30, 0, 10, 20])])
def test_the_annotated_size_decides_whether_a_photo_is_turned(tmp_path, size, box):
    save_turned(tmp_path / "a.jpg", 6)  # a quarter turn clockwise
    assert bright_box(read(data.from_coco(one_image("a.jpg", *size), tmp_path, (80, 80)))[0][0]) == box


def test_a_half_turn_is_left_to_the_user(tmp_path):
    save_turned(tmp_path / "a.jpg", 3)
    arguments = one_image("a.jpg", 40, 80), tmp_path, (80, 80)
    with pytest.warns(UserWarning, match="image 5.*apply_exif"):
        assert bright_box(read(data.from_coco(*arguments, cache=tmp_path))[0][0]) == [0, 0, 20, 10]
    assert bright_box(read(data.from_coco(*arguments, cache=tmp_path, apply_exif=True))[0][0]) == [60, 30, 20, 10]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b"<html>"), "6 bytes are none of JPEG"),
        (lambda path: path.write_bytes(path.read_bytes()[:-60]), "truncated"),
        (lambda path: draw(path, 30, 80, []), "80x30 pixels but annotated as 80x40"),
    ],
)
def test_a_bad_image_is_an_error_that_names_it_and_is_not_cached(tmp_path, spoil, reason):
    save_turned(tmp_path / "a.jpg", 1)
    spoil(tmp_path / "a.jpg")
    dataset = data.from_coco(one_image("a.jpg", 40, 80), tmp_path, cache="memory")
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"Cannot load image 5 \(.*a\.jpg\): .*{reason}"):
        read(dataset)
    assert dataset.cache_size() == 0


def test_a_sliver_keeps_one_row_of_pixels(tmp_path):
    draw(tmp_path / "a.png", 2, 500, [])
    images, _ = read(data.from_coco(one_image("a.png", 2, 500), tmp_path, (10, 10)))
    assert bright_box(images[0, ..., 0] > 0) == [0, 0, 10, 1]
