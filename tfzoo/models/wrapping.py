"""Making an encoder of a Keras model that tfzoo did not train."""

import keras
from keras import layers, ops

from tfzoo.errors import UserError
from tfzoo.models import graphs
from tfzoo.models.blocks import Tensor


def wrap_model(model: keras.Model, size: int | None = None) -> keras.Model:
    """Returns a model from RGB pixels `[N, size, size, 3]` to unit-length embeddings.

    The embedding is the output named "embedding", a classifier's input to its last dense layers, or
    else the last output. Feature maps and token sequences are averaged over their positions.

    Args:
        model: Takes one RGB or grey image in 0..255. It shares its layers with the result.
        size: The side of the input. Used only if `model` does not fix it.
    """
    height, width, channel_count = _get_input_shape(model)
    size = max(height, width) or size
    if not size:
        raise UserError(f'"{model.name}" takes images of any size. Give one as `size`.')
    x = pixels = keras.Input((size, size, 3), name="pixels")
    if height != width:
        x = layers.Resizing(height, width, antialias=True)(x)
    if channel_count == 1:
        x = ops.image.rgb_to_grayscale(x)
    features = _select_features(model, x)
    if len(features.shape) > 2:
        features = ops.mean(features, tuple(range(1, len(features.shape) - 1)))
    if len(features.shape) != 2 or features.shape[1] == 1:
        raise UserError(f'"{model.name}" gives one value for an image, which is no embedding.')
    embedding = layers.UnitNormalization(name="unit_embedding", dtype="float32")(features)
    return keras.Model(pixels, embedding, name=f"{model.name}_encoder")


def has_graph(model: keras.Model) -> bool:
    """Returns whether `model` and all the models in it are functional, or Sequential and built."""
    nested = (layer for layer in model.layers if isinstance(layer, keras.Model))
    return bool(getattr(model, "inputs", None)) and all(map(has_graph, nested))


def _get_input_shape(model: keras.Model) -> tuple[int, int, int]:
    """The height, width and channels. The first two are 0 unless both are fixed."""
    shapes = [tuple(tensor.shape) for tensor in getattr(model, "inputs", None) or ()]
    if not shapes:  # A subclassed model declares none.
        return 0, 0, 3
    if len(shapes) > 1 or len(shapes[0]) != 4 or shapes[0][3] not in (1, 3, None):
        raise UserError(
            f'An encoder takes one RGB or grey image, but "{model.name}" has inputs {shapes}.'
        )
    _, height, width, channel_count = shapes[0]
    return (height, width, channel_count or 3) if height and width else (0, 0, channel_count or 3)


def _select_features(model: keras.Model, images: Tensor) -> Tensor:
    names = list(getattr(model, "output_names", None) or ())
    if "embedding" in names:
        return keras.tree.flatten(model(images))[names.index("embedding")]
    if has_graph(model) and _find_heads(model):
        flat = graphs.flatten(model)
        features = keras.Model(flat.inputs[0], [head.input for head in _find_heads(flat)])(images)
        return ops.concatenate(keras.tree.flatten(features), axis=-1)
    outputs = model(images)
    has_embedding = isinstance(outputs, dict) and "embedding" in outputs
    return outputs["embedding"] if has_embedding else graphs.get_final_map(outputs)


def _find_heads(model: keras.Model) -> list[keras.Layer]:
    """The layers named as tfzoo's heads are, or else a last dense layer that feeds a softmax."""
    all_layers = graphs.list_layers(model)
    dense = [layer for layer in all_layers if isinstance(layer, layers.Dense)]
    if heads := [layer for layer in dense if layer.name.endswith("logits")]:
        return heads
    last = all_layers[-1]
    is_softmax = getattr(last, "activation", None) is keras.activations.softmax
    return dense[-1:] if is_softmax or isinstance(last, layers.Softmax) else []
