from functools import partial

import pytest

from keras_coco_metrics import data
from keras_coco_metrics.data.pipeline import images
from tests.data.pipeline.scenes import make_scene


@pytest.fixture
def scene(tmp_path):
    return make_scene(tmp_path / "images")


@pytest.fixture
def build(scene, tmp_path):
    """`from_coco` on the scene, in small batches."""
    return partial(data.from_coco, scene, tmp_path / "images", image_size=(64, 80), batch_size=3)


@pytest.fixture
def decoded(monkeypatch):
    """Gains an item each time an image is decoded."""
    calls, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *arguments: calls.append(arguments[-1]) or decode(*arguments))
    return calls
