import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from benchmarks import shape_workloads
from keras_coco_metrics.formats.masks import bitmap, shared_pixels
from keras_coco_metrics.formats.readers import read_ground_truth
from tests.formats.scenes import HEIGHT, WIDTH, A, annotation, document, encode, load_reference, read, rectangle, result

SIZE = [HEIGHT, WIDTH]


def noise_scene(seed):
    """Tiny masks from empty to full, so that runs cross columns and IoUs land on thresholds."""
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 9, 2).tolist()

    def fields():
        mask = encode(rng.random(size) < rng.choice([0, 0.1, 0.5, 0.9, 1]))
        return {"segmentation": mask, "image_id": int(rng.integers(2)), "category_id": int(rng.integers(2))}

    annotations = [annotation(iscrowd=int(rng.random() < 0.2), **fields()) for _ in range(20)]
    truth = document(*annotations, images=[0, 1], categories=[0, 1], size=size)
    return truth, [result(**fields()) for _ in range(30)]


def assert_overlaps_like_pycocotools(truth, results, min_iou, across_classes=False):
    columns, detections = read(truth, results, "segm")
    objects, pairs = columns.objects, shared_pixels(columns, detections, min_iou, across_classes=across_classes)
    coco, _ = load_reference(truth, results)
    expected = coco_mask.iou(
        [record["segmentation"] for record in results],
        [coco.annToRLE(record) for record in truth["annotations"]],
        objects.crowd.tolist(),
    )
    expected *= detections.image[:, None] == objects.image
    if not across_classes:
        expected *= detections.label[:, None] == objects.label

    union = pairs.object_pixels + pairs.detection_pixels - pairs.shared
    iou = pairs.shared / np.where(objects.crowd[pairs.object_row], pairs.detection_pixels, union)
    assert iou.any()
    np.testing.assert_array_equal(iou, expected[pairs.detection_row, pairs.object_row])
    expected[pairs.detection_row, pairs.object_row] = 0
    assert ((expected < min_iou) | (expected == 0)).all()


@pytest.mark.parametrize("seed", range(20))
def test_overlaps_of_noise(seed):
    assert_overlaps_like_pycocotools(*noise_scene(seed), [0, 0.25, 0.5, 1][seed % 4], across_classes=seed % 3 == 0)


@pytest.mark.parametrize("min_iou", [0, 0.5])
def test_overlaps_of_generated_scenes(min_iou):
    assert_overlaps_like_pycocotools(*shape_workloads.make_masks(1, images=40), min_iou)


def test_overlaps_of_a_public_sample(shared_data):
    files = [json.loads((shared_data / "coco14-fakesegm" / name).read_bytes()) for name in ("gt.json", "dt.json")]
    assert_overlaps_like_pycocotools(*files, 0.5, across_classes=True)


def test_pairs_that_cannot_match_are_not_listed():
    masks = [rectangle(0, 0, 10, 5), rectangle(0, 0, 7, 7), rectangle(6, 0, 10, 10), rectangle(50, 50, 10, 10)]
    scene = read(document(annotation(segmentation=rectangle(*A))), [result(segmentation=m) for m in masks], "segm")
    assert np.transpose(shared_pixels(*scene, 0.5)).tolist() == [[0, 0, 50, 100, 50]]


@pytest.mark.parametrize(("objects", "results"), [(0, 0), (0, 1), (1, 0)])
def test_no_pairs(objects, results):
    mask = rectangle(*A)
    scene = read(document(*[annotation(segmentation=mask)] * objects), [result(segmentation=mask)] * results, "segm")
    assert all(column.shape == (0,) for column in shared_pixels(*scene, 0.5))


def test_masks_of_the_largest_size():
    side = 2**14
    masks = [{"size": [side, side], "counts": [start, side**2 - start]} for start in (1, 2**27)]
    truth = document(annotation(segmentation=masks[0]), size=(side, side))
    pairs = shared_pixels(*read(truth, [result(segmentation=masks[1])], "segm"), 0.5)
    assert np.transpose(pairs).tolist() == [[0, 0, 2**27, 2**28 - 1, 2**27]]


def test_bitmaps_match_pycocotools():
    truth, results = shape_workloads.make_masks(2, images=15)
    coco, _ = load_reference(truth, results)
    for mask, record in zip(read_ground_truth(truth, "segm").objects.masks, truth["annotations"], strict=True):
        np.testing.assert_array_equal(bitmap(mask, 480, 640), coco.annToMask(record))


