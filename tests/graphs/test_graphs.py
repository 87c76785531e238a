import re

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_coco_metrics as kcm
from keras_coco_metrics.core.plan import Loop
from keras_coco_metrics.graphs.example import example_batch
from keras_coco_metrics.graphs.traces import GraphSize, trace_update, unrolled_loop, with_loop

UPDATE_BLOCKS = {"read_inputs", "rank", "match", "tally", "store"}
RESULT_BLOCKS = {"accumulate", "summarize"}


def read_graph(run):
    return EventAccumulator(str(run)).Reload().Graph()


def blocks(graph):
    return {node.name.split("/")[0] for node in graph.node}


def copies_of_the_loop_body(graph):
    scopes = (re.match(r"match/category_loop/.*?greedy(_\d+)?/", node.name) for node in graph.node)
    return len({scope[0] for scope in scopes if scope})


def test_graphs_read_back_as_named_blocks(tmp_path, capsys):
    logdir = tmp_path / "my logs"
    sizes = kcm.write_graphs(kcm.COCOMetrics(range(3), "xyxy"), logdir)

    update, result = read_graph(logdir / "update"), read_graph(logdir / "result")
    assert blocks(update) == UPDATE_BLOCKS | {"inputs", "tables", "state"}
    assert blocks(result) == RESULT_BLOCKS | {"tables", "state"}
    assert copies_of_the_loop_body(update) == 1
    printed = capsys.readouterr().out
    assert f"tensorboard --logdir '{logdir}'" in printed
    for run, graph in [("update", update), ("result", result)]:
        names = {node.name for node in graph.node}
        assert len(names) == len(graph.node) == sizes[run].nodes
        assert {source.removeprefix("^") for node in graph.node for source in node.input} <= names
        assert f"{run}: {len(names):,} nodes" in printed


def test_arguments_are_named_for_what_they_hold(tmp_path):
    kcm.write_graphs(kcm.COCOMetrics(range(3), "xyxy"), tmp_path)
    nodes = read_graph(tmp_path / "update").node
    types = {node.name: node.attr["dtype"].type for node in nodes if node.op == "Placeholder"}
    assert {name.split("/")[0] for name, dtype in types.items() if dtype == tf.resource} == {"state"}
    assert types["inputs/y_pred.confidence"] == tf.float32
    assert types["inputs/y_pred.labels"] == tf.int64


def test_node_counts_are_equal_for_2_and_10000_classes(tmp_path):
    counts = []
    for classes in (2, 10_000):
        kcm.write_graphs(kcm.COCOMetrics(range(classes), "xyxy"), tmp_path / str(classes))
        counts.append([len(read_graph(tmp_path / str(classes) / run).node) for run in ("update", "result")])
    assert counts[0] == counts[1]


def test_unrolled_graph_has_a_body_for_each_class(tmp_path):
    kcm.write_graphs(kcm.COCOMetrics(range(3), "xyxy"), tmp_path, unrolled=True)
    assert copies_of_the_loop_body(read_graph(tmp_path / "update_unrolled")) == 3


def test_three_forms_of_the_loop_give_equal_results():
    results = []
    for loop in (unrolled_loop(3), Loop(categories_per_step=1), Loop()):
        metric = with_loop(kcm.COCOMetrics(range(3), "xyxy"), loop)
        metric.update_state(*example_batch(metric))
        results.append(np.array(list(metric.result_per_class().values())))
    assert ((results[0][0] > 0) & (results[0][0] < 1)).all()  # each class has hits and misses
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_too_many_unrolled_classes_get_an_estimate(tmp_path):
    metric = kcm.COCOMetrics(range(1000), "xyxy")
    three = trace_update(with_loop(metric, unrolled_loop(3)), *example_batch(metric))
    with pytest.raises(ValueError, match=r"Received: 1,000\. By an estimate") as error:
        kcm.write_graphs(metric, tmp_path, unrolled=True)
    assert not list(tmp_path.iterdir())

    one = trace_update(with_loop(metric, unrolled_loop(1)), *example_batch(metric))
    first, third = (GraphSize.of(trace.function).nodes for trace in (one, three))
    assert f"{first + (third - first) // 2 * 999:,} nodes" in str(error.value)


def test_profile_times_each_block_and_keeps_the_state(tmp_path, capsys):
    metric = kcm.COCOMeanAveragePrecision([0], "xywh")
    batch = [[[0, 0, 10, 10, 0]]], [[[50, 50, 10, 10, 0, 0.9], [0, 0, 10, 10, 0, 0.8]]]
    metric.update_state(*batch)
    before = [variable.numpy() for variable in metric.variables]

    kcm.write_graphs(metric, tmp_path, profile=True, batch=batch)

    assert list(tmp_path.glob("profile/plugins/profile/*/*.xplane.pb"))
    assert set(re.findall(r"(\w+) +[\d.]+ ms", capsys.readouterr().out)) == UPDATE_BLOCKS | RESULT_BLOCKS
    assert "inputs/y_true" in {node.name for node in read_graph(tmp_path / "update").node}
    for variable, value in zip(metric.variables, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)


@pytest.mark.parametrize(("iou_type", "key"), [("segm", "masks"), ("keypoints", "keypoints")])
def test_masks_and_keypoints(tmp_path, iou_type, key):
    metric = kcm.COCORecall([3, 7], "rel_yxyx", iou_type=iou_type)
    kcm.write_graphs(metric, tmp_path)
    assert f"inputs/y_pred.{key}" in {node.name for node in read_graph(tmp_path / "update").node}
    metric.update_state(*example_batch(metric))
    assert 0 < float(metric.result()) < 1


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="`metric` must be one of the COCO metrics"):
        kcm.write_graphs("AP", tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write the graph"):
        kcm.write_graphs(kcm.COCOMetrics(range(3), "xyxy"), tmp_path / "file")
