"""A Keras model as a TensorFlow graph: traced once, and the source of every export."""

import contextlib
import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo.models import graphs
from tfzoo.models.overrides import override_attribute

_MIN_SPARSE_WEIGHT_COUNT = 16_384


class TracedModel:
    """Maps pixels, in a batch of any size, to named outputs in the model's order.

    A classifier always has the bool output `unknown`, which is false if the model lacks it.
    """

    def __init__(self, model: keras.Model, first_output_name: str = "probabilities"):
        """The outputs after the first keep the names of their layers."""
        self.input_shape = tuple(model.inputs[0].shape[1:])
        names = [first_output_name, *list(model.output_names)[1:]]
        self.has_unknown = "unknown" in names
        self.output_names = [*names, "unknown"] if names == ["probabilities"] else names

        def forward(pixels: Any) -> list[Any]:
            outputs = keras.tree.flatten(model(pixels, training=False))
            if names == ["probabilities"]:  # A constant would not be a valid output.
                outputs.append(tf.reduce_max(outputs[0], 1) < 0)
            elif names[1:2] == ["unknown"] and outputs[1].dtype != tf.bool:
                outputs[1] = outputs[1] > 0.5
            return outputs

        spec = tf.TensorSpec((None, *self.input_shape), tf.float32, "pixels")
        with contextlib.ExitStack() as stack:
            for layer in filter(_is_sparse_dense, graphs.list_layers(model)):
                call = functools.partial(_call_as_convolution, layer)
                stack.enter_context(override_attribute(layer, "call", call))
            self._function = tf.function(forward, autograph=False).get_concrete_function(spec)
        self.variables = self._function.variables

    def __call__(self, pixels: Any) -> dict[str, Any]:
        outputs = self._function(tf.cast(pixels, tf.float32))
        return dict(zip(self.output_names, outputs, strict=True))


def _is_sparse_dense(layer: keras.Layer) -> bool:
    if type(layer) is not keras.layers.Dense:
        return False
    kernel = np.asarray(layer.kernel)
    is_sparse = int(np.count_nonzero(kernel)) < kernel.size / 2
    return is_sparse and kernel.size >= _MIN_SPARSE_WEIGHT_COUNT


def _call_as_convolution(layer: keras.layers.Dense, inputs: Any, **_: Any) -> Any:
    """XNNPACK loads a sparse int8 kernel for a convolution, but not for a dense layer."""
    rows = tf.reshape(inputs, (-1, 1, 1, inputs.shape[-1]))
    outputs = tf.nn.conv2d(rows, layer.kernel[None, None], 1, "VALID")
    outputs = tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs
    return tf.reshape(layer.activation(outputs), (-1, *inputs.shape[1:-1], layer.units))
