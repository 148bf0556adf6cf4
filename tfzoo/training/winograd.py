"""3 x 3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), in matrix products.

An output tile of m x m takes (m + 2)² multiplications for each pair of channels, not 9m².
"""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

# Larger tiles need more points, which lose float32 precision.
_INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)
_TILE_SIDES = (3, 4)
# Below any of these, transforming the tiles or the kernel takes longer than the products save.
_MIN_CHANNELS, _MIN_CHANNEL_PAIRS, _MIN_TILE_COUNT, _MIN_OUTPUT_SIDE = 32, 32 * 64, 24, 3
# The tiles take 2.25 times the memory of their map, and are kept for the gradient.
_MAX_MAP_VALUES = 2**25


def is_suitable(batch: int, output_sides: tuple[int, int], channels: int, filters: int) -> bool:
    """Returns whether `convolve` beats a direct convolution on AVX2, within bounded memory."""
    return (
        min(channels, filters) >= _MIN_CHANNELS
        and channels * filters >= _MIN_CHANNEL_PAIRS
        and batch * math.prod(output_sides) * max(channels, filters) <= _MAX_MAP_VALUES
        and min(output_sides) >= _MIN_OUTPUT_SIDE
        and batch * math.prod(_choose_tiling(output_sides)[1:]) >= _MIN_TILE_COUNT
    )


def convolve(inputs: Any, kernel: Any, margin: int) -> Any:
    """Convolves float32 `inputs` of a static shape at stride 1, padded by `margin` zeros."""
    batch, height, width, channels = inputs.shape
    output_sides, filters = (height + 2 * margin - 2, width + 2 * margin - 2), kernel.shape[-1]
    side, rows, columns = _choose_tiling(output_sides)
    from_input, from_kernel, to_output = _create_transforms(side)
    point_count = len(from_input)

    # Each pixel's index, cut into overlapping tiles. Padding gets 0, a row of zeros.
    indices = np.arange(1, batch * height * width + 1, dtype=np.int32).reshape(-1, height, width)
    ends = (rows * side + 2 - height - margin, columns * side + 2 - width - margin)
    indices = np.pad(indices, [(0, 0), *((margin, end) for end in ends)])
    indices = np.lib.stride_tricks.sliding_window_view(indices, (side + 2,) * 2, (1, 2))
    by_point = indices[:, ::side, ::side].reshape(-1, point_count).T
    tiles = tf.gather(tf.pad(tf.reshape(inputs, (-1, channels)), ((1, 0), (0, 0))), by_point)

    tiles = tf.matmul(from_input, tf.reshape(tiles, (point_count, -1)))
    kernel = tf.matmul(from_kernel, tf.reshape(kernel, (9, -1)))
    tiles = tf.reshape(tiles, (point_count, -1, channels))
    products = tiles @ tf.reshape(kernel, (point_count, channels, filters))
    outputs = tf.matmul(to_output, tf.reshape(products, (point_count, -1)))
    outputs = tf.reshape(outputs, (side, side, batch * rows, columns, filters))
    outputs = tf.transpose(outputs, (2, 0, 3, 1, 4))
    outputs = tf.reshape(outputs, (batch, rows * side, columns * side, filters))
    if outputs.shape[1:3] != output_sides:
        outputs = tf.slice(outputs, (0,) * 4, (batch, *output_sides, filters))
    return outputs


def _choose_tiling(output_sides: tuple[int, int]) -> tuple[int, int, int]:
    """Returns the tile side that needs the fewest products, and the rows and columns of tiles."""
    height, width = output_sides
    tilings = ((side, math.ceil(height / side), math.ceil(width / side)) for side in _TILE_SIDES)
    return min(tilings, key=lambda tiling: (tiling[0] + 2) ** 2 * tiling[1] * tiling[2])


@functools.cache
def _create_transforms(side: int) -> list[np.ndarray]:
    """Returns the matrices for a flattened input tile, kernel and product, by Toom-Cook."""

    def evaluate_powers(count: int) -> np.ndarray:
        finite = np.vander(_INTERPOLATION_POINTS[: side + 1], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])  # The last point is infinity.

    from_input = np.linalg.inv(evaluate_powers(side + 2)).T
    matrices = (from_input, evaluate_powers(3), evaluate_powers(side).T)
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in matrices]
