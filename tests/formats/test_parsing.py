"""Every way of saving or passing the same records gives the same columns, and broken files say why."""

import copy
import gzip
import json
import os
import re

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import shape_workloads, workloads
from keras_coco_metrics.formats import files
from keras_coco_metrics.formats.coco import columnar
from keras_coco_metrics.formats.coco.output import write_detections
from keras_coco_metrics.formats.readers import read_detections, read_ground_truth
from tests.formats.scenes import annotation, assert_same_columns, document, read, rectangle, result, save


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(columnar, "_PIECE_BYTES", 2**15)


@pytest.fixture(scope="module")
def scene():
    """Enough results for several pieces."""
    return workloads.to_coco(workloads.make(workloads.Shape(25, 5, 4, 10, 100)), 5)


def respell(data, number):
    if isinstance(data, dict):
        return {key: respell(value, number) for key, value in data.items()}
    if isinstance(data, list):
        return [respell(value, number) for value in data]
    return data if isinstance(data, str) else number(data)


def with_extra(data, extra):
    return {**data, **extra} if isinstance(data, dict) else [{**record, **extra} for record in data]


def slots(data):
    for key, value in list(data.items() if isinstance(data, dict) else enumerate(data)):
        yield data, key
        if isinstance(value, dict | list):
            yield from slots(value)


