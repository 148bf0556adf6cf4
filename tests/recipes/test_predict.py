import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import tfzoo
from tests import helpers
from tests.survey.photos import encode_with_exif
from tfzoo.data import demo
from tfzoo.io import images
from tfzoo.runtime import explain


@pytest.fixture
def photos(tmp_path):
    helpers.write(
        tmp_path / "in/a.JPG", helpers.encode_with_orientation(demo.leaf("bean_rust", 100), 6)
    )
    helpers.write(tmp_path / "in/b.jpg", b"")
    helpers.write(tmp_path / "in/deeper/c.png", helpers.noise(0))
    helpers.write(tmp_path / "in/notes.txt", b"not a photo")
    return tmp_path / "in"


def test_jsonl_goes_on_past_a_bad_photo_and_loads_no_tensorflow(enrolled, photos):
    arguments = (f"--model={enrolled}", "--format=jsonl", photos, "gone.jpg")
    result = helpers.run("predict", *arguments, status=1, env={"PYTHONPROFILEIMPORTTIME": "1"})
    leaf, empty, noise, gone = map(json.loads, result.stdout.splitlines())
    assert leaf.pop("confidence") > 0.8 > leaf.pop("runner_up_confidence")
    assert leaf.pop("runner_up") in set(helpers.CLASSES) - {"=rust"}
    expected = {"path": str(photos / "a.JPG"), "label": "=rust", "unknown": False, "unsure": False}
    assert leaf == expected
    assert list(empty) == ["path", "error"] and noise["unknown"] and "No such file" in gone["error"]
    assert "ai_edge_litert" in result.stderr and "tensorflow" not in result.stderr


def test_csv_keeps_names_as_text(enrolled, photos):
    printed = helpers.run("predict", f"--model={enrolled}", "--format=csv", photos / "a.JPG").stdout
    assert [row["label"] for row in csv.DictReader(printed.splitlines())] == ["'=rust"]


def test_the_table(enrolled, photos):
    lines = helpers.run("predict", f"--model={enrolled}", photos, status=1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["label", "=rust", "error", "unknown"]


def test_explain_shows_the_leaf_and_a_support_photo_of_its_class(
    enrolled, photos, support, tmp_path
):
    out = tmp_path / "why"
    helpers.run("predict", f"--model={enrolled}", "--explain", f"--out={out}", photos / "a.JPG")
    (path,) = out.glob("*.jpg")
    picture = np.asarray(Image.open(path))
    side = len(picture)
    examples = [images.read_image(example, side) for example in (support / "=rust").iterdir()]
    assert min(helpers.gap(picture[:, -side:], example) for example in examples) < 4


def test_the_evidence_lies_where_the_leaf_is(enrolled):
    predictor, leaf = tfzoo.Predictor(enrolled), demo.leaf("bean_rust", 100)
    scene = np.full((predictor.size, predictor.size, 3), leaf[0, 0])
    half = predictor.size // 2
    scene[:half, :half] = images.read_image(helpers.encode(leaf), half)
    evidence = explain.compute_evidence(predictor, scene)
    assert evidence[:half, :half].mean() > 2 * evidence[half:, half:].mean()


@pytest.mark.parametrize(
    ("name", "message"), [("model.tflite", "damaged"), ("labels.txt", "lines")]
)
def test_a_damaged_run_is_named(name, message, enrolled, tmp_path):
    run = shutil.copytree(enrolled, tmp_path / "run")
    (run / name).write_bytes(b"junk")
    with pytest.raises(tfzoo.UserError, match=message):
        tfzoo.Predictor(run)


def test_an_unsure_answer_shows_its_runner_up(enrolled, tmp_path):
    leaves = [demo.leaf(name, 100) for name in ("bean_rust", "reed_healthy")]
    predictor = tfzoo.Predictor(enrolled, min_confidence=1)
    blends = (np.uint8(x * leaves[0] + (1 - x) * leaves[1]) for x in np.linspace(0, 1, 11))
    pixels = next(x for x in blends if (y := predictor.answer(x)).unsure and not y.unknown)
    answer, path = predictor.answer(pixels), helpers.write(tmp_path / "a.png", pixels)
    printed = helpers.run("predict", f"--model={enrolled}", "--min_confidence=1", path).stdout
    row = printed.splitlines()[1]
    assert row.startswith(f"unsure ({answer.label})") and f"  {answer.runner_up} " in row


def test_sort_survey_and_metadata_in_one_command_inside_the_input(enrolled, tmp_path):
    position = ("N", (12, 30, 0), "E", (7, 0, 0))
    for name, kind in {"north": "bean_rust", "south": "reed_healthy"}.items():
        content = encode_with_exif(demo.leaf(kind, 100), "2026:05:17 09:30:00", position)
        helpers.write(tmp_path / name / "1.jpg", content)
    outputs = (f"--sort={tmp_path}/sorted", f"--survey={tmp_path}/sorted/survey")
    flags = (f"--model={enrolled}", "--format=csv", "--metadata", *outputs, tmp_path)
    first = helpers.run("predict", *flags, "--gps")
    assert first.stdout.splitlines()[0] == (
        "path,label,confidence,unknown,error,unsure,runner_up,runner_up_confidence,"
        "directory,capture_time,latitude,longitude"
    )
    assert first.stdout.splitlines()[1].endswith(f"{tmp_path}/north,2026-05-17 09:30:00,12.5,7.0")
    assert "Corrected for the model's mistakes on 15 labelled photos" in first.stderr

    second = helpers.run("predict", *flags)
    assert len(second.stdout.splitlines()) == 3 and "latitude" not in second.stdout
    assert {x.parent.name for x in tmp_path.glob("sorted/*/*.jpg")} == {"=rust", "здоровый"}
    assert "no new photos" in second.stderr


def test_sorting_finishes_after_the_reader_closes_the_pipe(enrolled, support, tmp_path):
    command = helpers.command("predict", f"--model={enrolled}", f"--sort={tmp_path}", support)
    with subprocess.Popen(command, cwd=helpers.ROOT, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0 and len(list(tmp_path.glob("*/*.jpg"))) == 15


@pytest.mark.parametrize("flag", ["--out=x", "--link", "--confusions=x", "--metadata", "--gps"])
def test_a_flag_without_effect_is_refused(flag):
    result = helpers.run("predict", "--model=x", flag, "a.jpg", status=2)
    assert f"{flag.partition('=')[0]} has no effect" in result.stderr


@pytest.mark.parametrize("name", ["tiny", "field"])
def test_an_encoder_preset_is_refused_by_its_name(name, photos):
    result = helpers.run_in_process("predict", f"--model={name}", photos, status=2)
    assert f"{name} is an encoder" in result.stderr and f"--encoder={name}" in result.stderr
