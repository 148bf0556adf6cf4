"""Convolutions for a traced training step on a CPU, where oneDNN's own are slow."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo.training import winograd

# Up to this many output positions, a convolution is faster as one matrix product of its patches.
# On a map that is smaller than the kernel, oneDNN's AVX2 gradient is 70 times slower than that.
_MAX_POSITIONS_FOR_MATMUL = 16
# With this many filters, reordering the kernel or multiplying padding takes longer than the copies.
_MIN_FILTERS_FOR_WIDE_KERNEL = 256


def is_plain_convolution(layer: keras.Layer) -> bool:
    return isinstance(layer, keras.layers.Conv2D) and layer.groups == 1 and _has_plain_layout(layer)


def is_plain_depthwise(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.DepthwiseConv2D
        and _has_plain_layout(layer)
        and not layer.use_bias
    )


def convolve(layer: Any, default_op: Any, inputs: Any, kernel: Any) -> Any:
    """Replaces the `convolution_op` of a `Conv2D`."""
    if not inputs.shape.is_fully_defined():
        return default_op(inputs, kernel)
    output_shape = layer.compute_output_shape(inputs.shape)
    batch, height, width, filters = output_shape
    is_float32, has_stride = inputs.dtype == tf.float32, layer.strides != (1, 1)
    is_small = height * width <= _MAX_POSITIONS_FOR_MATMUL
    is_wide = filters >= _MIN_FILTERS_FOR_WIDE_KERNEL
    if layer.kernel_size == (1, 1):
        if has_stride or not is_float32:
            return default_op(inputs, kernel)
        outputs = _multiply_patches(inputs, kernel)
    elif (
        is_float32
        and not has_stride
        and layer.kernel_size == (3, 3)
        and winograd.is_suitable(batch, (height, width), inputs.shape[-1], filters)
    ):
        return winograd.convolve(inputs, kernel, int(layer.padding == "same"))
    elif is_float32 and is_small and is_wide and layer.padding == "same":
        outputs = _multiply_by_tap(inputs, kernel, _index_patches(layer, inputs.shape))
    elif is_small or (is_wide and inputs.dtype == tf.bfloat16):
        # The gradient of `gather` is a sum, in its input's type.
        pixels = tf.reshape(tf.cast(inputs, tf.float32), (-1, inputs.shape[-1]))
        patches = tf.gather(tf.pad(pixels, ((1, 0), (0, 0))), _index_patches(layer, inputs.shape))
        outputs = _multiply_patches(tf.cast(patches, inputs.dtype), kernel)
    else:
        return default_op(inputs, kernel)
    return tf.reshape(outputs, output_shape)


def convolve_depthwise(layer: Any, default_call: Any, inputs: Any) -> Any:
    """Replaces the `call` of a `DepthwiseConv2D`."""
    if None in inputs.shape[1:]:
        return default_call(inputs)
    strides, padding = (1, *layer.strides, 1), layer.padding.upper()

    @tf.custom_gradient
    def apply_kernel(x: Any, kernel: Any) -> Any:
        def compute_gradients(upstream: Any) -> Any:
            # Explicit padding bypasses oneDNN, whose kernel gradient is up to ten times slower.
            margins = _compute_margins(layer, x.shape)
            return (
                tf.nn.depthwise_conv2d_backprop_input(
                    tf.shape(x), kernel, upstream, strides, padding
                ),
                tf.nn.depthwise_conv2d_backprop_filter(x, kernel.shape, upstream, strides, margins),
            )

        return tf.nn.depthwise_conv2d(x, kernel, strides, padding), compute_gradients

    return layer.activation(apply_kernel(inputs, tf.cast(layer.kernel, inputs.dtype)))


def _has_plain_layout(layer: Any) -> bool:
    return (layer.dilation_rate, layer.data_format) == ((1, 1), "channels_last")


def _compute_margins(layer: Any, shape: tf.TensorShape) -> list[list[int]]:
    """Returns the padding of `layer` before and after each axis of an input of `shape`."""
    output_sides = layer.compute_output_shape(shape)[1:3]
    axes = zip(shape[1:3], output_sides, layer.kernel_size, layer.strides, strict=True)
    totals = (max((output - 1) * stride + size - side, 0) for side, output, size, stride in axes)
    return [[0, 0], *([total // 2, total - total // 2] for total in totals), [0, 0]]


def _index_patches(layer: Any, shape: tf.TensorShape) -> np.ndarray:
    """Returns `[output pixels, kernel taps]`: each input pixel's index from 1, or 0 for padding."""
    indices = np.arange(1, math.prod(shape[:3]) + 1, dtype=np.int32).reshape(shape[:3])
    indices = np.pad(indices, _compute_margins(layer, shape)[:3])
    windows = np.lib.stride_tricks.sliding_window_view(indices, layer.kernel_size, (1, 2))
    row_stride, column_stride = layer.strides
    return windows[:, ::row_stride, ::column_stride].reshape(-1, math.prod(layer.kernel_size))


def _multiply_patches(patches: Any, kernel: Any) -> Any:
    depth = math.prod(kernel.shape[:3])
    return tf.reshape(patches, (-1, depth)) @ tf.reshape(kernel, (depth, -1))


def _multiply_by_tap(inputs: Any, kernel: Any, indices: np.ndarray) -> Any:
    """Skips the padding, which fills five ninths of the patches of a 2 x 2 map."""
    taps, targets = np.nonzero(indices.T)
    pixels = tf.gather(tf.reshape(inputs, (-1, inputs.shape[-1])), indices[targets, taps] - 1)
    pixels_by_tap = tf.split(pixels, np.count_nonzero(indices, axis=0))
    kernels = tf.unstack(tf.reshape(kernel, (-1, *kernel.shape[2:])))
    products = tf.concat(list(map(tf.matmul, pixels_by_tap, kernels, strict=True)), 0)
    return tf.math.unsorted_segment_sum(products, targets, len(indices))
