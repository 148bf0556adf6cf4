import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests import helpers
from tfzoo import data

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As in the recipes.


def fail_if_skipped_in_ci(report):
    """In CI a missing browser or download is a failure, so that no test goes unrun."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped when CI=true. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    """Keeps tests, and the recipes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TFZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def demo_split():
    return data.split_classes(data.load("demo", [32, 48]))


@pytest.fixture(scope="session")
def support(tmp_path_factory):
    return helpers.write_leaves(tmp_path_factory.mktemp("support"), helpers.CLASSES, range(5))


@pytest.fixture(scope="session")
def new_photos(tmp_path_factory):
    return helpers.write_leaves(tmp_path_factory.mktemp("new"), helpers.CLASSES, range(100, 120))


@pytest.fixture(scope="session")
def enrolled(support, tmp_path_factory):
    """A classifier's run folder, made offline and then moved."""
    made = tmp_path_factory.mktemp("runs") / "made"
    arguments = (f"--support={support}", "--encoder=tiny", f"--out={made}")
    helpers.run("enroll", *arguments, env={"HF_HUB_OFFLINE": "1"})
    return made.rename(made.with_name("moved"))


@pytest.fixture(scope="session")
def server(enrolled):
    with helpers.serving(enrolled) as (url, _):
        yield url


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
