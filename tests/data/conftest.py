from functools import partial
from types import SimpleNamespace

import pytest
import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.data import images, stamps
from tests.data.scenes import make_scene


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


@pytest.fixture
def remote(monkeypatch):
    """Lists the `file://` paths that `tf.io.gfile` is asked about, and can make them fail as a lost network does."""
    store, stat = SimpleNamespace(asked=[], is_down=False), tf.io.gfile.stat

    def watched_stat(path):
        if str(path).startswith("file://"):
            store.asked.append(path)
            if store.is_down:
                raise tf.errors.UnavailableError(None, None, "no route to the store")
        return stat(path)

    monkeypatch.setattr(tf.io.gfile, "stat", watched_stat)
    monkeypatch.setattr(stamps, "_resting_until", {})
    return store
