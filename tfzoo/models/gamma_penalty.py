"""Network slimming's L1 penalty on batch norm's γ, as a stock Keras regularizer."""

import contextlib
import math
from collections.abc import Iterator

import keras
import numpy as np

from tfzoo.errors import UserError
from tfzoo.models import graphs

_NEAR_ZERO_RATIO = 0.01  # Of the layer's largest |γ|, since the next norm cancels a layer's scale.
_NEAR_ZERO_FLOOR = 1e-3  # For a layer that collapsed: γ² is then below the next norm's epsilon.


def set_gamma_penalty(model: keras.Model, gamma_l1: float) -> None:
    """Adds `gamma_l1` × Σ|γ| of every batch norm in `model` to its loss. 0 removes the penalty.

    The layers keep it when they are saved, cloned or slimmed. Call it before `compile`.
    """
    if not 0 <= gamma_l1 < math.inf:
        raise UserError(f"`gamma_l1` must be a finite number, 0 or more, not {gamma_l1}.")
    for norm in _list_scaled_norms(model):
        _set_regularizer(norm, keras.regularizers.L1(gamma_l1) if gamma_l1 else None)


@contextlib.contextmanager
def use_gamma_penalty(model: keras.Model, gamma_l1: float) -> Iterator[None]:
    """Calls `set_gamma_penalty` for the duration of the block. 0 keeps the model's own penalty."""
    original = [(norm, norm.gamma_regularizer) for norm in _list_scaled_norms(model)]
    if gamma_l1:
        set_gamma_penalty(model, gamma_l1)
    try:
        yield
    finally:
        for norm, regularizer in original:
            _set_regularizer(norm, regularizer)


def measure_gamma_sparsity(model: keras.Model) -> float:
    """Returns the share of all |γ| that are at most 0.001, or 1% of their layer's largest."""
    magnitudes = [np.abs(norm.gamma.numpy()) for norm in _list_scaled_norms(model)]
    if not magnitudes:
        raise UserError(f'"{model.name}" has no batch norm with a γ.')
    is_near_zero = [x <= max(_NEAR_ZERO_RATIO * x.max(), _NEAR_ZERO_FLOOR) for x in magnitudes]
    return float(np.concatenate(is_near_zero).mean())


def _list_scaled_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    layers = graphs.list_layers(model)
    return [x for x in layers if isinstance(x, keras.layers.BatchNormalization) and x.scale]


def _set_regularizer(norm: keras.layers.BatchNormalization, regularizer: object) -> None:
    norm.gamma_regularizer = regularizer  # For the layer's config, and for a later `build`.
    if norm.built:
        norm.gamma.regularizer = regularizer
