"""What the metrics' tests share: one scene, a model that replays its detections, and the manual's recipes."""

import functools
import linecache
import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_coco_metrics as kcm
from tests.reference import CLASS_IDS, Scene, pycocotools_scores, random_scene

ROOT = Path(__file__).parents[2]
SCENE = random_scene(7, images=13)
WIDTHS = (8, 30)


@functools.cache
def expected():
    """pycocotools' summary of `SCENE`."""
    return pycocotools_scores(SCENE).summary


def coco_metrics(**options):
    return kcm.COCOMetrics(CLASS_IDS, "xywh", **options)


def figures_in(logs, prefix=""):
    return {key: logs[prefix + key] for key in expected()}


def state_of(metric):
    return [variable.numpy().tobytes() for variable in metric.variables]


def replayed(scene, batch_size=4, widths=WIDTHS):
    """Batches whose "images" are the detections themselves, for a model that passes them on."""
    y_true, y_pred = scene.packed(widths, np.float32)
    return tf.data.Dataset.from_tensor_slices((y_pred, y_true)).batch(batch_size)


@keras.saving.register_keras_serializable("tests")
def no_loss(y_true, y_pred):
    return 0 * keras.ops.sum(keras.ops.cast(y_pred, "float32"), axis=(1, 2))


class Replay(keras.Model):
    """Predicts its input, moved right by `shift`."""

    def __init__(self, **options):
        super().__init__(**options)
        self.shift = self.add_weight(shape=(), initializer="zeros")
        self.built = True

    def call(self, detections):
        return detections + self.shift * np.eye(1, 6, dtype=np.float32)


class ReplayDicts(Replay):
    def call(self, detections):
        moved = super().call(detections)
        return {"boxes": moved[..., :4], "labels": moved[..., 4], "confidence": moved[..., 5]}


def compiled(model, metric=None, **options):
    model.compile(optimizer="sgd", loss=no_loss, metrics=metric and [metric], **options)
    return model


def shifted(scene, shift):
    detections = [record | {"bbox": np.add(record["bbox"], [shift, 0, 0, 0]).tolist()} for record in scene.detections]
    return Scene(scene.image_ids, scene.class_ids, scene.objects, detections)


def run_recipe(heading, **names):
    """Runs the code under a heading of docs/keras.md with these names defined, and returns all its names."""
    page = (ROOT / "docs" / "keras.md").read_text()
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL)[1]
    names = {"__name__": __name__, "keras": keras, "kcm": kcm, "tf": tf, "class_ids": CLASS_IDS} | names
    code, name = "".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), f"<{heading}>"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name  # AutoGraph reads the source
    exec(compile(code, name, "exec"), names)
    return names


def run_python(*commands, environments=None, cwd=ROOT):
    """Runs Python once for each list of arguments, all at the same time, and returns the last line that each prints."""
    processes = [
        subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for arguments, environment in zip(commands, environments or [{}] * len(commands), strict=True)
    ]
    try:
        lines = []
        for process in processes:
            output, errors = process.communicate(timeout=180)
            assert process.returncode == 0, errors[-6000:]
            lines.append(output.splitlines()[-1])
        return lines
    finally:
        for process in processes:
            process.kill()
            process.wait()
