"""Labelled photos as a `tf.data.Dataset`, for Keras's own `fit`, `evaluate` and `predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfzoo import data
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError, quote_names


def to_tf_dataset(
    photos: ImageDataset | str | Path,
    size: int,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    seed: int = 0,
    class_names: Sequence[str] | None = None,
) -> tf.data.Dataset:
    """Returns batches of float32 pixels `[N, size, size, bands]` in 0..255 and int32 labels `[N]`.

    One pass gives each photo once. Pixels are read a batch at a time, so memory use does not grow
    with the number of photos. The result's `class_names` are the names of its labels.

    Args:
        photos: A loaded data set, such as `split.train`, or a source that `data.load` takes. A
            source's NIR band is included.
        size: The side of the images. A data set must have been loaded at it.
        batch_size: The photos in each batch but the last.
        shuffle: Whether each pass has a new order. Otherwise it is the data set's, by class.
        seed: Seeds that order.
        class_names: The name of each label, for photos that may lack some of a model's classes.
            Default: the photos' classes.
    """
    if min(size, batch_size) < 1:
        raise UserError(f"`size` and `batch_size` must be 1 or more, not {size} and {batch_size}.")
    if isinstance(photos, ImageDataset):
        dataset = photos
    else:
        dataset = data.load(photos, size, "none", bands=data.survey(photos)[0])
    if not len(dataset):
        raise UserError("`photos` is empty.")
    image_shape = dataset.pixels(size, 0).shape
    names = list(dataset.classes if class_names is None else class_names)
    if missing := [name for name in dataset.classes if name not in names]:
        raise UserError(f"`class_names` lacks the photos' classes {quote_names(missing)}.")
    label_by_class = np.array([names.index(name) for name in dataset.classes], np.int32)
    labels = tf.constant(label_by_class[dataset.labels])

    def read_batch(indices: Any) -> tuple[Any, Any]:
        pixels = tf.numpy_function(lambda rows: dataset.pixels(size, rows), [indices], tf.uint8)
        pixels = tf.ensure_shape(pixels, (None, *image_shape))
        return tf.cast(pixels, tf.float32), tf.gather(labels, indices)

    order = tf.data.Dataset.range(len(dataset))
    order = order.shuffle(len(dataset), seed) if shuffle else order
    batches = order.batch(batch_size).map(read_batch).prefetch(2)
    batches.class_names = names
    return batches
