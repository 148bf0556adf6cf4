import shutil
from dataclasses import replace

import pytest

import tfzoo
from tests import helpers
from tfzoo import presets
from tfzoo.io import atomic
from tfzoo.io.run_directory import RunDirectory
from tools import ship_preset


@pytest.fixture(autouse=True)
def shorten_timing(monkeypatch):
    monkeypatch.setattr(ship_preset, "_LATENCY_SECONDS", 1e-3)


@pytest.fixture
def run(tmp_path):
    """A run of `fusion_prune`, rebuilt from a preset, with what must not ship."""
    path = shutil.copytree(presets.locate_preset("trees_rgbn"), tmp_path / "run")
    shutil.copy(path / "model.tflite", path / "model_int8.tflite")
    results = helpers.read_results(path)
    results["models"] = {"int8": {"accuracy": 0.75, "ci95": 0.1}}
    results["exports"]["model_int8.tflite"] = results["exports"]["model.tflite"]
    atomic.write_json(path / "results.json", results)
    config = RunDirectory(path).config | {"sources": {"data": ["/home/someone/photos"]}}
    atomic.write_json(path / "config.json", config)
    helpers.write(path / "seen.npz", b"thumbnails")
    return RunDirectory(path)


@pytest.fixture
def directory(tmp_path):
    (path := tmp_path / "presets/mine").mkdir(parents=True)
    replace(presets.get_card("trees_rgbn"), name="mine", credit="Zoë").save(path)
    helpers.write(path / "stale.tflite", b"of an earlier run")
    return path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_a_run_ships_with_the_cards_credit_and_its_int8_score(run, directory):
    card = ship_preset.ship_run(run, directory)
    assert card.scores[0].test.accuracy == 0.75 and card == presets.Card.load(directory)
    assert tfzoo.Predictor(directory).info.credit == "Zoë"
    files = read_files(directory)
    assert not {"seen.npz", "stale.tflite"} & files.keys()
    assert not any(b"someone" in content for content in files.values())

    ship_preset.ship_run(run, directory)
    assert read_files(directory) | {"card.json": b""} == files | {"card.json": b""}


def test_a_run_over_the_size_limit_changes_nothing(run, directory, monkeypatch):
    monkeypatch.setattr(ship_preset, "MAX_TOTAL_BYTES", 10_000_000)
    helpers.write(directory.parent / "other/encoder.tflite", bytes(9_999_000))
    files = read_files(directory)
    with pytest.raises(tfzoo.UserError, match="over 10,000,000"):
        ship_preset.ship_run(run, directory)
    assert read_files(directory) == files


def test_shipping_an_encoder_again_gives_the_same_card_and_model(tmp_path):
    source = presets.locate_preset("slim_resnet12")
    directory = shutil.copytree(source, tmp_path / "presets/slim_resnet12")
    card, expected = (
        ship_preset.ship_run(RunDirectory(source), directory),
        presets.Card.load(source),
    )
    assert (
        replace(card, latency_ms=expected.latency_ms, latency_cpu=expected.latency_cpu) == expected
    )
    for name in ("encoder.json", "encoder.tflite", "config.json"):
        assert (directory / name).read_bytes() == (source / name).read_bytes()
