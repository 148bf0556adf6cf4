"""Installs tfzoo into a new environment outside the checkout, and runs its commands there.

  python -m tools.check_install           # from a wheel, with the newest dependencies allowed
  python -m tools.check_install --git     # from the last commit, by pip install git+file://
  python -m tools.check_install --light   # without TensorFlow, from requirements-light.txt

The commands run beside a package of the user's own that is named `recipes`.
"""

import argparse
import contextlib
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import venv
from collections.abc import Callable, Iterator
from pathlib import Path

from tfzoo import list_presets
from tfzoo.data import demo
from tfzoo.io import atomic, images
from tools import in_venv
from tools.in_venv import ROOT

_CLASSES = ("bean_rust", "oak_healthy")
_PACKAGES = ("tfzoo", "recipes")
_BUILD_FILES = ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "NOTICE")
_HTTP_TIMEOUT = 120


def get_output(directory: Path, *command: object) -> str:
    return subprocess.check_output(list(map(str, command)), cwd=directory, encoding="utf-8")


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"The installed tfzoo is faulty: {problem}")


def build_wheel(directory: Path) -> Path:
    """Builds from a copy, since stale files in a checkout's `build/` would get into the wheel."""
    source = directory / "source"
    for name in _PACKAGES:
        shutil.copytree(ROOT / name, source / name)
    for name in _BUILD_FILES:
        shutil.copy(ROOT / name, source)
    get_output(source, in_venv.get_uv(), "build", "--quiet", "--wheel", "--python", sys.executable)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def install_package(directory: Path, from_git: bool, light: bool) -> Path:
    """Returns the new environment's `tfzoo` command."""
    environment = directory / "env"
    venv.create(environment, symlinks=os.name != "nt")
    python = in_venv.get_python(environment)
    package = f"git+{ROOT.as_uri()}" if from_git else build_wheel(directory)
    if light:
        install = [in_venv.get_uv(), "pip", "install", "--quiet", "--python", str(python)]
        get_output(ROOT, *install, "-r", in_venv.LIGHT_REQUIREMENTS)
        get_output(ROOT, *install, "--no-deps", package)
    else:
        install = [sys.executable, "-m", "pip", "--quiet", "--python", str(python), "install"]
        get_output(directory, *install, package)

    location = get_output(directory, python, "-c", "import tfzoo; print(tfzoo.__file__)").strip()
    require(Path(location).is_relative_to(environment), f"tfzoo was imported from {location}")
    site_packages = Path(location).parents[1]
    tracked = get_output(ROOT, "git", "ls-files", "-z", *_PACKAGES).split("\0")
    missing = [name for name in tracked if not (site_packages / name).exists()]
    require(not missing, f"it lacks {missing}")
    for name in ("tensorflow", "keras", "tensorflow_datasets", "tensorflow_model_optimization"):
        is_installed = (site_packages / name).exists()
        require(is_installed != light, f"{name} is {'installed' if is_installed else 'missing'}")
    return python.with_name("tfzoo")


def write_images(home: Path) -> None:
    atomic.write_text(home / "recipes/__init__.py", "raise ImportError('Not from tfzoo.')\n")
    for label in _CLASSES:
        for index in range(10):
            jpeg = images.to_jpeg(demo.leaf(label, index))
            subset = "photos" if index < 5 else "new_photos"
            atomic.write_bytes(home / subset / label / f"{index}.jpg", jpeg)


@contextlib.contextmanager
def start_server(home: Path, *command: object) -> Iterator[Callable[..., bytes]]:
    """Yields a function that requests a path from the server that `command` starts."""
    arguments = [*map(str, command), "--port=0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(arguments, cwd=home, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            require(url.startswith("http://"), f"{command[1]} printed {url!r} for its address")
            yield lambda path, body=None: opener.open(url + path, body, _HTTP_TIMEOUT).read()
        finally:
            server.terminate()


def check_runtime_commands(command: Path, home: Path) -> None:
    query = f"new_photos/{_CLASSES[0]}/9.jpg"
    for run, flags in {"mine": [], "small": ["--encoder=tiny"]}.items():
        output = get_output(home, command, "enroll", "--support=photos", f"--out={run}", *flags)
        require("tfzoo predict" in output, f"enroll printed: {output}")
        output = get_output(home, command, "predict", f"--model={run}", "--format=jsonl", query)
        require(json.loads(output)["label"] == _CLASSES[0], f"predict printed: {output}")

    cards = json.loads(get_output(home, command, "presets", "--format=json"))
    require(len(cards) == len(list_presets()), f"presets listed {len(cards)} cards")
    output = get_output(home, command, "predict", "--model=tomato_ticket", "--format=jsonl", query)
    require(json.loads(output)["label"].startswith("Tomato"), f"predict printed: {output}")

    flags = ["--model=small", "--data=new_photos", "--format=json"]
    output = get_output(home, command, "evaluate", *flags)
    require(json.loads(output)["test"]["accuracy"] == 1, f"evaluate printed: {output}")

    flags = ["--pool=new_photos", "--encoder=tiny"]
    get_output(home, command, "erj_select", *flags, "--budget=4", "--out=next")
    rows = list(csv.DictReader((home / "next/selection.csv").read_text("utf-8").splitlines()))
    require(len(rows) == 4, f"erj_select chose {len(rows)} images for --budget=4")

    with start_server(home, command, "serve", "--model=small") as fetch:
        require(b"<html" in fetch(""), "serve has no page")
        (answer,) = json.loads(fetch("predict", (home / query).read_bytes()))["predictions"]
        require(answer["label"] == _CLASSES[0], f"serve answered: {answer}")
    with start_server(home, command, "label", *flags, "--out=project") as fetch:
        require(b"<html" in fetch(""), "label has no page")


def check_training_command(command: Path, home: Path, light: bool) -> None:
    arguments = [str(command), "slim_fsl", "--data=demo", "--schedule=smoke", "--out=slim"]
    result = subprocess.run(arguments, cwd=home, capture_output=True, encoding="utf-8")
    if light:
        is_refused = result.returncode == 2 and "pip install" in result.stderr
        require(is_refused, f"slim_fsl without TensorFlow printed: {result.stderr}")
    else:
        require((home / "slim/results.json").exists(), f"slim_fsl printed: {result.stderr}")


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--git", action="store_true")
    parser.add_argument("--light", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        # Neither the checkout nor a filled cache may hide a file that the package lacks.
        os.environ.pop("PYTHONPATH", None)
        os.environ["TFZOO_CACHE"] = str(directory / "cache")
        command = install_package(directory, options.git, options.light)
        write_images(directory / "home")
        check_runtime_commands(command, directory / "home")
        check_training_command(command, directory / "home", options.light)
    print("The installed tfzoo works.")


if __name__ == "__main__":
    main()
