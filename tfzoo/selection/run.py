"""From a config to a run directory with `selection.csv`."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfzoo import console, data, presets, runtime
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.reports import selections
from tfzoo.selection import datasets, ranking, study
from tfzoo.selection.strategies import BASELINES, STRATEGIES

_RECIPE = "erj_select"
_DEFAULT_POOL_BUDGET = 200


@dataclass(frozen=True, kw_only=True)
class SelectionConfig:
    """What to select from, and how.

    Attributes:
        output_directory: The run directory to write.
        pool: A directory or zip of unlabelled photos to choose from. Without it, `data` is ranked
            and the strategies are compared on it.
        data: Labelled photos, as `data.load` takes them.
        budget: The number of photos to label (default: 200) or to keep (default: by the study).
        strategy: A key of `strategies.STRATEGIES`.
        baselines: The strategies that a study compares with it, besides "random". Default: all,
            or with fine-tuning `strategies.BASELINES`.
        classes: Patterns that filter the classes of `data`.
        grouping: As in `data.load`. It affects only the study's splits.
        target: The validation accuracy at which a study's curve stops.
        seeds: The number of a study's repeats. Default: 5, or 2 with `schedule="smoke"`.
        schedule: "smoke" takes steps of 30% in the study, and any other steps of 5%.
        seed: The seed of every random choice.
    """

    output_directory: str | Path
    pool: str | Path | None = None
    data: str | Path | Sequence[str | Path] | None = None
    budget: int | None = None
    strategy: str = "cover"
    baselines: Sequence[str] | None = None
    classes: Sequence[str] = ()
    grouping: str = "auto"
    target: float | None = None
    seeds: int | None = None
    schedule: str = "fast"
    seed: int = 0

    @property
    def sources(self) -> list[str | Path]:
        return [self.data] if isinstance(self.data, str | Path) else list(self.data or ())

    def validate(self) -> None:
        if not (self.data or self.pool):
            raise UserError("Give `pool`, `data` or both.")
        if self.classes and not self.data:
            raise UserError("`classes` filters the labelled photos, so it needs `data`.")
        if self.pool:
            budget = _DEFAULT_POOL_BUDGET if self.budget is None else self.budget
            ranking.check_request(budget, self.strategy, bool(self.data))
            if self.baselines:
                raise UserError("`baselines` is for the study of `data` alone, without `pool`.")
            if self.target is not None or self.seeds or self.schedule == "paper":
                raise UserError(
                    "`target`, `seeds` and `schedule=paper` are for the study of `data` alone. "
                    "Leave them out, or leave out `pool`."
                )
        else:
            ranking.check_request(1, self.strategy, has_labels=True)
            if unknown := [name for name in self.baselines or () if name not in STRATEGIES]:
                raise UserError(f'`baselines` takes {", ".join(STRATEGIES)}, not "{unknown[0]}".')
        run_directory.check_outside_inputs(self.output_directory, [*self.sources, self.pool])


@dataclass(frozen=True)
class SelectionResult:
    table_path: Path  # Of `selection.csv`.
    chosen_count: int  # The number of its first rows to label or to keep.
    photo_count: int
    summary: list[str]


class Encoder(Protocol):
    """The part of `runtime.LiteEncoder` that a selection uses."""

    @property
    def preset(self) -> presets.Preset: ...
    @property
    def digest(self) -> str: ...
    def embed_dataset(self, dataset: ImageDataset, cache_directory: Path, /) -> np.ndarray: ...


def select_photos(
    config: SelectionConfig, encoder: str | Path = presets.DEFAULT_ENCODER
) -> SelectionResult:
    """Writes `selection.csv`, `contact_sheet.jpg` and `report.html`, without TensorFlow.

    Args:
        config: The photos and the strategy.
        encoder: A preset's name or a run directory.
    """
    config.validate()
    if config.schedule == "paper":
        raise UserError("`schedule=paper` fine-tunes a cut of VGG16, so it needs `depth`.")
    return run_selection(config, [runtime.load_encoder(encoder)])


def run_selection(
    config: SelectionConfig,
    encoders: Sequence[Encoder],
    fine_tune: Callable[[Any, ImageDataset], study.EmbeddingFunction] | None = None,
    extra_settings: Mapping[str, object] | None = None,
    log_estimate: Callable[[int, Sequence[int]], None] | None = None,
) -> SelectionResult:
    """Like `select_photos`, for a valid `config` and loaded encoders.

    Args:
        config: The photos and the strategy.
        encoders: Of one input size. The study runs on each, and the last ranks the photos.
        fine_tune: Given an encoder and the data, returns the function that trains it each round.
        extra_settings: More values that a resumed run must repeat.
        log_estimate: Called before a study with the photo count and each round's base size.
    """
    start_time, preset = time.monotonic(), encoders[-1].preset
    compared = ("budget", "strategy", "classes", "target", "seeds", "schedule", "seed")
    settings = {name: getattr(config, name) for name in compared} | dict(extra_settings or {})
    settings["baselines"] = config.baselines or None
    settings["encoder"] = " ".join(f"{x.preset.name} ({x.digest})" for x in encoders)
    run_directory.check_writable(config.output_directory, _RECIPE, settings)

    if config.pool and (config.schedule == "smoke" or config.grouping != "auto"):
        console.log_message(
            "With `pool` there is no study, so `schedule` and `grouping` do nothing."
        )
    subsets = {}
    if config.data:
        subsets["data"] = data.load(config.sources, preset.size, config.grouping, config.classes)
    if config.pool:
        subsets["pool"] = data.load_unlabelled(config.pool, preset.size)
    ranked = subsets["pool" if config.pool else "data"]
    is_smoke = config.schedule == "smoke"
    seeds = range(config.seed, config.seed + (config.seeds or (2 if is_smoke else 5)))
    plan = study.StudyPlan(seeds, 0.3 if is_smoke else 0.05, config.budget, config.target)
    baselines = config.baselines or (BASELINES if fine_tune else STRATEGIES)
    strategies = list(dict.fromkeys([config.strategy, *baselines, "random"]))
    split = (
        data.Split.whole(ranked, "pool") if config.pool else plan.split_dataset(ranked, seeds[0])
    )
    paths = selections.list_paths(ranked)
    paths_digest = hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()[:16]

    def produce(run: run_directory.RunDirectory) -> dict[str, Any]:
        def embed(dataset: ImageDataset) -> np.ndarray:
            return encoders[-1].embed_dataset(dataset, run.checkpoints / preset.name)

        if config.pool:
            budget, labelled = config.budget or _DEFAULT_POOL_BUDGET, subsets.get("data")
            results: dict[str, Any] = {}
            selection = datasets.select_from_pool(
                ranked, budget, embed, labelled, config.strategy, config.seed
            )
        else:
            if log_estimate:
                log_estimate(len(ranked), plan.estimate_base_sizes(len(ranked), len(strategies)))
            results = _run_studies(ranked, encoders, fine_tune, strategies, plan, run)
            keep_count = config.budget or round(results["test"]["share"] * len(ranked))
            selection = datasets.select_to_keep(ranked, embed(ranked), keep_count, config.seed)
        results |= {
            "chosen": selection.chosen_count,
            "photos": len(ranked),
            "passed_over": {"blank": selection.blank_count, "copies": selection.duplicate_count},
            "strategy": config.strategy,
            "params": preset.params,
            "macs": preset.macs,
            "data": ranked.notes,
            "synthetic": "demo" in config.sources,
            "paths_digest": paths_digest,
        }
        split.save(run.path)
        rows = [
            selections.Row(x.index, paths[x.index], x.score, _get_class(selection, x), x.note)
            for x in selection.picks
        ]
        selections.write_files(run.path, results, ranked, rows)
        return results

    fingerprints = {
        f"{subset}/{name}": fingerprint
        for subset, dataset in subsets.items()
        for name, fingerprint in data.Split.whole(dataset, subset).fingerprints().items()
    }
    preprocessing = run_directory.describe_preprocessing(preset.size)
    with run_directory.open_run(
        config.output_directory,
        _RECIPE,
        settings,
        fingerprints,
        seed=config.seed,
        preprocessing=preprocessing,
    ) as run:
        _invalidate_if_outdated(run, paths_digest)
        results = run.execute(produce, start_time)
    table_path = run.path / selections.TABLE_FILE
    summary = selections.summarize(results)
    return SelectionResult(table_path, results["chosen"], results["photos"], summary)


def _invalidate_if_outdated(run: run_directory.RunDirectory, paths_digest: str) -> None:
    """Makes a run whose photos moved start again, unless that overwrites the user's labels."""
    stored = run.read_json(run_directory.RESULTS_FILE) if run.finished else {}
    if stored.get("paths_digest") == paths_digest and not run.find_missing_files():
        return
    if selections.has_labels(run.path):
        raise UserError(
            f"The photos moved or a file of {run.path} is missing, and writing the run again would "
            f"overwrite the labels in its {selections.TABLE_FILE}. Choose another "
            "`output_directory`."
        )
    (run.path / run_directory.RESULTS_FILE).unlink(missing_ok=True)


def _run_studies(
    dataset: ImageDataset,
    encoders: Sequence[Encoder],
    fine_tune: Callable[[Any, ImageDataset], study.EmbeddingFunction] | None,
    names: Sequence[str],
    plan: study.StudyPlan,
    run: run_directory.RunDirectory,
) -> dict[str, Any]:
    """Returns the study's entries of `results.json`. `names` starts with the chosen strategy."""

    def run_for_encoder(encoder: Encoder) -> study.Study:
        directory = run.checkpoints / encoder.preset.name
        if fine_tune:
            return study.run_study(dataset, fine_tune(encoder, dataset), names, plan, directory)
        embeddings = encoder.embed_dataset(dataset, directory)
        return study.run_study(dataset, lambda *_: embeddings, names, plan, directory)

    studies = {encoder.preset.name: asdict(run_for_encoder(encoder)) for encoder in encoders}
    test = studies[encoders[-1].preset.name]["strategies"][names[0]]["enough"]
    return {"test": test, "studies": studies, "seeds": list(plan.seeds)}


def _get_class(selection: datasets.Selection, pick: ranking.Pick) -> str:
    return "" if pick.label is None else selection.classes[pick.label]
