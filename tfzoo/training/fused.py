"""Faster TensorFlow kernels for parts of a training step, with the results of Keras's own.

Keras implements batch norm and Adam as many operations, each a pass over memory, and oneDNN has
slow fallbacks for some convolutions.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo.models import graphs
from tfzoo.models.overrides import override_attribute
from tfzoo.training import fused_convolutions, fused_norms

# XLA compiles for about 0.3 s for each shape of feature map, which a shorter stage doesn't recover.
MIN_STEPS_FOR_XLA = 150


class AdamW(keras.optimizers.AdamW):
    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _apply_weight_decay(self, variables: list[keras.Variable]) -> None:
        """One pass over each variable, where Keras makes three."""
        if self.weight_decay:
            factor = 1 - self.learning_rate * self.weight_decay
            for variable in filter(self._use_weight_decay, variables):
                variable.assign(variable * factor)


@contextlib.contextmanager
def use_kernels(model: keras.Model, step_count: int = MIN_STEPS_FOR_XLA) -> Iterator[None]:
    """Applies to what is traced inside, for a function that will run `step_count` times."""
    is_cpu = not tf.config.list_logical_devices("GPU")
    norms = fused_norms.NormFuser(use_xla=is_cpu and step_count >= MIN_STEPS_FOR_XLA)
    with contextlib.ExitStack() as stack:
        for layer in graphs.list_layers(model):
            name = "call"
            kernel: Callable[..., Any]
            if fused_norms.is_plain_norm(layer):
                kernel = norms.normalise
            elif fused_norms.can_follow_norm(layer):
                kernel = norms.append_layer
            elif is_cpu and _is_channel_rescaling(layer):
                kernel = _rescale_rows
            elif is_cpu and fused_convolutions.is_plain_depthwise(layer):
                kernel = fused_convolutions.convolve_depthwise
            elif is_cpu and fused_convolutions.is_plain_convolution(layer):
                name, kernel = "convolution_op", fused_convolutions.convolve
            else:
                continue
            replacement = functools.partial(kernel, layer, getattr(layer, name))
            stack.enter_context(override_attribute(layer, name, replacement))
        yield


def _is_channel_rescaling(layer: keras.Layer) -> bool:
    return (
        type(layer) is keras.layers.Rescaling
        and np.ndim(layer.scale) == np.ndim(layer.offset) == 1
        and keras.config.image_data_format() == "channels_last"
    )


def _rescale_rows(layer: Any, default_call: Any, inputs: Any) -> Any:
    """Eigen broadcasts along a row of pixels ten times faster than along three channels."""
    if len(inputs.shape) != 4 or None in inputs.shape[1:] or inputs.shape[-1] == 1:
        return default_call(inputs)
    scale, offset = (
        np.broadcast_to(values, inputs.shape[2:]).ravel() for values in (layer.scale, layer.offset)
    )
    rows = tf.reshape(tf.cast(inputs, layer.compute_dtype), (-1, len(scale)))
    return tf.reshape(rows * scale + offset, (-1, *inputs.shape[1:]))
