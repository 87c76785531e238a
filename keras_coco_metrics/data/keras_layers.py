"""Turning what `augment` and `transform` are given, Keras's layers included, into functions of one sample."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from keras_coco_metrics.data.colour_layers import COLOUR, recolour, working_copies
from keras_coco_metrics.data.geometric_layers import FIXING_THE_SIZE, GEOMETRIC
from keras_coco_metrics.data.images import Size
from keras_coco_metrics.data.layer_seeds import LayerSeeds
from keras_coco_metrics.data.transforms import Transform

Changes: TypeAlias = Transform | keras.layers.Layer | Sequence["Changes"]


class SampleFunction(NamedTuple):
    function: Transform
    image_size: Size | None = None  # of its results, if that is fixed
    is_layer: bool = False


def sample_functions(changes: Changes, first_position: int) -> list[SampleFunction]:
    """One for each layer or function, in order. `first_position` counts the steps that come before them."""
    return [
        _from_layer(change, position) if isinstance(change, keras.layers.Layer) else SampleFunction(change)
        for position, change in enumerate(_flatten(changes), first_position)
    ]


def _flatten(changes: Any) -> Iterator[Any]:
    if type(changes) in (keras.layers.Pipeline, keras.Sequential):
        changes = list(changes.layers)
    if isinstance(changes, list | tuple):
        for change in changes:
            yield from _flatten(change)
    else:
        yield changes


def _from_layer(layer: Any, position: int) -> SampleFunction:
    name = type(layer).__name__
    # A subclass may do anything, so only Keras's own class counts.
    if type(layer) is not getattr(keras.layers, name, None) or name not in (*GEOMETRIC, *COLOUR):
        raise ValueError(_refusal(name))
    change = partial(GEOMETRIC[name], layer) if name in GEOMETRIC else partial(recolour, working_copies(layer))
    seed = getattr(layer, "seed", None)
    function = tf.autograph.experimental.do_not_convert(lambda sample: change(LayerSeeds(seed, position), sample))
    return SampleFunction(function, (layer.height, layer.width) if name in FIXING_THE_SIZE else None, is_layer=True)


def _refusal(name: str) -> str:
    if name in ("Normalization", "Rescaling"):
        return f"A dataset's images stay between 0 and 255, so `{name}` belongs at the start of the model."
    return (
        f"The layer `{name}` is not one under which the labels are known to stay right. These of Keras's are, but "
        f"not their subclasses: {', '.join(sorted(GEOMETRIC))}, {', '.join(COLOUR)}. For any other change, "
        "pass a function that takes a sample and returns it with its `image`, `boxes`, `area`, `scale` and any other "
        "shapes in agreement."
    )
