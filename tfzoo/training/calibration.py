"""Calibrating a trained classifier's confidence, and fitting its output `unknown`."""

import itertools
import math

import keras
import numpy as np

from tfzoo.data.dataset import ImageDataset
from tfzoo.models import calibrated, classifiers, graphs
from tfzoo.training import pipeline
from tfzoo.vectors import softmax

_UNKNOWN_SHARE = 0.07  # Of true photos.
_PHOTO_COUNT, _VIEW_COUNT, _VIEW_BATCH_SIZE = 512, 512, 16
_RIDGE = 0.1  # In units of a standardised feature's variance.
_MIN_RELATIVE_DEVIATION = 0.1  # Of its layer's mean. Pruning leaves channels that are constant.
# At full weight, its many channels would drown out the maps, which tell crops apart better.
_HEAD_INPUT_WEIGHT = 0.4
_THRESHOLD_MARGIN = 1.02  # Keeps the photo that set the threshold inside it in int8 too.


def with_unknown(
    model: keras.Model,
    train: ImageDataset,
    validation: ImageDataset,
    targets: np.ndarray | None = None,
) -> keras.Model:
    """Returns a classifier with calibrated probabilities and the second output `unknown`.

    Args:
        model: A trained classifier with one output. The result shares its layers.
        train: Its training photos, to which the distance for `unknown` is fitted.
        validation: New photos. About 7% of them becomes unknown, and they set the
            temperature.
        targets: Class probabilities `[photos, classes]` to use in place of `validation.labels`.
    """
    model = graphs.flatten(model)
    size, parts = model.input.shape[1], calibrated.pool_features(model)
    head_inputs = {id(head.input) for head in classifiers.find_heads(model)}
    weights = [_HEAD_INPUT_WEIGHT if id(part) in head_inputs else 1.0 for part in parts]
    detector = _fit_detector(*_compute_features(keras.Model(model.input, parts), train), weights)
    distances = detector.attach(keras.layers.Concatenate()(parts))
    probe = keras.Model(model.input, [model.output, distances])
    probabilities, values = graphs.run(probe, pipeline.iterate_batches(validation, size))
    # A new photo passes the k-th highest of n others k times in n + 1.
    threshold = np.quantile(values, 1 - _UNKNOWN_SHARE, method="weibull")
    threshold = max(float(threshold), 1.0) * _THRESHOLD_MARGIN
    logits = np.log(probabilities + calibrated.MIN_PROBABILITY) / np.maximum(values / threshold, 1)
    targets = np.eye(logits.shape[1])[validation.labels] if targets is None else targets
    # One more answer, right by chance: a few photos that are all right don't prove certainty.
    right_count = np.take_along_axis(targets, logits.argmax(1, keepdims=True), 1).sum()
    factor = fit_inverse_temperature(
        logits, (right_count + 1 / logits.shape[1]) / (len(logits) + 1)
    )
    return calibrated.build_calibrated(model, distances, threshold, factor)


def fit_inverse_temperature(logits: np.ndarray, accuracy: float) -> float:
    """Returns the factor on `logits`, `[N, classes]`, at which the mean confidence is `accuracy`.

    Minimising the cross-entropy would let a few confident mistakes flatten every answer.
    """

    def compute_gap(factor: float) -> float:
        return abs(softmax(logits * factor).max(1).mean() - accuracy)

    return float(min(np.geomspace(0.1, 10, 200), key=compute_gap))


def rescale_confidence(probabilities: np.ndarray, accuracy: float) -> np.ndarray:
    """Returns `[N, classes]` at the temperature at which their mean confidence is `accuracy`."""
    logits = np.log(probabilities + calibrated.MIN_PROBABILITY)
    return softmax(logits * fit_inverse_temperature(logits, accuracy))


def _compute_features(
    probe: keras.Model, train: ImageDataset
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the features and labels of photos, and of views that add harmless variance."""
    size = probe.input.shape[1]
    photos = train.sample(math.ceil(_PHOTO_COUNT / len(train.classes)))
    steps = range(math.ceil(min(_VIEW_COUNT, len(train)) / _VIEW_BATCH_SIZE))
    pick = pipeline.create_balanced_picker(train, _VIEW_BATCH_SIZE)
    augmentation = pipeline.Augmentation(size, min_area=0.3, jitter=0.25)
    labels = [photos.labels]

    def read_view(batch: pipeline.Batch) -> np.ndarray:
        labels.append(train.labels[batch.indices.numpy()])
        return batch.pixels.numpy().astype(np.uint8)

    views = map(read_view, pipeline.create_training_batches(train, pick, augmentation, steps, (0,)))
    features = graphs.run(probe, itertools.chain(pipeline.iterate_batches(photos, size), views))
    return keras.tree.flatten(features), np.concatenate(labels)


def _fit_detector(
    parts: list[np.ndarray], labels: np.ndarray, weights: list[float]
) -> calibrated.NoveltyDetector:
    features = np.concatenate(parts, 1, dtype=np.float64)
    deviations = [part.std(0) for part in parts]
    deviation = np.concatenate([x + _MIN_RELATIVE_DEVIATION * x.mean() + 1e-4 for x in deviations])
    deviation /= np.repeat(weights, [len(x) for x in deviations])
    standardised = (features - features.mean(0)) / deviation
    class_means = np.stack([standardised[labels == label].mean(0) for label in np.unique(labels)])
    residuals = standardised - class_means[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(labels))
    variances, rank = variances.clip(0) + _RIDGE, min(calibrated.MAX_RANK, len(variances) // 2)
    # As in probabilistic PCA, the minor axes share one variance. It is the unit of the distance.
    nuisance = axes[:, -rank:] * np.sqrt((1 - variances[:-rank].mean() / variances[-rank:]).clip(0))
    return calibrated.NoveltyDetector(features.mean(0), deviation, nuisance, class_means)