ODD_VALUES = [None, True, -1, 0, 0.5, 1e308, 10**30, 10**400, float("nan"), "", "x", [], [[]], [None], [1], {}]
WAYS_TO_SAVE = {
    "plain": lambda data: json.dumps(data).encode(),
    "compact": lambda data: json.dumps(data, separators=",:").encode(),
    "indented with CRLF": lambda data: json.dumps(data, indent=2).replace("\n", "\r\n").encode(),
    "sorted keys": lambda data: json.dumps(data, sort_keys=True).encode(),
    "byte order mark": lambda data: json.dumps(data).encode("utf-8-sig"),
    "UTF-16": lambda data: json.dumps(data).encode("utf-16"),
    "gzip": lambda data: gzip.compress(json.dumps(data).encode(), 1),
    "floats": lambda data: json.dumps(respell(data, float)).encode(),
    "NaN in another key": lambda data: json.dumps(with_extra(data, {"loss": float("nan")})).encode(),
    "lookalike records inside": lambda data: json.dumps(with_extra(data, {"parts": [result()] * 3})).encode(),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_ways_to_save_change_nothing(scene, tmp_path, way):
    paths = [tmp_path / "vérité 真.json", tmp_path / "résultats.json"]
    for path, data in zip(paths, scene, strict=True):
        path.write_bytes(WAYS_TO_SAVE[way](data))
    truth, detections = read(*paths)
    assert truth.images.ids == list(range(1, 26))
    np.testing.assert_array_equal(truth.objects.box, [record["bbox"] for record in scene[0]["annotations"]])
    np.testing.assert_array_equal(detections.box, [record["bbox"] for record in scene[1]])
    np.testing.assert_array_equal(detections.score, [record["score"] for record in scene[1]])
    np.testing.assert_array_equal(detections.image + 1, [record["image_id"] for record in scene[1]])
    np.testing.assert_array_equal(detections.label + 1, [record["category_id"] for record in scene[1]])


@pytest.mark.parametrize("number", [repr, np.float64, np.array])
def test_numbers_of_other_types_change_nothing(scene, number):
    truth, detections = read(*scene)
    other = {**scene[0], "annotations": respell(scene[0]["annotations"], number)}
    other_truth, other_detections = read(other, respell(scene[1][:1200], number) + scene[1][1200:])
    assert_same_columns(other_truth.objects, truth.objects)
    assert_same_columns(other_detections, detections)


def test_arrays_and_tensors_in_loaded_results():
    record = result(np.float32([1, 2, 3, 4.5]), tf.constant(0.5), image_id=np.int64(1), category_id=np.uint8(1))
    _, detections = read(document(annotation()), (record,))
    assert (detections.box.tolist(), detections.score.tolist()) == ([[1, 2, 3, 4.5]], [0.5])


@pytest.mark.parametrize("count", [1, 2, 2500])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n\n"])
def test_json_lines(scene, tmp_path, count, line_end):
    path = tmp_path / "results.jsonl"
    path.write_bytes("".join(json.dumps(record) + line_end for record in scene[1][:count]).encode())
    assert_same_columns(read(scene[0], path)[1], read(scene[0], scene[1][:count])[1])


def test_loaded_data_is_left_unchanged(scene):
    before = copy.deepcopy(scene)
    read(*scene)
    assert scene == before


def test_paths_that_only_tensorflow_reads(scene):
    truth, detections = read(*scene)
    write_detections("ram://results.json", truth, detections)
    assert_same_columns(read_detections("ram://results.json", truth), detections)
    with pytest.raises(OSError, match="ram://absent"):
        read_ground_truth("ram://absent.json")


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, json.dumps(document(annotation())).encode())
    os.close(writer)
    assert read_ground_truth(f"/dev/fd/{reader}").images.ids == [1]
    os.close(reader)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"image_id,score\n1,0.5", "not a COCO JSON file"),
        (b'[{"image_id": 1,\n "score": 0.5,}]', "not valid JSON at line 2"),
        (b'{"image_id": 1}\n{"image_id": 2}\n{"image_id" 3}\n', "not valid JSON at line 3"),
        ('[{"name": "é"}]'.encode("latin-1"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'[{"extra": ' + b"[" * 100_000, "nested too deeply"),
        (b"[" + b"1" * 5000 + b"]", "thousands of digits"),
        (gzip.compress(b"[]" * 100)[:-12], "gzip data is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files(tmp_path, contents, cause):
    path = tmp_path / "broken.json"
    path.write_bytes(contents)
    for arguments in [(path, []), (document(), path)]:
        with pytest.raises(ValueError, match=f"broken.json: .*{cause}"):
            read(*arguments)


def test_a_file_cut_anywhere_is_reported_as_cut_short(tmp_path):
    text = json.dumps([result([1.5, -2, 3e-9, 4], note=None, name="cat")] * 2)
    for length in range(1, len(text)):
        (tmp_path / "cut.json").write_text(text[:length])
        with pytest.raises(ValueError, match="cut short"):
            read(document(), tmp_path / "cut.json")


@pytest.mark.parametrize("row", [0, 1234, 2499])
@pytest.mark.parametrize("fields", [{"score": "high"}, {"score": float("nan")}, {"bbox": [1, 2, 3]}])
def test_errors_name_the_record_in_any_batch(scene, tmp_path, row, fields):
    results = list(scene[1])
    results[row] = {**results[row], **fields}
    with pytest.raises(ValueError, match=re.escape(f"bad.json: results[{row}]")):
        read(scene[0], save(tmp_path / "bad.json", results))


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("indent", [None, 1])
def test_columns_from_arrow_are_those_of_the_records(scene, tmp_path, iou_type, indent):
    make = {"segm": shape_workloads.make_masks, "keypoints": shape_workloads.make_keypoints}.get(iou_type)
    truth, results = make(0, images=8) if make else scene
    results = [
        {**record, "image_id": f"{record['image_id']:03}", "file_name": f"{record['image_id']}.jpg"}
        if indent
        else record
        for record in results
    ]
    text = json.dumps(results, indent=indent).encode()
    assert len(text) > 2 * columnar._PIECE_BYTES
    assert columnar.results_table(text, "name", "place", shaped=bool(make)) is not None
    (tmp_path / "results.json").write_bytes(text)
    assert_same_columns(read(truth, tmp_path / "results.json", iou_type)[1], read(truth, results, iou_type)[1])


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_an_odd_value_in_a_file_means_what_it_does_in_loaded_data(tmp_path, iou_type):
    shapes = {"segmentation": rectangle(0, 0, 9, 9), "keypoints": [1, 2, 2]}
    truth, results = document(annotation(**shapes)), json.loads(json.dumps([result(**shapes, file_name="a")] * 2))

    def outcome(source):
        try:
            return vars(read(truth, source, iou_type)[1])
        except ValueError as error:
            return str(error).partition(": ")[2]

    for holder, key in [(results, 1), *slots(results[1])]:
        original = holder[key]
        for holder[key] in ODD_VALUES:
            if holder[key] != 10**400:  # which is out of range as text, and as a number cannot be converted
                np.testing.assert_equal(outcome(save(tmp_path / "odd.json", results)), outcome(results), repr(results))
        holder[key] = original


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_ground_truth(tmp_path / "absent.json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    (tmp_path / "large.json").write_bytes(pack(b" " * 1001))
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        read_ground_truth(tmp_path / "large.json")


def test_the_limit_on_gzip_expansion(tmp_path):
    (tmp_path / "large.json.gz").write_bytes(gzip.compress(b" " * 2**20) * 30)
    with pytest.raises(ValueError, match="200 times the file's size"):
        read_ground_truth(tmp_path / "large.json.gz")


@pytest.mark.parametrize("extra", [{}, {"info": float("nan")}])
def test_results_as_a_whole_document(scene, tmp_path, extra):
    whole = {**scene[0], **extra, "annotations": scene[1]}
    for source in (whole, save(tmp_path / "whole.json", whole)):
        assert_same_columns(read(scene[0], source)[1], read(*scene)[1])


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_any_wrong_value_is_read_or_refused_with_a_message(iou_type):
    shapes = {"segmentation": [[0, 0, 9, 0, 9, 9]], "keypoints": [1, 2, 2], "num_keypoints": 1}
    runs = {**shapes, "segmentation": {"size": [240, 320], "counts": [5, 76795]}}
    scene = [document(annotation(**shapes), annotation(None, **runs)), [result(**shapes), result(None, **runs)]]
    scene = json.loads(json.dumps(scene))
    for holder, key in [*slots(scene[0]), *slots(scene[1])]:
        original = holder[key]
        for holder[key] in ODD_VALUES:
            try:
                truth, detections = read(*scene, iou_type, notes=[])
            except ValueError as error:
                assert str(error).startswith(("ground truth: ", "detections: "))
            else:
                assert np.isfinite(truth.objects.box).all() and np.isfinite(detections.box).all()
        holder[key] = original
