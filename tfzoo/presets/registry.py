"""Finding a model's files, from a preset's name or from a path."""

import functools
from dataclasses import dataclass
from pathlib import Path

from tfzoo import console
from tfzoo.errors import UserError
from tfzoo.io.run_directory import RESULTS_FILE, RunDirectory
from tfzoo.presets.card import CARD_FILE, Card, Kind
from tfzoo.presets.preset import PRESET_FILE, Preset

DEFAULT_ENCODER = "field"
# An enrolment's copy of its encoder's Keras file, from which exports are made.
ENROLLED_KERAS_FILE = "encoder_source.keras"
PRESET_DIRECTORY = Path(__file__).parent


@dataclass(frozen=True)
class EncoderFiles:
    """Each model file holds the encoder, alone or inside a classifier."""

    preset: Preset
    tflite_path: Path
    keras_path: Path | None  # None if `preset.architecture` says how to rebuild the Keras model.


def list_presets(kind: Kind | None = None) -> list[str]:
    """Returns the names of the shipped models, or of those of `kind`: "encoder" or "classifier"."""
    if kind not in (None, "encoder", "classifier"):
        raise UserError(f'`kind` must be "encoder" or "classifier", not {kind!r}.')
    names = sorted(path.parent.name for path in PRESET_DIRECTORY.glob(f"*/{CARD_FILE}"))
    return [x for x in names if kind is None or Card.load(PRESET_DIRECTORY / x).kind == kind]


def locate_preset(name: str) -> Path:
    """Returns a preset's directory, whatever the working directory holds."""
    if name not in (names := list_presets()):
        raise UserError(f'There is no preset "{name}". The presets are {", ".join(names)}.')
    return PRESET_DIRECTORY / name


def get_card(name: str) -> Card:
    """Returns a preset's model card."""
    return Card.load(locate_preset(name))


def locate_run(source: str | Path, accepts_data: bool = False) -> Path:
    """Returns a preset's directory, which is a finished run, or else `source` as a path.

    Only a `str` can name a preset. If a model in the working directory has that name too, a message
    says which is used: the user's for a classifier's name, and the preset for an encoder's, as
    defaults and labelling projects refer to encoders by name.

    Args:
        source: A preset's name or a path, which need not exist.
        accepts_data: Whether the caller also takes a data set, so that any existing path collides.
    """
    path = Path(source).expanduser()
    if not isinstance(source, str) or source not in list_presets():
        return path
    is_model = path.is_file() or any((path / x).exists() for x in ("config.json", "model.tflite"))
    if not (is_model or (accepts_data and path.exists())):
        return PRESET_DIRECTORY / source
    uses_path = accepts_data or get_card(source).kind == "classifier"
    _log_collision(path.absolute(), uses_path)
    return path if uses_path else PRESET_DIRECTORY / source


def locate_encoder(source: str | Path) -> EncoderFiles:
    """Returns the files of a preset, of an encoder's run, or of the encoder in an enrolment."""
    directory, names = locate_run(source), ", ".join(list_presets("encoder"))
    if not directory.exists():
        raise UserError(f'An encoder is {names} or a run directory; "{source}" is none of them.')
    if directory.parent == PRESET_DIRECTORY and get_card(directory.name).kind != "encoder":
        raise UserError(f"The preset {source} is a classifier. The encoders are {names}.")
    run = RunDirectory(directory)
    stored = run.read_json(run.get_file(PRESET_FILE).name)
    results = run.read_json(RESULTS_FILE)
    # A training run has these in its other files.
    counts = {name: results.get(name) for name in ("params", "macs")}
    stored = {"size": run.config["preprocessing"]["size"], **counts} | {
        name: value for name, value in stored.items() if value is not None
    }
    is_enrolled = run.config["recipe"] == "enroll"
    tflite_path = run.get_file("model.tflite" if is_enrolled else "encoder.tflite")
    preset = Preset.from_json(stored)
    candidates = (
        directory / name for name in (ENROLLED_KERAS_FILE, "encoder.keras", "model.keras")
    )
    keras_path = None if preset.architecture else next(filter(Path.exists, candidates), None)
    return EncoderFiles(preset, tflite_path, keras_path)


@functools.cache  # One command resolves a name several times.
def _log_collision(path: Path, uses_path: bool) -> None:
    if uses_path:
        console.log_message(
            f"Using {path}, not the preset {path.name}. For the preset, give its directory: "
            f"{PRESET_DIRECTORY / path.name}"
        )
    else:
        console.log_message(
            f"Using the preset {path.name}, not {path}. For that directory, give ./{path.name}"
        )
