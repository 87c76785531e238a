"""The forms that inputs can take, and the errors for those that they cannot."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.core import boxes as box_ops
from keras_coco_metrics.metrics import scorer
from tests.core.scenes import keypoint_scene, mask_scene
from tests.metrics.helpers import SCENE, coco_metrics, expected, state_of
from tests.reference import CLASS_IDS, Scene, assert_figures, pycocotools_scores, random_scene

FORMATS = ["xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw", "rel_xyxy", "rel_yxyx", "rel_xywh", "rel_center_xywh"]
SIZE = (256, 512)  # powers of two keep relative coordinates exact


def in_format(side, box_format):
    boxes = keras.utils.bounding_boxes.convert_format(side[..., :4], "xywh", box_format, *SIZE)
    return np.dstack([boxes, side[..., 4:]])


def ragged(side, ragged_rank):
    rows = [image[image[:, 4] >= 0].tolist() for image in side]
    return tf.ragged.constant(rows, tf.float64, ragged_rank, inner_shape=side.shape[1 + ragged_rank :])


@pytest.mark.parametrize("box_format", FORMATS)
def test_box_formats(box_format):
    metric = kcm.COCOMetrics(CLASS_IDS, box_format, image_size=SIZE)
    assert_figures(metric(*(in_format(side, box_format) for side in SCENE.packed())), expected())


def test_relative_boxes_need_a_size_only_for_areas():
    sides = [in_format(side, "rel_xyxy") for side in SCENE.packed()]
    assert_figures(kcm.COCORecall(CLASS_IDS, "rel_xyxy")(*sides), expected()["AR100"])
    with pytest.raises(ValueError, match=r"needs the image size.*`image_size="):
        kcm.COCOMetrics(CLASS_IDS, "rel_xyxy").update_state(*sides)


def test_columns_for_size_scale_and_image_id():
    scene = SCENE[::-1]
    y_true, y_pred = (in_format(side, "rel_xywh") for side in scene.packed())
    columns = [[SIZE[0] / 2, SIZE[1] / 2, 0.5, image_id] for image_id in scene.image_ids]
    y_true = np.dstack([y_true, np.repeat(np.array(columns)[:, None], y_true.shape[1], axis=1)])
    assert_figures(kcm.COCOMetrics(CLASS_IDS, "rel_xywh")(y_true, y_pred), expected())


def test_five_columns_mean_no_crowds_and_the_boxes_own_areas():
    objects = [record | {"iscrowd": 0, "area": record["bbox"][2] * record["bbox"][3]} for record in SCENE.objects]
    y_true, y_pred = SCENE.packed()
    plain = Scene(SCENE.image_ids, SCENE.class_ids, objects, SCENE.detections)
    assert_figures(coco_metrics()(y_true[..., :5].tolist(), y_pred.tolist()), pycocotools_scores(plain).summary)


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("ranks", [(1, 0), (0, 2), (2, 1)])
def test_ragged_against_any_partner(ranks, in_graph):
    metric = coco_metrics()
    update = tf.function(metric.update_state) if in_graph else metric.update_state
    nothing = np.full([2, 1, 7], -1.0), np.full([2, 1, 6], -1.0)
    for sides in (SCENE.packed(), nothing):
        update(*(ragged(side, rank) if rank else side for side, rank in zip(sides, ranks, strict=True)))
    assert_figures(metric.result(), expected())


def test_ragged_dicts_whose_entries_must_agree():
    metric = coco_metrics()
    y_true, y_pred = SCENE.dicts()
    y_pred = {
        key: tf.ragged.constant(tf.ragged.boolean_mask(value, y_pred["labels"] >= 0).to_list(), value.dtype)
        for key, value in y_pred.items()
    }
    assert_figures(metric(y_true, y_pred), expected())
    with pytest.raises(ValueError, match=r"`y_pred\.labels` must have as many rows in each image as `y_pred\.boxes`"):
        metric.update_state(y_true, y_pred | {"labels": y_pred["labels"][::-1]})


def test_classes_as_a_synonym_and_num_detections():
    y_true, y_pred = SCENE.dicts()
    y_true["classes"], labels = y_true.pop("labels"), y_pred.pop("labels")
    y_pred |= {
        "classes": np.maximum(labels, 0),
        "num_detections": (labels >= 0).sum(axis=1),
        "confidence": np.where(labels < 0, 9, y_pred["confidence"]),
    }
    assert_figures(coco_metrics()(y_true, y_pred), expected())


def test_the_keys_of_other_libraries():
    y_true, y_pred = SCENE.dicts()
    y_true["iscrowd"] = y_true.pop("is_crowd")
    boxes, labels, scores, count = (
        y_pred["boxes"],
        y_pred["labels"].clip(0),
        y_pred["confidence"],
        (y_pred["labels"] >= 0).sum(1),
    )
    scores = np.where(y_pred["labels"] < 0, 9, scores)
    suppressed = tf.image.combined_non_max_suppression(tf.zeros([1, 1, 1, 4]), tf.zeros([1, 1, 1]), 1, 1)
    for found in (
        y_pred | {"scores": "a head, which the entry's own name goes before"},
        {"boxes": boxes, "labels": y_pred["labels"], "scores": scores},
        {
            "detection_boxes": boxes,
            "detection_classes": labels,
            "detection_scores": scores,
            "num_detections": count / 1,
        },
        suppressed._replace(nmsed_boxes=boxes, nmsed_classes=labels, nmsed_scores=scores, valid_detections=count),
    ):
        assert_figures(coco_metrics()(y_true, found), expected())


@pytest.mark.parametrize(
    ("iou_type", "make"), [("bbox", random_scene), ("segm", mask_scene), ("keypoints", keypoint_scene)]
)
@pytest.mark.parametrize("size", [1, 5])
def test_one_dict_an_image(iou_type, make, size):
    """As torchvision has them: ids and masks with an extra axis, and plain empty lists where there is nothing."""
    scene = make(0)
    metric, lists = kcm.COCOMetrics(scene.class_ids, "xywh", iou_type=iou_type), []
    for side in scene.dicts():
        lists.append([])
        for image, real in enumerate(side["labels"] >= 0):
            own = {key: value[image][real] if real.any() else [] for key, value in side.items() if key != "image_id"}
            own |= {"masks": own["masks"][:, None]} if "masks" in own and real.any() else {}
            lists[-1].append(own | ({"image_id": side["image_id"][image, None]} if "image_id" in side else {}))
    for start in range(0, len(scene), size):
        metric.update_state(*(side[start : start + size] for side in lists))
    assert_figures(metric.result(), pycocotools_scores(scene, iou_type).summary)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"boxes": [[0, 0, 9, 9]], "labels": [0]}, "`y_true.area` must be given for every image or for none. Image 1"),
        ({"boxes": [[0, 0, 9, 9]], "labels": [0, 0], "area": [1, 1]}, "a row for each label. Image 1 has 1 for 2"),
        ({"boxes": [[0, 0, 9]], "labels": [0], "area": [1]}, r"must have the shape \[N, 4\]"),
        ({"boxes": [0, 0, 9, 9], "labels": [0], "area": [1]}, "must have 2 axes"),
    ],
)
def test_dicts_of_images_that_do_not_fit(second, message):
    with pytest.raises(ValueError, match=message):
        coco_metrics().update_state(
            [{"boxes": [[0, 0, 9, 9]], "labels": [0], "area": [1]}, second], np.zeros([2, 1, 6])
        )


def test_other_classes_can_be_left_out():
    metric = kcm.COCOMeanAveragePrecision([3], "xywh", ignore_other_classes=True)
    only = Scene(SCENE.image_ids, [3], SCENE.objects, SCENE.detections)
    assert_figures(metric(*SCENE.packed()), pycocotools_scores(only).summary["AP"])


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_narrow_floats_are_widened_first(dtype):
    y_true, y_pred = tf.constant([[[0, 0, 300, 300, 0]]], dtype), tf.constant([[[0, 0, 300, 300, 0, 0.5]]], dtype)
    result = coco_metrics()(y_true, y_pred)
    assert_figures([result["AP"], result["APl"]], [1, 1])


@pytest.mark.parametrize(("dtype", "class_id"), [(tf.bfloat16, 257), (tf.float16, 2049), (tf.float32, 2**24 + 1)])
def test_a_dtype_that_cannot_hold_the_class_ids(dtype, class_id):
    with pytest.raises(ValueError, match=rf"`y_pred` is {dtype.name}.* reaches {class_id}\. Build it in float"):
        kcm.COCORecall([0, class_id], "xywh").update_state(np.zeros([1, 1, 5]), tf.zeros([1, 1, 6], dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [None, 1.0, 0.9])
@pytest.mark.parametrize("box_format", FORMATS[5:])
def test_relative_boxes_on_the_bounds_of_the_area_ranges(box_format, scale, dtype):
    """Each is 32 or 96 pixels square, and so in both of the ranges that meet there."""
    rng = np.random.default_rng(0)
    boxes = np.c_[rng.integers(0, 30_000, (60, 2)) / 100, np.repeat([[32, 32], [96, 96]], 30, axis=0)][:, None]
    relative = box_ops.from_xywh(tf.constant(boxes * np.float32(scale or 1)), box_format, [480, 640]).numpy()
    y_true = {"boxes": relative.astype(dtype), "labels": np.zeros([60, 1]), "scale": scale and np.full(60, scale, "f")}
    for bounds, objects in {(0, 1024): 30, (1024, 9216): 60, (9216, 1e10): 30}.items():
        metric = kcm.COCOMetrics([0], box_format, image_size=(480, 640), area_ranges={"all": bounds})
        metric.update_state(y_true, y_true | {"confidence": np.ones([60, 1])})
        assert metric.report().per_class[0]["objects"] == objects


def test_a_box_in_original_pixels_is_taken_as_it_is():
    side = np.nextafter(np.float32(32), np.float32(33))
    y_true = {"boxes": np.float32([[[100, 100, side, side]]]), "labels": [[0]], "scale": [1.0]}
    assert kcm.COCOMetrics([0], "xywh")(y_true, np.zeros([1, 0, 6]))["APs"] == -1


@pytest.mark.parametrize("ignore_other_classes", [False, True])
@pytest.mark.parametrize(
    ("row", "precision"), [([np.nan] * 6, 1), ([np.inf] * 6, 1 / 2), ([0, 0, 9, 9, np.nan, 0.95], 1 / 2)]
)
def test_a_detection_without_a_class_is_a_false_positive(row, precision, ignore_other_classes):
    metric = kcm.COCOMetrics([2, 5], "xywh", ignore_other_classes=ignore_other_classes)
    with pytest.warns(RuntimeWarning, match="1 of the detections had NaN"):
        assert_figures(metric([[[0.0, 0, 9, 9, 2]]], [[row, [0, 0, 9, 9, 2, 0.9]]])["AP"], precision)
    assert metric.report().counts(-np.inf).false_positives == 1


def test_only_a_row_that_is_zero_throughout_is_padding():
    good, metric = [5.0, 5, 9, 9, 0], kcm.COCOMetrics([0], "xywh")
    for column in (0, 1, 2, 3, 5):
        metric.update_state([[good]], [[[*good, -1], np.eye(6)[column], np.zeros(6)]])
    metric.update_state([[[0, 0, 0, 0, 0, 0, 25], [0, 0, 0, 0, 0, 0, -1], np.zeros(7)]], np.zeros([1, 1, 6]))
    counts = metric.report().counts(-np.inf)
    assert (counts.true_positives, counts.false_positives, counts.misses) == (5, 5, 1)


@pytest.mark.parametrize(("iou_type", "make"), [("segm", mask_scene), ("keypoints", keypoint_scene)])
def test_masks_and_keypoints_padded_with_zeros(iou_type, make):
    scene = make(0)
    sides = [side | {"labels": side["labels"].clip(0)} for side in scene.dicts()]
    metric = kcm.COCOMetrics(sorted({0, *scene.class_ids}), "xywh", iou_type=iou_type)
    assert_figures(metric(*sides), pycocotools_scores(scene, iou_type).summary)


@pytest.mark.parametrize(
    ("side", "key", "typed"),
    [
        *((0, "is_crowd", typed) for typed in ("crowd", "crowds", "isCrowd", "is_crowded", "is-crowd", "gt_is_crowd")),
        *((0, "area", typed) for typed in ("areas", "Area", "aera")),
        *((0, "image_id", typed) for typed in ("image_ids", "img_id", "imageId")),
        *((0, "boxes", typed) for typed in ("bbox", "bboxes", "box")),
        (0, "scale", "scales"),
        (0, "image_size", "image_shape"),
        (1, "labels", "label"),
        (1, "confidence", "confidences"),
        (1, "num_detections", "num_detection"),
    ],
)
def test_a_near_miss_of_a_key_names_the_key(side, key, typed):
    sides = SCENE.dicts()
    sides[side][typed] = sides[side].pop(key, np.ones(len(SCENE)))
    with pytest.raises(ValueError, match=f"has the key '{typed}', which would be ignored. Rename it to '{key}'"):
        coco_metrics().update_state(*sides)


def test_other_keys_are_ignored():
    others = ["id", "image", "images", "image_path", "file_name", "logits", "orig_size", "size", "masks", "areas", 3]
    y_true, y_pred = (side | dict.fromkeys(others, "anything") for side in SCENE.dicts())
    del y_true["image_id"]
    assert_figures(coco_metrics()(y_true, y_pred), expected())


TRUTH, FOUND = np.zeros([2, 3, 5]), np.zeros([2, 4, 6])
TRUTH_DICT = {"boxes": np.zeros([2, 3, 4]), "labels": np.zeros([2, 3])}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRUTH[0], FOUND), r"`y_true` must have the shape \[batch, N, 5\].*Received: \(3, 5\)"),
        ((TRUTH[..., :4], FOUND), r"`y_true` must have the shape.*Received: \(2, 3, 4\)"),
        ((FOUND, TRUTH), r"`y_pred` must have the shape \[batch, M, 6\].*Received: \(2, 3, 5\)"),
        ((TRUTH, FOUND[:1]), r"`y_pred` must.*batch = 2 as in `y_true`. Received: \(1, 4, 6\)"),
        ((TRUTH, FOUND, [1, 1, 1]), r"`sample_weight` must.*batch = 2"),
        ((TRUTH, FOUND, tf.ragged.constant([[1], []])), r"`sample_weight` must.*Received: a ragged"),
        ((TRUTH, None), "`y_pred` must be a dense or ragged tensor of numbers. Received: NoneType"),
        ((TRUTH, [[[1, 2], [3]]]), "`y_pred` must be a dense or ragged tensor"),
        ((TRUTH.astype(str), FOUND), "`y_true` must hold numbers. Received dtype string"),
        ((TRUTH_DICT, TRUTH_DICT), r"`y_pred` must have the keys.*confidence.*Received the keys \['boxes', 'labels'\]"),
        ((TRUTH_DICT | {"area": np.zeros([2, 9])}, FOUND), r"`y_true.area` must.*N = 3 as in `y_true.boxes`"),
        ((TRUTH_DICT | {"boxes": TRUTH}, FOUND), r"`y_true.boxes` must have the shape \[batch, N, 4\]"),
        ((tf.ragged.constant([[[1, 2, 3, 4, 0], [1]], []]), FOUND), "rows of `y_true` must have one length"),
        ((tf.ragged.constant([[1, 2], []]), FOUND), "`y_true` must have the shape"),
    ],
)
def test_wrong_forms(arguments, message):
    metric = coco_metrics()
    before = state_of(metric)
    with pytest.raises(ValueError, match=message):
        metric.update_state(*arguments)
    assert state_of(metric) == before


def test_sizes_unknown_while_tracing_are_checked_before_the_state_changes():
    metric = coco_metrics()
    spec = tf.TensorSpec([None, None, None], tf.float64)
    update = tf.function(lambda y_true, y_pred: metric.update_state(y_true, y_pred)).get_concrete_function(spec, spec)
    before = state_of(metric)
    for y_true, y_pred in [(TRUTH, FOUND[:1]), (TRUTH, TRUTH), (TRUTH[..., :4], FOUND), (TRUTH + 1, FOUND)]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"`y_(true|pred)` (must have|has labels)"):
            update(tf.constant(y_true), tf.constant(y_pred))
    assert state_of(metric) == before


def test_a_batch_scored_in_slices_is_still_all_or_nothing(monkeypatch):
    monkeypatch.setattr(scorer, "SLICE_DETECTIONS", 1)  # 16 images a slice
    scene, metric = random_scene(0, images=40), kcm.COCOMetrics(CLASS_IDS, "xywh")
    y_true, y_pred = scene.packed()
    spoiled = y_pred.copy()
    spoiled[-1, 0, 4] = 999
    with pytest.raises(ValueError, match="999"):
        metric.update_state(y_true, spoiled)
    assert metric.result()["AP"] == -1
    metric.update_state(y_true, y_pred)
    assert_figures(metric.result(), pycocotools_scores(scene).summary)
