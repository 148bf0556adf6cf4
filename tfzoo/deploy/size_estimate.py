"""The size of a trained classifier's `.tflite` file with 8-bit weights, without converting it."""

import keras
from keras import layers

from tfzoo.models import calibrated
from tfzoo.runtime.flatbuffer import MIN_WEIGHTS_TO_ROUND

_BYTES_PER_LAYER = 190  # The descriptions of its operators and tensors.
_FIXED_BYTES = 9_000  # The calibrated head's operators and the metadata.
_BYTES_PER_CLASS = 200  # Its name.
_BYTES_PER_SCALE = 12  # A float32 scale and an int64 zero point.


def estimate_8bit_bytes(model: keras.Model) -> int:
    """Returns a close upper bound for a flat classifier, once `with_unknown` has finished it."""
    class_count = model.output.shape[1]
    width = sum(part.shape[1] for part in calibrated.pool_features(model))
    total = _FIXED_BYTES + _BYTES_PER_CLASS * class_count + _BYTES_PER_LAYER * len(model.layers)
    total += 8 * width + sum(_count_bytes(width * n, n) for n in (class_count, calibrated.MAX_RANK))
    for layer in model.layers:
        if isinstance(layer, layers.DepthwiseConv2D):
            total += 4 * (layer.kernel.numpy().size + layer.output.shape[-1])
        elif isinstance(layer, layers.Conv2D | layers.Dense):
            total += _count_bytes(layer.kernel.numpy().size, layer.output.shape[-1])
    return total


def _count_bytes(weight_count: int, output_count: int) -> int:
    """Of a kernel and its bias, into which a batch norm is folded."""
    if weight_count < MIN_WEIGHTS_TO_ROUND:
        return 4 * (weight_count + output_count)
    return weight_count + (4 + _BYTES_PER_SCALE) * output_count
