"""Exporting and measuring a classifier that has a data split to be checked on."""

import math
from pathlib import Path

import keras
import numpy as np

from tfzoo.data.splits import Split
from tfzoo.deploy import tflite
from tfzoo.deploy.checks import ExportCheck, run_lite
from tfzoo.deploy.export import export_classifier
from tfzoo.deploy.traced import TracedModel

DEFAULT_LICENCE = "Subject to the licences of the training photos and of any pretrained weights"
DEFAULT_CREDIT = "Trained with tfzoo"
_LATENCY_IMAGE_COUNT, _CALIBRATION_IMAGE_COUNT, _CHECK_IMAGE_COUNT = 30, 64, 200


def export_trained(
    model: keras.Model,
    split: Split,
    output_directory: str | Path,
    bits: int = 16,
    *,
    licence: str = DEFAULT_LICENCE,
    credit: str = DEFAULT_CREDIT,
) -> tuple[dict[str, ExportCheck], dict[str, np.ndarray]]:
    """Calls `export_classifier`, calibrating on training images and checking on validation images.

    Returns:
        The checks, and for each `.tflite` file the class index that it gives each test image.
    """
    size, classes = model.inputs[0].shape[1], split.photos.classes
    calibration = split.train.sample(math.ceil(_CALIBRATION_IMAGE_COUNT / len(classes)))
    validation = split.validation.sample(math.ceil(_CHECK_IMAGE_COUNT / len(classes)))
    checks = export_classifier(
        model,
        classes,
        output_directory,
        calibration.pixels(size),
        validation.pixels(size),
        validation.labels,
        bits,
        licence=licence,
        credit=credit,
    )
    predictions: dict[str, np.ndarray] = {}
    for name in ("model.tflite", "model_int8.tflite"):
        if name in checks and checks[name].get("offered", True):
            images = (split.test.pixels(size, index) for index in range(len(split.test)))
            outputs, _ = run_lite(Path(output_directory, name).expanduser().read_bytes(), images)
            predictions[name] = outputs["probabilities"].argmax(1)
    return checks, predictions


def measure_float(model: keras.Model, pixels: np.ndarray) -> ExportCheck:
    """Returns the `bytes` and `latency_ms` that `model` would have as a float `.tflite` file."""
    content = tflite.convert(TracedModel(model))
    _, latency = run_lite(content, pixels[:_LATENCY_IMAGE_COUNT])
    return {"bytes": len(content), "latency_ms": latency}
