"""The licence and credit of a model, and those that a model trained from it inherits."""

from pathlib import Path
from typing import TypedDict

from tfzoo.presets import registry
from tfzoo.presets.preset import PRESET_FILE
from tfzoo.runtime import metadata

_CREDIT_PREFIX = "Trained with tfzoo from "
_LICENCE_SUFFIX = "; also subject to the licences of the photos that it was then trained on"


class Attribution(TypedDict, total=False):
    """The keyword arguments of `deploy.export_trained`, `export_classifier` and `ModelInfo`."""

    licence: str
    credit: str


def inherit_attribution(source: str | Path | None) -> Attribution:
    """Returns the licence and credit of a model that is trained from `source`.

    Args:
        source: A preset's name, a finished run directory, or a classifier's `.tflite` file.

    Returns:
        Only the entries that `source` states, so none for a `source` of None.
    """
    inherited = Attribution()
    if source is None:
        return inherited
    licence, credit = _read_attribution(registry.locate_run(source))
    if licence:
        inherited["licence"] = licence.removesuffix(_LICENCE_SUFFIX) + _LICENCE_SUFFIX
    if credit:
        is_derived = credit.startswith(_CREDIT_PREFIX.removesuffix(" from "))
        inherited["credit"] = credit if is_derived else _CREDIT_PREFIX + credit
    return inherited


def _read_attribution(path: Path) -> tuple[str, str]:
    if (path / PRESET_FILE).exists():
        preset = registry.locate_encoder(path).preset
        return preset.licence, preset.credit
    info = metadata.read_info((path / "model.tflite" if path.is_dir() else path).read_bytes())
    return info.licence, info.credit
