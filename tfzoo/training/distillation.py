"""Distillation from a large teacher that sees each training photo only once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo.data.dataset import ImageDataset
from tfzoo.models import embedding, graphs
from tfzoo.training import inference, pipeline

_GRID = 8
_HIDDEN = 512


@dataclass(frozen=True)
class TeacherTargets:
    """The teacher's outputs for each photo, centred, as their mean carries no information."""

    summaries: np.ndarray  # [photos, D]
    maps: np.ndarray  # float16 [photos, 8, 8, D]


def compute_teacher_targets(
    teacher: keras.Model, photos: ImageDataset, checkpoint_directory: Path | None = None
) -> TeacherTargets:
    """Runs a `teacher` that outputs a summary `[N, D]` and a patch map `[N, H, W, D]`."""
    summary, patch_map = teacher.outputs
    coarse = keras.layers.AveragePooling2D(patch_map.shape[1] // _GRID)(patch_map)
    model = keras.Model(teacher.input, [summary, keras.ops.cast(coarse, "float16")])
    summaries, maps = inference.compute_outputs(
        model, photos, "Running the teacher", checkpoint_directory
    )
    maps -= maps.mean((0, 1, 2), dtype=np.float32).astype(np.float16)
    return TeacherTargets(summaries - summaries.mean(0), maps)


class Distiller:
    """Trains a student's final map to predict the teacher's summary, and its patches by position.

    The statistics that the embedding is made of must predict the summary too, and linearly.
    """

    def __init__(self, student: keras.Model, targets: TeacherTargets, seed: int):
        width, target = graphs.get_final_map(student.outputs).shape[-1], targets.summaries.shape[-1]
        pooled = embedding.statistics(student.outputs).shape[-1]
        standardise = keras.layers.BatchNormalization(center=False, scale=False)
        standardise.build((None, pooled))
        self._targets = targets
        self.heads = [
            create_projection(width, _HIDDEN, seed, "hard_swish"),
            create_projection(_HIDDEN, target, seed + 1),
            create_projection(_HIDDEN, target, seed + 2),
            standardise,
            create_projection(pooled, target, seed + 3),
        ]

    def compute_loss(self, student_maps: Any, batch: pipeline.Batch) -> Any:
        widen, to_summary, to_patches, standardise, from_statistics = self.heads
        final_map = graphs.get_final_map(student_maps)
        summaries, maps = tf.numpy_function(self._get_targets, [batch.indices], [tf.float32] * 2)
        summaries = tf.ensure_shape(summaries, (None, self._targets.summaries.shape[1]))
        maps = tf.ensure_shape(maps, (None, *self._targets.maps.shape[1:]))
        patches = pipeline.take_views(maps, batch.boxes, batch.transposed, tf.shape(final_map)[1])
        hidden = widen(final_map)
        statistics = standardise(embedding.statistics(student_maps), training=True)
        return (
            compute_cosine_distance(to_summary(tf.reduce_mean(hidden, (1, 2))), summaries)
            + compute_cosine_distance(to_patches(hidden), patches)
            + compute_cosine_distance(from_statistics(statistics), summaries)
        )

    def _get_targets(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._targets.summaries[indices], self._targets.maps[indices].astype(np.float32)


def create_projection(
    inputs: int, outputs: int, seed: int, activation: str | None = None
) -> keras.Layer:
    initializer = keras.initializers.GlorotUniform(seed)
    layer = keras.layers.Dense(outputs, activation, kernel_initializer=initializer)
    layer.build((None, inputs))
    return layer


def compute_cosine_distance(predicted: Any, target: Any) -> Any:
    return 1 + tf.reduce_mean(keras.losses.cosine_similarity(target, predicted))
