"""Prune-FSL: pre-train, cut channels by γ, recover, meta-train, test and export an encoder."""

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfzoo import console, data, deploy, fewshot, models, pruning, training
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.models.registry import BACKBONES, TEACHERS
from tfzoo.pipelines import runs
from tfzoo.pipelines.config import Location, RunResult, TrainingConfig, to_list, to_path
from tfzoo.scores import Score
from tfzoo.training import schedules

if TYPE_CHECKING:
    import keras
    import numpy as np

    from tfzoo.data.episodes import Episodes
    from tfzoo.fewshot.heads import FittedHeads

THRESHOLDS = ("layer", "global")
STRATEGIES = ("after_pretrain", "after_meta")
_EXPORT_CHECK_IMAGES = 32
_BASELINE = BACKBONES["mobilenet_v3_small"]


@dataclass(frozen=True, kw_only=True)
class SlimFslConfig(TrainingConfig):
    """The settings of `run_slim_fsl`, besides those of `TrainingConfig`.

    Attributes:
        ratio: The share of channels to cut.
        threshold: "layer" for an equal cut in each layer, or "global" for one ranking.
        round_to: Widths are rounded to a multiple of this.
        strategy: When to cut: "after_pretrain" or "after_meta".
        backbone: A key of `models.registry.BACKBONES`.
        teacher: A key of `models.registry.TEACHERS` to distil from.
        weights: A local safetensors file for a pretrained `backbone`.
        teacher_weights: The same for `teacher`.
        size: The input's side in pixels. Default: the backbone's.
        split: "auto", "mixed", "tomato", "random" or a CSV file of `class,split`.
        way: Classes an episode. Default: 5, or all test classes if there are fewer.
        shot: Support photos a class, for each task.
        queries: Query photos a class.
        episodes: Test episodes a task.
    """

    data: Location | Sequence[Location] = "tfds:plant_village"
    ratio: float = 0.8
    threshold: str = "layer"
    round_to: int = 1
    strategy: str = "after_pretrain"
    backbone: str = "resnet12"
    teacher: str | None = None
    weights: Location | None = None
    teacher_weights: Location | None = None
    size: int | None = None
    split: Location = "auto"
    way: int | None = None
    shot: int | Sequence[int] = (1, 5)
    queries: int = 15
    episodes: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_share("ratio", 0.8)
        self.check_choice("threshold", THRESHOLDS)
        self.check_choice("strategy", STRATEGIES)
        self.check_choice("backbone", BACKBONES)
        self.check_choice("teacher", TEACHERS)
        self.check_range("size", 32, 512)
        self.check_range("round_to", 1, 1024)
        for name, minimum in {"way": 2, "shot": 1, "queries": 1, "episodes": 2}.items():
            self.check_range(name, minimum, 100_000)
        if self.weights and not BACKBONES[self.backbone].pretrained:
            raise UserError(f"`weights` needs a pretrained `backbone`, not {self.backbone}.")
        if self.teacher_weights and not self.teacher:
            raise UserError("`teacher_weights` needs a `teacher`.")


@dataclass(frozen=True, kw_only=True)
class SlimFslResult(RunResult):
    """Scores are keyed by task, such as "5way_1shot".

    Attributes:
        head: The head that validation chose.
        test: That head's scores on the test classes.
        heads: The scores of every head and baseline.
        params: The slim backbone's parameters.
        macs: Its multiply-accumulates for one photo.
        widths: Its channels by layer.
    """

    head: str
    test: Mapping[str, Score]
    heads: Mapping[str, Mapping[str, Score]]
    params: int
    macs: int
    widths: Mapping[str, int]


