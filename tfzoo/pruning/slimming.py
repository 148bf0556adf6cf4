"""Network slimming (Liu et al. 2017): removing the channels with the smallest batch-norm γ."""

import contextlib
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers

from tfzoo.errors import UserError
from tfzoo.models import graphs
from tfzoo.models.overrides import override_attribute
from tfzoo.pruning import narrowing
from tfzoo.pruning.channels import ChannelGraph, ChannelGroup

_MIN_SHARE = 0.05  # Of each layer, under a global threshold.
_PROBE_SIZE = 96


def slim(
    model: keras.Model,
    ratio: float,
    threshold: str = "layer",
    multiple: int = 1,
    random: np.random.Generator | None = None,
) -> keras.Model:
    """Returns a new functional model without the share `ratio` of the channels of `model`.

    Feature-map outputs get narrower too, while flat outputs, such as class scores, keep their size.

    Args:
        model: A functional or Sequential model. It is not modified, and nested models are inlined.
        ratio: The share of batch-normalised channels to remove, from 0 to below 1.
        threshold: "layer" for that share of every layer, or "global" for one ranking of all γ.
        multiple: Widths are rounded to the nearest multiple of this.
        random: For a control experiment: γ sets only each layer's width, and this picks channels.
    """
    if not 0 <= ratio < 1 or threshold not in ("layer", "global") or multiple < 1:
        raise UserError(
            'Slimming needs a `ratio` from 0 to below 1, a `threshold` of "layer" or "global", and '
            f"a `multiple` of at least 1, but got {ratio}, {threshold!r} and {multiple}."
        )
    flat_model = graphs.flatten(model)
    graph = ChannelGraph(flat_model)
    groups = graph.find_normalised_groups()
    if not groups:
        raise UserError(f'"{model.name}" has no batch-normalised channels to remove.')
    compute_widths = _compute_layer_widths if threshold == "layer" else _compute_global_widths
    dropped = []
    for group, width in zip(groups, compute_widths(groups, ratio), strict=True):
        ranked = group.channels[np.argsort(-group.scores, kind="stable")]
        ranked = random.permutation(ranked) if random else ranked
        dropped.append(ranked[max(1, round(width / multiple)) * multiple :])
    keep_mask = graph.create_keep_mask(np.concatenate(dropped))
    return narrowing.remove_channels(flat_model, keep_mask, _probe_constants(flat_model, keep_mask))


def widths(model: keras.Model) -> dict[str, int]:
    """Returns the width of each channel group that slimming can narrow, by its first layer."""
    groups = ChannelGraph(graphs.flatten(model)).find_normalised_groups()
    return {group.name: len(group.channels) for group in groups}


def gammas(model: keras.Model) -> np.ndarray:
    """Returns every |γ| of the model."""
    return np.abs(np.concatenate([w.numpy() for w in model.weights if w.name == "gamma"]))


def _compute_layer_widths(groups: list[ChannelGroup], ratio: float) -> list[int]:
    # Rounds down, as the paper's table does, but not for the floating-point error in 1 - 0.8.
    return [math.floor(len(group.channels) * (1 - ratio) + 1e-6) for group in groups]


def _compute_global_widths(groups: list[ChannelGroup], ratio: float) -> list[int]:
    sizes = np.array([len(group.channels) for group in groups])
    group_indices = np.repeat(np.arange(len(groups)), sizes)
    ranked = np.argsort(np.concatenate([group.scores for group in groups]), kind="stable")
    kept = ranked[round(ratio * len(ranked)) :]
    counts = np.bincount(group_indices[kept], minlength=len(groups))
    return np.maximum(counts, np.ceil(sizes * min(_MIN_SHARE, 1 - ratio))).astype(int).tolist()


def _probe_constants(model: keras.Model, keep_mask: narrowing.KeepMask) -> dict[str, np.ndarray]:
    """Returns the input of each mixing layer, by name, when the dropped channels have γ = 0.

    Such a channel is a constant set by its β, which a forward pass measures through any activation.
    """
    zeroed_gammas = [
        (layer.gamma, layer.gamma.numpy() * keep_mask(layer.output))
        for layer in model.layers
        if isinstance(layer, layers.BatchNormalization) and layer.scale
    ]
    mixing_layers = narrowing.find_mixing_layers(model)
    tensors = {x.name: x.input for x in mixing_layers if not keep_mask(x.input).all()}
    if not tensors:
        return {}
    shapes = ([n or _PROBE_SIZE for n in x.shape[1:]] for x in model.inputs)
    images = [np.full([graphs.MIN_FAST_BATCH_SIZE, *shape], 0.5) for shape in shapes]
    norms = narrowing.find_following_norms(model)
    with keras.StatelessScope(zeroed_gammas), contextlib.ExitStack() as stack:
        # Unless a dropped channel has no batch norm, as in a gate, none depends on a kernel.
        if all(x.name in norms or keep_mask(x.output).all() for x in mixing_layers):
            for layer in mixing_layers:
                create_zeros = functools.partial(_create_zero_output, layer)
                stack.enter_context(override_attribute(layer, "call", create_zeros))
        values = keras.Model(model.inputs, tensors)(images, training=False)
    return {
        name: np.asarray(value, np.float32)[tuple(n // 2 for n in value.shape[:-1])]
        for name, value in values.items()
    }


def _create_zero_output(layer: keras.Layer, inputs: Any, training: bool | None = None) -> Any:
    return keras.ops.zeros(layer.compute_output_shape(tuple(inputs.shape)), inputs.dtype)