def test_every_form_of_one_mask():
    compressed, corners = rectangle(0, 0, 2, 3), [0, 0, 2, 0, 2, 3, 0, 3]
    runs = [0, 3, HEIGHT - 3, 3, HEIGHT * (WIDTH - 1) - 3]
    forms = [
        compressed,
        {"size": np.array(SIZE), "counts": compressed["counts"].encode()},
        {"size": SIZE, "counts": runs},
        {"size": SIZE, "counts": np.array(runs)},
        {"size": SIZE, "counts": [0, 1, 0, 2, *runs[2:], 0]},
        [corners],
        np.array([corners]),
        [np.array(corners)],
        [[5, 5, 9, 9], corners, [], [1, 1]],
    ]
    _, detections = read(document(), [result(None, segmentation=form) for form in forms], "segm")
    assert detections.box.tolist() == [[0, 0, 2, 3]] * len(forms)
    assert detections.area.tolist() == [6] * len(forms)


def test_an_image_without_a_size_takes_that_of_its_masks():
    truth = document(annotation(segmentation=rectangle(*A)), size=(0, 0))
    assert read_ground_truth(truth, "segm").images.sizes.tolist() == [SIZE]
    with pytest.raises(ValueError, match=r"size \[2, 2\]"):
        read(truth, [result(segmentation=encode(np.ones((2, 2))))], "segm")


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        (encode(np.ones((WIDTH, HEIGHT))), r"size \[320, 240\], but .* \[240, 320\]"),
        ({"size": SIZE, "counts": ""}, "empty"),
        ({"size": SIZE, "counts": "55"}, "do not add up"),
        ({"size": SIZE, "counts": "5o"}, "middle of a number"),
        ({"size": SIZE, "counts": "5O"}, "negative"),
        ({"size": SIZE, "counts": "5 5"}, "character"),
        ({"size": SIZE, "counts": "5é"}, "character"),
        ({"size": SIZE, "counts": b"5\x00"}, "character"),
        ({"size": SIZE, "counts": "o" * 50 + "0"}, "longer than any mask"),
        ({"size": SIZE, "counts": [5, 5]}, "do not add up"),
        ({"size": SIZE, "counts": [-1, HEIGHT * WIDTH + 1]}, "negative"),
        ([[0, 0, 5, 0, 5, 5], 7], "expected `array`"),
        ([[0, 0, 5, 0, 5]], "odd count"),
        ([[0, 0, 5, 0, 5, np.nan]], "NaN"),
        ([[0, 0, 5, 0, 5, 1e12]], "beyond the limit"),
        ([[0, 0, 9e5, 0] * 1000], "outline"),
    ],
)
def test_malformed_masks_name_their_record(segmentation, cause):
    masks = [rectangle(*A), segmentation, [[0, 0, 5, 0, 5, 5]]]
    with pytest.raises(ValueError, match=rf"annotations\[1\].*{cause}"):
        read_ground_truth(document(*(annotation(segmentation=mask) for mask in masks)), "segm")
    with pytest.raises(ValueError, match=rf"results\[1\].*{cause}"):
        read(document(), [result(segmentation=mask) for mask in masks], "segm")


@pytest.mark.parametrize(("size", "cause"), [((0, 0), "no width and height"), ((10**5, 10**5), "limit")])
def test_polygons_need_a_usable_image_size(size, cause):
    with pytest.raises(ValueError, match=cause):
        read_ground_truth(document(annotation(segmentation=[[0, 0, 5, 0, 5, 5]]), size=size), "segm")


def test_damaged_counts_are_refused_or_still_a_whole_mask():
    rng = np.random.default_rng(0)
    original, refused = encode(rng.random((20, 30)) < 0.05)["counts"], 0
    for _ in range(300):
        at, cut = rng.integers(len(original)), rng.integers(3)
        mask = {"size": [20, 30], "counts": original[:at] + chr(rng.integers(40, 120)) + original[at + cut :]}
        try:
            _, detections = read(document(size=(20, 30)), [result(None, segmentation=mask)], "segm")
        except ValueError as error:
            assert "malformed RLE" in str(error)
            refused += 1
        else:
            np.testing.assert_array_equal(bitmap(detections.masks[0], 20, 30), coco_mask.decode(mask))
    assert refused > 200
