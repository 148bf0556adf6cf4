"""The networks that `distill` trains: ImageNet's MobileNetV3-Small, cut short."""

from pathlib import Path

import keras

from tfzoo.models import graphs
from tfzoo.models.fusion import fusion_classifier
from tfzoo.models.mobilenet_v3 import HUB_NAME, mobilenet_v3_small

# Largest first. With the last block, a student is not twice as fast as the whole network.
BLOCK_COUNTS = (10, 9, 8, 6, 4)
_TOP_LAYERS = ("top_conv", "top_bn", "top")
# A few hundred photos overfit more of them. The frozen ones also keep what tells crops apart.
_TRAINED_BLOCK_COUNT = 4


def build_student(
    block_count: int, class_count: int, size: int, has_nir: bool, weights: Path | None = None
) -> keras.Model:
    """Returns a classifier on the first `block_count` of the 11 blocks."""
    full = mobilenet_v3_small(weights or HUB_NAME)
    x = full.outputs[block_count - 1]
    # The last blocks are residual, so the pretrained top layer fits the ones before them too.
    if x.shape[-1] == full.get_layer(_TOP_LAYERS[0]).input.shape[-1]:
        for name in _TOP_LAYERS:
            x = full.get_layer(name)(x)
    if block_count > _TRAINED_BLOCK_COUNT and not has_nir:  # A new band must be learnt.
        keras.Model(
            full.input, full.outputs[block_count - _TRAINED_BLOCK_COUNT - 1]
        ).trainable = False
    backbone = graphs.copy(keras.Model(full.input, x))
    return fusion_classifier(lambda: backbone, class_count, size, "early" if has_nir else "rgb")
