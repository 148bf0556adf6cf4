import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfzoo.training import fused


def run_forward_and_backward(model, context, training):
    """The outputs, the gradients and the weights, from fixed weights and inputs."""
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(0.5, 2, weight.shape) for weight in model.weights])
    x = tf.constant(random.normal(1, 2, (3, *model.input.shape[1:])), tf.float32)

    @tf.function(autograph=False)
    def measure():
        with context(model), tf.GradientTape() as tape:
            tape.watch(x)
            outputs = keras.tree.flatten(model(x, training=training))
            loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
        return [*outputs, *tape.gradient(loss, [x, *(w.value for w in model.trainable_weights)])]

    return [*measure(), *model.get_weights()]


def list_operations(model):
    function = tf.function(lambda x: model(x), autograph=False)
    graph = function.get_concrete_function(tf.zeros((3, *model.input.shape[1:]))).graph
    return {operation.type for operation in graph.get_operations()}


def assert_equal_to_keras(part, tolerance, training=True, step_count=fused.MIN_STEPS_FOR_XLA):
    model = keras.Model(part.input, part.output)
    contexts = (functools.partial(fused.use_kernels, step_count=step_count), contextlib.nullcontext)
    results = (run_forward_and_backward(model, context, training) for context in contexts)
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(actual), expected, tolerance, tolerance)


@pytest.mark.parametrize(("channels", "step_count"), [(5, 1), (16, 1), (5, 1000)])
@pytest.mark.parametrize(("training", "trainable"), [(True, True), (False, True), (True, False)])
def test_batch_norm_equals_that_of_keras(channels, step_count, training, trainable):
    layer = keras.layers.BatchNormalization(momentum=0.7, trainable=trainable)
    layer(keras.Input((2, 3, channels)))
    assert_equal_to_keras(layer, 1e-4, training, step_count)


@pytest.mark.parametrize(
    "activation",
    [keras.layers.Activation("hard_swish"), keras.layers.ReLU(2.0), keras.layers.LeakyReLU(0.1)],
)
def test_layers_after_a_batch_norm_equal_those_of_keras_when_each_output_is_read(activation):
    inputs = keras.Input((2, 3, 5))
    normalised = keras.layers.BatchNormalization()(inputs)
    activated = activation(normalised)
    padded = keras.layers.ZeroPadding2D(((0, 1), (2, 0)))(activated)
    assert_equal_to_keras(keras.Model(inputs, [normalised, activated, padded]), 1e-4)


def test_rescaling_equals_that_of_keras():
    layer = keras.layers.Rescaling([0.5, 1, 2], [3, -1, 0])
    layer(keras.Input((2, 4, 3)))
    assert_equal_to_keras(layer, 1e-5)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(5, 1, "same"), (3, 2, "same"), (5, 2, "valid")]
)
def test_depthwise_convolution_equals_that_of_keras(kernel, stride, padding):
    layer = keras.layers.DepthwiseConv2D(kernel, stride, padding, use_bias=False)
    layer(keras.Input((8, 7, 3)))
    assert_equal_to_keras(layer, 1e-3)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "padding"),
    [
        ((1, 1), 3, 1, "same"),
        ((2, 2), 3, 1, "same"),
        ((8, 7), 1, 1, "same"),
        ((8, 7), 3, 2, "same"),
        ((6, 5), (1, 2), 2, "valid"),
    ],
)
def test_convolution_of_a_small_map_is_a_matmul_and_equals_that_of_keras(
    size, kernel, stride, padding
):
    layer = keras.layers.Conv2D(6, kernel, stride, padding)
    inputs = keras.Input((*size, 4))
    model = keras.Model(inputs, layer(inputs))
    assert_equal_to_keras(layer, 1e-3)
    with fused.use_kernels(model):
        assert "Conv2D" not in list_operations(model)
    assert "Conv2D" in list_operations(model)


@pytest.mark.parametrize(
    ("size", "filters", "stride", "padding", "operation"),
    [
        ((12, 11), 64, 1, "same", "BatchMatMulV2"),  # Winograd.
        ((11, 11), 64, 1, "valid", "BatchMatMulV2"),
        ((3, 25), 64, 1, "same", "BatchMatMulV2"),
        ((1, 1), 256, 1, "same", "UnsortedSegmentSum"),  # A product for each tap.
        ((4, 3), 256, 2, "same", "UnsortedSegmentSum"),
    ],
)
def test_wide_convolution_equals_that_of_keras(size, filters, stride, padding, operation):
    layer = keras.layers.Conv2D(filters, 3, stride, padding, activation=lambda x: x / 100)
    inputs = keras.Input((*size, 32))
    model = keras.Model(inputs, layer(inputs))
    assert_equal_to_keras(model, 1e-4)
    with fused.use_kernels(model):
        assert operation in list_operations(model)


def test_adamw_equals_that_of_keras():
    gradients = np.random.default_rng(0).normal(size=(20, 3, 4)).astype(np.float32)
    weights = [keras.Variable(np.ones((3, 4), np.float32)) for _ in range(2)]
    for kind, weight in zip((fused.AdamW, keras.optimizers.AdamW), weights, strict=True):
        optimizer = kind(0.05, weight_decay=0.1)
        for gradient in gradients:
            optimizer.apply([tf.constant(gradient)], [weight])
    np.testing.assert_allclose(*weights, rtol=1e-4)
