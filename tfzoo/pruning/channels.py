"""Reads from a model's graph which channels exist, and which must be removed together."""

import collections
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers
from scipy.cluster.hierarchy import DisjointSet

from tfzoo.errors import UserError

# These treat each channel separately and have no weights.
_CHANNELWISE = {
    *("Activation", "ReLU", "LeakyReLU", "ELU", "Identity"),
    *("Dropout", "SpatialDropout2D", "GaussianDropout", "GaussianNoise", "AlphaDropout"),
    *("MaxPooling2D", "AveragePooling2D", "GlobalAveragePooling2D", "GlobalMaxPooling2D"),
    *("ZeroPadding2D", "Cropping2D", "UpSampling2D", "Resizing"),
    *("Relu", "Relu6", "Silu", "Sigmoid", "HardSigmoid", "HardSilu", "Gelu", "LeakyRelu"),
    *("Tanh", "Elu", "Selu", "Softplus"),
}
# These mix channels or hold a value for each, so they pin their input: none of it is removed.
_PINNING = {"Rescaling", "Normalization", "Softmax", "UnitNormalization", "LayerNormalization"}
_ELEMENTWISE = {"Add", "Multiply", "Subtract", "Divide", "TrueDivide", "Average", "Maximum"}


@dataclass
class ChannelGroup:
    """The output channels of one layer, or of several whose outputs meet in an add or a gate."""

    name: str
    channels: np.ndarray
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))  # The mean |γ| of each channel.


