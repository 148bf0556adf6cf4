"""Choosing and narrowing the student's network, so that its file meets a size limit."""

from collections.abc import Callable

import keras
import numpy as np

from tfzoo import pruning
from tfzoo.deploy.size_estimate import estimate_8bit_bytes
from tfzoo.errors import UserError
from tfzoo.models.student import BLOCK_COUNTS

# Past this, fewer whole blocks keep more of the pretrained features.
_NARROWING_RATIOS = (0.0, 0.1, 0.2, 0.3)


def build_within(
    build: Callable[[int], keras.Model], max_bytes: int, pixels: np.ndarray
) -> keras.Model:
    """Returns the largest student whose file has at most `max_bytes`.

    Args:
        build: Returns the student with a number of blocks.
        max_bytes: The limit on `model.tflite`.
        pixels: Training photos, on which the units to remove are chosen.
    """
    for block_count in BLOCK_COUNTS:
        model = build(block_count)
        frozen = {layer.name for layer in model.layers if not layer.trainable}
        byte_count = full_count = estimate_8bit_bytes(model)
        for ratio in _NARROWING_RATIOS:
            if full_count * (1 - ratio) ** 2 <= max_bytes:  # No cut saves more than this.
                narrowed = pruning.narrow(model, pixels, ratio, frozen) if ratio else model
                if (byte_count := estimate_8bit_bytes(narrowed)) <= max_bytes:
                    return narrowed
    raise UserError(
        f"`max_size` is too small: the smallest student for these classes has "
        f"{np.ceil(byte_count / 1e4) / 100:.2f} MB."
    )
