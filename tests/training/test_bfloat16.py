import keras
import numpy as np
import pytest
import tensorflow as tf

from tfzoo import models
from tfzoo.training import bfloat16, fused


@pytest.mark.parametrize(
    ("filters", "kernel", "stride", "padding"),
    [(32, 3, 1, "same"), (256, 3, 1, "same"), (256, 3, 2, "same"), (256, (1, 2), 2, "valid")],
)
def test_outputs_and_gradients_are_those_of_float32(filters, kernel, stride, padding):
    keras.utils.set_random_seed(0)
    layer = keras.layers.Conv2D(filters, kernel, stride, padding)
    model, x = keras.Sequential([keras.Input((6, 5, 32)), layer]), tf.random.normal((3, 6, 5, 32))

    def measure():
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = model(x)
            loss = tf.reduce_sum(tf.sin(outputs))
        return [outputs, *map(tf.convert_to_tensor, tape.gradient(loss, [x, layer.kernel.value]))]

    with bfloat16.use_mixed_precision(model), fused.use_kernels(model):
        rounded = measure()
    for ours, exact in zip(rounded, measure(), strict=True):
        assert 0 < np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)


def test_a_model_gives_float32_and_is_left_as_it_was():
    keras.utils.set_random_seed(0)
    model, pixels = models.resnet12((4, 8, 8, 16)), tf.random.uniform((4, 32, 32, 3), 0, 255)
    config = model.get_config()
    with bfloat16.use_mixed_precision(model):
        rounded = model(pixels, training=True)[-1]
    exact = model(pixels, training=True)[-1]
    assert rounded.dtype == tf.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    assert model.get_config() == config


@pytest.mark.parametrize(
    ("limit", "expected"), [("", True), ("AVX512_CORE_BF16", True), ("avx2", False)]
)
def test_availability_obeys_the_instruction_limit_of_onednn(limit, expected, monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("flags: avx2 avx512_bf16")
    monkeypatch.setattr(bfloat16, "Path", lambda _: tmp_path / "cpuinfo")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda _: [])
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert bfloat16.is_available.__wrapped__() == expected
