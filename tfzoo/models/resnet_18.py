"""ResNet-18 (He et al. 2016), laid out for torchvision's ImageNet weights."""

from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras import layers

from tfzoo.models import hub
from tfzoo.models.blocks import Tensor, conv_bn, normalised_pixels

HUB_NAME = "timm/resnet18.tv_in1k"
_WIDTHS = (64, 128, 256, 512)


def resnet18(weights: str | Path | None = HUB_NAME, stem: str = "imagenet") -> keras.Model:
    """Maps pixels of any size to each stage's feature map.

    The "imagenet" stem shrinks the photo four times. The "small" one, a 3 x 3 convolution for
    photos of about 32 px, does not, and has no pretrained weights.
    """
    pixels = keras.Input((None, None, 3), name="pixels")
    kernel, stride = {"imagenet": (7, 2), "small": (3, 1)}[stem]
    x = conv_bn(normalised_pixels(pixels), _WIDTHS[0], kernel, "stem", stride)
    x = layers.ReLU(name="stem_act")(x)
    if stem == "imagenet":  # After a ReLU, zeros pad a maximum as well as minus infinity does.
        x = layers.ZeroPadding2D(1, name="pool_pad")(x)
        x = layers.MaxPooling2D(3, 2, name="pool")(x)
    maps = []
    for stage, width in enumerate(_WIDTHS, start=1):
        x = _block(x, width, f"layer{stage}_0")
        x = _block(x, width, f"layer{stage}_1")
        maps.append(x)
    model = keras.Model(pixels, maps, name="backbone")
    if weights is not None:
        hub.load_weights(model, weights, _translate)
    return model


def _block(inputs: Tensor, width: int, name: str) -> Tensor:
    stride = 1 if inputs.shape[-1] == width else 2
    x = layers.ReLU(name=f"{name}_1_act")(conv_bn(inputs, width, 3, f"{name}_1", stride))
    x = conv_bn(x, width, 3, f"{name}_2")
    shortcut = inputs if stride == 1 else conv_bn(inputs, width, 1, f"{name}_shortcut", stride)
    return layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([x, shortcut]))


def _translate(tensors: hub.Tensors) -> Iterator[tuple[str, list[np.ndarray]]]:
    pairs = [("stem", "conv1", "bn1")]
    for stage in range(1, len(_WIDTHS) + 1):
        for block in (0, 1):
            ours, theirs = f"layer{stage}_{block}", f"layer{stage}.{block}"
            pairs += [(f"{ours}_{n}", f"{theirs}.conv{n}", f"{theirs}.bn{n}") for n in (1, 2)]
            if stage > 1 and block == 0:
                shortcut = f"{theirs}.downsample"
                pairs.append((f"{ours}_shortcut", f"{shortcut}.0", f"{shortcut}.1"))
    for name, conv, norm in pairs:
        yield f"{name}_conv", [hub.conv_kernel(tensors[f"{conv}.weight"])]
        yield f"{name}_bn", hub.batch_norm(tensors, norm)
