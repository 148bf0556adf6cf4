import html
import shutil

import pytest

import tfzoo
from tests import helpers
from tests.web.helpers import assert_answers_match, open_page
from tfzoo import data, pipelines, runtime, survey, web
from tfzoo.data import demo
from tfzoo.deploy.size_estimate import estimate_8bit_bytes
from tfzoo.models import graphs
from tfzoo.pipelines import distill_pool
from tfzoo.reports import distillation
from tfzoo.runtime.predictor import Predictor

FLAGS = ("--schedule=smoke", "--max_size=0.35", "--set=distill.steps=60")


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """With the teacher's own photos, junk and a broken file, as a real pool has."""
    directory = helpers.write_leaves(tmp_path_factory.mktemp("pool"), helpers.CLASSES, range(40))
    for seed in range(6):
        helpers.write(directory / f"junk{seed}.png", helpers.noise(seed, 128))
    helpers.write(directory / "broken.jpg", b"no photo")
    return directory


@pytest.fixture(scope="module")
def student(enrolled, pool, tmp_path_factory):
    """The run directory and the output of a run that was interrupted once."""
    directory = tmp_path_factory.mktemp("runs") / "small"
    flags = (f"--model={enrolled}", f"--pool={pool}", f"--out={directory}", *FLAGS)
    with helpers.interrupt_after_write(directory / "checkpoints" / "distill.npz"):
        helpers.run_in_process("distill", *flags, status=130)
    return directory, helpers.run_in_process("distill", *flags).stdout


def test_student_classifies_new_photos_and_refuses_others(student, new_photos):
    predictor = Predictor(student[0])
    assessment = runtime.assess_classifier(predictor, data.load(new_photos, predictor.size))
    assert assessment.test.accuracy >= 0.95 and assessment.left_out_as_support == 0
    assert assessment.marked_unknown.own_classes.accuracy <= 0.2
    # The pool's junk did not become usual.
    assert all(predictor.answer(helpers.noise(seed, 128)).unknown for seed in range(50, 55))


def test_file_meets_the_size_limit_and_its_estimate(student):
    byte_count = (student[0] / "model.tflite").stat().st_size
    model = tfzoo.load(student[0])
    plain = graphs.copy(type(model)(model.input, model.get_layer("probabilities").output))
    assert 0.93 * estimate_8bit_bytes(plain) <= byte_count <= estimate_8bit_bytes(plain) <= 350_000


def test_training_was_resumed(student):
    (stage,) = helpers.read_results(student[0])["stages"]
    assert stage["resumed_seconds"] == stage["seconds"] > 0


def test_report_names_the_small_pool_first_and_claims_no_accuracy(student):
    directory, output = student
    assert output.startswith("The pool is small: 126 photos.")
    assert "Agreement is not accuracy" in output
    results = helpers.read_results(directory)
    assert results["test"] is None and "accuracy" not in results["exports"]["model.tflite"]
    assert survey.Confusions.load(Predictor(directory)).counts is None
    report = (directory / "report.html").read_text("utf-8")
    assert html.escape("<b>blight, late") in report and "<b>blight" not in report


def test_photos_of_the_pool_and_the_teacher_are_never_tested(student, pool, support):
    predictor = Predictor(student[0])
    for directory in (support, pool):
        dataset = data.load(directory, predictor.size)
        with pytest.raises(tfzoo.UserError, match="made from these photos"):
            runtime.assess_classifier(predictor, dataset)


def test_credit_of_the_teacher_travels(student):
    credit = Predictor(student[0] / "model.tflite").info.credit
    assert "PlantVillage" in credit and "timm" in credit


@pytest.mark.parametrize("to", ["keras", "saved_model", "int8"])
def test_every_export_takes_it(student, tmp_path, to):
    assert pipelines.export_model(student[0], to, tmp_path).exists()


def test_held_out_photos_share_no_group_and_have_no_label(enrolled, pool, tmp_path):
    shutil.copytree(pool, tmp_path / "copy")
    split = distill_pool.load_pool(Predictor(enrolled), [pool, tmp_path / "copy"], 64, seed=0)
    assert not set(split.train.groups) & set(split.validation.groups)
    assert split.validation.classes == ("",)
    assert len(split.validation) / len(split.photos) == pytest.approx(0.15, abs=0.02)
    assert len(set(split.photos.names)) == len(split.photos)


def test_large_pool_is_sampled_before_decoding(pool):
    photos = data.load_unlabelled(pool, 32, max_count=30)
    assert photos.rows.max() < 30 and len({x.split("/")[0] for x in photos.names}) >= 3


def test_shortfalls_name_each_cause():
    results = {
        "pool": {"photos": 900, "unknown": 30, "by_class": {"rust": 400, "scab": 300}},
        "agreement": {"classes": {"scab": {"photos": 40, "accuracy": 0.9}}},
        "sure_agreement": {"accuracy": 0.97},
        "student": {"bytes": 900_000},
        "teacher": {"bytes": 23_000_000},
    }
    assert distillation.list_shortfalls(results) == []
    results["pool"] |= {"unknown": 450, "by_class": {"rust": 0, "scab": 300}}
    results["agreement"]["classes"]["scab"]["accuracy"] = 0.4
    results["teacher"]["bytes"] = 100_000
    lines = distillation.list_shortfalls(results | {"sure_agreement": {"accuracy": 0.7}})
    for line, expected in zip(
        lines, ("50% of", "only 70%", '"rust"', '"scab"', "no smaller"), strict=True
    ):
        assert expected in line


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--max_size=0.01", "--max_size must be"),
        ("--max_size=nan", "--max_size must be"),
        ("--model=field", "encoder"),
        ("--pool=nowhere", "does not exist"),
        ("--set=train.steps=5", "Stages: distill"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(enrolled, pool, tmp_path, flag, expected):
    flags = (f"--model={enrolled}", f"--pool={pool}", f"--out={tmp_path / 'run'}", flag)
    assert expected in helpers.run_in_process("distill", *flags, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_pool_of_other_photos_is_refused(enrolled, tmp_path):
    for seed in range(40):
        helpers.write(tmp_path / "pool" / f"{seed}.png", helpers.noise(seed))
    flags = (f"--model={enrolled}", f"--pool={tmp_path / 'pool'}", f"--out={tmp_path / 'run'}")
    assert (
        "40 of the 55 photos unknown" in helpers.run_in_process("distill", *flags, status=2).stderr
    )
    assert not (tmp_path / "run").exists()


def test_phone_page_gives_the_same_answers(student, browser, tmp_path):
    page = browser.new_page()
    page.set_default_timeout(60_000)
    contents = {
        f"{n}.png": helpers.encode(demo.leaf(x, 200))
        for n, x in enumerate(helpers.CLASSES.values())
    }
    contents["junk.png"] = helpers.encode(helpers.noise(0, 128))
    open_page(page, web.export_phone_page(student[0], tmp_path / "phone").page_file.as_uri())
    assert_answers_match(page, Predictor(student[0]), contents, tmp_path / "history.zip")
