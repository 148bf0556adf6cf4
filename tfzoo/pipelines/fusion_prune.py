"""Trains a classifier on RGB or RGB with near infrared, prunes it and exports it."""

import functools
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfzoo
from tfzoo import console, data, deploy, models, presets, pruning, runtime, training
from tfzoo.data.seen_images import SeenImages
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.io.bands import USUAL_ORDER, Bands
from tfzoo.io.run_directory import RunDirectory
from tfzoo.models.registry import CLASSIFIER_BACKBONES, FUSIONS
from tfzoo.pipelines import classifier, runs
from tfzoo.pipelines.config import Location, to_list, to_path
from tfzoo.pruning.choices import MAGNITUDE_RANKINGS
from tfzoo.scores import Score
from tfzoo.training import schedules

if TYPE_CHECKING:
    import keras

_MODEL_SETTINGS = ("fusion", "backbone", "size", "zca", "contrast", "weights")
_DEFAULT_BACKBONES = {"smoke": "compact_cnn", "fast": "resnet18", "paper": "faster_cnn"}
_DEFAULT_SPARSITY = 0.9
_ZCA_IMAGE_COUNT = 256


@dataclass(frozen=True, kw_only=True)
class FusionPruneConfig(classifier.ClassifierConfig):
    """The settings of `run_fusion_prune`, besides those of `ClassifierConfig`.

    Attributes:
        fusion: A key of `models.registry.FUSIONS`. Default: "rgb" without NIR, else "early",
            or "both" under the schedule "paper".
        band_order: Of multi-band TIFFs, such as "BGRN". Default: "RGBN", or that of `source`.
        backbone: A key of `models.registry.CLASSIFIER_BACKBONES`. The default follows `schedule`.
        source: A preset or an earlier run, whose model and model settings to start from.
        zca: Whether to whiten the photos. Default: only under the schedule "paper".
        contrast: Whether to give every photo the same mean and spread. Default: no.
        sparsity: The share of weights to set to zero. Default: 0.9.
        ranking: "lamp", "layer" or "global". Default: "lamp", and "layer" under "paper".
        narrow: The share of units to remove first.
        folds: Above 1, also cross-validates.
    """

    fusion: str | None = None
    band_order: str | None = None
    backbone: str | None = None
    source: Location | None = None
    zca: bool | None = None
    contrast: bool | None = None
    sparsity: float | None = None
    ranking: str | None = None
    narrow: float = 0.0
    folds: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_share("sparsity", 0.8)
        self.check_share("narrow", 0.4)
        self.check_choice("fusion", FUSIONS)
        self.check_choice("backbone", CLASSIFIER_BACKBONES)
        self.check_choice("ranking", MAGNITUDE_RANKINGS)
        self.check_range("size", 16, 512)
        self.check_range("folds", 1, 10)
        Bands(order=(self.band_order or USUAL_ORDER).upper())
        schedules.fusion(self.schedule).with_overrides(to_list(self.overrides))
        if self.tune == "head" and (self.sparsity is not None or self.narrow or self.ranking):
            raise UserError(
                "`tune=head` leaves the network as it is, so `sparsity`, `ranking` and `narrow` "
                "don't apply."
            )
        if self.ranking and self.sparsity == 0:
            raise UserError("`ranking` has no effect unless `sparsity` is above 0. Leave it out.")
        if self.source:
            if given := [name for name in _MODEL_SETTINGS if getattr(self, name) is not None]:
                raise UserError(f"`source` keeps that run's network. Leave out `{given[0]}`.")
            return
        name = self.backbone or _DEFAULT_BACKBONES[self.schedule]
        if not CLASSIFIER_BACKBONES[name].pretrained and (self.weights or self.tune == "head"):
            raise UserError(f"`weights` and `tune=head` need a pretrained `backbone`, not {name}.")


