"""Makes a run one of the package's presets, and measures the presets' latency.

  python -m tools.ship_preset tomato_ticket runs/tomato_ticket
  python -m tools.ship_preset --latency

The preset's directory must hold a card.json with name, kind, description, command, data, split,
limits, licence and credit. Those are kept, so edit them first if the run changed. The card's other
fields and all other files come from the run, without its photos or paths. The same run gives the
same files, apart from the latency.
"""

import dataclasses
import io
import platform
import re
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tfzoo.errors import UserError
from tfzoo.io import atomic
from tfzoo.io.run_directory import INHERITED_FILE, RESULTS_FILE, RunDirectory
from tfzoo.presets import registry
from tfzoo.presets.card import Card, CardScore
from tfzoo.reports import sections
from tfzoo.reports.classifiers import BASELINES
from tfzoo.runtime import lite_model, metadata
from tfzoo.runtime.predictor import MODEL_FILE, Predictor
from tfzoo.scores import Score
from tools import _measuring

MAX_TOTAL_BYTES = 45_000_000
_TFLITE_FILES = {"encoder": "encoder.tflite", "classifier": MODEL_FILE}
_INT8_FILE = "model_int8.tflite"
_KEPT_RESULTS = (
    *("test", "baselines", "heads", "head", "episodes", "split", "params", "nonzero", "macs"),
    *("widths", "exported_rounds", "fusion", "backbone", "synthetic"),
)
_BASELINE_NAMES = {
    **BASELINES,
    "baseline_colour_histogram": "colour histograms",
    "baseline_mobilenet": "frozen MobileNetV3-S",
}
_LATENCY_SECONDS = 2.0


def ship_run(run: RunDirectory, directory: Path) -> Card:
    """Replaces the files of the preset in `directory` with those of `run`, or leaves them all.

    Raises:
        UserError: `run` is not of the card's kind, or all presets would pass `MAX_TOTAL_BYTES`.
    """
    card = Card.load(directory)
    run.get_file(_TFLITE_FILES[card.kind])
    results = {k: v for k, v in run.read_json(RESULTS_FILE).items() if k in _KEPT_RESULTS}
    with tempfile.TemporaryDirectory() as name:
        staging = Path(name)
        write_model = _write_encoder if card.kind == "encoder" else _write_classifier
        card, results = write_model(run, card, results, staging)
        counts = {key: results[key] for key in ("params", "nonzero", "macs") if key in results}
        card = measure_file(dataclasses.replace(card, **counts), staging)
        card.save(staging)
        config = {key: value for key, value in run.config.items() if key != "sources"}
        atomic.write_json(staging / "config.json", config)
        files = sorted(path.name for path in staging.iterdir())
        atomic.write_json(staging / RESULTS_FILE, results | {"files": files})

        others = (path for path in directory.parent.glob("*/*") if path.parent != directory)
        weights = (x for x in (*others, *staging.iterdir()) if x.parent.name != "__pycache__")
        if (total := sum(path.stat().st_size for path in weights)) > MAX_TOTAL_BYTES:
            raise UserError(f"The presets would have {total:,} bytes, over {MAX_TOTAL_BYTES:,}.")
        for path in staging.iterdir():
            atomic.write_bytes(directory / path.name, path.read_bytes())
        for path in directory.iterdir():
            if not (staging / path.name).exists():
                path.unlink()
    return card


def measure_file(card: Card, directory: Path) -> Card:
    """Returns `card` with its file's shape, size and latency.

    The latency is the least CPU time of many calls, which other processes barely affect.
    """
    path = directory / _TFLITE_FILES[card.kind]
    model = lite_model.load_model(path.read_bytes(), path)
    pixels = np.random.default_rng(0).integers(256, size=model.input_shape, dtype=np.uint8)
    seconds: list[float] = []
    while sum(seconds) < _LATENCY_SECONDS:
        start_time = time.thread_time()
        model(pixels)
        seconds.append(time.thread_time() - start_time)
    return dataclasses.replace(
        card,
        input_shape=model.input_shape,
        tflite_bytes=len(model.content),
        latency_ms=float(f"{1000 * min(seconds):.2g}"),
        latency_cpu=_describe_cpu(),
    )


