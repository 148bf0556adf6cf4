"""Keras encoders: models from pixels to a unit-length embedding, by name or from a run."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from keras import layers

from tfzoo.errors import UserError
from tfzoo.models import embedding, field, graphs, mobilenet_v3, saved, vit, wrapping
from tfzoo.presets import registry
from tfzoo.presets.preset import Preset

_BATCH_SIZE = 8
_NO_UNKNOWN_LIMITS = (0.0, 4.0)  # These allow every squared distance between unit vectors.


@dataclass(frozen=True)
class Encoder:
    """A Keras model, and the fields of its `Preset`."""

    name: str
    model: keras.Model
    unknown_limits: tuple[float, float]
    seen_classes: tuple[str, ...] = ()
    licence: str = ""
    credit: str = ""
    architecture: str = ""

    @property
    def size(self) -> int:
        return self.model.input.shape[1]

    @property
    def preset(self) -> Preset:
        return Preset(size=self.size, **{k: v for k, v in vars(self).items() if k != "model"})

    @property
    def head_params(self) -> int:
        """Of the whitening, which is fitted in closed form and is not part of the backbone."""
        return sum(w.numpy().size for w in self.model.weights if "whitening" in w.path.split("/"))

    def embed(self, pixels: Iterable[np.ndarray]) -> np.ndarray:
        """Returns `[N, D]` for N uint8 images `[size, size, 3]`."""
        batches = itertools.batched(pixels, _BATCH_SIZE, strict=False)
        return graphs.run(self.model, map(np.stack, batches))

    def save_settings(self, directory: Path) -> None:
        self.preset.save(directory)


def load_encoder(name: str | Path, weights: Path | None = None) -> Encoder:
    """Opens a preset's or a run's encoder, or the baselines "mobilenet" and "dinov2".

    `weights` is a local safetensors file to use in place of a baseline's download.
    """
    if name == "dinov2":
        dinov2 = vit.dinov2_small(weights or vit.HUB_NAME)
        return _normalize_output("dinov2", keras.Model(dinov2.input, dinov2.outputs[0]))
    if name == "mobilenet":
        backbone = mobilenet_v3.mobilenet_v3_small(weights or mobilenet_v3.HUB_NAME)
        return frozen_encoder("mobilenet", backbone, 224)
    if weights is not None:
        raise UserError("`weights` is only for the encoders that download: dinov2 and mobilenet.")
    files = registry.locate_encoder(name)
    if files.preset.architecture == "field":
        model = field.load_from_tflite(files.tflite_path.read_bytes())
    elif files.keras_path:
        model = saved.load_keras(files.keras_path)
        model = model if model.name == "encoder" else model.get_layer("encoder")
    else:
        raise UserError(f"{name} has no Keras file of its encoder.")
    shared = vars(files.preset).keys() & Encoder.__dataclass_fields__.keys()
    return Encoder(model=model, **{key: getattr(files.preset, key) for key in shared})


def frozen_encoder(name: str, backbone: keras.Model, size: int) -> Encoder:
    """The mean of any backbone's final map."""
    return _normalize_output(name, embedding.mean_pooled(backbone, size))


def wrap_encoder(model: keras.Model, size: int | None = None, name: str = "") -> Encoder:
    """Makes an encoder of any Keras model, as `wrapping.wrap_model` describes."""
    return Encoder(name or model.name, wrapping.wrap_model(model, size), _NO_UNKNOWN_LIMITS)


def _normalize_output(name: str, pooled: keras.Model) -> Encoder:
    unit_length = layers.UnitNormalization(name="embedding")(pooled.output)
    model = keras.Model(pooled.input, unit_length, name="encoder")
    return Encoder(name, model, _NO_UNKNOWN_LIMITS)
