"""Everything that `evaluate_encoder` takes as an encoder, behind one interface."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfzoo import fewshot, models, pruning
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.pipelines.config import Location
from tfzoo.runtime.encoder_file import EncoderFile

if TYPE_CHECKING:
    import keras

type EncoderSource = Location | keras.Model

DOWNLOADED_ENCODERS = ("dinov2", "mobilenet")


@dataclass(frozen=True)
class OpenedEncoder:
    """`seen_classes` is None where the source does not record them."""

    name: str
    size: int
    seen_classes: Sequence[str] | None
    sizes: dict[str, int]
    compute_embeddings: Callable[[ImageDataset], np.ndarray]

    def embed(self, dataset: ImageDataset) -> np.ndarray:
        embeddings = self.compute_embeddings(dataset)
        if not np.isfinite(embeddings).all() or (embeddings == embeddings[0]).all():
            raise UserError(
                f"{self.name} gives embeddings that are not finite, or the same one for all "
                "photos. It must take pixels in 0..255."
            )
        return embeddings


def describe_source(source: EncoderSource) -> str:
    """Returns what `config.json` and the report call `source`."""
    if isinstance(source, str | Path):
        return str(source)
    import keras

    if not isinstance(source, keras.Model):
        raise UserError(
            f"An encoder is a name, a path or a Keras model, not {type(source).__name__}."
        )
    return f"The Keras model {source.name}"


def open_encoder(source: EncoderSource, size: int | None, weights: Path | None) -> OpenedEncoder:
    """Opens a source. `size` is for a Keras model of any size, and `weights` for a download."""
    from tfzoo.models import saved

    if not isinstance(source, str | Path):
        return _describe_encoder(models.wrap_encoder(source, size), None)
    path = Path(source).expanduser()
    if path.suffix not in (".keras", ".tflite") or path.is_dir():
        encoder = models.load_encoder(source, weights)
        return _describe_encoder(encoder, encoder.seen_classes)
    if not path.exists():
        raise UserError(f"{source} does not exist.")
    if path.suffix == ".keras":
        return _describe_encoder(models.wrap_encoder(saved.load_keras(path), size, path.name), None)
    file = EncoderFile(path)
    return OpenedEncoder(path.name, file.size, None, {}, file.embed_dataset)


def _describe_encoder(encoder: models.Encoder, seen_classes: Sequence[str] | None) -> OpenedEncoder:
    from tfzoo.models import wrapping

    if wrapping.has_graph(encoder.model):
        sizes = pruning.count_encoder(encoder)
    else:
        sizes = {"params": pruning.count_params(encoder.model)}
    embed = functools.partial(fewshot.embed, encoder)
    return OpenedEncoder(encoder.name, encoder.size, seen_classes, sizes, embed)
