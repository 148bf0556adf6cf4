"""What the pipelines that train a whole classifier share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo import console, scores
from tfzoo.data.dataset import ImageDataset
from tfzoo.data.seen_images import SeenImages
from tfzoo.data.splits import PARTS, Split
from tfzoo.io import atomic, run_directory
from tfzoo.pipelines.config import Location, RunResult, TrainingConfig
from tfzoo.scores import Score

TUNING_MODES = ("all", "head")


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(TrainingConfig):
    """Settings besides those of `TrainingConfig`.

    Attributes:
        tune: "all" to train every weight that is not pruned, or "head".
        weights: A local safetensors file in place of the pretrained backbone's download.
        size: The input's side in pixels. The default depends on the other settings.
    """

    tune: str = "all"
    weights: Location | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_choice("tune", TUNING_MODES)


@dataclass(frozen=True, kw_only=True)
class ClassifierResult(RunResult):
    """Figures of the exported `model.tflite`.

    Attributes:
        test: Its accuracy on the test photos.
        balanced: Its mean recall there.
        baselines: The accuracy of each baseline there.
        params: Its parameters.
        nonzero: Those that are not zero.
        macs: Its multiply-accumulates for one photo.
    """

    test: Score
    balanced: Score
    baselines: Mapping[str, Score]
    params: int
    nonzero: int
    macs: int


def get_result_fields(results: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `ClassifierResult` that `results.json` holds."""
    return {
        **{name: results[name] for name in ("seconds", "synthetic", "params", "nonzero", "macs")},
        "test": Score.from_json(results["test"]),
        "balanced": Score.from_json(results["test"]["balanced"]),
        "baselines": parse_scores(results["baselines"]),
    }


def parse_scores(entries: Mapping[str, Any]) -> dict[str, Score]:
    return {name: Score.from_json(entry) for name, entry in entries.items()}


def find_seen_digests(dataset: ImageDataset, seen: SeenImages) -> set[str]:
    """Returns the digests of the photos of `dataset` that a source run's model has seen."""
    if seen.digests and not len(seen.thumbnails):
        console.log_message(
            "The `source` has no thumbnails, as in a preset or a run of format 1: only identical "
            "files are known to be its photos, and an edited copy may be tested on."
        )
    mask = seen.find_in(dataset)
    if mask.any():
        console.log_message(
            f"Not held out, as the `source` run saw them or a copy: {mask.sum():,} photos."
        )
    return set(dataset.digests[mask])


def record_split(directory: Path, split: Split, inherited: SeenImages) -> None:
    """Writes which photos the model will have seen, those of its source included."""
    counts = (f"{len(getattr(split, part)):,} {part}" for part in PARTS)
    console.log_message(f"{len(split.photos.classes)} classes. Photos: {', '.join(counts)}.")
    split.save(directory)
    own = SeenImages.from_dataset(split.photos.take(np.isin(split.subsets, PARTS[:2])))
    (inherited | own).save_thumbnails(directory)
    if inherited.digests:
        atomic.write_json(directory / run_directory.INHERITED_FILE, sorted(inherited.digests))


def score_predictions(
    splits: Sequence[Split], predictions: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """Scores each model over the test photos of all `splits`.

    Args:
        splits: The folds.
        predictions: For each fold, by model name, the class index given to each test photo.
    """
    tests = [split.test for split in splits]
    labels, groups = (np.concatenate([getattr(t, x) for t in tests]) for x in ("labels", "groups"))
    return {
        name: scores.of_classifier(
            tests[0].classes, labels, np.concatenate([fold[name] for fold in predictions]), groups
        )
        for name in predictions[0]
        if all(name in fold for fold in predictions)
    }
