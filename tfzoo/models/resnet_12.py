"""ResNet12, the usual few-shot backbone."""

from collections.abc import Sequence

import keras
from keras import layers

from tfzoo.models.blocks import Tensor, conv_bn, normalised_pixels
from tfzoo.models.gamma_penalty import set_gamma_penalty

WIDTHS = (64, 160, 320, 640)
_LEAK = 0.1
_INITIAL_GAMMA = 0.5  # As in network slimming.


def resnet12(widths: Sequence[int] = WIDTHS, gamma_l1: float = 0.0) -> keras.Model:
    """Maps pixels of any size to each block's feature map. 84 px ends in 5 x 5.

    Args:
        widths: The channel count of each block.
        gamma_l1: The L1 penalty on every batch norm's γ, with which `fit` trains for slimming.
    """
    pixels = keras.Input((None, None, 3), name="pixels")
    x = normalised_pixels(pixels)
    maps = []
    for number, width in enumerate(widths, start=1):
        x = _block(x, width, f"block{number}")
        maps.append(x)
    model = keras.Model(pixels, maps, name="backbone")
    set_gamma_penalty(model, gamma_l1)
    return model


def _block(inputs: Tensor, width: int, name: str) -> Tensor:
    x = inputs
    for number in (1, 2, 3):
        x = conv_bn(x, width, 3, f"{name}_{number}", gamma=_INITIAL_GAMMA)
        if number < 3:
            x = layers.LeakyReLU(_LEAK, name=f"{name}_{number}_act")(x)
    shortcut = conv_bn(inputs, width, 1, f"{name}_shortcut", gamma=_INITIAL_GAMMA)
    x = layers.Add(name=f"{name}_add")([x, shortcut])
    # Pooling before a rising activation gives the same values for a quarter of the work.
    x = layers.MaxPooling2D(name=f"{name}_pool")(x)
    return layers.LeakyReLU(_LEAK, name=f"{name}_out")(x)
