import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfzoo
from tests import helpers
from tfzoo import console, data, models, pipelines, presets
from tfzoo.pipelines.encoder_sources import open_encoder

EPISODES = {"shot": 1, "queries": 3, "episodes": 20}


@pytest.fixture(scope="module")
def dataset(support):
    return data.load(support, 16).sample(2)


def normalize_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def build_pooling(shape=(16, 16, 3), head=()):
    """Its features are the mean colour, which NumPy can check."""
    return keras.Sequential([keras.Input(shape), layers.GlobalAveragePooling2D(), *head])


def build_named_outputs(as_dict):
    pixels = keras.Input((16, 16, 3))
    embedding = layers.GlobalAveragePooling2D(name="embedding")(pixels)
    other = layers.Dense(5, name="other")(embedding)
    outputs = {"embedding": embedding, "other": other} if as_dict else [embedding, other]
    return keras.Model(pixels, outputs)


class Subclassed(keras.Model):
    def call(self, pixels):
        return keras.ops.mean(pixels, (1, 2))


MEAN_COLOUR_MODELS = {
    "vector": build_pooling,
    "any size": lambda: build_pooling((None, None, 3)),
    "not square": lambda: build_pooling((8, 16, 3)),
    "feature map": lambda: keras.Sequential([keras.Input((16, 16, 3)), layers.AveragePooling2D(2)]),
    "tokens": lambda: keras.Sequential([keras.Input((16, 16, 3)), layers.Reshape((256, 3))]),
    "softmax activation": lambda: build_pooling(head=[layers.Dense(4, "softmax")]),
    "softmax layer": lambda: build_pooling(head=[layers.Dense(4), layers.Softmax()]),
    "float16": lambda: build_pooling(head=[layers.Identity(dtype="mixed_float16")]),
    "named output": lambda: build_named_outputs(False),
    "dict output": lambda: build_named_outputs(True),
    "subclassed": Subclassed,
}


@pytest.mark.parametrize("kind", MEAN_COLOUR_MODELS)
def test_any_keras_model_gives_its_features(kind, dataset):
    embeddings = open_encoder(MEAN_COLOUR_MODELS[kind](), 16, None).embed(dataset)
    np.testing.assert_allclose(embeddings, normalize_rows(dataset.pixels(16).mean((1, 2))), 5e-3)


def test_a_grey_model_gets_luminance(dataset):
    model = keras.Sequential([keras.Input((16, 16, 1)), layers.Flatten()])
    expected = normalize_rows((dataset.pixels(16) @ [0.299, 0.587, 0.114]).reshape(6, -1))
    np.testing.assert_allclose(open_encoder(model, None, None).embed(dataset), expected, 1e-3)


@pytest.mark.parametrize("input_type", [tf.float32, tf.uint8, tf.int8], ids=lambda x: x.name)
def test_a_foreign_tflite_file_gives_its_features(input_type, dataset, tmp_path):
    function = tf.function(lambda x: tf.reduce_mean(x, (1, 2)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(tf.TensorSpec((1, 16, 16, 3)))], function
    )
    if input_type != tf.float32:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        samples = [[np.full((1, 16, 16, 3), level, np.float32)] for level in (0, 255)]
        converter.representative_dataset = lambda: samples
        converter.inference_input_type = converter.inference_output_type = input_type
    with console.suppress_output():
        path = helpers.write(tmp_path / "mean.tflite", converter.convert())
    expected = normalize_rows(dataset.pixels(16).mean((1, 2)))
    np.testing.assert_allclose(open_encoder(path, None, None).embed(dataset), expected, atol=6e-3)


def test_the_command_scores_a_keras_file_beside_a_tflite_file(support, tmp_path):
    build_pooling().save(tmp_path / "mean.keras")
    baseline = presets.locate_preset("tiny") / "encoder.tflite"
    flags = [f"--encoder={tmp_path / 'mean.keras'}", f"--baseline={baseline}", f"--data={support}"]
    flags += [f"--{name}={value}" for name, value in EPISODES.items()]
    heads = json.loads(helpers.run_in_process("evaluate", *flags, "--format=json").stdout)["heads"]
    result = pipelines.evaluate_encoder(
        build_pooling(), support, output_directory=tmp_path / "out", **EPISODES
    )
    assert heads["cosine"] == helpers.read_results(tmp_path / "out")["heads"]["cosine"]
    assert heads["baseline_encoder.tflite"]["3way_1shot"]["accuracy"] > 0.9
    assert "doesn't record its training classes" in result.summary


@pytest.mark.parametrize(
    ("build_encoder", "size", "message"),
    [
        (lambda: build_pooling((None, None, 3)), None, "any size"),
        (build_pooling, 32, "takes 16 px"),
        (lambda: build_pooling((16, 16, 4)), None, "one RGB or grey image"),
        (lambda: build_pooling(head=[layers.Dense(1)]), None, "no embedding"),
        (lambda: build_pooling(head=[layers.Rescaling(0)]), None, "the same one for all"),
        (lambda: layers.Dense(2), None, "not Dense"),
        (lambda: "absent.keras", None, "does not exist"),
    ],
)
def test_an_unusable_encoder_is_refused(build_encoder, size, message, support):
    with pytest.raises(tfzoo.UserError, match=message):
        pipelines.evaluate_encoder(build_encoder(), support, size=size, **EPISODES)


@pytest.mark.parametrize("name", ["broken.keras", "broken.tflite"])
def test_a_damaged_file_is_refused_by_name(name, tmp_path):
    with pytest.raises(tfzoo.UserError, match=name):
        open_encoder(helpers.write(tmp_path / name, b"not a model"), None, None)


def test_wrapping_leaves_the_model_as_it_was():
    model = build_pooling(head=[layers.Dense(4, "softmax")])
    config = model.get_config()
    assert models.wrap_encoder(model).model.output_shape == (None, 3)
    assert model.get_config() == config and model.outputs[0].shape == (None, 4)