@dataclass(frozen=True, kw_only=True)
class FusionPruneResult(classifier.ClassifierResult):
    """Besides the fields of `ClassifierResult`.

    Attributes:
        models: The test accuracy of "dense", "pruned" and, if it passed its check, "int8".
        cross_validation: The same over all folds. Empty with one fold.
    """

    models: Mapping[str, Score]
    cross_validation: Mapping[str, Score]


def run_fusion_prune(config: FusionPruneConfig) -> FusionPruneResult:
    """Trains, prunes, tests and exports a classifier, or resumes the same run.

    Raises:
        UserError: If the data can't be split, or `output_directory` holds something else.
    """
    start_time = time.monotonic()
    output_directory = config.get_output_directory(f"pruned-{config.fusion or 'auto'}")
    source_path = presets.locate_run(config.source) if config.source else None
    run_directory.check_outside_inputs(output_directory, [*config.sources, source_path])
    run_directory.check_writable(output_directory, "fusion_prune")
    source = RunDirectory(source_path) if source_path else None
    if source and source.config["recipe"] not in ("fusion_prune", "sparse_transfer"):
        raise UserError("`source` takes a preset or a run made by fusion_prune or sparse_transfer.")

    strategy = runs.start_tensorflow(distributed=True)
    from tfzoo.reports import fusion as report

    settings, bands = _resolve_settings(config, source)
    schedule = _build_schedule(config, settings)
    settings["stages"] = schedule.get_settings()
    run_directory.check_writable(output_directory, "fusion_prune", settings)
    size = settings["size"]
    dataset = data.load(config.sources, size, str(config.grouping), config.classes, bands)
    inherited = SeenImages.from_run(source) if source else SeenImages()
    seen_digests = classifier.find_seen_digests(dataset, inherited)
    splits = [
        data.split_for_classifier(dataset, config.seed, fold, config.folds, seen_digests)
        for fold in range(config.folds)
    ]
    trainer = _FoldTrainer(settings, schedule, bands, source, to_path(config.weights))

    def produce(run: RunDirectory) -> dict[str, Any]:
        classifier.record_split(run.path, splits[0], inherited)
        trainer.log_estimate(splits, strategy)
        run_job, folds = training.Job(size, config.seed, run.checkpoints, strategy), []
        for index, split in enumerate(splits):
            if len(splits) > 1:
                console.log_message(f"Fold {index + 1} of {len(splits)}.")
            scratch = run.checkpoints / f"fold{index}"
            job, directory = replace(run_job, checkpoints=scratch), scratch if index else run.path
            run_fold = functools.partial(trainer.run_fold, split, job, directory)
            folds.append(run_job.once(f"fold{index}", run_fold))
            shutil.rmtree(scratch, ignore_errors=True)
        baselines = training.Baselines(dataset, trainer.frozen_backbone, size)
        results = _collect_results(splits, folds, [baselines.predict(split) for split in splits])
        results |= {"data": dataset.notes, "synthetic": "demo" in config.sources}
        results |= {name: settings[name] for name in ("fusion", "backbone")}
        report.write_report(run.path, results, splits[0].test, folds[0]["answers"]["pruned"])
        return results

    results = runs.execute_run(
        output_directory,
        "fusion_prune",
        settings,
        splits[0].fingerprints(),
        produce,
        start_time,
        strategy,
        seed=config.seed,
        sources=config.get_locations(),
        preprocessing=run_directory.describe_preprocessing(size, bands),
    )
    return FusionPruneResult(
        output_directory=output_directory,
        summary=report.summarise(results),
        models=classifier.parse_scores(results["models"]),
        cross_validation=classifier.parse_scores(
            results.get("cross_validation", {}).get("models", {})
        ),
        **classifier.get_result_fields(results),
    )


