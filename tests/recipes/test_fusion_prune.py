import base64
import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image
from playwright.sync_api import expect

import tfzoo
from tests import helpers
from tfzoo import deploy, presets
from tfzoo.data import demo

SMOKE = ["--schedule=smoke", "--size=32", "--set=train.steps=80", "--set=prune.steps=80"]
LEVELS = {"dry": 1200, "watered": 3200}


def generate_scene(label, number):
    """12-bit RGB and NIR. Only the NIR band tells the classes apart."""
    colour = demo.leaf("bean_healthy", 1000 * (label == "dry") + number)[::2, ::2]
    nir = np.random.default_rng(number).normal(LEVELS[label], 200, (64, 64))
    return colour, nir.astype(np.uint16)


def write_scene(directory, label, number, as_pair):
    colour, nir = generate_scene(label, number)
    if as_pair:
        helpers.write(directory / f"{number}_nir.png", nir)
        return helpers.write(directory / f"{number}.png", colour)
    directory.mkdir(parents=True, exist_ok=True)
    bands = np.dstack([colour[..., ::-1].astype(np.uint16) << 4, nir])
    tifffile.imwrite(directory / f"{number}.tif", bands, photometric="rgb", compression="lzw")
    return directory / f"{number}.tif"


def read_split(run):
    return list(csv.DictReader((run / "split.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    for label in LEVELS:
        for number in range(30):
            write_scene(directory / label, label, number, as_pair=number % 2)
    return directory


@pytest.fixture(scope="module")
def fused(scenes, tmp_path_factory):
    """Two folds of the Faster-CNN, interrupted after the first, and started again."""
    out = tmp_path_factory.mktemp("fused") / "run"
    arguments = [*SMOKE, f"--data={scenes}", "--band_order=bgrn", "--backbone=faster_cnn"]
    arguments += ["--folds=2", f"--out={out}"]
    with helpers.interrupt_after_write(out / "checkpoints/fold0.json"):
        log = helpers.run_in_process("fusion_prune", *arguments, status=130).stderr
    assert "Estimated time" in log
    helpers.run_in_process("fusion_prune", *arguments)
    return out


def test_nir_is_learnt_and_the_files_are_small(fused):
    results = helpers.read_results(fused)
    folded = results["cross_validation"]["models"]
    assert list(folded) == ["dense", "pruned", "int8"] and results["fusion"] == "early"
    assert all(score["accuracy"] > 0.95 and score["photos"] == 60 for score in folded.values())
    assert results["nonzero"] <= 0.101 * results["dense"]["params"]
    assert results["params"] < results["dense"]["params"]
    assert (fused / "model_int8.tflite").stat().st_size < results["dense"]["bytes"] / 10


def test_predict_takes_tiffs_and_pairs_alike(fused, tmp_path):
    for as_pair in (True, False):
        write_scene(tmp_path / str(as_pair), "dry", 77, as_pair)
    lonely = helpers.write(tmp_path / "lonely.png", generate_scene("dry", 78)[0])
    paths = [*sorted((tmp_path / "True").iterdir()), tmp_path / "False", lonely]
    arguments = (f"--model={fused}", "--format=jsonl", "--explain", f"--out={tmp_path / 'why'}")
    printed = helpers.run("predict", *arguments, *paths, status=1).stdout
    pair, tiff, failed = map(json.loads, printed.splitlines())
    assert pair["label"] == "dry" and pair | {"path": ""} == tiff | {"path": ""}
    assert "no NIR band" in failed["error"] and len(list(tmp_path.glob("why/*.jpg"))) == 2


def test_the_server_and_the_saved_model_take_the_same_inputs(fused, tmp_path):
    tiff, colour = (write_scene(tmp_path, "watered", 79, x).read_bytes() for x in (False, True))
    nir, predictor = (tmp_path / "79_nir.png").read_bytes(), tfzoo.Predictor(fused)
    expected = predictor.answer(tiff).outputs["probabilities"]
    saved = tf.saved_model.load(str(fused / "saved_model/1")).signatures["serving_default"]
    answer = saved(image_bytes=tf.constant([colour]), nir_bytes=tf.constant([nir]))
    np.testing.assert_allclose(answer["probabilities"][0], expected, atol=2e-3)

    def b64(content):
        return {"b64": base64.b64encode(content).decode()}

    part = b'--x\r\nContent-Disposition: form-data; name="photo"; filename="%s"\r\n\r\n%s\r\n'
    form = part % (b"a_NIR.png", nir) + part % (b"a.png", colour) + b"--x--\r\n"
    bodies = [
        {"instances": [b64(tiff)]},
        {"instances": [{"image_bytes": b64(colour), "nir_bytes": b64(nir)}]},
        {"instances": [predictor.read(tiff, 32).tolist()], "signature_name": "pixels"},
    ]
    with helpers.serving(fused) as (url, _):
        for body in bodies:
            (row,) = helpers.request(f"{url}/v1/models/default:predict", body)[1]["predictions"]
            np.testing.assert_allclose(row["probabilities"], expected, atol=1e-6)
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        (row,) = helpers.request(f"{url}/predict?pictures", form, headers)[1]["predictions"]
        assert (row["path"], row["label"]) == ("a.png", "watered")
        status, refusal = helpers.request(f"{url}/predict", colour)
        assert status == 400 and "no NIR band" in refusal["error"]


def test_the_page_pairs_the_files_of_one_drop(fused, browser, tmp_path):
    write_scene(tmp_path, "dry", 80, as_pair=True)
    write_scene(tmp_path, "watered", 81, as_pair=True).unlink()
    with helpers.serving(fused) as (url, _):
        page = browser.new_page()
        page.goto(url)
        page.set_input_files("#files", sorted(tmp_path.iterdir()))
        expect(page.locator("article")).to_contain_text(["dry", "needs a photo with near infrared"])


def test_fixed_features_carry_to_new_photos_and_old_ones_are_not_tested(fused, scenes, tmp_path):
    directory, out = shutil.copytree(scenes, tmp_path / "more"), tmp_path / "run"
    for label in LEVELS:
        for number in range(100, 110):
            write_scene(directory / label, label, number, as_pair=True)
    # Edited copies of the source run's training photos, which are gone from the new data.
    copy_names = set()
    for row in read_split(fused):
        original = directory / row["path"]
        if row["split"] == "train" and original.suffix == ".png":
            for path in (original, original.with_stem(f"{original.stem}_nir")):
                pixels = np.rot90(np.asarray(Image.open(path)))
                helpers.write(path.with_name(f"copy_{path.name}"), np.ascontiguousarray(pixels))
                path.unlink()
            copy_names.add(f"{row['class']}/copy_{original.name}")
    arguments = [f"--source={fused}", f"--data={directory}", "--tune=head", "--schedule=smoke"]
    helpers.run_in_process("fusion_prune", *arguments, f"--out={out}")
    before, after = (tfzoo.load(run).get_layer("dense").kernel for run in (fused, out))
    assert np.array_equal(before, after) and helpers.read_results(out)["test"]["accuracy"] > 0.95
    rows = read_split(out)
    assert len(copy_names) > 5
    assert {row["split"] for row in rows if row["path"] in copy_names} == {"train"}
    tested = {row["digest"] for row in rows if row["split"] == "test"}
    assert tested and not tested & set(json.loads((out / "inherited.json").read_text()))


def test_zca_and_contrast_are_part_of_a_narrowed_export(tmp_path):
    arguments = [*SMOKE, "--data=demo", "--classes=*_rust", "--zca", "--contrast", "--narrow=0.5"]
    arguments += ["--set=train.rotation=30", "--set=train.learning_rate=3e-3", "--sparsity=0.5"]
    helpers.run_in_process(
        "fusion_prune", *arguments, "--set=prune.learning_rate=3e-3", f"--out={tmp_path}"
    )
    results, predictor = helpers.read_results(tmp_path), tfzoo.Predictor(tmp_path)
    assert results["macs"] < results["dense"]["macs"] / 2 and results["test"]["accuracy"] > 0.7
    leaf = predictor.read(helpers.encode(demo.leaf("reed_rust", 500)), 32) // 2
    bright, dim = (predictor.model(x)["probabilities"] for x in (2 * leaf, leaf + 20))
    np.testing.assert_allclose(dim, bright, atol=0.01)
    assert predictor.answer_pixels(helpers.noise(0)).unknown


def test_a_preset_is_a_source_and_passes_on_its_credit(scenes, tmp_path, monkeypatch):
    exports = []

    def stop_at_export(model, *_, credit, licence):
        exports.append((model, credit))
        raise KeyboardInterrupt

    monkeypatch.setattr(deploy, "export_trained", stop_at_export)
    flags = ("--source=trees_rgbn", f"--data={scenes}", "--tune=head", "--set=head.steps=0")
    helpers.run_in_process("fusion_prune", *flags, f"--out={tmp_path}", status=130)
    ((model, credit),) = exports
    assert presets.get_card("trees_rgbn").credit in credit
    kernels = (x.get_layer("block1_conv").kernel for x in (model, tfzoo.load("trees_rgbn")))
    assert np.array_equal(*kernels)
