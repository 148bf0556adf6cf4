"""`from_preset`: the shipped models, as Keras models to predict with or to fine-tune."""

from typing import TYPE_CHECKING

from tfzoo.errors import UserError
from tfzoo.models import loading
from tfzoo.presets import registry

if TYPE_CHECKING:
    import keras


def from_preset(name: str, classes: int | None = None) -> keras.Model:
    """Returns a trained, uncompiled model with one output. Nothing is downloaded.

    Args:
        name: One of `tfzoo.list_presets()`.
        classes: If given, the model ends in a new softmax head of this many classes.

    Returns:
        A model of pixels in 0..255, in the `input_shape` of `presets.get_card(name)`. An encoder
        gives a unit-length embedding, and a classifier the probabilities of its card's `labels`.
        Those lack the calibration of `tfzoo.load`, which training would invalidate.
    """
    card = registry.get_card(name)
    if classes is not None and classes < 2:
        raise UserError(f"`classes` must be 2 or more, not {classes}.")
    model = loading.load(registry.locate_preset(name))
    import keras  # After `load`, which reports a missing TensorFlow.

    from tfzoo.models import classifiers

    if card.kind == "classifier":
        if classes:
            return classifiers.replace_heads(model, classes)
        return keras.Model(model.input, model.get_layer("probabilities").output, name=model.name)
    if not classes:
        return model
    # The values of a unit vector are too small for a head to learn from at the usual rates.
    features = keras.layers.Rescaling(model.output.shape[1] ** 0.5, name="features")(model.output)
    return classifiers.attach_heads(model.input, {"": features}, classes)
