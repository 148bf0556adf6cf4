import json
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds

import tfzoo
from tests import helpers
from tfzoo import pruning
from tfzoo.models import resnet_18

SHORT = [f"--set={stage}.steps=2" for stage in ("warm_up", "round", "train", "head")]
SHORT += ["--schedule=smoke", "--size=32", "--tolerance=1"]


@pytest.fixture(scope="module", autouse=True)
def shrink_resnet18():
    """Two stages in place of four."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(resnet_18, "_WIDTHS", (16, 128))
        yield


@pytest.fixture(scope="module")
def ticket_run(tmp_path_factory):
    """A search from scratch that is interrupted in its second round, and started again."""
    out = tmp_path_factory.mktemp("ticket") / "run"
    arguments = [
        *SHORT,
        "--set=recover.steps=60",
        "--nocompare",
        "--data=demo",
        "--classes=*_healthy",
    ]
    arguments += ["--source=scratch", "--stem=imagenet", "--rounds=2", "--rate=0.8", f"--out={out}"]
    with helpers.interrupt_after_write(out / "checkpoints/round_2.npz"):
        log = helpers.run_in_process("sparse_transfer", *arguments, status=130).stderr
    assert "Estimated time" in log and "Round 1" in log
    assert "--set=head.steps=2 has no effect" in log and "--set=round.steps" not in log
    assert "Round 1" not in helpers.run_in_process("sparse_transfer", *arguments).stderr
    return out


def test_the_exported_model_is_sparse_small_and_has_learnt(ticket_run):
    results = helpers.read_results(ticket_run)
    assert results["test"]["accuracy"] > results["baselines"]["largest_class"]["accuracy"] + 0.2
    trend, zeroed = results["starts"]["trend"][-1], results["sparse"][-1]
    assert trend["nonzero"] > 5 * trend["trainable"] >= 5 * zeroed["nonzero"]
    model, ticket = tfzoo.load(ticket_run), pruning.Ticket.load(ticket_run)
    assert ticket.share_left == pytest.approx(0.04, abs=1e-6)
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    for name, mask in ticket.masks.items():
        assert not model.get_layer(name).kernel.numpy()[~mask].any()
    assert (ticket_run / "model.tflite").stat().st_size < 4 * results["params"] / 10
    assert "Synthetic" in (ticket_run / "report.html").read_text(encoding="utf-8")


def test_evaluate_leaves_out_the_photos_that_trained_it(ticket_run):
    arguments = (f"--model={ticket_run}", "--data=demo", "--classes=*_healthy", "--format=json")
    again = json.loads(helpers.run_in_process("evaluate", *arguments).stdout)["test"]
    test = helpers.read_results(ticket_run)["test"]
    assert (again["accuracy"], again["photos"]) == (test["accuracy"], test["photos"])


def test_a_runs_ticket_carries_to_other_classes(ticket_run, tmp_path):
    arguments = [
        *SHORT,
        f"--source={ticket_run}",
        "--data=demo",
        "--classes=oak_[br]*",
        "--tune=head",
    ]
    refused = helpers.run_in_process("sparse_transfer", *arguments, "--rounds=3", status=2)
    assert "only 2 rounds" in refused.stderr
    helpers.run_in_process("sparse_transfer", *arguments, f"--out={tmp_path}")
    starts = helpers.read_results(tmp_path)["starts"]
    assert list(starts) == ["trend", "original", "random", "late_reset", "random_mask"]
    assert len({levels[-1]["trainable"] for levels in starts.values()}) == 1
    before, after = (tfzoo.load(x).get_layer("stem_conv").kernel for x in (ticket_run, tmp_path))
    assert np.array_equal(before, after)
    assert tfzoo.Predictor(tmp_path).labels == ["oak_blight", "oak_rust"]


def test_a_source_without_a_ticket_file_gives_the_mask_of_its_model(ticket_run, tmp_path):
    source, output = shutil.copytree(ticket_run, tmp_path / "source"), tmp_path / "run"
    results = helpers.read_results(source)
    (source / "ticket.npz").unlink()
    arguments = [*SHORT, "--set=recover.steps=2", f"--source={source}", "--data=demo"]
    arguments += ["--classes=oak_[br]*", f"--out={output}"]
    refused = helpers.run_in_process("sparse_transfer", *arguments, status=2)
    assert "ticket.npz is missing" in refused.stderr
    shutil.rmtree(output)
    results["files"].remove("ticket.npz")
    (source / "results.json").write_text(json.dumps(results))
    for flag, message in {"--levels=1": "mask of round 2", "--init=original": "final"}.items():
        refused = helpers.run_in_process("sparse_transfer", *arguments, flag, status=2)
        assert message in refused.stderr
    helpers.run_in_process("sparse_transfer", *arguments, "--nocompare")
    model = tfzoo.load(output)
    for name, mask in pruning.Ticket.load(ticket_run).masks.items():
        assert np.array_equal(model.get_layer(name).kernel.numpy() != 0, mask)


def test_cifar_10_to_grey_smallnorb_through_tfds(tmp_path):
    arguments = ["--source=tfds:cifar10", "--data=tfds:smallnorb", "--rounds=1", "--rate=0.9"]
    arguments += [*SHORT, "--set=recover.steps=1", "--nocompare", f"--out={tmp_path}"]
    arguments += ["--set=round.validations=1"]
    with tfds.testing.mock_data(num_examples=60):
        helpers.run_in_process("sparse_transfer", *arguments)
    model = tfzoo.load(tmp_path)
    assert model.get_layer("stem_conv").kernel.shape[:3] == (3, 3, 3)
    assert model.outputs[0].shape[1] == 5
    source_count = len(json.loads((tmp_path / "inherited.json").read_text()))
    assert 0 < source_count <= len(np.load(tmp_path / "seen.npz")["thumbnails"])
    assert len(pruning.Ticket.load(tmp_path).notes["classes"]) == 10
