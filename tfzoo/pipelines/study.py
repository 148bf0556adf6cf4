"""Repeats one experiment of the Prune-FSL paper."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tfzoo import console, data
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.pipelines import runs
from tfzoo.pipelines.config import Location, RunResult, TrainingConfig, to_list, to_path
from tfzoo.pipelines.studies import tables
from tfzoo.scores import Score
from tfzoo.training import schedules


@dataclass(frozen=True, kw_only=True)
class StudyConfig(TrainingConfig):
    """The settings of `run_study`, besides those of `TrainingConfig`.

    Attributes:
        study: "ratios", "strategies", "folds", "ways_and_shots", "backbones" or "methods".
        cache: The directory of stages that studies share. Default: beside `output_directory`.
        ratio: The shares of channels to cut. A study of one slim model uses the last.
        width: The ResNet12's channels before any cut, as a share of the paper's. Default: all.
        size: The input's side in pixels.
        split: "auto", "mixed", "tomato", "random" or a CSV file of `class,split`.
        queries: Query photos a class.
        episodes: Test episodes a task.
    """

    study: str
    data: Location | Sequence[Location] = "tfds:plant_village"
    cache: Location | None = None
    ratio: float | Sequence[float] = tables.RATIOS
    width: float | None = None
    size: int = 84
    split: Location = "auto"
    queries: int = 15
    episodes: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_choice("study", tables.STUDIES)
        self.check_share("ratio", 0.8, allow_zero=False)
        self.check_range("width", 0.1, 1)
        self.check_range("size", 32, 512)
        self.check_range("queries", 1, 100_000)
        self.check_range("episodes", 2, 100_000)


@dataclass(frozen=True, kw_only=True)
class StudyRow:
    """One variant. `scores` and the `paper`'s accuracies in 0..1 are keyed by shot."""

    label: str
    way: int
    scores: Mapping[int, Score]
    paper: Mapping[int, float]
    params: int | None
    macs: int | None


@dataclass(frozen=True, kw_only=True)
class StudyResult(RunResult):
    """`rows` holds the variants, and last the baseline."""

    rows: Sequence[StudyRow]


def run_study(config: StudyConfig) -> StudyResult:
    """Trains and tests every variant of a study, or resumes the same run.

    Raises:
        UserError: If the data can't fill the episodes, or `output_directory` holds something else.
    """
    start_time = time.monotonic()
    ratios, schedule = to_list(config.ratio), _build_schedule(config)
    if config.study not in tables.RATIO_STUDIES and ratios[:-1] and ratios != list(tables.RATIOS):
        console.log_message(f"This study has one slim model, so it uses only `ratio={ratios[-1]}`.")
    settings = config.get_settings() | {"ratio": ratios, "stages": schedule.get_settings()}
    output_directory = config.get_output_directory(config.study)
    cache = to_path(config.cache) or output_directory.parent / "study-stages"
    run_directory.check_outside_inputs(output_directory, config.sources)
    run_directory.check_writable(output_directory, "study", settings)

    runs.start_tensorflow()
    from tfzoo.pipelines.estimates import log_estimate
    from tfzoo.pipelines.studies.runner import ExperimentRunner
    from tfzoo.reports import sections
    from tfzoo.reports import studies as report

    sizes = schedule.sizes(config.size)
    dataset = data.load(config.sources, sizes, str(config.grouping), config.classes)
    split = data.split_classes(dataset, str(config.split), config.seed)
    runner = ExperimentRunner(
        split,
        schedule,
        cache,
        config.size,
        config.seed,
        config.queries,
        config.episodes,
        config.width,
    )
    rows = _limit_rows(tables.list_rows(config.study, ratios), split.test, config.queries)
    if (config.width or 1) < 1:  # The paper's figures are for its own widths.
        rows = [replace(x, paper={}) if x.variant.backbone == "resnet12" else x for x in rows]
    baseline_row = max(rows, key=lambda row: row.way == 5)
    baseline = runner.score_baseline(baseline_row)  # Refuses unfillable episodes before training.

    def produce(run: run_directory.RunDirectory) -> dict[str, Any]:
        split.save(run.path)
        log_estimate(runner.count_workload(rows))
        entries = []
        for number, row in enumerate(rows, start=1):
            console.log_message(f"Variant {number} of {len(rows)}: {row.label}.")
            paper = {str(shot): round(percent / 100, 4) for shot, percent in row.paper.items()}
            entries.append(
                _create_entry(row.label, row.way, paper=paper, **runner.measure_row(row))
            )
        entries += [_average_folds(entries)] if config.study == "folds" else []
        label = f"Baseline: colour histograms, {baseline_row.way}-way"
        results = {
            "study": config.study,
            "rows": [*entries, _create_entry(label, baseline_row.way, scores=baseline)],
            "budget": {
                name: stage.total_steps(len(split.train))
                for name, stage in vars(schedule).items()
                if name != "sparse_meta" or config.study == "strategies"
            },
            "episodes": config.episodes,
            "data": dataset.notes,
            "synthetic": "demo" in config.sources,
        }
        report.write_outputs(run.path, tables.STUDIES[config.study], results)
        return results

    fingerprints = split.fingerprints()
    results = runs.execute_run(
        output_directory, "study", settings, fingerprints, produce, start_time, seed=config.seed
    )
    return StudyResult(
        output_directory=output_directory,
        seconds=results["seconds"],
        synthetic=results["synthetic"],
        summary=sections.format_block(report.build_table(results)).splitlines(),
        rows=[_parse_row(entry) for entry in results["rows"]],
    )


def _build_schedule(config: StudyConfig) -> schedules.Schedule:
    overrides = to_list(config.overrides)
    schedule = schedules.study(config.schedule).with_overrides(overrides)
    skipped = [] if config.study == "strategies" else ["sparse_meta"]
    schedule.log_ineffective_overrides(overrides, skipped, episodic=("sparse_meta", "meta"))
    return schedule


def _limit_rows(rows: list[tables.Row], test: data.ImageDataset, queries: int) -> list[tables.Row]:
    """Drops the ways and shots that the test classes are too few or too small for."""
    max_shot = max(test.counts.min() - queries, 1)
    limited = [
        replace(row, shots=[shot for shot in row.shots if shot <= max_shot])
        for row in rows
        if row.way <= len(test.classes)
    ]
    if not limited:
        raise UserError(f"The study needs {rows[0].way} test classes, not {len(test.classes)}.")
    if len(limited) < len(rows) or len(limited[0].shots) < len(rows[0].shots):
        console.log_message(
            f"The test photos allow at most {len(test.classes)} ways and {max_shot} shots."
        )
    return limited


def _create_entry(label: str, way: int, **measurements: Any) -> dict[str, Any]:
    return {"label": label, "way": way, "paper": {}, **measurements}


def _average_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    scores = {
        shot: asdict(Score.of_seeds(np.array([fold["scores"][shot]["accuracy"] for fold in folds])))
        for shot in folds[0]["scores"]
    }
    paper = {s: round(float(np.mean([x["paper"][s] for x in folds])), 4) for s in folds[0]["paper"]}
    label = "Mean, with the interval over folds"
    return _create_entry(label, folds[0]["way"], scores=scores, paper=paper)


def _parse_row(entry: Mapping[str, Any]) -> StudyRow:
    return StudyRow(
        label=entry["label"],
        way=entry["way"],
        scores={int(shot): Score.from_json(score) for shot, score in entry["scores"].items()},
        paper={int(shot): accuracy for shot, accuracy in entry["paper"].items()},
        params=entry.get("params"),
        macs=entry.get("macs"),
    )