def _resolve_settings(
    config: FusionPruneConfig, source: RunDirectory | None
) -> tuple[dict[str, Any], Bands]:
    """Returns the settings with the defaults that depend on the photos, and how to read those."""
    is_paper, band_order = config.schedule == "paper", config.band_order or USUAL_ORDER
    bands, image_side = data.survey(config.sources, config.classes, band_order.upper())
    if config.band_order and not bands.nir:
        console.log_message("No photo has an NIR band, so `band_order` has no effect on training.")
    settings = config.get_settings() | {
        "band_order": band_order,
        "sparsity": _DEFAULT_SPARSITY if config.sparsity is None else config.sparsity,
        "ranking": config.ranking or ("layer" if is_paper else "lamp"),
    }
    if source:
        stored = {"fusion": "rgb", "backbone": "resnet18", "zca": False, "contrast": False}
        stored |= source.config["settings"]
        settings |= {name: stored[name] for name in _MODEL_SETTINGS if name in stored}
        settings["source"] = source.compute_digest("model.keras")
        stored_order = source.config["preprocessing"].get("band_order", USUAL_ORDER)
        bands = bands if config.band_order else replace(bands, order=stored_order)
    else:
        name = config.backbone or _DEFAULT_BACKBONES[config.schedule]
        backbone = CLASSIFIER_BACKBONES[name]
        max_size = {"paper": 256, "smoke": 48}.get(config.schedule, backbone.size)
        # Pretrained networks downsample 32 times, so they gain from an enlarged photo.
        useful_size = max(image_side, 32) * (2 if backbone.pretrained else 1)
        nir_fusion = "both" if is_paper else "early"
        settings |= {
            "fusion": config.fusion or (nir_fusion if bands.nir else "rgb"),
            "backbone": name,
            "size": config.size or min(max_size, useful_size),
            "zca": is_paper if config.zca is None else config.zca,
            "contrast": bool(config.contrast),
        }
    return settings, replace(bands, nir=settings["fusion"] != "rgb")


def _build_schedule(
    config: FusionPruneConfig, settings: Mapping[str, Any]
) -> schedules.FusionSchedule:
    is_pretrained = CLASSIFIER_BACKBONES[settings["backbone"]].pretrained or bool(config.source)
    overrides = to_list(config.overrides)
    schedule = schedules.fusion(config.schedule, is_pretrained, settings["size"])
    schedule = schedule.with_overrides(overrides)
    skipped = vars(schedule).keys() - _list_stages(settings)
    schedule.log_ineffective_overrides(overrides, skipped, unvalidated=["prune"])
    return schedule


def _list_stages(settings: Mapping[str, Any]) -> list[str]:
    """The names of the stages that run."""
    if settings["tune"] == "head":
        return ["head"]
    return ["train", "prune"] if settings["sparsity"] or settings["narrow"] else ["train"]


