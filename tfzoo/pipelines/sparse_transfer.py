"""Finds a winning ticket in ResNet-18, trains it on a target task and exports it sparse."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import tfzoo
from tfzoo import data, deploy, models, presets, pruning, runtime, training
from tfzoo.data import image_splits
from tfzoo.data.seen_images import SeenImages
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.io.run_directory import RunDirectory
from tfzoo.pipelines import classifier, runs
from tfzoo.pipelines.config import Location, to_list, to_path
from tfzoo.pruning.choices import CONTROL, MAX_ROUNDS, RANKINGS, SCORES, STARTS, TICKET_FILE
from tfzoo.training import schedules

if TYPE_CHECKING:
    import keras

STEMS = ("imagenet", "small")
SEARCH_DEFAULTS = {"rate": 0.2, "score": "sign", "ranking": "global"}
_SEARCH_SETTINGS = (*SEARCH_DEFAULTS, "stem")
_TARGET_SOURCES = ("imagenet", "scratch")  # With these, the search runs on the target's photos.
_MASK_STARTS = ("trend", "random")  # Those that need no weights from the source's search.
_SOURCE_SHARES = {"train": 0.9, "validation": 0.1}


@dataclass(frozen=True, kw_only=True)
class SparseTransferConfig(classifier.ClassifierConfig):
    """The settings of `run_sparse_transfer`, besides those of `ClassifierConfig`.

    With a run as `source`, `size`, `rounds`, `rate`, `score`, `ranking` and `stem` default to its.

    Attributes:
        source: "imagenet" or "scratch" to search on `data` from those weights, a data set to search
            on, or a preset or an earlier run whose ticket and final weights to use.
        rounds: Pruning rounds. Default: 15, and 3 under the schedule "smoke".
        rate: The share of the remaining weights that a round prunes. Default: 0.2.
        score: "sign" (the default) or "magnitude".
        ranking: "global" (the default) or "layer".
        init: The ticket's initial weights, one of `pruning.choices.STARTS`.
        compare: Whether to also train the other starts and a random mask.
        levels: The rounds to train and test. Default: each third of `rounds`.
        tolerance: The validation accuracy that sparsity may cost.
        stem: "imagenet" or "small". Default: "small" for a search from scratch below 64 px.
    """

    source: Location = "imagenet"
    rounds: int | None = None
    rate: float | None = None
    score: str | None = None
    ranking: str | None = None
    init: str = "trend"
    compare: bool = True
    levels: Sequence[int | str] | None = None
    tolerance: float = 0.01
    stem: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_share("rate", 0.2, allow_zero=False)
        self.check_choice("score", SCORES)
        self.check_choice("ranking", RANKINGS)
        self.check_choice("init", STARTS)
        self.check_choice("stem", STEMS)
        self.check_range("rounds", 1, MAX_ROUNDS)
        self.check_range("tolerance", 0, 1)
        self.check_range("size", 32, 512)
        if self.weights and self.source != "imagenet":
            raise UserError("`weights` is for `source=imagenet`.")
        if self.stem == "small" and self.source == "imagenet":
            raise UserError("ImageNet's weights need `stem=imagenet`.")


@dataclass(frozen=True, kw_only=True)
class SparseTransferResult(classifier.ClassifierResult):
    """Besides the fields of `ClassifierResult`.

    Attributes:
        exported_rounds: The level that validation chose. 0 is the dense network.
        share_left: The share of the convolution weights that it keeps.
    """

    exported_rounds: int
    share_left: float


def run_sparse_transfer(config: SparseTransferConfig) -> SparseTransferResult:
    """Finds or reuses a ticket, trains and exports it, or resumes the same run.

    Raises:
        UserError: If the data can't be split, or `output_directory` holds something else.
    """
    start_time = time.monotonic()
    other_source = None
    if config.source not in _TARGET_SOURCES:
        other_source = presets.locate_run(config.source, accepts_data=True)
    is_run = other_source and (other_source / "config.json").is_file()
    source_run = RunDirectory(other_source) if other_source and is_run else None
    schedule = _build_schedule(config, source_run)
    settings = _resolve_settings(config, source_run)
    settings["stages"] = schedule.get_settings()
    output_directory = config.get_output_directory("ticket")
    run_directory.check_outside_inputs(output_directory, [*config.sources, other_source])
    run_directory.check_writable(output_directory, "sparse_transfer", settings)

    strategy = runs.start_tensorflow(distributed=True)
    from tfzoo.reports import tickets as report

    size = settings["size"]
    dataset = data.load(config.sources, size, str(config.grouping), config.classes)
    inherited = SeenImages.from_run(source_run) if source_run else SeenImages()
    seen_digests = classifier.find_seen_digests(dataset, inherited)
    split = data.split_for_classifier(dataset, config.seed, seen=seen_digests)
    search_set, search_validation = split.train, split.validation
    fingerprints = split.fingerprints()
    if settings["source"] == "data":
        search_set = data.apart_from(data.load(str(config.source), size), split)
        inherited = SeenImages.from_dataset(search_set)
        source_fingerprints = data.Split.whole(search_set, "source").fingerprints()
        # The prefix is part of the stored format.
        fingerprints |= {f"--source/{name}": x for name, x in source_fingerprints.items()}
        if schedule.round.validations:
            source_split = image_splits.split_photos(search_set, _SOURCE_SHARES, config.seed)
            search_set, search_validation = source_split.train, source_split.validation
    backbone = _build_backbone(config, settings["stem"])

    def produce(run: RunDirectory) -> dict[str, Any]:
        classifier.record_split(run.path, split, inherited)
        job = training.Job(size, config.seed, run.checkpoints, strategy)
        search_count = 0 if source_run else len(search_set)
        _log_estimate(settings, backbone, split, search_count, schedule, job)
        if source_run:
            ticket = _load_ticket(source_run).after(settings["rounds"])
        else:
            search = pruning.Search(
                **{x: settings[x] for x in ("rounds", "init", *SEARCH_DEFAULTS)}
            )
            ticket = pruning.find_ticket(
                backbone, search_set, search, schedule, job, search_validation
            )
        if ticket.original:
            ticket.save(run.path / TICKET_FILE)
        attribution = runtime.inherit_attribution(source_run.path if source_run else None)
        export = functools.partial(deploy.export_trained, output_directory=run.path, **attribution)
        results, predictions = _transfer(settings, ticket, backbone, split, schedule, job, export)
        results |= {"data": dataset.notes, "synthetic": "demo" in config.sources}
        report.write_report(run.path, results, split.test, predictions)
        return results

    results = runs.execute_run(
        output_directory,
        "sparse_transfer",
        settings,
        fingerprints,
        produce,
        start_time,
        strategy,
        seed=config.seed,
        sources=config.get_locations(),
        preprocessing=run_directory.describe_preprocessing(size),
    )
    return SparseTransferResult(
        output_directory=output_directory,
        summary=report.summarise(results),
        exported_rounds=results["exported_rounds"],
        share_left=report.get_exported_level(results)["share_left"],
        **classifier.get_result_fields(results),
    )


def _has_ticket_file(run: RunDirectory) -> bool:
    """A preset has none, nor has a run made from it: their mask is the zeros of their model."""
    return (run.path / TICKET_FILE).exists() or TICKET_FILE in run.find_missing_files()


def _load_ticket(run: RunDirectory) -> pruning.Ticket:
    trained = tfzoo.load(run.path)
    if _has_ticket_file(run):
        return pruning.Ticket.load(run.get_file(TICKET_FILE)).with_final_weights(trained)
    return pruning.Ticket.from_sparse_model(trained, _get_mask_rounds(run))


def _get_mask_rounds(run: RunDirectory) -> int:
    """Returns the one level of a run without a ticket file."""
    if not (rounds := run.read_json(run_directory.RESULTS_FILE)["exported_rounds"]):
        raise UserError(f"`source` has no mask: {run.path} has a dense model and no {TICKET_FILE}.")
    return rounds


def _build_schedule(
    config: SparseTransferConfig, source_run: RunDirectory | None
) -> schedules.TicketSchedule:
    overrides = to_list(config.overrides)
    schedule = schedules.tickets(config.schedule).with_overrides(overrides)
    skipped = ["train", "recover"] if config.tune == "head" else ["head"]
    skipped += ["warm_up", "round"] if source_run else []
    schedule.log_ineffective_overrides(overrides, skipped, unvalidated=["warm_up", "recover"])
    return schedule


def _resolve_settings(
    config: SparseTransferConfig, source_run: RunDirectory | None
) -> dict[str, Any]:
    """Returns the settings with the defaults that depend on other settings or on the source."""
    is_smoke, given = config.schedule == "smoke", config.get_settings()
    only_level = None
    if source_run:
        if (recipe := source_run.config["recipe"]) != "sparse_transfer":
            raise UserError(f"`source` needs a ticket, but is a run of {recipe}.")
        source = f"ticket {source_run.compute_digest('model.keras')}"
        defaults = source_run.config["settings"]
        if not _has_ticket_file(source_run):
            only_level = _get_mask_rounds(source_run)
            _check_mask_settings(config, only_level)
            defaults = defaults | {"rounds": only_level}
        for name in _SEARCH_SETTINGS:
            if given[name] not in (None, defaults[name]):
                raise UserError(f"That run's ticket was found with `{name}={defaults[name]}`.")
        if (config.rounds or 0) > defaults["rounds"]:
            raise UserError(f"That run's ticket has only {defaults['rounds']} rounds.")
    else:
        source = str(config.source) if config.source in _TARGET_SOURCES else "data"
        size = config.size or (64 if is_smoke else 96)
        stem = "small" if size < 64 and source != "imagenet" else "imagenet"
        defaults = SEARCH_DEFAULTS | {"rounds": 3 if is_smoke else 15, "size": size, "stem": stem}
    resolved = {x: given[x] or defaults[x] for x in (*_SEARCH_SETTINGS, "rounds", "size")}
    rounds = resolved["rounds"]
    thirds = [
        max(round(rounds * n / 3), 1) for n in ((3,) if is_smoke or only_level else (1, 2, 3))
    ]
    levels = [str(level).strip() for level in to_list(config.levels or thirds)]
    if not all(level.isdecimal() and 0 < int(level) <= rounds for level in levels):
        raise UserError(f"`levels` takes rounds from 1 to {rounds}, not {','.join(levels)}.")
    return given | resolved | {"source": source, "levels": sorted(set(map(int, levels)))}


def _check_mask_settings(config: SparseTransferConfig, rounds: int) -> None:
    """Refuses what needs a ticket file, where `source` has only the mask after `rounds`."""
    levels = {str(x).strip() for x in (config.rounds or rounds, *to_list(config.levels or ()))}
    if levels != {str(rounds)}:
        raise UserError(
            f"`source` has only the mask of round {rounds}. Leave out `rounds` and `levels`."
        )
    if config.init not in _MASK_STARTS:
        raise UserError(
            f"`source` has only its final weights, so `init` must be {' or '.join(_MASK_STARTS)}."
        )


def _build_backbone(config: SparseTransferConfig, stem: str) -> keras.Model:
    import keras

    keras.utils.set_random_seed(config.seed)
    if config.source != "imagenet":
        return models.resnet18(None, stem)
    return models.resnet18(to_path(config.weights)) if config.weights else models.resnet18()


def _log_estimate(
    settings: Mapping[str, Any],
    backbone: keras.Model,
    split: data.Split,
    search_count: int,
    schedule: schedules.TicketSchedule,
    job: training.Job,
) -> None:
    """`search_count` is the number of photos that the search runs on, or 0 if there is none."""
    from tfzoo.pipelines.estimates import ModelCost, log_estimate

    cost, train_count = ModelCost.measure(backbone, job.size), len(split.train)
    scoring = cost.count_inference(len(split.validation) + len(split.test))
    if settings["tune"] == "head":
        trial = recovery = cost.count_training(schedule.head, train_count, job.strategy, False, 0)
    else:
        trial = cost.count_training(schedule.train, train_count, job.strategy)
        recovery = cost.count_training(schedule.recover, train_count, job.strategy)
    stage = schedule.head if settings["tune"] == "head" else schedule.train
    trial += cost.count_inference(stage.count_validations(train_count) * len(split.validation))
    level_count = len(settings["levels"])
    workload = (trial + recovery + scoring * 2 + cost.count_export()) * (level_count + 1)
    workload += (cost.count_export() + scoring) * 3
    if settings["compare"]:
        workload += (trial + scoring) * (len(STARTS) * level_count)
    if search_count:
        warm_up = cost.count_training(schedule.warm_up, search_count, job.strategy)
        one_round = cost.count_training(schedule.round, search_count, job.strategy)
        validation_count = schedule.round.count_validations(search_count)
        one_round += cost.count_inference(validation_count * len(split.validation))
        workload += warm_up + (one_round + cost.count_ranking() * 3) * settings["rounds"]
        if settings["compare"] and settings["source"] in _TARGET_SOURCES:
            workload += warm_up * (2 * level_count)  # Two starts lack the warm-up, and repeat it.
    log_estimate(workload, job.strategy)


def _transfer(
    settings: Mapping[str, Any],
    ticket: pruning.Ticket,
    backbone: keras.Model,
    split: data.Split,
    schedule: schedules.TicketSchedule,
    job: training.Job,
    export: Callable[[keras.Model, data.Split], Any],
) -> tuple[dict[str, Any], np.ndarray]:
    """Returns the results, and the exported model's predictions for the test photos."""
    init, levels = settings["init"], settings["levels"]
    transfer = pruning.Transfer(
        ticket,
        backbone,
        split,
        schedule,
        job,
        head_only=settings["tune"] == "head",
        same_task=settings["source"] in _TARGET_SOURCES,
    )
    sparse = [transfer.sparse(rounds, init) for rounds in (0, *levels)]
    starts = {init: [transfer.trial(rounds, init) for rounds in (0, *levels)]}
    others = (*STARTS, CONTROL) if ticket.original else _MASK_STARTS
    for other in others if settings["compare"] else ():
        starts.setdefault(other, [transfer.trial(rounds, other) for rounds in levels])
    chosen = pruning.sparsest_within(sparse, settings["tolerance"])

    model = training.with_unknown(chosen.model, split.train, split.validation)
    exports, predictions = export(model, split)
    pixels = split.validation.sample(5).pixels(job.size)
    frozen_backbone = backbone if settings["source"] == "imagenet" else None
    baselines = training.Baselines(split.photos, frozen_backbone, job.size).predict(split)
    scores_by_file = classifier.score_predictions([split], [predictions])
    results = {
        "test": scores_by_file["model.tflite"],
        "baselines": classifier.score_predictions([split], [baselines]),
        "models": scores_by_file,
        "params": pruning.count_params(chosen.model),
        "nonzero": chosen.measured["nonzero"],
        "macs": pruning.count_macs(chosen.model, job.size),
        "init": init,
        "exported_rounds": chosen.measured["rounds"],
        "starts": starts,
        "sparse": [{**x.measured, **deploy.measure_float(x.model, pixels)} for x in sparse],
        "stages": [chosen.history],
        "exports": exports,
    }
    return results, predictions["model.tflite"]