def run_slim_fsl(config: SlimFslConfig) -> SlimFslResult:
    """Trains, tests and exports a slim few-shot encoder, or resumes the same run.

    Raises:
        UserError: If the data can't fill the episodes, or `output_directory` holds something else.
    """
    start_time = time.monotonic()
    backbone, shots = BACKBONES[config.backbone], to_list(config.shot)
    size, schedule = config.size or backbone.size, _build_schedule(config)
    settings = config.get_settings() | {
        "size": size,
        "shot": shots,
        "stages": schedule.get_settings(),
    }
    output_directory = config.get_output_directory(f"slim{round(100 * config.ratio)}")
    run_directory.check_writable(output_directory, "slim_fsl", settings)

    strategy = runs.start_tensorflow(distributed=True)
    split = _load_split(config, schedule.sizes(size))
    # These refuse episodes that the photos can't fill, so they come before any training.
    way = config.way or min(5, len(split.test.classes))
    tasks = fewshot.draw_tasks(split.test, way, shots, config.queries, config.episodes, config.seed)
    fitter = fewshot.HeadFitter(
        split.train, split.validation, size, shots, config.queries, config.seed
    )
    for stage in (schedule.sparse_meta, schedule.meta):
        fewshot.create_training_sampler(split.train, stage).sample(100)

    def produce(run: run_directory.RunDirectory) -> dict[str, Any]:
        split.save(run.path)
        job = training.Job(size, config.seed, run.checkpoints, strategy)
        slim, results, gammas = _train(config, split, schedule, job, fitter)
        return _test_and_export(config, run.path, fitter.fit(slim), split, tasks, results, gammas)

    results = runs.execute_run(
        output_directory,
        "slim_fsl",
        settings,
        split.fingerprints(),
        produce,
        start_time,
        strategy,
        seed=config.seed,
        sources=config.get_locations(),
        preprocessing=run_directory.describe_preprocessing(size),
    )
    return _build_result(output_directory, results)


def _build_schedule(config: SlimFslConfig) -> schedules.Schedule:
    overrides = to_list(config.overrides)
    named = schedules.named(config.schedule, BACKBONES[config.backbone].pretrained)
    schedule = named.with_overrides(overrides)
    skipped = ["sparse_meta"] if config.strategy == "after_pretrain" else []
    schedule.log_ineffective_overrides(overrides, skipped, episodic=("sparse_meta", "meta"))
    if not skipped and schedule.pretrain.gamma_l1 not in (0, named.pretrain.gamma_l1):
        console.log_message(
            "`overrides=pretrain.gamma_l1` has no effect: with `strategy=after_meta` the penalty "
            "is that of sparse_meta."
        )
    return schedule.for_strategy(config.strategy)


def _load_split(config: SlimFslConfig, sizes: set[int]) -> data.Split:
    sizes = sizes | ({TEACHERS[config.teacher].size} if config.teacher else set())
    sizes |= {_BASELINE.size} if BACKBONES[config.backbone].pretrained else set()
    dataset = data.load(config.sources, sizes, str(config.grouping), config.classes)
    split = data.split_classes(dataset, str(config.split), config.seed)
    subsets = {"train": split.train, "validate": split.validation, "test": split.test}
    counts = (f"{len(x.classes)} to {use} ({len(x):,} photos)" for use, x in subsets.items())
    console.log_message(f"Classes: {', '.join(counts)}.")
    if not dataset.notes["share_with_known_group"]:
        console.log_message(
            "No leaf or site ids are in use, so photos of one leaf may share an episode."
        )
    return split


def _log_estimate(
    config: SlimFslConfig,
    wide: keras.Model,
    teacher: keras.Model | None,
    split: data.Split,
    schedule: schedules.Schedule,
    job: training.Job,
    fitter: fewshot.HeadFitter,
) -> None:
    from tfzoo.pipelines.estimates import ModelCost, count_episodes, log_estimate

    wide_cost = ModelCost.measure(wide, job.size)
    slim_cost = wide_cost.scale_width(1 - config.ratio)
    test_episodes = config.episodes * len(to_list(config.shot))
    workload = slim_cost.count_export() + count_episodes(test_episodes)
    workload += slim_cost.count_inference(len(split.test) + fitter.count_images(is_final=True))
    scoring = count_episodes(fitter.episode_count)
    workload += scoring
    for name, stage in vars(schedule).items():
        cost = wide_cost if name in ("pretrain", "sparse_meta") else slim_cost
        workload += cost.count_training(stage, len(split.train), job.strategy, "meta" in name)
        validation = cost.count_inference(fitter.count_images()) + scoring
        workload += validation * stage.count_validations(len(split.train))
    if teacher:
        teacher_cost = ModelCost.measure(teacher, teacher.input.shape[1])
        workload += teacher_cost.count_inference(len(split.train))
    log_estimate(workload, job.strategy)


