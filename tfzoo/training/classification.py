"""Training and scoring a whole classifier on its own classes."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo import scores
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.models import classifiers, graphs
from tfzoo.training import loop, pipeline
from tfzoo.training.stages import Stage


def train_classifier(
    model: keras.Model,
    photos: ImageDataset,
    stage: Stage,
    job: loop.Job,
    validation: ImageDataset | None = None,
    name: str = "train",
    adjust: loop.Hook = loop.Objective.adjust,
) -> loop.History:
    """Trains one of `models.classifiers` in place, drawing every class equally often.

    Each network of a late fusion learns by itself.
    """
    if 0 < stage.crop < job.size and any(type(x) is keras.layers.Flatten for x in model.layers):
        raise UserError(f"This network takes one size only. Use `overrides={name}.crop=0`.")
    logit_model = keras.Model(model.input, [head.output for head in classifiers.find_heads(model)])
    logit_model.input_spec = keras.InputSpec(ndim=4)  # Accepts crops.
    labels = tf.constant(photos.labels)

    def compute_loss(batch: pipeline.Batch) -> tuple[Any, Any]:
        batch_labels = tf.gather(labels, batch.indices)
        logits = keras.tree.flatten(logit_model(batch.pixels, training=True))
        results = [
            loop.compute_cross_entropy(each, batch_labels, stage.label_smoothing) for each in logits
        ]
        return tuple(tf.unstack(tf.reduce_mean(results, 0)))

    def validate(model: keras.Model) -> dict[str, float]:
        assert validation
        return {"balanced": score_classifier(model, validation, job.size)["balanced"]["accuracy"]}

    objective = loop.Objective(
        model, compute_loss, pipeline.create_balanced_picker(photos, stage.batch), (), adjust
    )
    return loop.fit(name, objective, photos, stage, job, validate if validation else None)


def predict_classes(model: keras.Model, photos: ImageDataset, size: int) -> np.ndarray:
    """Returns the predicted class index of each photo."""
    outputs = graphs.run(model, pipeline.iterate_batches(photos, size))
    return keras.tree.flatten(outputs)[0].argmax(1)


def score_classifier(model: keras.Model, photos: ImageDataset, size: int) -> dict[str, Any]:
    """See `scores.of_classifier`."""
    predictions = predict_classes(model, photos, size)
    return scores.of_classifier(photos.classes, photos.labels, predictions, photos.groups)
