import contextlib
import json
import shutil
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest

import tfzoo
from tests import helpers
from tfzoo import models, pipelines, presets, pruning, runtime
from tfzoo.data import demo
from tfzoo.io import images
from tfzoo.io.run_directory import RunDirectory
from tfzoo.presets.registry import PRESET_DIRECTORY
from tfzoo.runtime import metadata

NAMES = tfzoo.list_presets()


def create_pixels(card):
    """Two generated leaves. NIR is a copy of green."""
    size, _, band_count = card.input_shape
    leaves = [images.read_image(demo.leaf(kind, 0), size) for kind in ("bean_rust", "oak_healthy")]
    return np.stack(leaves)[..., [0, 1, 2, 1][:band_count]]


@pytest.mark.parametrize("name", NAMES)
def test_a_preset_loads_predicts_trains_saves_and_exports(name, tmp_path):
    card, model = presets.get_card(name), models.from_preset(name)
    pixels = create_pixels(card)
    outputs = model(pixels).numpy()
    if card.kind == "encoder":
        assert ((outputs * runtime.load_encoder(name).embed(pixels)).sum(1) > 0.99).all()
        enrolment = tfzoo.enroll(list(pixels), labels=["a", "b"], encoder=name, views=0)
        enrolment.save(tmp_path / "run")
        exported = tfzoo.Predictor(tmp_path / "run/model.tflite")
        assert [exported.answer_pixels(image).label for image in pixels] == ["a", "b"]
    else:
        exported = tfzoo.Predictor(pipelines.export_model(name, "int8", tmp_path))
        expected = exported.model.run_timed(pixels)[0]["probabilities"]
        assert (outputs.argmax(1) == expected.argmax(1)).all()
        assert tuple(exported.labels) == card.labels
        assert pruning.count_nonzero(model) == pytest.approx(card.nonzero, rel=0.02)
    assert (exported.info.licence, exported.info.credit) == (card.licence, card.credit)

    # The last kernel is far enough from the output to show that gradients flow.
    last_kernel = [weight for weight in model.trainable_weights if len(weight.shape) > 1][-1]
    kernel_before = last_kernel.numpy()
    model.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=True)
    assert np.isfinite(model.train_on_batch(np.float32(pixels), outputs[::-1] + 0.1))
    assert (last_kernel.numpy() != kernel_before).any()
    model.save(tmp_path / "tuned.keras")
    reloaded = keras.saving.load_model(tmp_path / "tuned.keras", compile=False)
    assert all(map(np.array_equal, reloaded.get_weights(), model.get_weights(), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_a_card_is_complete_and_matches_the_files(name):
    card, run = presets.get_card(name), RunDirectory(presets.locate_run(name))
    optional = {"labels", "nonzero"} if card.kind == "encoder" else set()
    assert {key for key, value in vars(card).items() if not value} == optional
    assert card.name == name and f"recipes.{run.config['recipe']} " in card.command
    assert not run.find_missing_files() and not run.read_json("results.json").get("synthetic")
    (path,) = run.path.glob("*.tflite")
    assert path.stat().st_size == card.tflite_bytes
    assert "sources" not in run.config and not list(run.path.glob("*.npz"))  # Paths and photos.


def test_all_presets_together_stay_under_45_mb():
    assert sum(path.stat().st_size for path in PRESET_DIRECTORY.glob("*/*")) < 45_000_000


def test_the_command_lists_every_preset_and_prints_a_card():
    listing = helpers.run_in_process("presets").stdout
    assert [line.split()[0] for line in listing.splitlines()[1:-1]] == NAMES
    printed, card = helpers.run_in_process("presets", "field").stdout, presets.get_card("field")
    assert card.command in printed and card.credit in " ".join(printed.split())
    cards = json.loads(helpers.run_in_process("presets", "--format=json").stdout)
    assert [entry["name"] for entry in cards] == NAMES
    assert "field, " in helpers.run_in_process("presets", "fjeld", status=2).stderr


def test_a_new_head_keeps_the_trained_features():
    model, pixels = models.from_preset("tiny", 3), create_pixels(presets.get_card("tiny"))
    features = keras.Model(model.input, model.get_layer("logits").input)(pixels).numpy()
    np.testing.assert_allclose(features / 16, runtime.load_encoder("tiny").embed(pixels), atol=1e-3)
    assert model.output_shape == (None, 3)
    with pytest.raises(tfzoo.UserError, match="2 or more"):
        models.from_preset("tiny", 1)


def test_an_encoders_name_means_the_preset_and_says_so(enrolled, tmp_path, capsys):
    shutil.copytree(enrolled, tmp_path / "field")
    with contextlib.chdir(tmp_path):
        assert presets.locate_encoder("field").preset.name == "field"
        assert "give ./field" in capsys.readouterr().err
        assert presets.locate_encoder("./field").preset.name == "tiny"


def test_credit_is_inherited_through_runs_without_growing(enrolled, tmp_path):
    inherited, card = runtime.inherit_attribution(enrolled), presets.get_card("tiny")
    assert card.credit in inherited["credit"] and card.licence in inherited["licence"]
    predictor = tfzoo.Predictor(enrolled)
    content = metadata.upgrade_model(predictor.model.content, replace(predictor.info, **inherited))
    assert runtime.inherit_attribution(helpers.write(tmp_path / "a.tflite", content)) == inherited
    assert runtime.inherit_attribution(None) == {}


def test_a_classifiers_name_means_the_users_model_and_says_so(enrolled, tmp_path, capsys):
    shutil.copytree(enrolled, tmp_path / "trees_rgbn")
    helpers.write(tmp_path / "citrus_leaves/canker/1.png", helpers.noise(0))
    with contextlib.chdir(tmp_path):
        assert set(tfzoo.Predictor("trees_rgbn").labels) == set(helpers.CLASSES)
        assert "not the preset trees_rgbn" in capsys.readouterr().err
        # Photos are no model, so they collide only where a data set is accepted too.
        assert "canker" in tfzoo.Predictor("citrus_leaves").labels
        assert presets.locate_run("citrus_leaves", accepts_data=True).samefile("citrus_leaves")


def test_a_preset_of_the_other_kind_is_refused():
    with pytest.raises(tfzoo.UserError, match="is a classifier. The encoders are field, slim"):
        runtime.load_encoder("tomato_ticket")
    with pytest.raises(tfzoo.UserError, match="--encoder=tiny"):
        tfzoo.Predictor("tiny")


def test_keras_and_saved_model_exports_carry_the_credit(tmp_path):
    credit = presets.get_card("trees_rgbn").credit
    path = pipelines.export_model("trees_rgbn", "keras", tmp_path)
    with zipfile.ZipFile(path) as archive:
        assert credit in archive.read("CREDIT.txt").decode()
    assert keras.saving.load_model(path).input_shape == (None, 32, 32, 4)
    path = pipelines.export_model("trees_rgbn", "saved_model", tmp_path)
    assert credit in (path / "1/assets.extra/CREDIT.txt").read_text("utf-8")
