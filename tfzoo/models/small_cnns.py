"""The "Faster-CNN" of the citrus fusion paper's Table 4: a plain classifier, not Faster R-CNN."""

import keras
from keras import layers

from tfzoo.errors import UserError
from tfzoo.models.blocks import conv_bn, normalised_pixels

_WIDTHS = ((32, 64), (64, 64))
_DENSE_UNITS = 512
_MAP_SIDE = 21  # What the table flattens.
_MIN_SIZE, _MAX_UNPADDED_SIZE = 16, 112


def faster_cnn(size: int, channels: int = 3) -> keras.Model:
    """Maps pixels to 512 features.

    The table fits 96 px unpadded with two 2 x 2 pools, and 256 px padded with pools of 4 and 3.
    Small photos follow the first, and large ones the second, pooled to about the same map.
    """
    if size < _MIN_SIZE:
        raise UserError(f"The Faster-CNN needs photos of {_MIN_SIZE} px or more.")
    is_small = size <= _MAX_UNPADDED_SIZE
    pools = (2, 2) if is_small else (4, max(round(size / 4 / _MAP_SIDE), 2))
    pixels = keras.Input((size, size, channels), name="pixels")
    x = normalised_pixels(pixels)
    for block, (widths, pool) in enumerate(zip(_WIDTHS, pools, strict=True), start=1):
        for number, width in enumerate(widths, start=1):
            padding, name = "valid" if is_small else "same", f"block{block}_{number}_conv"
            x = layers.Conv2D(width, 3, padding=padding, activation="relu", name=name)(x)
        x = layers.MaxPooling2D(pool, name=f"block{block}_pool")(x)
        x = layers.Dropout(0.25, name=f"block{block}_dropout")(x)
    x = layers.Dense(_DENSE_UNITS, "relu", name="dense")(layers.Flatten(name="flatten")(x))
    return keras.Model(pixels, layers.Dropout(0.5, name="dropout")(x), name="backbone")


def compact_cnn(size: int, channels: int = 3) -> keras.Model:
    """The same four convolutions with batch norm, and no dense layer. Maps pixels to a map."""
    pixels = keras.Input((size, size, channels), name="pixels")
    x = normalised_pixels(pixels)
    widths = [width for block in _WIDTHS for width in block]
    for number, width in enumerate(widths, start=1):
        # Pooling early gives the last layer a wide view, as no dense layer joins its places.
        x = conv_bn(x, width, 3, f"block{number}", 2 if number == 1 and size > 64 else 1)
        if number < len(widths):
            x = layers.MaxPooling2D(name=f"block{number}_pool")(x)
        x = layers.ReLU(name=f"block{number}_act")(x)
    return keras.Model(pixels, x, name="backbone")
