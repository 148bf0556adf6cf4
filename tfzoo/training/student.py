"""Training a small classifier on a teacher's outputs for unlabelled photos."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo.data.dataset import ImageDataset
from tfzoo.models import classifiers
from tfzoo.runtime.teacher import CORNER_SHARE
from tfzoo.training import loop, pipeline
from tfzoo.training.distillation import compute_cosine_distance, create_projection
from tfzoo.training.stages import Stage

# The exponent on the teacher's probabilities. An enrolment flattens those of every unusual photo.
# Only strong doubt, as for a disease that it was never shown, survives this.
_SHARPENING = 4
_EMBEDDING_WEIGHT = 3.0
_EMBEDDING_RANK = 128


def train_student(
    model: keras.Model,
    photos: ImageDataset,
    probabilities: np.ndarray,
    embeddings: np.ndarray,
    stage: Stage,
    job: loop.Job,
) -> loop.History:
    """Trains `model` in place, drawing each class of `photos` equally often.

    Args:
        model: A classifier with one head.
        photos: Labelled with the teacher's answers.
        probabilities: The teacher's, `[photos, classes]`.
        embeddings: The teacher's for each corner, `[photos, 2, 2, D]`. The head's input learns to
            predict them, as they say more about a photo than its class does. D may be 0.
        stage: The length and hyperparameters.
        job: The input size, seed and checkpoint directory.
    """
    (head,) = classifiers.find_heads(model)
    network = keras.Model(model.input, [head.output, head.input])
    network.input_spec = keras.InputSpec(ndim=4)  # Accepts crops.
    sharpened = probabilities.astype(np.float64) ** _SHARPENING
    class_targets = tf.constant(sharpened / sharpened.sum(1, keepdims=True), tf.float32)
    centred = embeddings - embeddings.mean((0, 1, 2))
    axes = np.linalg.eigh(np.tensordot(centred, centred, ((0, 1, 2), (0, 1, 2))))[1][
        :, -_EMBEDDING_RANK:
    ]
    feature_targets, rank = tf.constant(centred @ axes, tf.float32), axes.shape[1]
    projections = [create_projection(head.input.shape[1], rank, job.seed)] if rank else []

    def compute_loss(batch: pipeline.Batch) -> tuple[Any, Any]:
        logits, features = network(batch.pixels, training=True)
        targets = tf.gather(class_targets, batch.indices)
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))
        for project in projections:
            expected = _interpolate_corners(tf.gather(feature_targets, batch.indices), batch.boxes)
            loss += _EMBEDDING_WEIGHT * compute_cosine_distance(project(features), expected)
        agrees = tf.argmax(logits, 1) == tf.argmax(targets, 1)
        return loss, tf.reduce_mean(tf.cast(agrees, tf.float32))

    pick = pipeline.create_balanced_picker(photos, stage.batch)
    objective = loop.Objective(model, compute_loss, pick, projections)
    return loop.fit("distill", objective, photos, stage, job)


def _interpolate_corners(corners: Any, boxes: Any) -> Any:
    """Maps `[B, 2, 2, D]` to `[B, D]`, bilinearly by where the centre of each view lies."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    far = tf.clip_by_value((centres - CORNER_SHARE / 2) / (1 - CORNER_SHARE), 0, 1)
    weights = tf.stack([1 - far, far], 2)
    return tf.einsum("br,bc,brcd->bd", weights[:, 0], weights[:, 1], corners)
