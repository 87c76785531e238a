"""N x 7 arrays and pycocotools' `COCO` objects are read as pycocotools reads them."""

import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO

from tests.formats.scenes import (
    annotation,
    assert_same_columns,
    document,
    encode,
    load_reference,
    read,
    rectangle,
    result,
    without,
)

TRUTH = document(annotation(segmentation=rectangle(0, 0, 10, 10)), images=(1, 7), categories=(1, 3))
ROWS = [[7, 1.5, 2, 30.1, 40.7, 0.25, 3], [1, 0, 0, 32.000004, 31.999996, 0.5, 1], [7, 5, 5, 9, 9, 1, 1]]


def changed(column, value, dtype=np.float64):
    rows = np.array(ROWS, dtype)
    rows[1, column] = value
    return rows


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_an_array_is_read_as_load_res_reads_it(dtype):
    rows = np.array(ROWS).astype(dtype)
    truth, results = load_reference(TRUTH, rows)
    detections = read(TRUTH, rows)[1]
    assert_same_columns(detections, read(truth, results)[1])
    assert_same_columns(detections, read(TRUTH, tf.constant(rows))[1])
    assert detections.area.tolist() == [record["area"] for record in results.dataset["annotations"]]
    assert not np.shares_memory(detections.box, rows)


@pytest.mark.parametrize("nothing", [np.zeros((0, 7)), np.array([]), COCO()])
def test_no_detections(nothing):
    assert_same_columns(read(TRUTH, nothing)[1], read(TRUTH, [])[1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((3, 6)), r"shape \(N, 7\).*Received: shape \(3, 6\)"),
        (np.zeros(7), r"shape \(7,\)"),
        (np.zeros((2, 3, 7)), r"shape \(2, 3, 7\)"),
        (np.array(ROWS).astype(str), "floats or integers"),
        (changed(0, np.nan), r"results\[1\] has NaN or infinity as its image id"),
        (changed(5, np.inf), "as its score"),
        (changed(6, 0.5), r"results\[1\] has the category id 0.5, which is not a whole number"),
        (changed(0, 2**24 + 1, np.float32), "float32 holds ids exactly only below 16,777,216.*float64"),
        (changed(0, 2**53), "float64 holds ids exactly.*list of results"),
        (changed(0, 2**24 + 1), "Unknown image ids: 16777217"),
        (changed(6, 2), "Unknown category ids: 2"),
    ],
)
def test_bad_arrays(rows, message):
    with pytest.raises(ValueError, match=message):
        read(TRUTH, rows)


def test_options_apply_to_arrays():
    assert read(TRUTH, changed(0, 99, np.float32), ignore_unknown_images=True)[1].score.tolist() == [0.25, 1]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_boxes_are_not_scored_as_masks(dtype):
    with pytest.raises(ValueError, match="holds only plain boxes"):
        read(TRUTH, np.array(ROWS, dtype), "segm")
    with pytest.raises(ValueError, match="rectangle that `loadRes` makes"):
        read(*load_reference(TRUTH, np.array(ROWS, dtype)), "segm")


def test_swapped_arguments():
    truth, results = load_reference(TRUTH, [result()])
    for arguments in ((results, truth), (np.array(ROWS), truth)):
        with pytest.raises(ValueError, match="swapped"):
            read(*arguments)


def test_a_mask_keeps_its_size_though_load_res_gives_it_a_box():
    mask = without(result(segmentation=encode(np.eye(240, 320))), "bbox")
    truth, results = load_reference(TRUTH, [mask])
    assert read(truth, results, "segm")[1].area.tolist() == [240]


def test_an_object_made_by_hand_may_lack_areas():
    results = COCO()
    results.dataset = {"annotations": [result(), result(area=-7)]}
    assert read(TRUTH, results)[1].area.tolist() == [100, 7]
