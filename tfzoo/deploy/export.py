"""The exporter. Every file is read back and compared with the Keras model as it is written."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from tfzoo.deploy import adaptation, arrays, checks, saved_model, staging, tflite
from tfzoo.deploy.checks import ExportCheck
from tfzoo.deploy.traced import TracedModel
from tfzoo.errors import UserError, quote_names
from tfzoo.io import atomic, run_directory
from tfzoo.io.bands import Bands
from tfzoo.models import graphs, saved
from tfzoo.runtime import metadata

# Above this, a float file is too large for a phone, so `model.tflite` gets 8-bit weights.
_MAX_FLOAT_WEIGHT_COUNT = 7_000_000


def is_large(model: keras.Model) -> bool:
    """Returns whether the `model.tflite` of `model` gets 8-bit weights."""
    nonzero_count = sum(int(np.count_nonzero(weight.numpy())) for weight in model.weights)
    return nonzero_count > _MAX_FLOAT_WEIGHT_COUNT


def export_encoder(
    model: keras.Model, output_directory: Path, pixels: np.ndarray
) -> dict[str, ExportCheck]:
    """Writes `encoder.keras` and `encoder.tflite`, and returns the latter's check by file name.

    Args:
        model: Maps pixels in 0..255 to an embedding.
        output_directory: The run directory.
        pixels: uint8 `[count, size, size, 3]`, to check the file on.
    """
    saved.save_keras(model, output_directory / "encoder.keras")
    content = tflite.convert(TracedModel(model, "embedding"))
    outputs, latency = checks.run_lite(content, pixels)
    error = np.abs(outputs["embedding"] - graphs.run(model, checks.split_batches(pixels))).max()
    check = ExportCheck(bytes=len(content), latency_ms=latency, max_gap=float(error))
    checks.require_equivalent("encoder.tflite", check)
    atomic.write_bytes(output_directory / "encoder.tflite", content)
    return {"encoder.tflite": check}


def export_classifier(
    model: keras.Model,
    classes: Sequence[str],
    output_directory: str | Path,
    calibration: ArrayLike | None,
    pixels: ArrayLike,
    labels: ArrayLike,
    bits: int = 16,
    *,
    licence: str = "",
    credit: str = "",
    min_confidence: float | None = None,
    weights_8bit: bool = False,
) -> dict[str, ExportCheck]:
    """Writes `model.keras`, `labels.txt`, `saved_model/1` and the `.tflite` files as a run.

    Args:
        model: Maps one image in 0..255 to probabilities, logits, or one score for the second of two
            classes. Further outputs must be named, `unknown` first. It is not modified.
        classes: The class names, in the order of the model's output.
        output_directory: Created if missing. Only an earlier export's files are overwritten.
        calibration: Training images for int8 quantisation. With None, only weights are quantised.
        pixels: `[count, height, width, channels]` in 0..255, on which every file is checked.
        labels: The class of each image in `pixels`: an index, a name or a one-hot row.
        bits: The number of bits that the sensor uses in a 16-bit image.
        licence: The licence of the weights, for the `.tflite` files' metadata.
        credit: The authors of the weights and of the training data, likewise.
        min_confidence: The confidence below which an answer is unsure. Default: 0.8.
        weights_8bit: Whether `model.tflite` gets 8-bit weights, in place of a separate int8 file.
            A large model always does.

    Returns:
        The check of each file, by its name.
    """
    directory = Path(output_directory).expanduser()
    classes = _validate_classes(classes)
    pixels = arrays.to_pixels(pixels, "pixels")
    labels = arrays.to_class_indices(labels, classes, len(pixels))
    if calibration is not None:
        calibration = arrays.to_pixels(calibration, "calibration")
        if calibration.shape[1:] != pixels.shape[1:]:
            raise UserError(
                f"The images in `calibration` have shape {calibration.shape[1:]}, but those in "
                f"`pixels` have shape {pixels.shape[1:]}."
            )
    run = staging.find_unfinished_run(directory)
    preprocessing = run.config.get("preprocessing") if run else None
    preprocessing = preprocessing or _describe_preprocessing(pixels.shape[1:], bits)
    name = run.config["recipe"] if run else model.name
    info = metadata.ModelInfo(classes, preprocessing, min_confidence, name, licence, credit)
    with adaptation.use_float32(model):
        model = adaptation.adapt_classifier(model, len(classes), pixels)
        write = functools.partial(
            _write_classifier,
            model,
            info,
            calibration,
            pixels,
            labels,
            bits,
            weights_8bit or is_large(model),
        )
        if run:
            return write(directory)
        with (
            staging.stage_export(directory) as staged,
            run_directory.open_run(
                staged, staging.RECIPE, {}, {}, preprocessing=preprocessing
            ) as run,
        ):
            return run.execute(lambda _: {"exports": write(staged)})["exports"]


def _validate_classes(classes: Sequence[str]) -> list[str]:
    names = [str(name) for name in classes]
    if len(names) < 2:
        raise UserError(f"`classes` needs at least two names, but is {names}.")
    if duplicates := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise UserError(f"`classes` has {quote_names(duplicates)} more than once.")
    return names


def _describe_preprocessing(image_shape: tuple[int, ...], bits: int) -> dict[str, Any]:
    height, width, channel_count = image_shape
    bands = Bands(channel_count == 4, bits=bits) if channel_count == 4 or bits != 16 else None
    preprocessing = run_directory.describe_preprocessing(height, bands)
    return preprocessing if height == width else preprocessing | {"size": [height, width]}


def _write_classifier(
    model: keras.Model,
    info: metadata.ModelInfo,
    calibration: np.ndarray | None,
    pixels: np.ndarray,
    labels: np.ndarray,
    bits: int,
    weights_8bit: bool,
    directory: Path,
) -> dict[str, ExportCheck]:
    expected = checks.run_keras_classifier(model, pixels)

    def check_lite(content: bytes) -> ExportCheck:
        outputs, latency = checks.run_lite(content, pixels)
        check = checks.compare_outputs(outputs, expected, labels)
        return check | {"bytes": len(content), "latency_ms": latency}

    traced = TracedModel(model)
    dense_content = tflite.convert_dense(traced)
    content = metadata.package_model(tflite.compress(dense_content, weights_8bit), info)
    lite_check = check_lite(content) | {"weights_8bit": weights_8bit}
    checks.require_equivalent("model.tflite", lite_check)
    atomic.write_bytes(directory / "model.tflite", content)

    atomic.write_text(directory / metadata.LABELS_FILE, info.format_labels())
    saved.save_keras(model, directory / "model.keras")
    keras_check = checks.compare_outputs(expected, expected, labels) | {
        "bytes": checks.count_bytes(directory / "model.keras"),
        "latency_ms": checks.measure_latency(lambda batch: graphs.run(model, [batch]), pixels),
    }
    results = {
        "model.keras": keras_check,
        "saved_model": saved_model.write_checked(
            traced, info, directory / "saved_model", pixels, expected, labels, bits
        ),
        "model.tflite": lite_check,
    }
    if not weights_8bit:
        for in_float, candidate in tflite.iterate_int8_models(traced, dense_content, calibration):
            content = metadata.package_model(candidate, info)
            check = check_lite(content)
            offered = checks.is_int8_acceptable(check, keras_check)
            results["model_int8.tflite"] = check | {"in_float": in_float, "offered": offered}
            if offered:
                atomic.write_bytes(directory / "model_int8.tflite", content)
                break
    return results
