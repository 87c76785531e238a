"""Running the Keras layers that change pixels and move nothing."""

from typing import Any

import keras
import tensorflow as tf

from keras_coco_metrics.data.layer_seeds import LayerSeeds
from keras_coco_metrics.data.transforms import Tensors
from keras_coco_metrics.data.windows import to_pixels

COLOUR = (
    "AutoContrast",
    "Equalization",
    "RandomBrightness",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomContrast",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomHue",
    "RandomInvert",
    "RandomPosterization",
    "RandomSaturation",
    "RandomSharpness",
    "Solarization",
)


def working_copies(layer: Any) -> list[Any]:
    """New layers that together do what `layer` does, in float32 and with the channels last."""
    if isinstance(layer, keras.layers.RandomColorJitter):  # it accepts no generator for its parts
        parts = [
            (keras.layers.RandomBrightness, layer.brightness_factor),
            (keras.layers.RandomContrast, layer.contrast_factor),
            (keras.layers.RandomSaturation, layer.saturation_factor),
            (keras.layers.RandomHue, layer.hue_factor),
        ]
        copies = [kind(factor, layer.value_range) for kind, factor in parts if factor is not None]
    else:
        copies = [type(layer).from_config(layer.get_config())]
    for copy in copies:
        copy.dtype_policy, copy.data_format = "float32", "channels_last"
    return copies


def recolour(copies: list[Any], seeds: LayerSeeds, sample: Tensors) -> Tensors:
    """Passes the image through the result of `working_copies`, in the range of values that each expects."""
    images = tf.cast(sample["image"][None], tf.float32)
    for layer in copies:
        lowest, highest = getattr(layer, "value_range", (0, 255))
        step = (highest - lowest) / 255
        layer.backend.set_backend("tensorflow")
        images = images * step + lowest
        drawn = layer.get_random_transformation(images, training=True, seed=seeds)
        images = (layer.transform_images(images, drawn, training=True) - lowest) / step
    return {**sample, "image": to_pixels(images[0])}
