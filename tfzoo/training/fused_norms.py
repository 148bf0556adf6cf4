"""Batch norm for a traced training step: by XLA with the layers after it, or in one kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import layers

# With other channel counts, oneDNN falls back on a batch norm that is ten times slower.
_CHANNEL_MULTIPLE = 16
_AXES = (0, 1, 2)
_MAP, _VECTOR = tf.TensorSpec((None,) * 4), tf.TensorSpec((None,))
_ACTIVATIONS = (keras.activations.relu, keras.activations.hard_silu, keras.activations.silu)

# A layer without weights, as its class and the settings of its config.
type _LayerKey = tuple[Any, tuple[tuple[str, Any], ...]]


class _Chain(NamedTuple):
    """A batch norm and the layers after it."""

    arguments: tuple[Any, ...]  # The input, γ, β, the mean and the inverse standard deviation.
    uses_batch_statistics: bool
    tail: tuple[_LayerKey, ...] = ()


def is_plain_norm(layer: keras.Layer) -> bool:
    return (
        type(layer) is layers.BatchNormalization
        and layer.axis in (-1, 3)
        and layer.scale
        and layer.center
        and not layer.renorm
    )


def can_follow_norm(layer: keras.Layer) -> bool:
    if type(layer) is layers.Activation:
        return layer.activation in _ACTIVATIONS
    return type(layer) in (layers.ReLU, layers.LeakyReLU, layers.ZeroPadding2D)


class NormFuser:
    """Replaces the `call` of batch norms, and of the layers that can follow one, for one trace.

    Each such layer computes its whole chain from the norm's input. TensorFlow prunes the shorter
    chains unless another layer reads their outputs.
    """

    def __init__(self, use_xla: bool):
        self._use_xla = use_xla
        self._chains: dict[Any, _Chain] = {}  # By the reference of their output.

    def normalise(
        self,
        layer: Any,
        default_call: Any,
        inputs: Any,
        training: bool | None = None,
        mask: Any = None,
    ) -> Any:
        if layer.synchronized or mask is not None or len(inputs.shape) != 4:
            return default_call(inputs, training, mask)
        is_training = bool(training and layer.trainable)
        if self._use_xla and inputs.dtype == tf.float32:
            moving = (layer.moving_mean, layer.moving_variance)
            mean, variance = _compute_moments(tf.stop_gradient(inputs)) if is_training else moving
            arguments = (layer.gamma, layer.beta, mean, tf.math.rsqrt(variance + layer.epsilon))
            chain = _Chain((inputs, *map(tf.convert_to_tensor, arguments)), is_training)
            outputs = self._run_chain(chain, inputs.shape)
        else:
            outputs, mean, variance = _normalise_in_one_kernel(layer, inputs, is_training)
        if is_training:
            for variable, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
                variable.assign(variable * layer.momentum + value * (1 - layer.momentum))
        return outputs

    def append_layer(self, layer: Any, default_call: Any, inputs: Any) -> Any:
        if (chain := self._chains.get(inputs.ref())) is None:
            return default_call(inputs)
        config = layer.get_config()
        settings = tuple(x for x in config.items() if x[0] not in ("name", "dtype", "trainable"))
        chain = chain._replace(tail=(*chain.tail, (type(layer), settings)))
        return self._run_chain(chain, layer.compute_output_shape(tuple(inputs.shape)))

    def _run_chain(self, chain: _Chain, shape: Any) -> Any:
        outputs = _compile_chain(chain.tail, chain.uses_batch_statistics)(*chain.arguments)
        outputs.set_shape(shape)
        self._chains[outputs.ref()] = chain
        return outputs


def _compile(*signature: tf.TensorSpec) -> Callable[..., Any]:
    """One trace serves all shapes, and XLA compiles each shape once in a process."""
    return tf.function(input_signature=signature, jit_compile=True, autograph=False)


@_compile(_MAP)
def _compute_moments(inputs: Any) -> Any:
    """XLA fuses this product into its sum, and not the squared difference of `tf.nn.moments`."""
    mean = tf.reduce_mean(inputs, _AXES)
    centred = inputs - mean
    return mean, tf.reduce_mean(centred * centred, _AXES)


@functools.cache
def _compile_chain(tail: tuple[_LayerKey, ...], uses_batch_statistics: bool) -> Callable[..., Any]:
    """Returns a differentiable function of `_Chain.arguments`."""
    tail_layers = [kind(**dict(settings)) for kind, settings in tail]

    def apply_tail(x: Any) -> Any:
        return functools.reduce(lambda x, layer: layer.call(x), tail_layers, x)

    @_compile(_MAP, *[_VECTOR] * 4)
    def run_forward(x: Any, gamma: Any, beta: Any, mean: Any, scale: Any) -> Any:
        return apply_tail((x - mean) * (scale * gamma) + beta)

    @_compile(_MAP, _MAP, *[_VECTOR] * 4)
    def run_backward(upstream: Any, x: Any, gamma: Any, beta: Any, mean: Any, scale: Any) -> Any:
        normalised = (x - mean) * (scale * gamma) + beta
        (gradient,) = tf.gradients(apply_tail(normalised), normalised, upstream)
        beta_gradient = tf.reduce_sum(gradient, _AXES)
        # Centring `x` before the sum would store one more map.
        gamma_gradient = (tf.reduce_sum(gradient * x, _AXES) - mean * beta_gradient) * scale
        if uses_batch_statistics:
            share = tf.cast(tf.size(gamma) / tf.size(x), tf.float32)
            gradient -= beta_gradient * share + (x - mean) * (gamma_gradient * scale * share)
        return gradient * (gamma * scale), gamma_gradient, beta_gradient

    @tf.custom_gradient
    def run_chain(*arguments: Any) -> Any:
        # Otherwise the tape would differentiate `run_forward` and keep its intermediate maps.
        constants = [tf.stop_gradient(argument) for argument in arguments]

        def compute_gradients(upstream: Any) -> Any:
            gradients = run_backward(upstream, *constants)
            for gradient, argument in zip(gradients, arguments, strict=False):
                gradient.set_shape(argument.shape)
            return *gradients, None, None

        return run_forward(*constants), compute_gradients

    return run_chain


def _normalise_in_one_kernel(layer: Any, inputs: Any, is_training: bool) -> tuple[Any, Any, Any]:
    """Returns the output and, if `is_training`, the batch's mean and variance."""
    channels = inputs.shape[-1]
    padding = -channels % _CHANNEL_MULTIPLE

    def pad_channels(x: Any) -> Any:
        return tf.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(0, padding)]) if padding else x

    moving = () if is_training else (layer.moving_mean, layer.moving_variance)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        *map(pad_channels, (inputs, layer.gamma, layer.beta, *moving)),
        epsilon=layer.epsilon,
        is_training=is_training,
    )
    if padding:  # The gradient of `[..., :channels]` would take longer than the norm.
        outputs = tf.slice(outputs, (0,) * 4, (-1, -1, -1, channels))
    if not is_training:
        return outputs, None, None
    # The kernel divides by one less than the count, and Keras by the count.
    variance *= 1 - channels / tf.cast(tf.size(inputs), tf.float32)
    return outputs, mean[:channels], variance[:channels]
