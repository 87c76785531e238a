import numpy as np
import pytest
from PIL import ExifTags, Image

from keras_coco_metrics import data
from tests.data.scenes import draw, read


def fill(folder, names):
    """Each image's shade is its place in `names`."""
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        draw(folder / name, 20, 40, [], shade)


def test_images_are_found_in_order_and_other_files_skipped(tmp_path):
    names = ["a.PNG", "b/c/d.jpeg", "b/e.Jpg", "f.png/g.webp"]
    fill(tmp_path, [*names, ".h.png", ".cache/i.png", "b/._e.Jpg", "notes.txt", "png"])
    dataset = data.from_images(tmp_path, (10, 10), 3, label_format="dict")
    images, y_true = read(dataset)
    assert dataset.image_ids == dataset.ground_truth.images.file_names == names
    assert (dataset.class_ids, dataset.category_ids, dataset.image_dir) == ([], [], str(tmp_path))
    assert images[:, 0, 0, 0].tolist() == y_true["image_id"].tolist() == [0, 1, 2, 3]
    assert (y_true["scale"] == 0.25).all()
    assert (y_true["labels"] == -1).all()
    assert read(dataset.select(["b/e.Jpg"]))[0][:, 0, 0, 0] == [2]


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["9.png", "z/000010.png", "100.png"], [9, 10, 100]),
        (["01.png", "1.png"], ["01.png", "1.png"]),
        (["-2.png", "1.png"], ["-2.png", "1.png"]),
        (["1.png", "².png"], ["1.png", "².png"]),
        (["1.png", f"{10**30}.png"], [1, 10**30]),
    ],
)
def test_ids_are_numbers_only_if_all_stems_are_distinct_numbers(tmp_path, names, ids):
    fill(tmp_path, names)
    dataset = data.from_images(tmp_path, (8, 8))
    assert dataset.image_ids == ids
    assert read(dataset)[0][:, 0, 0, 0].tolist() == list(range(len(ids)))


def test_photos_are_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20), "white").save(tmp_path / "a.jpg", exif=exif)
    for options, rows in [({}, 40), ({"apply_exif": False}, 20)]:
        assert np.count_nonzero(read(data.from_images(tmp_path, (40, 40), **options))[0][0, :, 0, 0]) == rows


def test_a_folder_without_images_is_refused(tmp_path):
    fill(tmp_path, [".a.png", "b.txt"])
    with pytest.raises(ValueError, match="hold no image"):
        data.from_images(tmp_path)
    for name in ("missing", "b.txt"):
        with pytest.raises(ValueError, match="not a folder"):
            data.from_images(tmp_path / name)


def test_a_test_dev_file_loads(scene, tmp_path):
    del scene["annotations"]
    dataset = data.from_coco(scene, tmp_path / "images", (32, 32))
    assert dataset.category_ids == [2, 7, 40]
    assert read(dataset)[1][..., 4].tolist() == [[-1]] * 7


def test_a_dataset_knows_its_ground_truth_and_local_folder(build, scene, tmp_path):
    chosen = scene["images"][0]["id"]
    dataset = build().select([chosen]).transform(data.flip_left_right)
    assert dataset.ground_truth.images.ids == [chosen]
    assert dataset.ground_truth.objects.box.tolist() == [
        found["bbox"] for found in scene["annotations"] if found["image_id"] == chosen
    ]
    assert dataset.image_dir == str(tmp_path / "images")
    assert data.from_coco(scene, "ram://images").image_dir is None
