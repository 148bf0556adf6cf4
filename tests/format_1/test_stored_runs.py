"""Run directories that release 0.1.0 wrote still open, answer as they did, and extend."""

import functools
import hashlib
import json
import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tfzoo
from tests import helpers

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
CLASSIFIERS = [name for name, run in EXPECTED.items() if "answers" in run]


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    """Returns a function that extracts one archive, once, and returns its directory."""
    directory = tmp_path_factory.mktemp("format_1")

    @functools.cache
    def extract_archive(name):
        with tarfile.open(FIXTURES / f"{name}.tar.zst") as archive:
            archive.extractall(directory)
        return directory / name

    yield extract_archive
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def change_directory(extract, monkeypatch):
    """The recorded commands and answers have relative paths."""
    monkeypatch.chdir(extract("inputs").parent)


@pytest.fixture
def run_recipe(monkeypatch, capsys):
    """Runs a recipe in this process, so that TensorFlow is imported once. Returns its stdout."""

    def run(recipe, *arguments):
        monkeypatch.setattr(sys, "argv", [recipe, *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_module(f"recipes.{recipe}", run_name="__main__")
        captured = capsys.readouterr()
        assert not stopped.value.code, captured.err
        return captured.out

    return run


def hash_files(directory):
    return {
        path: hashlib.sha256(path.read_bytes()).digest()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def measure_accuracy(run_directory, image_directory):
    answers = tfzoo.Predictor(run_directory).predict(image_directory)
    return np.mean([answer.label == Path(answer.path).parent.name for answer in answers])


def get_query_directories():
    return [f"inputs/queries/{label}" for label in EXPECTED["enrolled"]["labels"]]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_predictor_gives_the_recorded_answers(name, extract):
    expected, predictor = EXPECTED[name], tfzoo.Predictor(extract(name))
    assert predictor.labels == expected["labels"]
    for answer, recorded in zip(
        predictor.predict(expected["queries"]), expected["answers"], strict=True
    ):
        for field in ("path", "label", "unknown"):
            assert getattr(answer, field) == recorded[field]
        probabilities = answer.outputs["probabilities"]
        np.testing.assert_allclose(probabilities, recorded["probabilities"], atol=2e-3)


@pytest.mark.parametrize("name", ["enrolled", "fusion"])
def test_predict_prints_the_recorded_answers_and_explains(name, extract, run_recipe, tmp_path):
    recorded = EXPECTED[name]["answers"][0]
    flags = (f"--model={extract(name)}", "--format=jsonl", "--explain", f"--out={tmp_path}/why")
    printed = json.loads(run_recipe("predict", *flags, recorded["path"]))
    assert (printed["label"], printed["unknown"]) == (recorded["label"], recorded["unknown"])
    assert printed["confidence"] == pytest.approx(recorded["confidence"], abs=2e-3)
    assert len(list(tmp_path.glob("why/*.jpg"))) == 1


@pytest.mark.parametrize("name", EXPECTED)
def test_load_returns_the_recorded_keras_model(name, extract):
    model = tfzoo.load(extract(name))
    pixels = np.random.default_rng(0).integers(256, size=(1, *model.input_shape[1:]))
    outputs = model(np.float32(pixels))
    first_output = outputs if name == "slim" else outputs[0]
    np.testing.assert_allclose(first_output[0], EXPECTED[name]["keras_output"], atol=1e-3)


@pytest.mark.parametrize("name", EXPECTED)
def test_repeating_the_command_prints_a_summary_and_changes_nothing(name, extract, run_recipe):
    extract("slim")  # The encoder of enrolled_slim.
    before = hash_files(extract(name))
    assert run_recipe(*EXPECTED[name]["command"]).strip()
    assert hash_files(extract(name)) == before


@pytest.mark.parametrize("name", ["enrolled", "enrolled_slim"])
def test_extend_adds_a_class_with_the_stored_encoder(name, extract, run_recipe, tmp_path):
    source, output = shutil.copytree(extract(name), tmp_path / "moved"), tmp_path / "extended"
    support = shutil.copytree("inputs/support", tmp_path / "support")
    helpers.write_leaves(support, ["fern_mildew"], range(4))
    before = hash_files(source)
    run_recipe("enroll", f"--extend={source}", f"--support={support}", f"--out={output}")
    assert hash_files(source) == before
    shutil.rmtree(source)
    assert helpers.read_results(output)["newly_embedded"] == 4
    assert tfzoo.Predictor(output).labels == [*EXPECTED[name]["labels"], "fern_mildew"]
    queries = helpers.write_leaves(tmp_path / "queries", ["fern_mildew"], range(9, 13))
    assert measure_accuracy(output, [queries, *get_query_directories()]) >= 0.8


def test_enroll_takes_the_slim_encoder(extract, run_recipe, tmp_path):
    flags = (f"--encoder={extract('slim')}", "--support=inputs/support")
    run_recipe("enroll", *flags, f"--out={tmp_path}")
    assert measure_accuracy(tmp_path, get_query_directories()) >= 0.8


def test_evaluate_leaves_out_the_support_set(extract, run_recipe, tmp_path):
    for directory in ("inputs/support", "inputs/train"):
        shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    flags = (f"--model={extract('enrolled')}", f"--data={tmp_path}", "--format=json")
    results = json.loads(run_recipe("evaluate", *flags))
    assert (results["left_out_as_support"], results["test"]["photos"]) == (15, 48)


def test_the_ticket_loads_and_transfers(extract, run_recipe, tmp_path):
    from tfzoo import pruning

    source = extract("ticket")
    ticket, output = pruning.Ticket.load(source), tmp_path / "run"
    kept_counts = {layer: mask.sum() for layer, mask in ticket.masks.items()}
    assert (ticket.rounds, kept_counts) == (2, EXPECTED["ticket"]["kept_counts"])
    data = helpers.write_leaves(tmp_path / "data", ["fern_mildew", "oak_rust"], range(12))
    flags = ("--schedule=smoke", "--tune=head", "--nocompare", "--set=head.steps=2")
    flags += ("--tolerance=1", f"--source={source}", f"--data={data}")
    run_recipe("sparse_transfer", *flags, f"--out={output}")
    expected_kernel = tfzoo.load(source).get_layer("stem_conv").kernel * ticket.masks["stem_conv"]
    assert np.array_equal(tfzoo.load(output).get_layer("stem_conv").kernel, expected_kernel)
    assert tfzoo.Predictor(output).labels == ["fern_mildew", "oak_rust"]


def test_the_fusion_run_is_a_source_and_its_images_are_not_tested(extract, run_recipe, tmp_path):
    source, output = extract("fusion"), tmp_path / "run"
    data = shutil.copytree("inputs/nir", tmp_path / "data")
    shutil.copytree("inputs/nir_queries", data, dirs_exist_ok=True)
    flags = ("--schedule=smoke", "--tune=head", f"--source={source}", f"--data={data}")
    run_recipe("fusion_prune", *flags, f"--out={output}")
    before, after = (tfzoo.load(run).get_layer("block1_conv").kernel for run in (source, output))
    assert np.array_equal(before, after)
    assert measure_accuracy(output, "inputs/nir_queries") == 1

    def read_paths(run_directory, subset):
        rows = (line.split(",") for line in (run_directory / "split.csv").read_text().splitlines())
        return {row[0] for row in rows if row[2] == subset}

    tested = read_paths(output, "test")
    assert tested and not tested & read_paths(source, "train")
