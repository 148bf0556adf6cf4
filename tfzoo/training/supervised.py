"""Training a backbone on the training classes, with or without a teacher."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.models import graphs
from tfzoo.training import loop, pipeline
from tfzoo.training.distillation import Distiller, TeacherTargets
from tfzoo.training.stages import Stage


def pretrain(
    backbone: keras.Model,
    photos: ImageDataset,
    stage: Stage,
    job: loop.Job,
    validate: loop.Validator | None = None,
    targets: TeacherTargets | None = None,
    name: str = "pretrain",
    get_inputs: Callable[[pipeline.Batch], Any] = lambda batch: batch.pixels,
) -> loop.History:
    """Trains `backbone` in place to classify `photos`, or to follow a teacher's `targets`.

    `get_inputs` returns the input of `backbone` for a batch, such as cached feature maps.
    """
    if targets and (stage.padding or loop.create_augmentation(stage, job.size).has_warps):
        raise UserError("A teacher's patches can't follow padding, rotation, shear, zoom or shift.")
    # Zeros, so that a new head's first steps don't disturb trained features.
    classifier = keras.layers.Dense(len(photos.classes), kernel_initializer="zeros")
    classifier.build((None, graphs.get_final_map(backbone.outputs).shape[-1]))
    distiller = Distiller(backbone, targets, job.seed) if targets else None
    labels = tf.constant(photos.labels)

    def compute_loss(batch: pipeline.Batch) -> tuple[Any, Any]:
        maps = backbone(get_inputs(batch), training=True)
        pooled = tf.reduce_mean(graphs.get_final_map(maps), (1, 2))
        # With a teacher the labels train only the head, which scores higher on new classes.
        logits = classifier(tf.stop_gradient(pooled) if distiller else pooled)
        value, accuracy = loop.compute_cross_entropy(
            logits, tf.gather(labels, batch.indices), stage.label_smoothing
        )
        if distiller:
            value += distiller.compute_loss(maps, batch)
        return value, accuracy

    heads = [classifier, *(distiller.heads if distiller else ())]
    objective = loop.Objective(
        backbone, compute_loss, pipeline.create_balanced_picker(photos, stage.batch), heads
    )
    return loop.fit(name, objective, photos, stage, job, validate)
