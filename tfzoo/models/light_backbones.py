"""The light networks that Prune-FSL compares itself with. Each maps pixels to its final map."""

import keras
import numpy as np
from keras import layers, ops

from tfzoo.models.blocks import Tensor, conv_bn, normalised_pixels

_ANY_SIZE = (None, None, 3)
_SHUFFLE_STAGES = {116: 4, 232: 8, 464: 4}  # Width and blocks.
_GROWTH, _DENSE_LAYERS = 12, 12


def application(name: str) -> keras.Model:
    """One of keras.applications, such as "MobileNetV2", with random weights."""
    network = getattr(keras.applications, name)(
        input_shape=_ANY_SIZE, include_top=False, weights=None
    )
    by_name = {layer.name.lower(): layer for layer in network.layers}
    for name, layer in by_name.items():
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.9  # Their 0.999 would not settle within a short schedule.
        elif isinstance(layer, layers.Add) and (
            last := by_name.get(name.removesuffix("add") + "project_bn")
        ):  # A residual block that starts as the identity learns far sooner.
            last.gamma.assign(ops.zeros_like(last.gamma))
    pixels = keras.Input(_ANY_SIZE, name="pixels")
    scales_itself = any(isinstance(layer, layers.Rescaling) for layer in network.layers)
    maps = network(pixels if scales_itself else normalised_pixels(pixels))
    return keras.Model(pixels, maps, name="backbone")


def shufflenet_v2() -> keras.Model:
    """Ma et al. 2018, at width 1.0."""
    pixels = keras.Input(_ANY_SIZE, name="pixels")
    x = layers.ReLU()(conv_bn(normalised_pixels(pixels), 24, 3, "stem", 2))
    x = layers.MaxPooling2D(3, 2, "same")(x)
    for width, blocks in _SHUFFLE_STAGES.items():
        for number in range(blocks):
            x = _shuffle_block(x, width, f"stage{width}_{number}", 1 if number else 2)
    return keras.Model(pixels, layers.ReLU()(conv_bn(x, 1024, 1, "top")), name="backbone")


def densenet40() -> keras.Model:
    """Huang et al. 2017, with a growth rate of 12."""

    def convolve(x: Tensor, width: int, kernel: int) -> Tensor:
        return layers.Conv2D(width, kernel, padding="same", use_bias=False)(x)

    def activate(x: Tensor) -> Tensor:
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x))

    pixels = keras.Input(_ANY_SIZE, name="pixels")
    x = convolve(normalised_pixels(pixels), 16, 3)
    for block in range(3):
        if block:
            x = layers.AveragePooling2D(2)(convolve(activate(x), x.shape[-1], 1))
        for _ in range(_DENSE_LAYERS):
            x = layers.Concatenate()([x, convolve(activate(x), _GROWTH, 3)])
    return keras.Model(pixels, activate(x), name="backbone")


def _shuffle_block(inputs: Tensor, width: int, name: str, stride: int) -> Tensor:
    half = width // 2
    if stride == 1:
        passed, x = ops.split(inputs, 2, axis=-1)
    else:
        passed, x = conv_bn(inputs, None, 3, f"{name}_side_depthwise", stride), inputs
        passed = layers.ReLU()(conv_bn(passed, half, 1, f"{name}_side"))
    x = layers.ReLU()(conv_bn(x, half, 1, f"{name}_in"))
    x = conv_bn(x, None, 3, f"{name}_depthwise", stride)
    x = layers.ReLU()(conv_bn(x, half, 1, f"{name}_out"))
    interleaved = np.arange(width).reshape(2, half).T.ravel()
    return ops.take(layers.Concatenate()([passed, x]), interleaved, axis=-1)