class ChannelGraph:
    """Gives an id to each channel of a result of `graphs.flatten`. Tied channels share one."""

    def __init__(self, model: keras.Model):
        self._tied = DisjointSet()
        self._by_tensor: dict[int, np.ndarray] = {}
        self._producers: dict[int, tuple[str, np.ndarray]] = {}  # Keyed by the first channel.
        self._pinned: set[int] = set()
        self._batch_norms: list[keras.Layer] = []
        _reject_shared_layers(model)
        for operation in model.operations:
            for output in keras.tree.flatten(operation.output):
                self._by_tensor[id(output)] = self._trace(operation, output)
        for output in model.outputs:
            if len(output.shape) == 2:  # Class scores, whose number must not change.
                self._pin(self._by_tensor[id(output)])
        self._ids = np.array([self._tied[channel] for channel in range(len(self._tied))])

    @property
    def channel_count(self) -> int:
        """The upper bound of the channel ids."""
        return len(self._tied)

    def get_channels(self, tensor: Any) -> np.ndarray:
        """Returns the channel id of each index on the last axis of `tensor`."""
        return self._ids[self._by_tensor[id(tensor)]]

    def create_keep_mask(self, dropped: np.ndarray) -> Callable[[Any], np.ndarray]:
        """Returns a function from a tensor to the mask of its channels that are not `dropped`."""
        is_kept = ~np.isin(self._ids, dropped)
        return lambda tensor: is_kept[self._by_tensor[id(tensor)]]

    def find_normalised_groups(self) -> list[ChannelGroup]:
        """Returns the groups that slimming can narrow: unpinned, and scaled by at least one γ."""
        sums, counts = np.zeros((2, self.channel_count))
        for norm in self._batch_norms:
            channels = self.get_channels(norm.output)
            np.add.at(sums, channels, np.abs(norm.gamma.numpy(), dtype=np.float64))
            np.add.at(counts, channels, 1)
        return [
            ChannelGroup(group.name, group.channels, sums[group.channels] / counts[group.channels])
            for group in self.find_unpinned_groups()
            if counts[group.channels[0]]
        ]

    def find_unpinned_groups(self) -> list[ChannelGroup]:
        """Returns the groups whose width is not fixed by the model's inputs and outputs."""
        pinned = set(self._ids[list(self._pinned)])
        groups: dict[int, ChannelGroup] = {}
        for name, produced in self._producers.values():
            channels = self._ids[produced]
            if channels[0] not in pinned:
                groups.setdefault(channels[0], ChannelGroup(name, channels))
        return list(groups.values())

    def _trace(self, operation: Any, output: Any) -> np.ndarray:
        inputs = [self._by_tensor[id(tensor)] for tensor in keras.tree.flatten(operation.input)]
        # An input, or preprocessing or augmentation of any type: nothing in it will be removed.
        if not getattr(operation, "weights", None) and all(map(self._pinned.issuperset, inputs)):
            return self._pin(self._add_channels(operation, output))
        if not type(operation).__module__.startswith("keras."):
            raise _create_unsupported_error(operation)
        if getattr(operation, "data_format", None) == "channels_first":
            raise _create_unsupported_error(operation, "channels must be last")
        channels = self._trace_by_type(operation, inputs, output)
        softmaxes = (keras.activations.softmax, keras.activations.log_softmax)
        if getattr(operation, "activation", None) in softmaxes:
            self._pin(channels)
        return channels

    def _trace_by_type(self, operation: Any, inputs: list[np.ndarray], output: Any) -> np.ndarray:
        name, first = type(operation).__name__, inputs[0]
        if name in ("Conv2D", "SeparableConv2D", "Dense") and getattr(operation, "groups", 1) == 1:
            return self._add_channels(operation, output)
        if name in _CHANNELWISE or (name == "DepthwiseConv2D" and operation.depth_multiplier == 1):
            return first
        if name in _PINNING:
            return self._pin(first)
        if name in _ELEMENTWISE:
            channels = self._tie(operation, inputs)
            return self._pin(channels) if _has_array_operand(operation) else channels
        if name == "Reshape" and output.shape[-1] == len(first):
            return first if isinstance(operation, layers.Reshape) else self._pin(first)
        if name == "Flatten" and output.shape[-1] is not None:
            return np.tile(first, output.shape[-1] // len(first))
        last_axes = (-1, len(output.shape) - 1)
        if name == "Concatenate" and operation.axis in last_axes:
            return np.concatenate(inputs)
        if isinstance(operation, layers.BatchNormalization) and operation.axis in last_axes:
            if not operation.scale:
                return self._pin(first)
            self._batch_norms.append(operation)
            return first
        raise _create_unsupported_error(operation)

    def _add_channels(self, operation: Any, output: Any) -> np.ndarray:
        start = len(self._tied)
        width = output.shape[-1] if output.shape else None
        channels = np.arange(start, start + (width or 1))
        for channel in channels.tolist():
            self._tied.add(channel)
        self._producers[start] = (operation.name, channels)
        return channels

    def _pin(self, channels: np.ndarray) -> np.ndarray:
        self._pinned.update(channels)
        return channels

    def _tie(self, operation: Any, inputs: list[np.ndarray]) -> np.ndarray:
        first, *others = inputs
        for channels in inputs if others else ():
            if not len(first) == len(channels) == len(self._producers[channels[0]][1]):
                reason = "its inputs must be equally wide, and not concatenated"
                raise _create_unsupported_error(operation, reason)
        for channels in others:
            for first_channel, channel in zip(first.tolist(), channels.tolist(), strict=True):
                self._tied.merge(first_channel, channel)
        return first


def _has_array_operand(operation: Any) -> bool:
    """Returns whether a constant operand has several values, such as one for each channel."""
    operands = operation._inbound_nodes[0].arguments.args
    constants = (x for x in operands if not any(map(_is_symbolic, keras.tree.flatten(x))))
    return any(np.size(constant) > 1 for constant in constants)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def _reject_shared_layers(model: keras.Model) -> None:
    nodes = itertools.chain.from_iterable(model._nodes_by_depth.values())
    call_counts = collections.Counter(node.operation for node in nodes)
    for operation in model.operations:
        if call_counts[operation] > 1:
            raise _create_unsupported_error(operation, "it is used more than once")


def _create_unsupported_error(
    operation: Any, reason: str = "this type or setting is not supported"
) -> UserError:
    return UserError(f'Can\'t slim "{operation.name}" ({type(operation).__name__}): {reason}.')
