"""Building a model without some of its channels."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers

from tfzoo.models import graphs

# Maps a tensor of the model to the mask of the indices on its last axis that are kept.
type KeepMask = Callable[[Any], np.ndarray]

_MIXING_LAYERS = (layers.Conv2D, layers.SeparableConv2D, layers.Dense)


def find_mixing_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers whose outputs are linear combinations of their input channels."""
    return [layer for layer in model.layers if isinstance(layer, _MIXING_LAYERS)]


def get_full_kernel(layer: keras.Layer) -> np.ndarray:
    """Returns a mixing layer's kernel as `[position_count, input_width, output_width]`."""
    if isinstance(layer, layers.SeparableConv2D):
        depthwise = layer.depthwise_kernel.numpy()
        pointwise = layer.pointwise_kernel.numpy().reshape(*depthwise.shape[2:], -1)
        kernel = np.einsum("hwim,imo->hwio", depthwise, pointwise)
    else:
        kernel = layer.kernel.numpy()
    return kernel.reshape(-1, *kernel.shape[-2:])


def remove_channels(
    model: keras.Model, keep_mask: KeepMask, constants: Mapping[str, np.ndarray]
) -> keras.Model:
    """Returns a narrower model, with the removed channels folded into the next layers' biases.

    Args:
        model: A result of `graphs.flatten`.
        keep_mask: The channels to keep.
        constants: By the name of a mixing layer, the value to assume for each input channel.
    """
    following_norms = find_following_norms(model)
    shifted_weights = {}  # By layer name.
    for layer in find_mixing_layers(model):
        if keep_mask(layer.input).all():
            continue
        shift = (constants[layer.name] * ~keep_mask(layer.input)) @ get_full_kernel(layer).sum(0)
        if layer.use_bias:
            *kernels, bias = layer.get_weights()
            shifted_weights[layer.name] = [*kernels, bias + shift]
        elif norm := following_norms.get(layer.name):
            *learned, mean, variance = norm.get_weights()
            shifted_weights[norm.name] = [*learned, mean - shift, variance]
        else:
            shifted_weights[layer.name] = [*layer.get_weights(), shift]
    return _clone_narrowed(model, keep_mask, shifted_weights)


def find_following_norms(model: keras.Model) -> dict[str, keras.Layer]:
    """Returns, by layer name, the batch norm that is the only consumer of that layer's output."""
    consumed = [
        id(x) for operation in model.operations for x in keras.tree.flatten(operation.input)
    ]
    consumed += map(id, model.outputs)
    by_input = {
        id(layer.input): layer
        for layer in model.layers
        if isinstance(layer, layers.BatchNormalization) and consumed.count(id(layer.input)) == 1
    }
    return {x.name: by_input[id(x.output)] for x in model.layers if id(x.output) in by_input}


def _clone_narrowed(
    model: keras.Model, keep_mask: KeepMask, shifted_weights: Mapping[str, list[np.ndarray]]
) -> keras.Model:
    def clone_layer(layer: keras.Layer) -> keras.Layer:
        changes: dict[str, Any] = {}
        if isinstance(layer, _MIXING_LAYERS):
            width_key = "units" if isinstance(layer, layers.Dense) else "filters"
            changes[width_key] = int(keep_mask(layer.output).sum())
            changes["use_bias"] = layer.use_bias or layer.name in shifted_weights
        elif isinstance(layer, layers.Reshape) and not keep_mask(layer.output).all():
            changes["target_shape"] = (*layer.target_shape[:-1], int(keep_mask(layer.output).sum()))
        return graphs.clone_layer(layer, **changes)

    narrowed = keras.models.clone_model(model, clone_function=clone_layer)
    for layer in model.layers:
        if layer.weights:
            weights = shifted_weights.get(layer.name) or layer.get_weights()
            weights = _slice_weights(
                layer, weights, keep_mask(layer.input), keep_mask(layer.output)
            )
            graphs.set_weights(narrowed.get_layer(layer.name), weights)
    return narrowed


def _slice_weights(
    layer: keras.Layer, weights: list[np.ndarray], inputs: np.ndarray, outputs: np.ndarray
) -> list[np.ndarray]:
    """Returns `weights` for the channels in the masks `inputs` and `outputs`."""
    first, *others = weights
    match layer:
        case layers.SeparableConv2D():
            pointwise, *biases = others
            pointwise = pointwise[:, :, inputs.repeat(layer.depth_multiplier)][..., outputs]
            return [first[:, :, inputs], pointwise, *(bias[outputs] for bias in biases)]
        case layers.Conv2D() | layers.Dense():
            return [first[..., inputs, :][..., outputs], *(bias[outputs] for bias in others)]
        case layers.DepthwiseConv2D():
            return [first[:, :, inputs], *(bias[inputs] for bias in others)]
        case layers.BatchNormalization():
            return [weight[outputs] for weight in weights]
    return weights
