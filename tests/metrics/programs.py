"""Programs that tests run in processes of their own. Each prints one line of JSON."""

import json
import sys

import pytest
import tensorflow as tf


def compiled_fit():
    from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, replayed

    metric = coco_metrics()
    model = compiled(Replay(), metric, jit_compile=True)
    history = model.fit(replayed(SCENE), epochs=2, verbose=0).history
    # Enough copies to outgrow the running value.
    many = model.evaluate(replayed(SCENE, 13).repeat(200).unbatch().batch(200), verbose=0, return_dict=True)
    room = max(variable.numpy().size for variable in metric.variables)
    size = sum(variable.numpy().nbytes for variable in metric.variables)
    with pytest.raises(ValueError) as fault:
        model.fit(replayed(SCENE).map(lambda found, truth: (found, truth + 1)), verbose=0)
    return {"AP": history["AP"], "many": many, "room": room, "bytes": size, "fault": str(fault.value)}


def two_devices():
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    import keras_coco_metrics as kcm
    from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, replayed
    from tests.metrics.test_callers import BATCH_SIZE, LARGE, Meddler, WrapsTheSteps
    from tests.metrics.test_scored_model import with_step

    with strategy.scope():
        model, wrapped = compiled(Replay(), coco_metrics()), compiled(WrapsTheSteps(), coco_metrics())
        scored = with_step(lambda _, logs: logs | {"extra": 1.0})
    data = replayed(SCENE, 13).rebatch([4, 3, 5, 1])  # even, uneven, and leaving one replica empty
    large, meddler = replayed(LARGE, BATCH_SIZE, (None, None)), Meddler()
    callback = kcm.COCOEvaluationCallback(data, SCENE.class_ids, "xywh", name="callback")
    history = model.fit(data, validation_data=data, epochs=2, verbose=0, callbacks=[callback]).history
    return {
        "fit": {key: values[-1] for key, values in history.items()},
        "large": model.evaluate(large, verbose=0, return_dict=True, callbacks=[meddler]),
        "last step": meddler.last,
        "wrapped": wrapped.evaluate(large, verbose=0, return_dict=True),
        "scored": scored.evaluate(large, verbose=0, return_dict=True),
    }


def state_on_another_device():
    """The second of two logical CPUs stands in for a GPU: it is the default device, and holds the variables."""
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    from tensorflow.python.eager import context

    import keras_coco_metrics as kcm
    from tests.core.scenes import mask_scene
    from tests.metrics.helpers import SCENE, Replay, coco_metrics, compiled, replayed

    tf.random.set_seed(0)
    tf.config.experimental.enable_op_determinism()
    devices = {op: set() for op in ("Bincount", "Unique", "TopKV2", "PopulationCount")}
    with tf.device("CPU:1"), context.collect_graphs(optimized=True) as graphs:
        metric, masks = coco_metrics(confusion=True), mask_scene(0)
        outcome = {
            "eager": metric(*SCENE.dicts())["AP"],
            "evaluate": compiled(Replay(), metric).evaluate(replayed(SCENE, 13), verbose=0, return_dict=True)["AP"],
            "files": kcm.evaluate(*SCENE.files()).summary["AP"],
            "state": sorted({variable.device[-5:] for variable in tf.nest.flatten(metric._scorer.store)}),
        }
        metric.report().to_dict(full=True)
        kcm.COCORecall(masks.class_ids, "xywh", iou_type="segm")(*masks.dicts())
    for node in (node for graph in graphs for node in graph.node if node.op in devices):
        devices[node.op].add(node.device[-5:])
    return outcome | {"devices": {op: sorted(names) for op, names in devices.items()}}


def added_memory():
    import numpy as np

    import keras_coco_metrics as kcm
    from benchmarks import measure

    def classes(count):
        metric = kcm.COCOMetrics(range(count), "xywh")
        for _ in range(2):
            metric.reset_state()
            assert metric([[[0.0, 0, 9, 9, count - 1]]], [[[0.0, 0, 9, 9, count - 1, 0.9]]])["AR100"] == 1

    def masks(count):
        corners = (np.stack(np.divmod(np.arange(count), 60), axis=1) * 30).tolist()
        shapes = [[[x, y, x + 20, y, x + 20, y + 20, x, y + 20]] for x, y in corners]
        records = [{"image_id": 1, "category_id": 1, "segmentation": shape, "score": 1} for shape in shapes]
        truth = {"images": [{"id": 1, "width": 2000, "height": 2000}], "categories": [{"id": 1}]}
        summary = kcm.evaluate(truth | {"annotations": records}, records, "segm").summary
        assert abs(summary["AR100"] - min(100 / count, 1)) < 1e-12

    def wide(width):
        rows = np.random.default_rng(0).uniform(1, 300, (16, width, 6)).astype("f")
        rows[..., 4] = np.arange(width) % 80
        step(rows[:, :20, :5], rows)

    step, added = tf.function(kcm.COCOMetrics(range(80), "xywh", capacity=200_000).update_state, jit_compile=True), {}
    cases = {"250,000 classes": (classes, 250_000), "3,000 masks": (masks, 3000), "16 x 8,400 under XLA": (wide, 8400)}
    for name, (run, size) in cases.items():
        run(30)
        with measure.added_memory() as megabytes:
            run(size)
        added[name] = megabytes()
    return added


def one_of_two_workers():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    import keras_coco_metrics as kcm
    from tests.metrics.helpers import SCENE, Replay, coco_metrics, run_recipe

    index = strategy.cluster_resolver.task_id
    y_true, y_pred = SCENE.dicts()[0], SCENE.packed(dtype="float32")[1]
    dataset = tf.data.Dataset.from_tensor_slices((y_pred, y_true))
    with strategy.scope():
        model, other = Replay(), coco_metrics()
        recall = kcm.COCORecall(SCENE.class_ids, "xywh")
        different = coco_metrics(confusion=bool(index))
    names = run_recipe(
        "Several workers", strategy=strategy, model=model, dataset=dataset, workers=2, worker_index=index
    )
    metric, outcomes = names["metric"], {"recipe": names["scores"]}
    outcomes["report"] = metric.report().summary
    other.merge_state([metric])
    outcomes["merged"] = other.result()

    def step(images, y_true):
        for each in (metric, recall):
            each.update_state(y_true, model(images))

    metric.reset_state()
    run = tf.function(lambda batch: strategy.run(step, batch))
    for batch in strategy.experimental_distribute_dataset(dataset.batch(4)):
        run(batch)
    outcomes["strategy.run"], outcomes["recall"] = metric.result(), recall.result()
    outcomes["in a function"] = tf.function(lambda: metric.result())()

    metric.reset_state()
    if index == 1:
        metric.update_state(y_true, y_pred)
    outcomes["one idle worker"] = metric.result()
    metric.update_state(y_true, y_pred)
    for name, refused in {"overlap": metric, "settings": different}.items():
        try:
            refused.result()
        except ValueError as error:
            outcomes[name] = str(error)
    return outcomes


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](), default=float))
