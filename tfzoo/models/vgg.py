"""The three cuts of VGG16 that ERJ uses, laid out for timm's ImageNet weights."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras import layers

from tfzoo.models import hub
from tfzoo.models.blocks import normalised_pixels

HUB_NAME = "timm/vgg16.tv_in1k"
# The width of each convolution, by stage. A pooling layer lies between two stages.
_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))


def vgg16(weights: str | Path | None = HUB_NAME, stages: int = 5) -> keras.Model:
    """Maps pixels of any size to the feature map after that many of the five stages."""
    pixels = keras.Input((None, None, 3), name="pixels")
    x = normalised_pixels(pixels)
    names: list[str] = []
    position = 0  # The checkpoint numbers activations and pooling layers too.
    for widths in _STAGES[:stages]:
        if names:
            x = layers.MaxPooling2D()(x)
            position += 1
        for width in widths:
            names.append(f"features_{position}")
            x = layers.Conv2D(width, 3, padding="same", activation="relu", name=names[-1])(x)
            position += 2
    model = keras.Model(pixels, x, name="backbone")

    def translate(tensors: hub.Tensors) -> Iterator[tuple[str, list[np.ndarray]]]:
        for name in names:
            prefix = name.replace("_", ".")
            yield name, [hub.conv_kernel(tensors[f"{prefix}.weight"]), tensors[f"{prefix}.bias"]]

    if weights is not None:
        hub.load_weights(model, weights, translate)
    return model
