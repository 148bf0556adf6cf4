"""Edits to a converted `.tflite` model that the converter has no setting for."""

import math
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPS = schema.BuiltinOperator
# Smaller kernels save few bytes, and are the most sensitive to quantisation.
MIN_WEIGHTS_TO_ROUND = 4096
# The operator versions that introduced per-channel scales.
_DEQUANTIZE_VERSION, _FULLY_CONNECTED_VERSION = 5, 12
_GRAPH_BYTES_ESTIMATE = 1 << 20


def parse(content: bytes) -> schema.ModelT:
    """Returns the editable object of a `.tflite` file. Its buffers are views of `content`."""
    return schema.ModelT.InitFromPackedBuf(content, 0)


def serialise(model: schema.ModelT) -> bytes:
    """Returns the `.tflite` flatbuffer of `model`."""
    buffer_bytes = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    builder = flatbuffers.Builder(buffer_bytes + _GRAPH_BYTES_ESTIMATE)  # Avoids reallocation.
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(memoryview(builder.Bytes)[builder.Head() :])


def rename_tensors(model: schema.ModelT, output_names: Sequence[str]) -> None:
    """Names the input and outputs, and numbers the other tensors, which saves 10% of a file."""
    graph = model.subgraphs[0]
    for index, tensor in enumerate(graph.tensors):
        tensor.name = b"t%d" % index
    graph.tensors[graph.inputs[0]].name = b"pixels"
    for index, name in zip(graph.outputs, output_names, strict=True):
        graph.tensors[index].name = name.encode()


def split_backbone_and_head(model: schema.ModelT) -> tuple[list[str], list[str]]:
    """Returns the output tensor names of the operators that feed a convolution, and of the rest."""
    graph = model.subgraphs[0]
    backbone_inputs: set[int] = set()
    backbone: list[str] = []
    head: list[str] = []
    for operator in reversed(graph.operators):
        is_convolution = get_builtin_code(model, operator) in (_OPS.CONV_2D, _OPS.DEPTHWISE_CONV_2D)
        in_backbone = is_convolution or bool(backbone_inputs & set(operator.outputs))
        if in_backbone:
            backbone_inputs.update(operator.inputs)
        (backbone if in_backbone else head).append(graph.tensors[operator.outputs[0]].name.decode())
    return backbone[::-1], head


def set_uint8_input(model: schema.ModelT) -> None:
    """Declares the float input as uint8 at scale 1, dequantised only for float operators."""
    graph = model.subgraphs[0]
    (source,) = graph.inputs
    consumers = [operator for operator in graph.operators if source in operator.inputs]
    if any(get_builtin_code(model, operator) != _OPS.QUANTIZE for operator in consumers):
        graph.inputs = [add_tensor(model, graph.tensors[source].shape, schema.TensorType.UINT8)]
        _prepend_dequantize(model, graph.inputs[0], source)
    pixels = graph.tensors[graph.inputs[0]]
    pixels.type, pixels.quantization = schema.TensorType.UINT8, _create_quantization(np.ones(1))


def cast_outputs_to_float(model: schema.ModelT) -> None:
    """Replaces each bool output by a float32 one of the same name, which is 0 or 1.

    MediaPipe and LiteRT.js refuse a model with a bool output.
    """
    graph = model.subgraphs[0]
    graph.outputs = list(graph.outputs)
    for output_index, source in enumerate(graph.outputs):
        tensor = graph.tensors[source]
        if tensor.type == schema.TensorType.BOOL:
            target = add_tensor(model, tensor.shape, schema.TensorType.FLOAT32)
            graph.tensors[target].name, tensor.name = tensor.name, tensor.name + b"_bool"
            graph.operators.append(create_operator(model, _OPS.CAST, [source], [target]))
            graph.outputs[output_index] = target


def round_weights(model: schema.ModelT) -> None:
    """Stores the large kernels of a float model as int8, with a scale for each output channel.

    The converter's dynamic-range quantisation also quantises the activations of convolutions, which
    ruins MobileNetV3. Here only a transformer's dense layers compute in int8, scaled per token.
    """
    graph = model.subgraphs[0]
    reference_counts = np.bincount([tensor.buffer for tensor in graph.tensors])
    for operator in list(graph.operators):
        code = get_builtin_code(model, operator)
        if code not in (_OPS.CONV_2D, _OPS.FULLY_CONNECTED):
            continue
        source, kernel = (graph.tensors[index] for index in operator.inputs[:2])
        buffer = model.buffers[kernel.buffer]
        is_small = buffer.data is None or len(buffer.data) < 4 * MIN_WEIGHTS_TO_ROUND
        is_shared = reference_counts[kernel.buffer] > 1
        if is_small or is_shared or kernel.type != schema.TensorType.FLOAT32:
            continue
        rows = np.frombuffer(buffer.data, np.float32).reshape(kernel.shape[0], -1)
        scales = np.abs(rows).max(1).clip(1e-12) / 127
        buffer.data = np.rint(rows / scales[:, None]).astype(np.int8).view(np.uint8).ravel()
        kernel.type, kernel.quantization = schema.TensorType.INT8, _create_quantization(scales)
        if code == _OPS.FULLY_CONNECTED and math.prod(source.shape[:-1]) > 1:
            operator.builtinOptions.asymmetricQuantizeInputs = True
            model.operatorCodes[operator.opcodeIndex].version = _FULLY_CONNECTED_VERSION
        else:  # Every operator that reads this tensor needs the float kernel.
            kernel_index = operator.inputs[1]
            float_index = add_tensor(model, kernel.shape, schema.TensorType.FLOAT32)
            for consumer in graph.operators:
                consumer.inputs = [float_index if i == kernel_index else i for i in consumer.inputs]
            _prepend_dequantize(model, kernel_index, float_index)


def add_tensor(model: schema.ModelT, shape: Sequence[int], tensor_type: int) -> int:
    """Adds a tensor without constant data, and returns its index."""
    tensors = model.subgraphs[0].tensors
    tensors.append(schema.TensorT(shape=shape, type=tensor_type, name=b"t%d" % len(tensors)))
    return len(tensors) - 1


def create_operator(
    model: schema.ModelT,
    builtin_code: int,
    inputs: Sequence[int],
    outputs: Sequence[int],
    version: int = 1,
) -> schema.OperatorT:
    """Registers `builtin_code` at `version` or later, and returns an operator to insert."""
    codes = [code.builtinCode for code in model.operatorCodes]
    if builtin_code not in codes:
        deprecated_code = min(builtin_code, _OPS.PLACEHOLDER_FOR_GREATER_OP_CODES)
        model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=deprecated_code, builtinCode=builtin_code)
        )
        codes.append(builtin_code)
    code_index = codes.index(builtin_code)
    model.operatorCodes[code_index].version = max(model.operatorCodes[code_index].version, version)
    return schema.OperatorT(opcodeIndex=code_index, inputs=list(inputs), outputs=list(outputs))


def get_builtin_code(model: schema.ModelT, operator: schema.OperatorT) -> int:
    return model.operatorCodes[operator.opcodeIndex].builtinCode


def _create_quantization(scales: np.ndarray) -> schema.QuantizationParametersT:
    # The serialiser copies arrays in one step, but lists element by element.
    return schema.QuantizationParametersT(
        scale=scales.astype(np.float32), zeroPoint=np.zeros(len(scales), np.int64)
    )


def _prepend_dequantize(model: schema.ModelT, source: int, target: int) -> None:
    operator = create_operator(model, _OPS.DEQUANTIZE, [source], [target], _DEQUANTIZE_VERSION)
    model.subgraphs[0].operators.insert(0, operator)
