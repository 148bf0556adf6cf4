"""Fixed layers from pixels to pixels, so that exported models prepare their own input."""

from collections.abc import Sequence

import numpy as np
from keras import layers

from tfzoo.models.blocks import Tensor
from tfzoo.models.classifiers import FIXED

_USUAL_MEAN, _USUAL_SPREAD = 115.0, 58.0  # Of the photos that backbones expect.
_PATCH = 7
_PATCHES = 50_000
_DAMPING = 0.01  # Of the mean variance. Without it, whitening would magnify sensor noise.


def select(pixels: Tensor, channels: Sequence[int], prefix: str = "") -> Tensor:
    kernel = np.eye(pixels.shape[-1])[None, None, :, channels]
    return _fixed_convolution(pixels, kernel, np.zeros(len(channels)), f"{prefix}bands")


def normalise_contrast(pixels: Tensor, prefix: str = "") -> Tensor:
    """Gives every photo the same mean and spread."""
    standardise = layers.LayerNormalization(
        (1, 2, 3), epsilon=1.0, center=False, scale=False, name=f"{prefix}contrast"
    )
    rescale = layers.Rescaling(_USUAL_SPREAD, _USUAL_MEAN, name=f"{prefix}contrast_scale")
    return rescale(standardise(pixels))


def whiten(pixels: Tensor, training_pixels: np.ndarray, prefix: str = "") -> Tensor:
    """ZCA whitening as one convolution.

    A whole photo's matrix would take 155 GB at 256 px. Its rows are shifted copies of one small
    filter, so the centre row of a patch's matrix stands in for them.
    """
    channels = training_pixels.shape[-1]
    windows = np.lib.stride_tricks.sliding_window_view(training_pixels, (_PATCH, _PATCH), (1, 2))
    places = np.random.default_rng(0).integers(windows.shape[:3], size=(_PATCHES, 3))
    patches = np.moveaxis(windows[tuple(places.T)], 1, -1).astype(np.float64)
    mean = patches.mean((0, 1, 2))
    patches = (patches - mean).reshape(_PATCHES, -1)
    variances, axes = np.linalg.eigh(patches.T @ patches / _PATCHES)
    matrix = axes / np.sqrt(variances + _DAMPING * variances.mean() + 1e-6) @ axes.T
    centre = matrix.reshape(-1, _PATCH, _PATCH, channels)[:, _PATCH // 2, _PATCH // 2]
    kernel = centre * _USUAL_SPREAD / max((patches @ centre).std(), 1e-6)
    # Centred first, so that the padding is the mean colour.
    centred = layers.Rescaling(1.0, (-mean).tolist(), name=f"{prefix}zca_centre")(pixels)
    kernel = kernel.reshape(_PATCH, _PATCH, channels, channels)
    return _fixed_convolution(centred, kernel, np.full(channels, _USUAL_MEAN), f"{prefix}zca")


def _fixed_convolution(x: Tensor, kernel: np.ndarray, bias: np.ndarray, name: str) -> Tensor:
    layer = layers.Conv2D(
        len(bias), len(kernel), padding="same", trainable=False, name=f"{name}_{FIXED}"
    )
    layer.build(x.shape)
    layer.set_weights([kernel, bias])
    return layer(x)
