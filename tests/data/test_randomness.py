import cProfile
import random
import secrets
import sys
import threading
from random import uniform

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_coco_metrics import data
from tests.data.scenes import read

PYTHON, NUMPY, LEGACY = random.Random(0), np.random.default_rng(0), np.random.RandomState(0)

DRAWS = {
    "random": lambda: random.random(),
    "imported name": lambda: uniform(0, 1),
    "choice": lambda: random.choice([0.0, 1.0]),
    "Random": lambda: PYTHON.gauss(0, 1) + PYTHON.gauss(0, 1),
    "unseeded Random": lambda: random.Random().random(),
    "secrets": lambda: secrets.randbelow(2),
    "np.random": lambda: np.random.rand(),
    "np.random.normal": lambda: np.random.normal(),  # every second one comes from a buffer
    "Generator": lambda: NUMPY.integers(2),
    "spawned Generator": lambda: NUMPY.spawn(1)[0].random(),
    "RandomState": lambda: LEGACY.uniform(),
    "unseeded default_rng": lambda: np.random.default_rng().random(),
    "unseeded RandomState": lambda: np.random.RandomState().rand(),
}
CONSTANTS = {
    "Random": lambda: random.Random(1).uniform(0, 1),
    "default_rng": lambda: np.random.default_rng(1).random(),
    "RandomState": lambda: np.random.RandomState(1).rand(),
    "seeded again": lambda: [PYTHON.seed(1), PYTHON.random()][1],
    "np.random.seed": lambda: [np.random.seed(1), np.random.rand()][1],
}


def rare_flip(draw, autograph=True):
    def function(sample):
        if draw() < 1e-9:
            return data.flip_left_right(sample)
        return sample

    return function if autograph else tf.autograph.experimental.do_not_convert(function)


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_is_refused_however_rarely_it_matters(build, name):
    dataset = build()
    for method, autograph in [(dataset.transform, True), (dataset.augment, True), (dataset.augment, False)]:
        with pytest.raises(ValueError, match=r"draws random numbers.*`tf\.random`.*`augment`"):
            method(rare_flip(DRAWS[name], autograph))


def test_a_tf_function_is_refused_each_time(build):
    function = tf.function(rare_flip(DRAWS["random"]))
    for method in (build().transform, build().augment):
        with pytest.raises(ValueError, match="Python's `random`"):
            method(function)


@pytest.mark.parametrize("name", CONSTANTS)
@pytest.mark.parametrize("autograph", [True, False])
def test_a_generator_that_the_function_seeds_is_a_constant(build, name, autograph):
    build().transform(rare_flip(CONSTANTS[name], autograph))


def test_randomness_that_runs_with_the_graph_is_accepted_and_stays_random(build):
    layer = keras.layers.RandomBrightness(0.5, seed=0)
    tf.random.set_seed(0)
    for change in [
        lambda image: image + tf.random.uniform([], 0, 100),
        lambda image: layer(image),
        lambda image: image + tf.numpy_function(lambda: np.float32(NUMPY.uniform(0, 100)), [], tf.float32),
    ]:

        def function(sample, change=change):
            return {**sample, "image": tf.saturate_cast(change(tf.cast(sample["image"], tf.float32)), tf.uint8)}

        dataset = build(workers=1).augment(function)
        assert (read(dataset)[0] != read(dataset)[0]).any()
    tf.random.set_seed(None)


@pytest.mark.parametrize("pause", [0.001, 0.03])
def test_draws_of_other_threads_neither_cause_a_refusal_nor_hide_one(build, pause):
    done = threading.Event()

    def draw_meanwhile():
        while not done.wait(pause):
            random.random(), np.random.rand(), NUMPY.random(), np.random.default_rng()

    thread = threading.Thread(target=draw_meanwhile)
    thread.start()
    try:
        build().transform(data.flip_left_right).augment(data.random_flip_left_right)
        for name in ("random", "np.random", "Generator"):
            with pytest.raises(ValueError, match="draws random numbers"):
                build().augment(rare_flip(DRAWS[name]))
    finally:
        done.set()
        thread.join()


def test_the_check_draws_nothing_itself_and_traces_once(build):
    random.seed(3)
    np.random.seed(3)
    calls = []
    build().augment(lambda sample: calls.append(1) or sample)
    with pytest.raises(ValueError, match="draws random numbers"):
        build().augment(rare_flip(DRAWS["np.random"]))
    assert (len(calls), random.random(), np.random.rand()) == (
        1,
        random.Random(3).random(),
        np.random.RandomState(3).rand(2)[1],
    )


def test_a_running_profiler_goes_on(build):
    with cProfile.Profile():
        before = sys.getprofile()
        build().transform(data.flip_left_right)
        assert sys.getprofile() is before
