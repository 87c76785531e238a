"""Random numbers for a Keras layer that several threads run at once."""

from typing import Any

import keras
import tensorflow as tf
import xxhash


class LayerSeeds(keras.random.SeedGenerator):
    """Stands in for a layer's generator during one trace.

    Keras's own reads a variable and then advances it, so two threads can get the same seed, and the variable belongs
    to the backend. TensorFlow's random ops advance under a lock.
    """

    def __init__(self, seed: int | None, position: int) -> None:
        """`position` is the layer's place among the steps, which sets apart layers that have the same `seed`."""
        self._seed, self._position, self._draws = seed, position, 0

    def next(self, ordered: bool = True) -> tf.Tensor:
        self._draws += 1
        name = f"{self._seed} {self._position} {self._draws}".encode()
        seed = None if self._seed is None else xxhash.xxh32_intdigest(name)
        return tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32, seed=seed)

    def uniform(self, lowest: Any = 0.0, highest: Any = 1.0) -> tf.Tensor:
        """Two numbers: one for x and one for y."""
        lowest, highest = tf.constant(lowest, tf.float32), tf.constant(highest, tf.float32)
        return lowest + (highest - lowest) * tf.random.stateless_uniform([2], self.next())
