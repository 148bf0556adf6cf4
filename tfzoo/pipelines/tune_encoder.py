"""Fine-tunes DINOv2 on episodes within each crop, and scores it on crops left out of training."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfzoo import pruning, runtime, training
from tfzoo.data import crop_sets
from tfzoo.data.dataset import ImageDataset
from tfzoo.data.splits import Split
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.pipelines import runs
from tfzoo.pipelines.config import Location, RunResult, TrainingConfig, to_list, to_path
from tfzoo.presets import registry
from tfzoo.presets.preset import Preset
from tfzoo.scores import Score
from tfzoo.training import schedules
from tfzoo.vectors import compute_squared_distances

if TYPE_CHECKING:
    import keras

    from tfzoo.models.field import FieldConfig
    from tfzoo.training.stages import Stage

_SIZE = 224
_SOURCE_SIZE = 256  # Random crops need more detail than the model's input holds.
# Episodes of 20 training photos that fit the whitening, and the unknown limits.
_EPISODE_COUNTS = {"smoke": (2, 1), "fast": (20, 8)}
_CREDIT = "DINOv2 (Oquab et al. 2023, Meta AI; Apache-2.0), fine-tuned on {crops}."


@dataclass(frozen=True, kw_only=True)
class TuneEncoderConfig(TrainingConfig):
    """The settings of `run_tune_encoder`, besides those of `TrainingConfig`.

    Each source of `data` is one crop.

    Attributes:
        test_data: Crops to score on and never to train on.
        weights: A local safetensors file of DINOv2. Default: download DINOv2-S.
        blocks: How many of the last transformer blocks are trained.
        strength: The share of the trained update that the encoder keeps.
        train_size: The side of the training views in pixels. The encoder always takes 224.
        test_photos: The most photos of each test class.
        episodes: Support sets drawn for each test crop and label count.
    """

    test_data: Location | Sequence[Location] = ()
    weights: Location | None = None
    blocks: int = 3
    strength: float = 0.45
    train_size: int = 168
    test_photos: int = 100
    episodes: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_choice("schedule", ("smoke", "fast"))
        self.check_range("blocks", 1, 40)
        self.check_range("strength", 0, 1)
        self.check_range("train_size", 56, 448)
        self.check_range("test_photos", 2, 10_000)
        self.check_range("episodes", 2, 10_000)
        if self.train_size % 14:
            raise UserError(f"`train_size` must be a multiple of 14, not {self.train_size}.")

    @property
    def test_sources(self) -> list[str]:
        return [str(source) for source in to_list(self.test_data)]


@dataclass(frozen=True, kw_only=True)
class TuneEncoderResult(RunResult):
    """The result of `run_tune_encoder`.

    Attributes:
        crops: Balanced accuracy by test crop, by method ("tuned", "tuned_logistic", "frozen",
            "frozen_logistic") and by task ("5_labels", "20_labels", "all_labels").
    """

    crops: Mapping[str, Mapping[str, Mapping[str, Score]]]


def run_tune_encoder(config: TuneEncoderConfig) -> TuneEncoderResult:
    """Trains, exports and scores an encoder for `tfzoo.enroll`, or resumes the same run.

    Raises:
        UserError: If a crop has fewer than two classes, or `output_directory` holds something else.
    """
    start_time = time.monotonic()
    overrides = to_list(config.overrides)
    schedule = schedules.get_tuning_schedule(config.schedule).with_overrides(overrides)
    schedule.log_ineffective_overrides(overrides, episodic=["tune"], unvalidated=["tune"])
    settings = config.get_settings() | {"stages": schedule.get_settings()}
    del settings["test_data"]  # A location. The fingerprints compare its content.
    output_directory = config.get_output_directory("tuned")
    run_directory.check_outside_inputs(output_directory, [*config.sources, *config.test_sources])
    run_directory.check_writable(output_directory, "tune_encoder", settings)

    split = crop_sets.load_crop_split(
        config.sources,
        config.test_sources,
        {_SIZE, max(_SOURCE_SIZE, config.train_size)},
        str(config.grouping),
        to_list(config.classes),
        config.test_photos,
        config.seed,
    )
    runs.start_tensorflow()
    from tfzoo.models import field, vit

    weights = to_path(config.weights) or vit.HUB_NAME
    architecture = field.FieldConfig.for_backbone(vit.read_config(weights, _SIZE))
    if config.blocks > (depth := architecture.backbone.depth):
        raise UserError(f"`blocks` must be at most {depth}, not {config.blocks}.")
    results = runs.execute_run(
        output_directory,
        "tune_encoder",
        settings,
        split.fingerprints(),
        lambda run: _produce_run(config, schedule.tune, architecture, weights, split, run),
        start_time,
        seed=config.seed,
        sources=config.get_locations() | {"test_data": config.test_sources},
        preprocessing=run_directory.describe_preprocessing(_SIZE),
    )
    from tfzoo.reports import tuning

    return TuneEncoderResult(
        output_directory=output_directory,
        seconds=results["seconds"],
        synthetic=results["synthetic"],
        summary=tuning.summarize_results(results),
        crops={
            crop: {
                method: {task: Score.from_json(score) for task, score in by_task.items()}
                for method, by_task in entry["methods"].items()
            }
            for crop, entry in results["crops"].items()
        },
    )


def _produce_run(
    config: TuneEncoderConfig,
    stage: Stage,
    architecture: FieldConfig,
    weights: str | Path,
    split: Split,
    run: run_directory.RunDirectory,
) -> dict[str, Any]:
    from tfzoo.deploy import field_export
    from tfzoo.fewshot import tuning
    from tfzoo.reports.tuning import write_tuning_report

    split.save(run.path)
    train = split.train
    trainable = tuning.build_trainable(architecture, weights, config.train_size, config.blocks)
    model = tuning.build_pretrained(architecture, weights)
    _log_estimate(trainable, model, stage, split, config, architecture.backbone.depth)
    job = training.Job(config.train_size, config.seed, run.checkpoints)
    history = tuning.fit_episodes(trainable, train, stage, job)
    tuning.interpolate_weights(model, trainable, config.strength)
    sampler, random = crop_sets.CropEpisodeSampler(train, 5, 4), np.random.default_rng(config.seed)
    whitening_count, limit_count = _EPISODE_COUNTS[config.schedule]
    tuning.fit_whitening(model, train, [sampler.draw(random) for _ in range(whitening_count)])
    exports = field_export.export_field_encoder(
        model, architecture, run.path, train.pixels(_SIZE, slice(4))
    )

    counts = {"params": pruning.count_params(model), "macs": pruning.count_macs(model, _SIZE)}
    train_crops = sorted(set(crop_sets.get_crop_names(train).tolist()))
    preset = Preset(
        name=run.path.resolve().name,
        size=_SIZE,
        unknown_limits=(0.0, 4.0),
        seen_classes=tuple(sorted({name.partition("/")[2] for name in train.classes})),
        credit=_CREDIT.format(crops=", ".join(train_crops)),
        architecture="field",
        params=counts["params"],
        macs=counts["macs"],
    )
    encoder = runtime.LiteEncoder(registry.EncoderFiles(preset, run.path / "encoder.tflite", None))
    limits = _fit_unknown_limits(encoder, train, [sampler.draw(random) for _ in range(limit_count)])
    replace(preset, unknown_limits=limits).save(run.path)
    scored = _score_test_crops(
        encoder, weights, crop_sets.split_by_crop(split.test), config, run.checkpoints
    )
    results = {
        **counts,
        "test": _average_crops(scored),
        "crops": scored,
        "train": {"crops": train_crops, "classes": len(train.classes), "photos": len(train)},
        "stages": [asdict(history)],
        "exports": exports,
        "data": split.photos.notes,
        "synthetic": "demo" in (*config.sources, *config.test_sources),
    }
    write_tuning_report(run.path, results)
    return results


def _log_estimate(
    trainable: keras.Model,
    model: keras.Model,
    stage: Stage,
    split: Split,
    config: TuneEncoderConfig,
    depth: int,
) -> None:
    from tfzoo.pipelines.estimates import ModelCost, log_estimate

    training_workload = ModelCost.measure(trainable, config.train_size).count_training(
        stage, len(split.train), is_episodic=True, backward_share=config.blocks / depth
    )
    image_count = 20 * sum(_EPISODE_COUNTS[config.schedule]) + 2 * len(split.test)
    cost = ModelCost.measure(model, _SIZE)
    log_estimate(training_workload + cost.count_export() + cost.count_inference(image_count))


def _fit_unknown_limits(
    encoder: runtime.LiteEncoder, train: ImageDataset, episodes: Sequence[np.ndarray]
) -> tuple[float, float]:
    """Returns bounds on the unknown threshold, from the distances between training photos."""
    same, different = [], []
    for indices in episodes:
        embeddings, labels = encoder.embed(train.pixels(_SIZE, indices)), train.labels[indices]
        rows, columns = np.triu_indices(len(indices), 1)
        distances = compute_squared_distances(embeddings, embeddings)[rows, columns]
        same += distances[labels[rows] == labels[columns]].tolist()
        different += distances[labels[rows] != labels[columns]].tolist()
    # The squared distance between two photos is twice that from either to their class mean.
    # The upper limit admits classes as varied as a whole crop, which those of insects are.
    low = float(np.quantile(same, 0.25)) / 2
    return low, max(low, float(np.quantile(different, 0.99)) / 2)


def _score_test_crops(
    encoder: runtime.LiteEncoder,
    weights: str | Path,
    test_crops: Mapping[str, ImageDataset],
    config: TuneEncoderConfig,
    cache_directory: Path,
) -> dict[str, Any]:
    from tfzoo.fewshot import crop_scores, tuning

    scored = {}
    for name, dataset in test_crops.items():
        tuned = encoder.embed_dataset(dataset, cache_directory)
        frozen = tuning.embed_frozen(weights, dataset, _SIZE)
        methods = {
            "tuned": (tuned, crop_scores.predict_discriminant),
            "tuned_logistic": (tuned, crop_scores.predict_logistic),
            "frozen": (frozen, crop_scores.predict_discriminant),
            "frozen_logistic": (frozen, crop_scores.predict_logistic),
        }
        by_method = crop_scores.score_crop(dataset, methods, config.episodes, config.seed)
        scored[name] = {
            "classes": len(dataset.classes),
            "photos": len(dataset),
            "methods": {
                method: {task: asdict(score) for task, score in by_task.items()}
                for method, by_task in by_method.items()
            },
        }
    return scored


def _average_crops(scored: Mapping[str, Any]) -> dict[str, dict[str, float]] | None:
    """Returns the tuned encoder's mean over the test crops, for each task that all of them have."""
    by_crop = [entry["methods"]["tuned"] for entry in scored.values()]
    if not by_crop:
        return None
    return {
        task: {
            "accuracy": float(np.mean([scores[task]["accuracy"] for scores in by_crop])),
            "ci95": float(np.linalg.norm([scores[task]["ci95"] for scores in by_crop]))
            / len(by_crop),
        }
        for task in by_crop[0]
        if all(task in scores for scores in by_crop)
    }
