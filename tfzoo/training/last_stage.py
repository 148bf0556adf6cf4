"""Fine-tuning only the layers after a network's last pooling layer, many times on one data set."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo import console
from tfzoo.data.dataset import ImageDataset
from tfzoo.io.disk_array import DiskArray
from tfzoo.models import graphs
from tfzoo.training import fused, loop, pipeline, supervised
from tfzoo.training.stages import Stage

_INFERENCE_BATCH = 64


def split_last_stage(backbone: keras.Model, size: int) -> tuple[keras.Model, keras.Model]:
    """Returns a copy of a sequential `backbone`, as two models cut after its last pooling layer."""
    copy = graphs.copy(backbone, size)
    pooled = [x for x in copy.layers if isinstance(x, keras.layers.MaxPooling2D)][-1].output
    return keras.Model(copy.input, pooled), keras.Model(pooled, copy.output)


class LastStageTuner:
    """Runs the frozen layers once for each photo, so training has no augmentation."""

    def __init__(self, backbone: keras.Model, dataset: ImageDataset, size: int, stage: Stage):
        self._dataset, self._size, self._stage = dataset, size, stage
        self._frozen, self._tuned = split_last_stage(backbone, size)
        self._initial_weights = self._tuned.get_weights()
        self._features: DiskArray | None = None  # Lazy, as a resumed study may need none.
        # Traced for each batch size, as the fused kernels need static shapes.
        self._embed = tf.function(self._compute_embeddings, autograph=False)

    def embed_after_tuning(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """Trains from the initial weights on the photos at `indices`, and embeds all photos."""
        self._features = self._features or self._compute_features()

        def get_inputs(batch: pipeline.Batch) -> Any:
            maps = tf.numpy_function(self._read, [tf.gather(indices, batch.indices)], tf.float32)
            return tf.ensure_shape(maps, (*batch.indices.shape, *self._frozen.output_shape[1:]))

        self._tuned.set_weights(self._initial_weights)
        base, job = self._dataset.take(indices), loop.Job(self._size, seed)
        supervised.pretrain(
            self._tuned, base, self._stage, job, name="fine_tune", get_inputs=get_inputs
        )
        rows = np.arange(len(self._dataset))
        batches = np.split(rows, rows[_INFERENCE_BATCH::_INFERENCE_BATCH])
        return np.concatenate([self._embed(self._read(batch)) for batch in batches])

    def _compute_embeddings(self, maps: Any) -> Any:
        with fused.use_kernels(self._tuned):
            return tf.reduce_mean(self._tuned(maps), (1, 2))

    def _compute_features(self) -> DiskArray:
        """Returns the frozen layers' output for each photo, as the bytes of float16 values."""
        *sides, channel_count = self._frozen.output_shape[1:]
        features, start = DiskArray((len(self._dataset), *sides, 2 * channel_count)), 0
        with console.progress("Running the frozen layers", len(self._dataset)) as advance:
            for pixels in pipeline.iterate_batches(self._dataset, self._size):
                maps = graphs.run(self._frozen, [pixels], advance)
                features.write_rows(start, maps.astype(np.float16).view(np.uint8))
                start += len(pixels)
        return features

    def _read(self, indices: np.ndarray) -> np.ndarray:
        assert self._features
        return self._features[indices].view(np.float16).astype(np.float32)
