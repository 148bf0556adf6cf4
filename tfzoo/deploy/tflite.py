"""Converting to `.tflite`: built-in operators only, uint8 pixels in, named outputs in order."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.schema_py_generated import ModelT
from tensorflow.lite.python.convert_phase import ConverterError

from tfzoo import console
from tfzoo.deploy import sparse_kernels
from tfzoo.deploy.traced import TracedModel
from tfzoo.errors import UserError, quote_names
from tfzoo.runtime import flatbuffer

# The first layers have few channels with very unequal ranges, so they lose the most in int8.
_FLOAT_SHARES = (0.15, 0.5)


def convert(model: TracedModel, weights_8bit: bool = False) -> bytes:
    """Returns the compressed `.tflite` file of `model`, without metadata."""
    return flatbuffer.serialise(compress(convert_dense(model), weights_8bit))


def convert_dense(model: TracedModel) -> bytes:
    """Returns a float `.tflite` file that stores every weight, as the input of `compress`."""
    try:
        with console.suppress_output():
            content = _create_converter(model, tf.uint8).convert()
    except ConverterError as error:
        if not (names := re.findall(r"'tf\.(\w+)' op is neither", str(error))):
            raise
        raise UserError(
            f"`model` uses {quote_names(dict.fromkeys(names))}, for which LiteRT has no operator."
        ) from None
    return _name_outputs(content, model)


def compress(dense_content: bytes, weights_8bit: bool) -> ModelT:
    """Returns the model with its pruned kernels stored sparsely and, if asked, in 8 bits."""
    model = flatbuffer.parse(dense_content)
    if weights_8bit:
        flatbuffer.round_weights(model)
    sparse_kernels.encode_sparse_kernels(model)
    return model


def iterate_int8_models(
    model: TracedModel, dense_content: bytes, calibration: np.ndarray | None
) -> Iterator[tuple[str, ModelT]]:
    """Yields the part that stays in float and the int8 model, from the most quantised on."""
    if calibration is not None:
        yield from _quantise_activations(model, calibration)
    yield "all activations", compress(dense_content, weights_8bit=True)


def _quantise_activations(
    model: TracedModel, calibration: np.ndarray
) -> Iterator[tuple[str, ModelT]]:
    def iterate_batches() -> Iterator[list[np.ndarray]]:
        return ([pixels[None].astype(np.float32)] for pixels in calibration)

    # A uint8 input would put a float operator at the start of the file.
    converter = _create_converter(model, tf.float32)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = iterate_batches
    with console.suppress_output():
        quantiser = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=iterate_batches
        )
    # The quantiser can't find a fused operator by the compound name that the converter gave it.
    quantiser.calibrated_model = _name_outputs(quantiser.calibrated_model, model)
    backbone, head = flatbuffer.split_backbone_and_head(
        flatbuffer.parse(quantiser.calibrated_model)
    )
    # In int8 a distance saturates at the training photos' range, so nothing would be unknown.
    denylists: dict[str, list[str]] = {} if model.has_unknown else {"nothing": []}
    if backbone:  # Without a convolution, the head is the whole model.
        denylists["the head"] = head
        for share in _FLOAT_SHARES:
            first_nodes = backbone[: round(share * len(backbone))]
            denylists[f"the head and the first {share:.0%}"] = head + first_nodes
    for in_float, nodes in denylists.items():
        with console.suppress_output():
            quantiser.options.denylisted_nodes = nodes
            quantised = flatbuffer.parse(quantiser.get_nondebug_quantized_model())
        flatbuffer.set_uint8_input(quantised)
        sparse_kernels.encode_sparse_kernels(quantised)
        flatbuffer.rename_tensors(quantised, model.output_names)
        yield in_float, quantised


def _create_converter(model: TracedModel, input_dtype: Any) -> Any:
    # Converting a bare function keeps the order of its outputs, which a SavedModel would lose.
    def forward(pixels: Any) -> list[Any]:
        return list(model(pixels).values())

    spec = tf.TensorSpec((1, *model.input_shape), input_dtype, "pixels")
    function = tf.function(forward, autograph=False).get_concrete_function(spec)
    with console.suppress_output():
        return tf.lite.TFLiteConverter.from_concrete_functions([function])


def _name_outputs(content: bytes, model: TracedModel) -> bytes:
    converted = flatbuffer.parse(content)
    flatbuffer.rename_tensors(converted, model.output_names)
    return flatbuffer.serialise(converted)
