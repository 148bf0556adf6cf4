"""From a backbone to a classifier: pixels in, probabilities out. Its graph is flat."""

import keras
from keras import layers

from tfzoo.errors import UserError
from tfzoo.models import graphs
from tfzoo.models.blocks import Tensor

# Suffixes of layer names.
_HEAD_SUFFIX = "logits"
FIXED = "fixed"  # Set from data or by rule, and never trained.


def classifier(backbone: keras.Model, classes: int) -> keras.Model:
    """Returns `backbone` with a linear head of `classes` outputs, sharing its layers.

    The head reads the backbone's features, or the mean of its final feature map.
    """
    return attach_heads(backbone.input, {"": graphs.get_final_map(backbone.outputs)}, classes)


def attach_heads(pixels: Tensor, features: dict[str, Tensor], class_count: int) -> keras.Model:
    """Returns the average of one softmax head on each of `features`, keyed by name prefix."""
    scores = []
    for prefix, x in features.items():
        if len(x.shape) > 2:
            x = layers.GlobalAveragePooling2D(name=f"{prefix}features")(x)
        # Zeros, so that a new head's first steps don't disturb trained features.
        x = layers.Dense(class_count, kernel_initializer="zeros", name=prefix + _HEAD_SUFFIX)(x)
        scores.append(layers.Softmax(name=f"{prefix}probabilities")(x))
    combined = layers.Average(name="probabilities")(scores) if len(scores) > 1 else scores[0]
    return keras.Model(pixels, combined, name="classifier")


def find_heads(model: keras.Model) -> list[keras.Layer]:
    """Returns the last layer with weights of each network in the model."""
    if not (head_layers := [layer for layer in model.layers if layer.name.endswith(_HEAD_SUFFIX)]):
        raise UserError(
            f'The model has no layer named "{_HEAD_SUFFIX}", so it is not a classifier.'
        )
    return head_layers


def replace_heads(model: keras.Model, class_count: int) -> keras.Model:
    """Returns a copy of a trained classifier with new heads."""
    features = {head.name.removesuffix(_HEAD_SUFFIX): head.input for head in find_heads(model)}
    return graphs.copy(attach_heads(model.input, features, class_count))


def set_tuning(model: keras.Model, head_only: bool, adapt_norms: bool = False) -> None:
    """Sets which layers train. With `adapt_norms`, frozen batch norms update their statistics."""
    for layer in model.layers:
        is_trainable = layer.name.endswith(_HEAD_SUFFIX) or not (
            head_only or layer.name.endswith(FIXED)
        )
        layer.trainable = is_trainable
        if adapt_norms and not is_trainable and isinstance(layer, layers.BatchNormalization):
            layer.trainable = True
            layer.gamma.trainable = layer.beta.trainable = False