def compress_keras_file(source_path: Path, target_path: Path) -> None:
    """Keras stores its archive uncompressed, and reads a compressed one."""
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(target_path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            content = _clear_zero_signs(content) if name.endswith(".h5") else content
            # A `ZipInfo` has a fixed date, for a reproducible file.
            target.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)


def _clear_zero_signs(weights: bytes) -> bytes:
    """Masking leaves half of the pruned weights at -0.0, which doubles the compressed size."""

    def clear_signs(_: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset) and entry.dtype.kind == "f":
            entry[...] = entry[...] + 0.0

    with h5py.File(buffer := io.BytesIO(weights), "r+") as file:
        file.visititems(clear_signs)
    return buffer.getvalue()


def _write_encoder(
    run: RunDirectory, card: Card, results: dict[str, Any], directory: Path
) -> tuple[Card, dict[str, Any]]:
    files = registry.locate_encoder(run.path)
    terms: dict[str, Any] = {key: getattr(card, key) for key in ("name", "licence", "credit")}
    dataclasses.replace(files.preset, **terms).save(directory)
    files.tflite_path.copy(directory / "encoder.tflite")
    if files.keras_path:
        compress_keras_file(files.keras_path, directory / "encoder.keras")
    if "heads" not in results:  # `tune_encoder` scores crops, and the shipped run leaves none out.
        return card, results
    baselines = {x: scores for x, scores in results["heads"].items() if x.startswith("baseline_")}
    scores = tuple(
        _create_score(sections.format_task(task), test, {x: y[task] for x, y in baselines.items()})
        for task, test in results["test"].items()
    )
    return dataclasses.replace(card, scores=scores), results


def _write_classifier(
    run: RunDirectory, card: Card, results: dict[str, Any], directory: Path
) -> tuple[Card, dict[str, Any]]:
    """Ships the int8 file as `model.tflite`, so `test` becomes that file's score."""
    predictor, stored = Predictor(run.get_file(_INT8_FILE)), run.read_json(RESULTS_FILE)
    info = dataclasses.replace(
        predictor.info, name=card.name, licence=card.licence, credit=card.credit
    )
    content = metadata.upgrade_model(predictor.model.content, info)
    atomic.write_bytes(directory / MODEL_FILE, content)
    atomic.write_text(directory / metadata.LABELS_FILE, info.format_labels())
    compress_keras_file(run.get_file("model.keras"), directory / "model.keras")
    atomic.write_json(directory / INHERITED_FILE, sorted(run.get_seen_digests()))
    test = stored["models"].get("int8") or stored["models"][_INT8_FILE]
    check = stored["exports"][_INT8_FILE] | {"bytes": len(content)}
    score = _create_score(f"{len(info.labels)} classes", test, results["baselines"])
    card = dataclasses.replace(card, labels=tuple(info.labels), scores=(score,))
    return card, results | {"test": test, "exports": {MODEL_FILE: check}}


def _create_score(
    task: str, test: Mapping[str, Any], baselines: Mapping[str, Mapping[str, Any]]
) -> CardScore:
    best = max(baselines, key=lambda name: baselines[name]["accuracy"])
    return CardScore(
        task=task,
        test=Score.from_json(test),
        baseline=_BASELINE_NAMES[best],
        baseline_test=Score.from_json(baselines[best]),
    )


def _describe_cpu() -> str:
    path = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", path.read_text()) if path.exists() else None
    return found[1] if found else platform.processor()


def main() -> None:
    parser = _measuring.parser(__doc__)
    parser.add_argument("name", nargs="?", choices=registry.list_presets())
    parser.add_argument("run", nargs="?", type=Path)
    parser.add_argument("--latency", action="store_true", help="Update each card's latency.")
    arguments = parser.parse_args()
    if arguments.latency == bool(arguments.name) or bool(arguments.name) != bool(arguments.run):
        parser.error("Give either a name and a run, or --latency.")
    for name in registry.list_presets() if arguments.latency else [arguments.name]:
        directory = registry.locate_preset(name)
        try:
            if arguments.latency:
                (card := measure_file(Card.load(directory), directory)).save(directory)
            else:
                card = ship_run(RunDirectory(arguments.run), directory)
        except UserError as error:
            sys.exit(f"Error: {error}")
        print(f"{name}: {card.tflite_bytes:,} bytes, {card.latency_ms} ms")


if __name__ == "__main__":
    main()
