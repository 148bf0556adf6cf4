"""What the benchmarks share."""

import argparse
import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo import data, models, training
from tfzoo.io import directories
from tfzoo.reports import page, sections

_MIN_CLASS_SIZE = 30
SLIM_WIDTHS = (12, 32, 64, 128)
# Each with the input size that it trains at.
NETWORKS: dict[str, tuple[Callable[[], Any], int]] = {
    "resnet12": (lambda: models.resnet12(), 32),
    "resnet12_slim": (lambda: models.resnet12(SLIM_WIDTHS), 48),
    "resnet18": (lambda: models.resnet18(None), 96),
    "faster_cnn": (lambda: models.faster_cnn(96), 96),
    "mobilenet_v3_small": (lambda: models.mobilenet_v3_small(None), 160),
}


def parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def add_avx2_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--avx2", action="store_true", help="Use no instructions beyond AVX2.")


def limit_to_avx2() -> None:
    """Applies to TensorFlow if it is not loaded yet, and to PyTorch in child processes."""
    os.environ.update(
        ONEDNN_MAX_CPU_ISA="AVX2",
        XLA_FLAGS="--xla_cpu_max_isa=AVX2",
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        ATEN_CPU_CAPABILITY="avx2",
    )


def add_sample_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--photos", type=int, default=100, help="The most photos of each class.")


def load_sample(source: str, sizes: set[int], per_class: int) -> data.ImageDataset:
    """Returns at most `per_class` photos of each class that is large enough to be measured."""
    dataset = data.load(source, sizes).sample(per_class)
    return dataset.take(dataset.counts[dataset.labels] >= _MIN_CLASS_SIZE)


def recipe(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", f"recipes.{name}", *map(str, arguments)]


def photo_paths(folder: Path, count: int) -> list[Path]:
    """Spread evenly over the folder, and repeated if it has too few."""
    paths = list(directories.iterate_images(folder.resolve()))
    return list(itertools.islice(itertools.cycle(paths[:: max(len(paths) // count, 1)]), count))


def support_paths(folder: Path, per_class: int) -> list[Path]:
    """The first photos of the first five classes."""
    classes = sorted(path for path in folder.resolve().iterdir() if path.is_dir())[:5]
    return [path for each in classes for path in list(directories.iterate_images(each))[:per_class]]


def step_seconds(model: Any, photos: Any, stage: Any, size: int) -> np.ndarray:
    """Of each training step of a classifier but the first two, which compile and warm up."""
    ends: list[float] = []
    training.train_classifier(
        model, photos, stage, training.Job(size), adjust=lambda *_: ends.append(time.perf_counter())
    )
    return np.diff(ends[2:])


class _StopTraining(Exception):
    """Ends `run_first_steps`."""


def run_first_steps(name: str, batch: int, step_count: int, on_step: Callable[[int], None]) -> None:
    """Trains a network of `NETWORKS` for the first steps of a stage long enough to be compiled.

    `on_step` is called with the number of finished steps, from 0 to `step_count`.
    """
    from tfzoo.training import fused

    def adjust(done: int, total: int) -> None:
        on_step(done)
        if done == step_count:
            raise _StopTraining

    build, size = NETWORKS[name]
    photos = data.load("demo", size)
    model = models.classifier(build(), len(photos.classes))
    stage = training.Stage(fused.MIN_STEPS_FOR_XLA, batch=batch, bfloat16=True)
    with contextlib.suppress(_StopTraining):
        training.train_classifier(model, photos, stage, training.Job(size), adjust=adjust)


def show(header: Sequence[str], rows: Iterable[Sequence[object]], note: str = "") -> None:
    print(sections.format_block(page.Table("", header, list(rows), note)), flush=True)
