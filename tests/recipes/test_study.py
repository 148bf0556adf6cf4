import collections
import csv
import itertools

import pytest

from tests import helpers
from tfzoo.models.registry import STUDY_BACKBONES, Backbone
from tfzoo.pipelines.studies import runner, tables
from tfzoo.training import schedules

SHORT = ["--data=demo", "--schedule=smoke", "--size=32", "--episodes=30", "--queries=4"]
SHORT += ["--ratio=0.8", "--set=pretrain.steps=1", "--set=recover.steps=2", "--set=meta.steps=0"]


def count_params(*widths):
    """Of a ResNet12: in each block three 3 x 3 convolutions, a shortcut and four batch norms."""
    return sum(10 * a * b + 18 * b * b + 8 * b for a, b in itertools.pairwise((3, *widths)))


def test_studies_share_their_stages(tmp_path, monkeypatch):
    small = Backbone("resnet12", 32, arguments={"widths": (20, 20, 20, 40)})
    monkeypatch.setitem(STUDY_BACKBONES, "resnet12", small)
    helpers.run_in_process("study", "ways_and_shots", *SHORT, f"--out={tmp_path / 'ways'}")
    stages = {path: path.stat().st_mtime_ns for path in tmp_path.glob("study-stages/*/*.npz")}
    helpers.run_in_process("study", "ratios", *SHORT, f"--out={tmp_path / 'ratios'}")
    assert len(stages) == 2 and all(path.stat().st_mtime_ns == x for path, x in stages.items())

    ways, ratios = (helpers.read_results(tmp_path / name)["rows"] for name in ("ways", "ratios"))
    assert [row["way"] for row in ways[:-1]] == [3, 5] and list(ways[0]["scores"])[-1] == "20"
    dense, by_gamma, random, scratch = ratios[:4]
    assert by_gamma["scores"]["5"] == ways[1]["scores"]["5"]
    assert [row["params"] for row in ratios[:4]] == [count_params(20, 20, 20, 40)] + [
        count_params(4, 4, 4, 8)
    ] * 3
    assert len({row["scores"]["1"]["accuracy"] for row in (dense, by_gamma, random, scratch)}) == 4
    assert by_gamma["gamma_sparsity"] == 0 and "gamma_sparsity" not in scratch
    assert by_gamma["validation_after_cut"] != random["validation_after_cut"]
    first = next(csv.DictReader((tmp_path / "ratios/table.csv").read_text().splitlines()))
    assert float(first["accuracy"]) == pytest.approx(dense["scores"]["1"]["accuracy"], abs=1e-4)
    assert first["paper_accuracy"] == "0.8247"
    assert (tmp_path / "ratios/figure.png").read_bytes().startswith(b"\x89PNG")


def test_each_training_photo_is_left_out_of_one_fold(demo_split, tmp_path):
    experiments = runner.ExperimentRunner(demo_split, schedules.study("smoke"), tmp_path, queries=4)
    folds = [experiments.get_training_set(row.variant) for row in tables.list_rows("folds")]
    uses = collections.Counter(name for fold in folds for name in fold.names)
    assert uses == dict.fromkeys(demo_split.train.names, 4)


def test_every_row_names_a_model_and_a_method_that_exist():
    from tfzoo.fewshot.methods import METHODS

    variants = [row.variant for name in tables.STUDIES for row in tables.list_rows(name)]
    assert {variant.backbone for variant in variants} == set(STUDY_BACKBONES)
    assert {variant.method for variant in variants} == set(METHODS)
