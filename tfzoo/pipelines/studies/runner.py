"""Training and testing the variants of a study, each distinct stage only once."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import keras
import numpy as np

import tfzoo
from tfzoo import console, data, fewshot, models, pruning, training
from tfzoo.data.episodes import Episodes, EpisodeSampler
from tfzoo.fewshot import methods, scoring
from tfzoo.models import graphs, resnet_12
from tfzoo.models.registry import STUDY_BACKBONES
from tfzoo.pipelines.estimates import ModelCost, Workload, count_episodes
from tfzoo.pipelines.studies.tables import FOLD_COUNT, Row, Variant
from tfzoo.training import pipeline

_VALIDATION_IMAGES_PER_CLASS, _VALIDATION_EPISODES = 40, 100
# These downsample 32 times, which would leave a crop's final map one or two positions wide.
_UNCROPPED_BACKBONES = ("shufflenet_v2", "mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0")


class _TrainedVariant(NamedTuple):
    backbone: keras.Model
    method: methods.Method
    cut: dict[str, float]  # `gamma_sparsity` and `validation_after_cut`, where they apply.


class ExperimentRunner:
    """Stores its stages in a subdirectory of `cache` named by a hash of all that they depend on."""

    def __init__(
        self,
        split: data.Split,
        schedule: training.Schedule,
        cache: Path,
        size: int = 84,
        seed: int = 0,
        queries: int = 15,
        episodes: int = 1000,
        width: float | None = None,
    ):
        stages = schedule.get_settings()
        inputs = [tfzoo.__version__, split.fingerprints(), stages, size, seed, queries]
        inputs += [width] if width else []
        self._directory = cache / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]
        self._job = training.Job(size, seed, self._directory)
        self._split, self._schedule, self._width = split, schedule, width
        self._queries, self._episode_count = queries, episodes
        self._validation = split.validation.sample(_VALIDATION_IMAGES_PER_CLASS, seed)
        way = min(5, len(self._validation.classes))
        sampler = EpisodeSampler(self._validation, way, 1, queries)
        self._validation_episodes = sampler.sample(_VALIDATION_EPISODES, seed)
        self._latest: dict[Variant, tuple[_TrainedVariant, np.ndarray]] = {}

    def measure_row(self, row: Row) -> dict[str, Any]:
        """Returns the row's `params`, `macs`, `scores` by shot, and measurements of its cut."""

        def test_row() -> dict[str, Any]:
            if row.variant not in self._latest:
                trained = self._train(row.variant)
                maps = self._compute_maps(trained.backbone, self._split.test)
                self._latest = {row.variant: (trained, maps)}
            (backbone, method, cut), maps = self._latest[row.variant]
            return {
                "params": pruning.count_params(backbone),
                "macs": pruning.count_macs(backbone, self._job.size),
                "scores": self._score_tasks(row, maps, method.create_matcher()),
                **cut,
            }

        name = _format_name("test", row.variant, row.way, *row.shots, self._episode_count)
        with self._lock_stage(name):
            return self._job.once(name, test_row)

    def score_baseline(self, row: Row) -> dict[str, Any]:
        """Returns the scores of colour histograms on the row's episodes."""
        (head,) = fewshot.create_baseline_heads(self._split.test).values()
        return self._score_tasks(row, *head)

    def count_workload(self, rows: Sequence[Row]) -> Workload:
        """Returns the work of `rows`, without the stages that the cache holds already."""

        @functools.cache
        def measure_backbone(name: str) -> ModelCost:
            return ModelCost.measure(self._build_backbone(name), self._job.size)

        workloads, train_count = {}, len(self._split.train)
        for row in rows:
            variant, wide = row.variant, measure_backbone(row.variant.backbone)
            slim, schedule = wide.scale_width(1 - variant.ratio), self._get_schedule(variant)
            for stage_name, name in _name_stages(variant).items():
                is_wide = (
                    stage_name in ("pretrain", "sparse_meta") and variant.channels != "scratch"
                )
                cost, stage = wide if is_wide else slim, getattr(schedule, stage_name)
                validation = cost.count_inference(len(self._validation))
                validation += count_episodes(_VALIDATION_EPISODES)
                if not (self._directory / f"{name}.npz").exists():
                    workloads[name] = cost.count_training(
                        stage, train_count, is_episodic="meta" in stage_name
                    ) + validation * stage.count_validations(train_count)
            scoring_work = count_episodes(self._episode_count * len(row.shots))
            workloads[row.label] = slim.count_inference(len(self._split.test)) + scoring_work
        return sum(workloads.values(), Workload())

    def get_training_set(self, variant: Variant) -> data.ImageDataset:
        """Returns the training photos, without the variant's fold."""
        train = self._split.train
        if variant.fold is None:
            return train
        shares = {str(fold): 1 / FOLD_COUNT for fold in range(FOLD_COUNT)}
        return train.take(
            data.split_photos(train, shares, self._job.seed).subsets != str(variant.fold)
        )

    def _get_schedule(self, variant: Variant) -> training.Schedule:
        schedule = self._schedule.for_strategy(variant.strategy)
        if variant.channels == "scratch" or variant.backbone != Variant.backbone:
            schedule = replace(schedule, pretrain=replace(schedule.pretrain, gamma_l1=0.0))
        if variant.backbone in _UNCROPPED_BACKBONES:
            schedule = schedule.with_overrides(f"{stage}.crop=0" for stage in vars(schedule))
        return schedule

    def _build_backbone(self, name: str) -> keras.Model:
        if self._width and name == Variant.backbone:
            return models.resnet12([round(self._width * x) for x in resnet_12.WIDTHS])
        return STUDY_BACKBONES[name].build()

    def _train(self, variant: Variant) -> _TrainedVariant:
        schedule, train = self._get_schedule(variant), self.get_training_set(variant)
        job, names = self._job, _name_stages(variant)
        keras.utils.set_random_seed(job.seed)
        model = self._build_backbone(variant.backbone)
        if variant.channels == "scratch":
            model = keras.models.clone_model(pruning.slim(model, variant.ratio))
        validate = self._create_validator(methods.DeepEMD(0))
        with self._lock_stage(name := names["pretrain"]):
            training.pretrain(model, train, schedule.pretrain, job, validate, name=name)
        with self._lock_stage(name := names["sparse_meta"]):
            fewshot.meta_train(model, train, schedule.sparse_meta, job, validate, name)
        cut = {}
        if variant.backbone == Variant.backbone and variant.channels != "scratch":
            cut["gamma_sparsity"] = models.measure_gamma_sparsity(model)
            console.log_message(
                f"Before any cut, {cut['gamma_sparsity']:.0%} of the γ are near zero."
            )
        if variant.ratio and variant.channels != "scratch":
            random = np.random.default_rng(job.seed) if variant.channels == "random" else None
            model = pruning.slim(model, variant.ratio, random=random)
            cut["validation_after_cut"] = validate(model)["episodes"]
        with self._lock_stage(name := names["recover"]):
            training.pretrain(model, train, schedule.recover, job, validate, name=name)
        method = methods.METHODS[variant.method](graphs.get_final_map(model.outputs).shape[-1])
        validate = self._create_validator(method)
        with self._lock_stage(name := names["meta"]):
            fewshot.meta_train(model, train, schedule.meta, job, validate, name, method)
        return _TrainedVariant(model, method, cut)

    def _create_validator(self, method: methods.Method) -> training.Validator:
        match = method.create_matcher()

        def validate(model: keras.Model) -> dict[str, float]:
            maps = self._compute_maps(model, self._validation)
            predictions = scoring.predict_episodes(maps, self._validation_episodes, match)
            return {"episodes": scoring.score_episodes(predictions).accuracy}

        return validate

    def _compute_maps(self, backbone: keras.Model, dataset: data.ImageDataset) -> np.ndarray:
        model = keras.Model(backbone.input, graphs.get_final_map(backbone.outputs))
        return graphs.run(model, pipeline.iterate_batches(dataset, self._job.size))

    def _draw_tasks(self, row: Row) -> dict[int, Episodes]:
        samplers = (EpisodeSampler(self._split.test, row.way, n, self._queries) for n in row.shots)
        return {x.shot: x.sample(self._episode_count, self._job.seed) for x in samplers}

    def _score_tasks(
        self, row: Row, features: np.ndarray, match: scoring.Matcher
    ) -> dict[str, Any]:
        return {
            str(shot): asdict(
                scoring.score_episodes(scoring.predict_episodes(features, episodes, match))
            )
            for shot, episodes in self._draw_tasks(row).items()
        }

    @contextlib.contextmanager
    def _lock_stage(self, name: str) -> Iterator[None]:
        """Studies may run concurrently. One that needs a stage in progress waits for it."""
        self._directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._directory / f"{name}.lock"):
            yield


def _name_stages(variant: Variant) -> dict[str, str]:
    """The cache name of each stage, from only the fields of `variant` that it depends on."""
    before_meta = before_cut = replace(variant, method=Variant.method)
    if variant.channels != "scratch":
        before_cut = replace(before_meta, ratio=0.0, channels=Variant.channels)
    keys = {"pretrain": before_cut, "sparse_meta": before_cut, "recover": before_meta}
    return {stage: _format_name(stage, key) for stage, key in (keys | {"meta": variant}).items()}


def _format_name(stage: str, variant: Variant, *suffixes: object) -> str:
    changed = [f"{key}={x}" for key, x in asdict(variant).items() if x != getattr(Variant, key)]
    return "-".join(map(str, [stage, *changed, *suffixes]))
