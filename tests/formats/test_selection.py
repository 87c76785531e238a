import pytest

from keras_coco_metrics.formats.selection import select
from tests.formats.scenes import annotation, document, read, result


@pytest.fixture
def scene():
    """Each record's area and score spell its image and category."""
    places = [(image_id, category_id) for category_id in (7, 3, 5) for image_id in (2, 1, 4)]
    annotations = [annotation(image_id=i, category_id=c, area=10 * i + c) for i, c in places]
    results = [result(image_id=i, category_id=c, score=10 * i + c) for i, c in places]
    return read(document(*annotations, images=[1, 2, 4], categories=[3, 5, 7]), results)


def test_a_subset_is_renumbered_in_sorted_order(scene):
    truth, detections = select(*scene, image_ids=["4", 2, 2], category_ids=["7", "5"])
    assert (truth.images.ids, truth.category_ids, truth.category_names) == ([2, 4], [5, 7], ["class 5", "class 7"])
    assert truth.objects.area.tolist() == detections.score.tolist() == [27, 47, 25, 45]
    assert truth.objects.image.tolist() == detections.image.tolist() == [0, 1, 0, 1]
    assert truth.objects.label.tolist() == detections.label.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(("category_ids", "order"), [(None, [13, 15, 17]), ([7, 3], [17, 13])])
def test_pooled_classes_go_in_category_order(scene, category_ids, order):
    truth, detections = select(*scene, image_ids=[1], category_ids=category_ids, class_agnostic=True)
    assert truth.objects.area.tolist() == detections.score.tolist() == order
    assert truth.category_names == ["all"] and not truth.objects.label.any() and not detections.label.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_ids": [1, 3]}, "`image_ids` has ids that the ground truth lacks: 3"),
        ({"category_ids": ["cat"]}, "`category_ids` has ids that the ground truth lacks: 'cat'"),
        ({"image_ids": "12"}, "must be a list"),
        ({"category_ids": []}, "is empty"),
    ],
)
def test_errors(scene, options, message):
    with pytest.raises(ValueError, match=message):
        select(*scene, **options)
