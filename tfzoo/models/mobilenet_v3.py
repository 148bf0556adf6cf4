"""MobileNetV3-Small (Howard et al. 2019), laid out for timm's ImageNet weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from tfzoo.models import hub
from tfzoo.models.blocks import Tensor, conv_bn, normalised_pixels

HUB_NAME = "timm/mobilenetv3_small_100.lamb_in1k"


class _Block(NamedTuple):
    position: str  # Stage and index, as the checkpoint numbers them.
    kernel: int
    expanded: int
    squeezed: int  # 0 for no squeeze-excite.
    width: int
    stride: int
    activation: str

    @property
    def name(self) -> str:
        return "block" + self.position.replace(".", "_")


_STEM_WIDTH = 16
_BLOCKS = (
    _Block("0.0", 3, _STEM_WIDTH, 8, 16, 2, "relu"),
    _Block("1.0", 3, 72, 0, 24, 2, "relu"),
    _Block("1.1", 3, 88, 0, 24, 1, "relu"),
    _Block("2.0", 5, 96, 24, 40, 2, "hard_swish"),
    _Block("2.1", 5, 240, 64, 40, 1, "hard_swish"),
    _Block("2.2", 5, 240, 64, 40, 1, "hard_swish"),
    _Block("3.0", 5, 120, 32, 48, 1, "hard_swish"),
    _Block("3.1", 5, 144, 40, 48, 1, "hard_swish"),
    _Block("4.0", 5, 288, 72, 96, 2, "hard_swish"),
    _Block("4.1", 5, 576, 144, 96, 1, "hard_swish"),
    _Block("4.2", 5, 576, 144, 96, 1, "hard_swish"),
)
_TOP_WIDTH = 576


def mobilenet_v3_small(
    weights: str | Path | None = HUB_NAME, blocks: int | None = None
) -> keras.Model:
    """Maps pixels of any size to each block's feature map, and the final 576-channel one.

    With `blocks`, the network ends after that many of its 11 blocks.
    """
    pixels = keras.Input((None, None, 3), name="pixels")
    x = conv_bn(normalised_pixels(pixels), _STEM_WIDTH, 3, "stem", stride=2)
    x = layers.Activation("hard_swish", name="stem_act")(x)
    maps = []
    for block in _BLOCKS[:blocks]:
        x = _inverted_residual(x, block)
        maps.append(x)
    if blocks is None:
        maps.append(layers.Activation("hard_swish", name="top")(conv_bn(x, _TOP_WIDTH, 1, "top")))
    model = keras.Model(pixels, maps, name="backbone")
    if weights is not None:
        hub.load_weights(model, weights, lambda tensors: _translate(tensors, blocks))
    return model


def _inverted_residual(inputs: Tensor, block: _Block) -> Tensor:
    x, name = inputs, block.name
    if block.expanded != _STEM_WIDTH:
        x = conv_bn(x, block.expanded, 1, f"{name}_expand")
        x = layers.Activation(block.activation, name=f"{name}_expand_act")(x)
    x = conv_bn(x, None, block.kernel, f"{name}_depthwise", block.stride)
    x = layers.Activation(block.activation, name=f"{name}_depthwise_act")(x)
    if block.squeezed:
        gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool")(x)
        gate = layers.Conv2D(block.squeezed, 1, activation="relu", name=f"{name}_squeeze")(gate)
        gate = layers.Conv2D(block.expanded, 1, activation="hard_sigmoid", name=f"{name}_excite")(
            gate
        )
        x = layers.Multiply(name=f"{name}_gate")([x, gate])
    x = conv_bn(x, block.width, 1, f"{name}_project")
    if block.stride == 1 and inputs.shape[-1] == block.width:
        x = layers.Add(name=f"{name}_add")([inputs, x])
    return x


def _translate(tensors: hub.Tensors, blocks: int | None) -> Iterator[tuple[str, list[np.ndarray]]]:
    pairs = [("stem", "conv_stem", "bn1")]
    for block in _BLOCKS[:blocks]:
        prefix = f"blocks.{block.position}"
        convs = {"expand": "conv_pw", "depthwise": "conv_dw", "project": "conv_pwl"}
        if block.expanded == _STEM_WIDTH:
            convs = {"depthwise": "conv_dw", "project": "conv_pw"}
        for number, (ours, theirs) in enumerate(convs.items(), start=1):
            pairs.append((f"{block.name}_{ours}", f"{prefix}.{theirs}", f"{prefix}.bn{number}"))
        if block.squeezed:
            for ours, theirs in (("squeeze", "se.conv_reduce"), ("excite", "se.conv_expand")):
                kernel = hub.conv_kernel(tensors[f"{prefix}.{theirs}.weight"])
                yield f"{block.name}_{ours}", [kernel, tensors[f"{prefix}.{theirs}.bias"]]
    if blocks is None:
        pairs.append(("top", "blocks.5.0.conv", "blocks.5.0.bn1"))
    for name, conv, norm in pairs:
        kernel = hub.conv_kernel(tensors[f"{conv}.weight"], depthwise=name.endswith("depthwise"))
        yield f"{name}_conv", [kernel]
        yield f"{name}_bn", hub.batch_norm(tensors, norm)
