"""Updates and reads from several threads give the figures of one."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tests.metrics.helpers import coco_metrics
from tests.reference import assert_figures, pycocotools_scores, random_scene

SCENE = random_scene(0, images=120)
BATCHES = [batch.dicts((8, 30)) for batch in SCENE.batches(2)]


@pytest.mark.parametrize("callers", [["eager"], ["graph"], ["eager", "graph", "nested graphs"]])
def test_concurrent_calls(callers):
    metric = coco_metrics()
    inner = tf.function(lambda *sides: metric(*sides))
    steps = {
        "eager": metric,
        "graph": inner,
        "nested graphs": tf.function(lambda *sides: [inner(*sides), metric(*sides), metric.running_result()]),
    }
    with ThreadPoolExecutor(6) as pool:
        for _ in range(2):
            metric.reset_state()
            list(pool.map(lambda name, batch: steps[name](*batch), itertools.cycle(callers), BATCHES * 2))
            assert_figures(metric.result(), pycocotools_scores(SCENE).summary)


def test_a_refused_batch_gives_the_lock_back():
    metric = coco_metrics()
    y_true, y_pred = BATCHES[0]
    for update in (tf.function(metric.update_state), metric.update_state):
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="999") as kept:
            update(y_true | {"labels": y_true["labels"] * 0 + 999}, y_pred)
        update(*SCENE.dicts())
        assert kept.traceback
    assert_figures(metric.result(), pycocotools_scores(SCENE).summary)
