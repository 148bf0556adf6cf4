"""Running an exported file, and comparing its outputs with those of the Keras model."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict, cast

import keras
import numpy as np

from tfzoo import console
from tfzoo.models import graphs
from tfzoo.runtime.lite_model import LiteModel, Outputs
from tfzoo.scores import Score

_FLOAT_TOLERANCE = 5e-3
_8BIT_MIN_AGREEMENT, _8BIT_MAX_MEAN_SHIFT = 0.8, 0.05  # Only a broken file fails both.
_INT8_MIN_AGREEMENT = 0.98
# Few images are near a decision boundary, so the mean shift of probability predicts agreement on
# new ones better. Files below this kept 98% even on other classes; those near 0.02 kept 92%.
_INT8_MAX_MEAN_SHIFT = 0.012
_INT8_MIN_UNKNOWN_AGREEMENT = 0.95
_INT8_MAX_ACCURACY_LOSS = 0.01
_BATCH_SIZE = 8
_TIMED_RUN_COUNT = 3


class ExportError(RuntimeError):
    """An exported file's outputs differ from the model's: a bug in tfzoo or the converter."""


class ExportCheck(TypedDict, total=False):
    """The measurements of one file, as stored under `exports` in `results.json`."""

    bytes: int
    latency_ms: float  # For one image.
    max_gap: float  # The largest absolute difference from the Keras model's first output.
    photos: int  # The number of images checked.
    accuracy: float  # With `ci95`, only if the images have labels.
    ci95: float
    agreement: float  # The share of images that get the Keras model's class.
    unknown_agreement: float
    mean_shift: float  # The mean total variation distance from the Keras model's probabilities.
    classes_given: int  # The number of distinct predicted classes.
    weights_8bit: bool  # Only for `model.tflite`.
    in_float: str  # Only for `model_int8.tflite`: the part that is not quantised.
    offered: bool  # Only for `model_int8.tflite`: whether it passed, and so was written.


def compare_outputs(outputs: Outputs, expected: Outputs, labels: np.ndarray | None) -> ExportCheck:
    """Compares a classifier's `probabilities` and `unknown` with `expected` and `labels`."""
    predictions = outputs["probabilities"].argmax(1)
    errors = np.nan_to_num(np.abs(outputs["probabilities"] - expected["probabilities"]), nan=1)
    score = {} if labels is None else asdict(Score.of_share(predictions == labels))
    return {
        **cast(ExportCheck, score),
        "photos": len(predictions),
        "agreement": float(np.mean(predictions == expected["probabilities"].argmax(1))),
        "unknown_agreement": float(np.mean(outputs["unknown"] == expected["unknown"])),
        "max_gap": float(errors.max()),
        "mean_shift": float(errors.sum(1).mean() / 2),
        "classes_given": len(np.unique(predictions)),
    }


def require_equivalent(file_name: str, check: ExportCheck) -> None:
    """Raises `ExportError` if the file differs from the Keras model by more than rounding."""
    if check.get("weights_8bit"):
        # Of a few images, one near a decision boundary can break the agreement alone.
        is_equivalent = (
            check["agreement"] >= _8BIT_MIN_AGREEMENT or check["mean_shift"] <= _8BIT_MAX_MEAN_SHIFT
        )
    else:
        is_equivalent = check["max_gap"] <= _FLOAT_TOLERANCE
    if not is_equivalent:
        raise ExportError(f"The outputs of {file_name} differ from the Keras model's: {check}")


def is_int8_acceptable(check: ExportCheck, keras_check: ExportCheck) -> bool:
    return (
        check["agreement"] >= _INT8_MIN_AGREEMENT
        and check["mean_shift"] <= _INT8_MAX_MEAN_SHIFT
        and check["unknown_agreement"] >= _INT8_MIN_UNKNOWN_AGREEMENT
        and keras_check["accuracy"] - check["accuracy"] <= _INT8_MAX_ACCURACY_LOSS
        and check["classes_given"] >= min(2, keras_check["classes_given"])
    )


def split_batches(pixels: np.ndarray) -> list[np.ndarray]:
    return np.array_split(pixels, math.ceil(len(pixels) / _BATCH_SIZE))  # Leaves no batch of one.


def run_keras_classifier(model: keras.Model, pixels: np.ndarray) -> Outputs:
    """Returns `probabilities` and a bool `unknown`, which is false if `model` has one output."""
    probabilities, *others = keras.tree.flatten(graphs.run(model, split_batches(pixels)))
    unknown = others[0] > 0.5 if others else np.zeros(len(pixels), bool)
    return {"probabilities": probabilities, "unknown": unknown}


def run_lite(content: bytes, images: Iterable[np.ndarray]) -> tuple[Outputs, float]:
    """Returns the outputs of a `.tflite` file, and its median latency in milliseconds."""
    with console.suppress_output():
        return LiteModel(content).run_timed(images)


def measure_latency(run: Callable[[np.ndarray], object], pixels: np.ndarray) -> float:
    """Returns the minimum milliseconds an image over a few runs, as the first is a warm-up."""
    seconds, batch = [], pixels[[0] * graphs.MIN_FAST_BATCH_SIZE]
    for _ in range(_TIMED_RUN_COUNT):
        start_time = time.perf_counter()
        run(batch)
        seconds.append(time.perf_counter() - start_time)
    return 1000 * min(seconds) / len(batch)


def count_bytes(path: Path) -> int:
    """Returns the size of a file, or of all files under a directory."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
