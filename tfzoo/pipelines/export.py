"""A finished classifier in the forms that need Keras."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tfzoo import deploy
from tfzoo.enrollment import views
from tfzoo.errors import UserError
from tfzoo.io import atomic, images
from tfzoo.io.bands import Bands
from tfzoo.io.run_directory import RESULTS_FILE
from tfzoo.runtime import metadata
from tfzoo.runtime.predictor import MODEL_FILE, Predictor

KERAS_FORMATS = {"saved_model": "saved_model", "keras": "model.keras", "int8": "model_int8.tflite"}
_SOURCES_FILE = ".tfzoo-exports.json"  # For each export in a directory, the digest of its model.
_CREDIT_FILE = "CREDIT.txt"
_CALIBRATION_PHOTO_COUNT, _CHECKED_PHOTO_COUNT = 64, 200
_SAVED_MODEL_PHOTO_COUNT = 4


def export_model(model: str | Path, to: str, output_directory: str | Path) -> Path:
    """Writes a classifier as `saved_model/1`, `model.keras` or `model_int8.tflite`.

    Args:
        model: A classifier's run directory, or a preset's name.
        to: "saved_model", "keras" or "int8".
        output_directory: Where to write. It may be the run directory.

    Returns:
        The path of the export. An earlier export of the same model is kept; any other file at that
        path is refused.
    """
    if to not in KERAS_FORMATS:
        raise UserError(f'`to` must be one of {", ".join(KERAS_FORMATS)}, not "{to}".')
    predictor = Predictor(model)
    if predictor.run is None:
        raise UserError(f"{model} is not a run directory, which `to={to}` needs.")
    target = Path(output_directory).expanduser() / KERAS_FORMATS[to]
    source, sources_path = predictor.run.path / target.name, target.with_name(_SOURCES_FILE)
    if to == "int8" and _is_quantized_run(predictor):
        source = predictor.run.get_file(MODEL_FILE)
    sources = json.loads(sources_path.read_bytes()) if sources_path.exists() else {}
    digest = predictor.run.compute_digest(MODEL_FILE)
    if target.exists():
        if sources.get(to) == digest or target.resolve() == source.resolve():
            return target
        raise UserError(f"{target} exists already. Choose another `output_directory`.")
    with atomic.replace_atomically(target) as partial:
        if source.exists():  # Training recipes, and enrolments of format 1, wrote it.
            source.copy(partial)
        else:
            _convert(predictor, to, partial)
        _add_credit(predictor.info, to, partial)
        atomic.write_json(sources_path, sources | {to: digest})
    return target


def _convert(predictor: Predictor, to: str, path: Path) -> None:
    from tfzoo.models import loading  # Imports Keras, which listing the formats must not.

    model = loading.load(predictor.path)
    if to == "keras":
        model.save(path)
        return
    if to == "saved_model":
        if predictor.examples is None:  # A preset holds no photos. Any pixels test a float file.
            shape = (_SAVED_MODEL_PHOTO_COUNT, *predictor.input_shape)
            pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        else:
            pixels, _ = _create_views(predictor, _SAVED_MODEL_PHOTO_COUNT)
        bits = (predictor.bands or Bands()).bits
        deploy.export_saved_model(model, predictor.labels, path, pixels, bits)
        return
    if predictor.examples is None:
        raise UserError(f"{predictor.path} has no {KERAS_FORMATS[to]}.")
    if deploy.is_large(model):
        raise UserError(f"The {MODEL_FILE} of {predictor.path} has 8-bit weights already.")
    pixels, labels = _create_views(predictor, _CHECKED_PHOTO_COUNT + _CALIBRATION_PHOTO_COUNT)
    calibration, pixels = np.split(pixels, [_CALIBRATION_PHOTO_COUNT])
    with tempfile.TemporaryDirectory(prefix="tfzoo-") as scratch:
        checked_labels, written = (
            labels[_CALIBRATION_PHOTO_COUNT:],
            Path(scratch, KERAS_FORMATS[to]),
        )
        deploy.export_classifier(
            model, predictor.labels, Path(scratch), calibration, pixels, checked_labels
        )
        if not written.exists():
            raise UserError(f"No int8 file answers as {predictor.path} does. Use its {MODEL_FILE}.")
        path.write_bytes(metadata.upgrade_model(written.read_bytes(), predictor.info))


def _is_quantized_run(predictor: Predictor) -> bool:
    """Whether `model.tflite` is the run's 8-bit file, as a preset's or a distilled model's is."""
    assert predictor.run
    check = predictor.run.read_json(RESULTS_FILE).get("exports", {}).get(MODEL_FILE, {})
    return predictor.examples is None and ("in_float" in check or check.get("weights_8bit", False))


def _add_credit(info: metadata.ModelInfo, to: str, path: Path) -> None:
    """Stores the licence and credit where neither Keras nor TensorFlow Serving reads them."""
    if not (info.licence or info.credit):
        return
    text = f"Licence: {info.licence}\nCredit: {info.credit}\n"
    if to == "saved_model":
        atomic.write_text(path / "1/assets.extra" / _CREDIT_FILE, text)
    elif to == "keras":
        with zipfile.ZipFile(path, "a") as archive:
            if _CREDIT_FILE not in archive.namelist():
                archive.writestr(zipfile.ZipInfo(_CREDIT_FILE), text)


def _create_views(predictor: Predictor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns augmented support photos and their labels. An enrolment has no spare photos."""
    support = predictor.examples
    assert support is not None
    indices = np.resize(np.random.default_rng(0).permutation(len(support)), count)
    originals = (images.read_image(jpeg, predictor.size) for jpeg in support.jpegs[indices])
    pixels = [views.create_view(image, index, "") for index, image in enumerate(originals)]
    return np.stack(pixels), support.labels[indices]