class _FoldTrainer:
    """Builds, trains, prunes and exports the model of each fold."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        schedule: schedules.FusionSchedule,
        bands: Bands,
        source: RunDirectory | None,
        weights: Path | None,
    ):
        self._settings, self._schedule, self._bands = settings, schedule, bands
        self._source, self._stage_names = source, _list_stages(settings)
        backbone = CLASSIFIER_BACKBONES[settings["backbone"]]
        self._build_backbone = functools.partial(backbone.build, weights, settings["size"])
        # Built now, so that missing weights are reported before the run directory is created.
        is_pretrained = backbone.pretrained and not source
        self.frozen_backbone = self._build_backbone() if is_pretrained else None

    def log_estimate(self, splits: Sequence[data.Split], strategy: Any) -> None:
        from tfzoo.pipelines.estimates import ModelCost, log_estimate
        from tfzoo.pruning.magnitude import UPDATE_COUNT

        settings, split = self._settings, splits[0]
        source_model = tfzoo.load(self._source.path) if self._source else None
        model = source_model or self.frozen_backbone or self._build_backbone()
        dense = ModelCost.measure(model, settings["size"])
        pruned = dense.scale_width(1 - settings["narrow"])
        stage = getattr(self._schedule, self._stage_names[0])
        backward_share = float(settings["tune"] == "all")
        fold = dense.count_training(stage, len(split.train), strategy, False, backward_share)
        validations = stage.count_validations(len(split.train))
        fold += dense.count_inference(validations * len(split.validation))
        if "prune" in self._stage_names:
            fold += pruned.count_training(self._schedule.prune, len(split.train), strategy)
            fold += pruned.count_ranking() * UPDATE_COUNT
        # The dense float file and the three exports each run on the held-out photos.
        fold += (pruned.count_export() + pruned.count_inference(2 * len(split.test))) * 4
        network_count = 1 if self._source else len(FUSIONS[settings["fusion"]])
        baseline = dense.count_inference(len(split.photos) if self.frozen_backbone else 0)
        log_estimate(fold * (network_count * len(splits)) + baseline, strategy)

    def run_fold(self, split: data.Split, job: training.Job, directory: Path) -> dict[str, Any]:
        """Exports to `directory`. Returns the measurements, and each model's test predictions."""
        dense = pruned = self._build_model(split.train)
        stage = getattr(self._schedule, self._stage_names[0])
        histories = [training.train_classifier(dense, split.train, stage, job, split.validation)]
        if "prune" in self._stage_names:
            pruned, history = self._compress(dense, split.train, job)
            histories.append(history)
        model = training.with_unknown(pruned, split.train, split.validation)
        attribution = runtime.inherit_attribution(self._source.path if self._source else None)
        exports, by_file = deploy.export_trained(
            model, split, directory, self._bands.bits, **attribution
        )
        predictions = {
            "dense": training.predict_classes(dense, split.test, job.size),
            "pruned": by_file["model.tflite"],
        }
        if "model_int8.tflite" in by_file:
            predictions["int8"] = by_file["model_int8.tflite"]

        def measure_model(model: keras.Model) -> dict[str, int]:
            return {
                "params": pruning.count_params(model),
                "nonzero": pruning.count_nonzero(model),
                "macs": pruning.count_macs(model, job.size),
            }

        pixels = split.validation.sample(10).pixels(job.size)
        return {
            **measure_model(pruned),
            "dense": {**measure_model(dense), **deploy.measure_float(dense, pixels)},
            "exports": exports,
            "stages": [asdict(history) for history in histories],
            "answers": {name: indices.tolist() for name, indices in predictions.items()},
        }

    def _build_model(self, train: data.ImageDataset) -> keras.Model:
        import keras

        from tfzoo.models import classifiers

        settings, class_count = self._settings, len(train.classes)
        keras.utils.set_random_seed(settings["seed"])
        if self._source:
            model = classifiers.replace_heads(tfzoo.load(self._source.path), class_count)
        else:
            size, sample = settings["size"], train.sample(_ZCA_IMAGE_COUNT // class_count + 1)
            model = models.fusion_classifier(
                self._build_backbone,
                class_count,
                size,
                settings["fusion"],
                settings["contrast"],
                sample.pixels(size) if settings["zca"] else None,
            )
        classifiers.set_tuning(model, head_only=settings["tune"] == "head")
        return model

    def _compress(
        self, model: keras.Model, train: data.ImageDataset, job: training.Job
    ) -> tuple[keras.Model, training.History]:
        settings, stage = self._settings, self._schedule.prune
        sparsity = settings["sparsity"]
        if settings["schedule"] == "paper":
            sparsity = pruning.create_polynomial_decay(stage.total_steps(len(train)), sparsity)
        return pruning.compress(
            model, train, stage, job, sparsity, settings["ranking"], settings["narrow"]
        )


def _collect_results(
    splits: Sequence[data.Split],
    folds: Sequence[Mapping[str, Any]],
    baselines: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    """`test` is the exported model's own score. Cross-validation scores the method."""
    predictions = [fold["answers"] for fold in folds]
    results = {name: value for name, value in folds[0].items() if name != "answers"}
    results["models"] = classifier.score_predictions(splits[:1], predictions[:1])
    results["baselines"] = classifier.score_predictions(splits[:1], baselines[:1])
    if len(folds) > 1:
        results["cross_validation"] = {
            "folds": len(folds),
            "models": classifier.score_predictions(splits, predictions),
            "baselines": classifier.score_predictions(splits, baselines),
            "answers": predictions,
        }
    return {"test": results["models"]["pruned"], **results}
