"""The layers that give a trained classifier its calibrated confidence and its output `unknown`."""

from dataclasses import dataclass

import keras
import numpy as np
from keras import layers, ops

from tfzoo.models import classifiers
from tfzoo.models.blocks import Tensor, fixed_dense
from tfzoo.models.classifiers import FIXED

MIN_PROBABILITY = 1e-12  # Keeps the logarithm finite.
MAX_RANK = 64  # Of the covariance.
# Of each network, besides its head's input. Earlier maps react to blur and compression.
_MAP_COUNT = 2


@dataclass(frozen=True)
class NoveltyDetector:
    """A low-rank Mahalanobis distance from `pool_features` to the nearest class mean."""

    mean: np.ndarray  # [D]. With `deviation`, it standardises the features.
    deviation: np.ndarray  # [D]
    nuisance: np.ndarray  # [D, K]. The metric is I - nuisance @ nuisance.T.
    class_means: np.ndarray  # [classes, D], standardised.

    def attach(self, features: Tensor) -> Tensor:
        """Maps `[N, D]` to squared distances `[N, 1]`, in stock layers."""
        standardise = layers.Normalization(
            mean=self.mean.tolist(), variance=np.square(self.deviation).tolist()
        )
        x = standardise(features)
        transformed = self.class_means - self.class_means @ self.nuisance @ self.nuisance.T
        bias = np.vecdot(transformed, self.class_means)
        linear = fixed_dense(x, -2 * transformed.T, bias, f"class_means_{FIXED}")
        projected = fixed_dense(x, self.nuisance, None, f"nuisance_{FIXED}")
        return _sum_squares(x) - _sum_squares(projected) + ops.min(linear, 1, keepdims=True)


def pool_features(model: keras.Model) -> list[Tensor]:
    """Returns each head's input, and the channel means before its network's last downsamplings.

    The head's input alone keeps only what separates the classes, in which other crops look usual.
    """
    features = []
    for head in classifiers.find_heads(model):
        maps = {}  # By height.
        for layer in keras.Model(model.input, head.input).layers:
            if np.max(getattr(layer, "strides", None) or 1) > 1:
                x = layer.input
                source = x._keras_history.operation
                x = source.input if isinstance(source, layers.ZeroPadding2D) else x
                maps[x.shape[1]] = x
        last_maps = [maps[height] for height in sorted(maps)[:_MAP_COUNT]]
        features += [*(layers.GlobalAveragePooling2D()(x) for x in last_maps), head.input]
    return features


def build_calibrated(
    model: keras.Model, distances: Tensor, threshold: float, inverse_temperature: float
) -> keras.Model:
    """Returns `model` with the outputs `[probabilities, unknown]`.

    Past `threshold` a photo is unknown, and its probabilities flatten without changing their order.
    """
    novelty = distances * (1 / threshold)
    logits = ops.log(model.output + MIN_PROBABILITY) * inverse_temperature
    probabilities = layers.Softmax(name="calibrated")(logits / ops.maximum(novelty, 1.0))
    unknown = layers.Identity(name="unknown")(ops.greater(ops.squeeze(novelty, 1), 1.0))
    return keras.Model(model.input, [probabilities, unknown], name=model.name)


def _sum_squares(x: Tensor) -> Tensor:
    return ops.sum(x * x, 1, keepdims=True)
