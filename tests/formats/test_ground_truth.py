import json

import numpy as np
import pytest

from keras_coco_metrics.formats.readers import read_ground_truth
from tests.formats.scenes import B, annotation, document, rectangle, result, without


def test_every_public_sample_loads(shared_data):
    paths = sorted(shared_data.glob("*/gt.json"))
    assert paths
    for path in paths:
        data, truth = json.loads(path.read_bytes()), read_ground_truth(path, for_scoring=False)
        objects, records = truth.objects, data["annotations"]
        assert truth.images.ids == sorted(image["id"] for image in data["images"])
        assert [truth.images.ids[row] for row in objects.image] == [record["image_id"] for record in records]
        assert [truth.category_ids[row] for row in objects.label] == [record["category_id"] for record in records]
        assert objects.box.tolist() == [record["bbox"] for record in records]
        assert objects.area.tolist() == [record["area"] for record in records]
        assert objects.crowd.tolist() == [bool(record.get("iscrowd")) for record in records]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([10, 2, 0, 2**70], [0, 2, 10, 2**70]),
        ([10.0, 2.0], [2, 10]),
        (["2", "10"], ["10", "2"]),
        (["10", 2], [2, 10]),
        (["b", 2.0], ["2", "b"]),
        ([3, 3, 1], [1, 3]),
    ],
)
def test_image_ids_are_sorted(given, expected):
    ids = read_ground_truth(document(images=given)).images.ids
    assert ids == expected and type(ids[0]) is type(expected[0])


def test_optional_keys_may_be_absent_or_null():
    bare = {"image_id": 1, "category_id": 7, "bbox": [1, 1, 4, 5]}
    truth = read_ground_truth(
        {
            "images": [{"id": 1, "width": None, "file_name": None}],
            "categories": [{"id": 7}, {"id": 3, "name": "猫"}],
            "annotations": [bare, {**bare, "area": None, "iscrowd": None, "id": None}],
        }
    )
    assert (truth.category_ids, truth.category_names) == ([3, 7], ["猫", "7"])
    assert (truth.images.sizes.tolist(), truth.images.file_names, truth.images.urls) == ([[0, 0]], [""], [""])
    assert (truth.objects.area.tolist(), truth.objects.crowd.tolist()) == ([20, 20], [False, False])


def test_spellings_of_iscrowd():
    flags = [1, True, 1.0, "1", "true", 0, False, 0.0, "0", "False"]
    truth = read_ground_truth(document(*(annotation(iscrowd=flag) for flag in flags)))
    assert truth.objects.crowd.tolist() == [True] * 5 + [False] * 5


def test_a_missing_box_or_area_comes_from_the_shape():
    truth = read_ground_truth(
        document(
            annotation(None, area=None, segmentation=[[2, 3, 12, 3, 12, 8, 2, 8]]),
            annotation([], area=7, segmentation=rectangle(1, 2, 3, 4)),
            annotation(None, area=None, keypoints=[5, 6, 2, 0, 0, 0, 9, 16, 1]),
            annotation(B, segmentation=[1, 2, 3]),  # not looked at, since there is a box
        )
    )
    assert truth.objects.box.tolist() == [[2, 3, 10, 5], [1, 2, 3, 4], [5, 6, 4, 10], B]
    assert truth.objects.area.tolist() == [50, 7, 40, 100]
    assert truth.objects.masks is None and truth.objects.keypoints is None


def test_masks_and_keypoints_together():
    shaped = annotation(area=None, segmentation=rectangle(0, 0, 3, 4), keypoints=[1, 2, 2])
    objects = read_ground_truth(document(shaped), ("segm", "keypoints")).objects
    assert objects.masks.tolist() == [shaped["segmentation"]["counts"]]
    assert (objects.keypoints.tolist(), objects.area.tolist()) == ([[[1, 2, 2]]], [12])


def test_unlabelled_follows_the_stated_count_and_otherwise_the_flags():
    seen, unseen = [1, 2, 2], [0, 0, 0]
    annotations = [
        annotation(keypoints=seen, num_keypoints=0),
        annotation(keypoints=unseen, num_keypoints=1),
        annotation(keypoints=seen),
        annotation(keypoints=unseen),
        annotation(),
    ]
    truth = read_ground_truth(document(*annotations), "keypoints")
    assert truth.objects.unlabelled.tolist() == [True, False, False, True, True]


@pytest.mark.parametrize(
    ("annotations", "kept", "note"),
    [
        ([annotation(), annotation(id=0)], 2, "annotations[1]: the id is 0"),
        ([annotation(id=5), annotation(id=5)], 2, "annotations[0] and 1 more: the id is repeated"),
        ([annotation(ignore=1), annotation(ignore=0)], 2, "annotations[0]: `ignore` has no effect"),
        ([annotation(), annotation(area=None)], 2, "annotations[1]: no `area`"),
        ([annotation(image_id=9), annotation()], 1, "the image is not in `images`"),
        ([annotation(category_id=9), annotation()], 1, "the category is not in `categories`"),
    ],
)
def test_notes(annotations, kept, note):
    notes = []
    assert len(read_ground_truth(document(*annotations), notes=notes).objects.box) == kept
    assert len(notes) == 1 and note in notes[0]


def test_an_ordinary_file_has_no_notes():
    notes = []
    read_ground_truth(document(annotation(), annotation(id=None), annotation(id=None)), notes=notes)
    assert notes == []


@pytest.mark.parametrize(
    ("data", "iou_type", "message"),
    [
        ([result()], "bbox", "swapped"),
        (7, "bbox", "a path or a COCO dict"),
        (without(document(), "images"), "bbox", "missing required field `images`"),
        (document(), "mask", "`iou_type` must be one of"),
        (document(annotation(category_id=9), annotation([1, 2, 3])), "bbox", r"annotations\[1\].* 3 numbers"),
        (document(annotation([0, 0, np.inf, 1])), "bbox", r"annotations\[0\].*infinity in `bbox`"),
        (document(annotation(area=np.nan)), "bbox", "NaN or infinity in `area`"),
        (document(annotation(None)), "bbox", "has no `bbox`"),
        (document(without(annotation(), "image_id")), "bbox", r"annotations\[0\].*`image_id`"),
        (document(annotation(segmentation=[])), "segm", "has no `segmentation`"),
        (document(annotation()), "keypoints", "Is this the keypoints file"),
        (document(annotation(keypoints=[1, 2, 2, 4])), "keypoints", "4 numbers in `keypoints`"),
        (document(*[annotation(keypoints=[1] * n) for n in (3, 6, 6)]), "keypoints", r"\[0\].* 1 keypoints, but .* 2"),
    ],
)
def test_errors(data, iou_type, message):
    with pytest.raises(ValueError, match=message):
        read_ground_truth(data, iou_type)


def test_a_file_without_annotations_loads_but_cannot_be_scored():
    data = without(document(), "annotations")
    assert read_ground_truth(data, for_scoring=False).images.ids == [1]
    with pytest.raises(ValueError, match="no `annotations`"):
        read_ground_truth(data)