def _train(
    config: SlimFslConfig,
    split: data.Split,
    schedule: schedules.Schedule,
    job: training.Job,
    fitter: fewshot.HeadFitter,
) -> tuple[keras.Model, dict[str, Any], list[np.ndarray]]:
    """Returns the slim backbone, its entries of `results.json`, and γ before and after the cut."""
    import keras

    keras.utils.set_random_seed(job.seed)
    wide, train = BACKBONES[config.backbone].build(to_path(config.weights)), split.train
    teacher = None
    if config.teacher:
        teacher = TEACHERS[config.teacher].build(to_path(config.teacher_weights))
    _log_estimate(config, wide, teacher, split, schedule, job, fitter)
    targets = training.compute_teacher_targets(teacher, train, job.checkpoints) if teacher else None
    pretrain = functools.partial(training.pretrain, validate=fitter.validate, targets=targets)
    histories = [
        pretrain(wide, train, schedule.pretrain, job),
        fewshot.meta_train(wide, train, schedule.sparse_meta, job, fitter.validate, "sparse_meta"),
    ]
    gamma_sparsity = models.measure_gamma_sparsity(wide)
    console.log_message(f"Before the cut, {gamma_sparsity:.0%} of the γ are near zero.")
    slim = pruning.slim(wide, config.ratio, config.threshold, config.round_to)
    gammas = [pruning.gammas(wide), pruning.gammas(slim)]
    histories += [
        pretrain(slim, train, schedule.recover, job, name="recover"),
        fewshot.meta_train(slim, train, schedule.meta, job, fitter.validate),
    ]

    def measure_model(model: keras.Model) -> dict[str, Any]:
        return {
            "params": pruning.count_params(model),
            "macs": pruning.count_macs(model, job.size),
            "widths": pruning.widths(model),
        }

    results = {
        **measure_model(slim),
        "before_cut": measure_model(wide) | {"gamma_sparsity": gamma_sparsity},
        "stages": [asdict(history) for history in histories],
    }
    return slim, results, gammas


def _test_and_export(
    config: SlimFslConfig,
    directory: Path,
    fitted: FittedHeads,
    split: data.Split,
    tasks: Mapping[str, Episodes],
    training_results: Mapping[str, Any],
    gammas: Sequence[np.ndarray],
) -> dict[str, Any]:
    from tfzoo.reports import slim_fsl as report

    test, encoder = split.test, fitted.build_encoder(directory.resolve().name)
    baseline = None
    if BACKBONES[config.backbone].pretrained:
        baseline = models.load_encoder("mobilenet", to_path(config.weights))
    evaluation = fewshot.evaluate(
        fitted.on(test) | fewshot.create_baseline_heads(test, baseline), tasks
    )
    encoder.save_settings(directory)
    pixels = split.train.pixels(encoder.size, slice(_EXPORT_CHECK_IMAGES))
    classes = {name: getattr(split, name).classes for name in ("train", "validation", "test")}
    results = {
        **training_results,
        **evaluation.as_json(fitted.best),
        "head_params": encoder.head_params,
        "validation": fitted.validation,
        "shrinkage": fitted.shrinkage,
        "exports": deploy.export_encoder(encoder.model, directory, pixels),
        "split": {"name": Path(split.name).name, "classes": classes},
        "data": split.photos.notes,
        "synthetic": "demo" in config.sources,
    }
    predictions = evaluation.get_predictions(fitted.best, next(iter(tasks)), test)
    report.write_report(directory, results, gammas, test, predictions)
    return results


def _build_result(output_directory: Path, results: Mapping[str, Any]) -> SlimFslResult:
    from tfzoo.reports import sections

    heads = {
        head: {task: Score.from_json(score) for task, score in scores.items()}
        for head, scores in results["heads"].items()
    }
    summary = sections.format_block(sections.create_episode_table(results)).splitlines()
    return SlimFslResult(
        output_directory=output_directory,
        summary=summary + ([sections.SYNTHETIC] if results["synthetic"] else []),
        test=heads[results["head"]],
        heads=heads,
        **{x: results[x] for x in ("seconds", "synthetic", "head", "params", "macs", "widths")},
    )
