"""Removing whole filters and neurons by their effect on the next layers, for a faster model."""

from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from tfzoo.errors import UserError
from tfzoo.models import graphs
from tfzoo.pruning import narrowing
from tfzoo.pruning.channels import ChannelGraph

_BATCH_SIZE = 16
_WIDTH_MULTIPLE = 8  # CPU kernels work on whole blocks of channels.
_DEAD_TOLERANCE = 1e-6


def remove_dead_units(model: keras.Model, pixels: np.ndarray) -> keras.Model:
    """Returns a new model without the units that have no outgoing weight or a constant output.

    Its outputs equal those of `model` on `pixels`, uint8 `[count, height, width, channels]`.
    """
    while True:  # A removed unit may have been the last consumer of another.
        saliency = _Saliency(model, pixels)
        dead = [
            group.channels[_find_dead(saliency.scores[group.channels])]
            for group in saliency.graph.find_unpinned_groups()
        ]
        if not any(map(len, dead)):
            return graphs.copy(saliency.model)
        model = saliency.remove_channels(np.concatenate(dead))


def narrow(
    model: keras.Model, pixels: np.ndarray, ratio: float, keep: Collection[str] = ()
) -> keras.Model:
    """Returns a new model without the least salient share `ratio` of each layer's units.

    Saliency is measured on uint8 `pixels`. The result needs further training. The layers named in
    `keep` stay whole.
    """
    if not 0 <= ratio < 1:
        raise UserError(f"`ratio` must be at least 0 and below 1, but is {ratio}.")
    if not ratio:
        return graphs.copy(model)
    saliency, dropped = _Saliency(model, pixels), [np.zeros(0, int)]
    for group in saliency.graph.find_unpinned_groups():
        if group.name in keep:
            continue
        block_count = max(1, round(len(group.channels) * (1 - ratio) / _WIDTH_MULTIPLE))
        ranked = group.channels[np.argsort(-saliency.scores[group.channels], kind="stable")]
        dropped.append(ranked[block_count * _WIDTH_MULTIPLE :])
    return saliency.remove_channels(np.concatenate(dropped))


def _find_dead(scores: np.ndarray) -> np.ndarray:
    is_dead = scores <= _DEAD_TOLERANCE * scores.max()
    is_dead[scores.argmax()] = False  # A layer needs one unit.
    return is_dead


class _Saliency:
    """For each channel, the RMS error in the next layers if it is replaced by its mean."""

    def __init__(self, model: keras.Model, pixels: np.ndarray):
        self.model = graphs.flatten(model)
        self.graph = ChannelGraph(self.model)
        mixing_layers = narrowing.find_mixing_layers(self.model)
        probe = keras.Model(
            self.model.input, {x.name: _compute_moments(x.input) for x in mixing_layers}
        )
        starts = range(0, len(pixels), _BATCH_SIZE)
        moments = graphs.run(probe, (pixels[start : start + _BATCH_SIZE] for start in starts))
        self._means = {name: means.mean(0) for name, (means, _) in moments.items()}
        self.scores = np.zeros(self.graph.channel_count)
        for layer in mixing_layers:
            means, variances = moments[layer.name]
            variance = variances.mean(0) + means.var(0, dtype=np.float64)
            kernel = narrowing.get_full_kernel(layer)
            if len(kernel) > 1:  # Padding makes even a constant input differ along the border.
                variance += self._means[layer.name] ** 2
            errors = np.sqrt(variance * np.square(kernel).sum((0, 2)))
            np.add.at(self.scores, self.graph.get_channels(layer.input), errors)

    def remove_channels(self, dropped: np.ndarray) -> keras.Model:
        keep_mask = self.graph.create_keep_mask(dropped)
        return narrowing.remove_channels(self.model, keep_mask, self._means)


def _compute_moments(values: Any) -> tuple[Any, Any]:
    """Returns each channel's mean and variance within an image."""
    values = ops.cast(values, "float32")  # A variance can overflow float16.
    spatial_axes = tuple(range(1, len(values.shape) - 1))
    if not spatial_axes:
        return values, 0 * values
    return ops.mean(values, spatial_axes), ops.var(values, spatial_axes)
