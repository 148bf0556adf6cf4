"""Embedding photos with a `.tflite` file alone, which tfzoo need not have written."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfzoo import console
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import images, parallel
from tfzoo.runtime import flatbuffer, lite_model

_INPUT_TYPES = {
    schema.TensorType.FLOAT32: np.float32,
    schema.TensorType.UINT8: np.uint8,
    schema.TensorType.INT8: np.int8,
}


class EncoderFile:
    """A file that maps one RGB image in 0..255, as float32, uint8 or int8 less 128, to features.

    They are the output named "embedding", or else the last one, averaged over any positions.

    Attributes:
        size: The longer side of its input.
    """

    def __init__(self, path: Path):
        self._name, self._model = path.name, lite_model.load_model(path.read_bytes(), path)
        shapes = self._model.output_shapes
        if "probabilities" in shapes and "embedding" not in shapes:
            raise UserError(
                f"{path} is a classifier with no output `embedding`. Give its model.keras, or "
                "score it as a `model`."
            )
        graph = flatbuffer.parse(self._model.content).subgraphs[0]
        input_type = graph.tensors[graph.inputs[0]].type
        if input_type not in _INPUT_TYPES or self._model.input_shape[2] != 3:
            raise UserError(f"The input of {path} is not an RGB image in float32, uint8 or int8.")
        self._input_type, self.size = _INPUT_TYPES[input_type], max(self._model.input_shape[:2])
        self._output_name = "embedding" if "embedding" in shapes else list(shapes)[-1]
        output = graph.tensors[graph.outputs[list(shapes).index(self._output_name)]]
        zero_points = output.quantization and output.quantization.zeroPoint
        # The scale is positive and one for all values, so normalising removes it.
        self._zero_point = 0 if zero_points is None else int(zero_points[0])

    def embed_dataset(self, dataset: ImageDataset) -> np.ndarray:
        """Returns unit-length float32 `[len(dataset), D]`."""
        pixels, rows = (dataset.pixels(self.size, index) for index in range(len(dataset))), []
        with console.progress(f"Embedding with {self._name}", len(dataset)) as advance:
            for row in parallel.map_in_threads(self._embed_image, pixels):
                rows.append(row)
                advance(1)
        return np.stack(rows)

    def _embed_image(self, pixels: np.ndarray) -> np.ndarray:
        pixels = images.read_image(pixels, self._model.input_shape[:2]).astype(np.int16)
        offset = 128 if self._input_type is np.int8 else 0
        output = self._model((pixels - offset).astype(self._input_type))[self._output_name]
        features = np.atleast_1d(output).astype(np.float32) - self._zero_point
        features = features.reshape(-1, features.shape[-1]).mean(0)
        return features / (np.linalg.norm(features) + 1e-12)
