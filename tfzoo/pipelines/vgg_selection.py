"""Selection on the ERJ paper's cuts of VGG16, frozen or fine-tuned in each round."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfzoo import fewshot, models, presets, pruning, training
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import run_directory
from tfzoo.models.registry import VGG_CUTS
from tfzoo.pipelines import runs
from tfzoo.selection import run, study
from tfzoo.training import schedules
from tfzoo.training.stages import Stage

DEPTHS = (*VGG_CUTS, "all")
TUNING_MODES = ("all", "last_stage")
_PAPER_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class VggConfig:
    """The network that takes the place of an encoder.

    Attributes:
        depth: One of `DEPTHS`. "all" runs the study on each cut.
        weights: A local safetensors file of VGG16. Default: the download.
        size: The side of the input. Default: 128, or 224 with the schedule "paper".
        overrides: Changes to the schedule, such as "fine_tune.epochs=5".
        tune: The layers that fine-tuning trains: "all", or the "last_stage" of the cut.
    """

    depth: str
    weights: str | Path | None = None
    size: int | None = None
    overrides: Sequence[str] = ()
    tune: str = "all"


def select_with_vgg(config: run.SelectionConfig, vgg: VggConfig) -> run.SelectionResult:
    """Like `selection.select_photos`. With `config.schedule="paper"`, each round fine-tunes."""
    config.validate()
    if vgg.depth not in DEPTHS:
        raise UserError(f'`depth` is one of {", ".join(DEPTHS)}, not "{vgg.depth}".')
    if vgg.tune not in TUNING_MODES:
        raise UserError(f'`tune` is one of {", ".join(TUNING_MODES)}, not "{vgg.tune}".')
    if config.pool and (vgg.depth == "all" or vgg.overrides):
        raise UserError("`depth=all` and `overrides` are for the study, without `pool`.")
    schedule = schedules.selection(config.schedule).with_overrides(vgg.overrides)
    is_fine_tuned = schedule.fine_tune.total_steps(1) > 0
    if config.schedule != "paper" and vgg.overrides and not is_fine_tuned:
        raise UserError("`overrides` has no effect without fine_tune.epochs or fine_tune.steps.")
    is_partial = vgg.tune == "last_stage"
    if is_partial and not is_fine_tuned:
        raise UserError("`tune` has no effect without fine-tuning. Add `schedule=paper`.")
    run_directory.check_writable(config.output_directory, "erj_select")

    runs.start_tensorflow()
    size = vgg.size or (_PAPER_SIZE if config.schedule == "paper" else VGG_CUTS["deep"].size)
    weights = Path(vgg.weights).expanduser() if vgg.weights else None
    depths = list(VGG_CUTS) if vgg.depth == "all" else [vgg.depth]
    cuts = [VggCut(depth, weights, size, schedule.fine_tune) for depth in depths]
    settings = {"size": size, "stages": schedule.get_settings()}
    if not is_fine_tuned:
        return run.run_selection(config, cuts, None, settings)
    settings |= {"tune": vgg.tune} if is_partial else {}
    log_estimate = functools.partial(_log_estimate, cuts, schedule.fine_tune, is_partial)
    fine_tune = VggCut.create_last_stage_tuner if is_partial else VggCut.create_fine_tuner
    return run.run_selection(config, cuts, fine_tune, settings, log_estimate)


def _log_estimate(
    cuts: Sequence[VggCut],
    stage: Stage,
    is_partial: bool,
    photo_count: int,
    base_sizes: Sequence[int],
) -> None:
    """Each round fine-tunes on its base, and then embeds every photo."""
    from tfzoo.pipelines.estimates import ModelCost, Workload, log_estimate
    from tfzoo.training.last_stage import split_last_stage

    workload = Workload()
    for cut in cuts:
        cost = ModelCost.measure(cut.backbone, cut.preset.size)
        workload += cost.count_inference(photo_count)  # For the final ranking.
        if is_partial:
            frozen = ModelCost.measure(split_last_stage(cut.backbone, cost.size)[0], cost.size)
            workload += frozen.count_inference(photo_count)
            cost -= frozen
        for base_size in base_sizes:
            workload += cost.count_training(stage, base_size) + cost.count_inference(photo_count)
    log_estimate(workload)


class VggCut:
    """The mean of a cut's last feature map, as a `selection.run.Encoder`."""

    def __init__(self, depth: str, weights: Path | None, size: int, stage: Stage):
        self.backbone, self._stage = VGG_CUTS[depth].build(weights), stage
        self._encoder = models.frozen_encoder(depth, self.backbone, size)
        counts = pruning.count_encoder(self._encoder)
        self.preset = presets.Preset(
            depth, size, self._encoder.unknown_limits, params=counts["params"], macs=counts["macs"]
        )
        content = b"".join(weight.tobytes() for weight in self.backbone.get_weights())
        self.digest = hashlib.sha256(content).hexdigest()[:16]

    def embed_dataset(self, dataset: ImageDataset, cache_directory: Path) -> np.ndarray:
        subset_digest = hashlib.sha256(" ".join(dataset.digests).encode()).hexdigest()[:16]
        return fewshot.embed(self._encoder, dataset, cache_directory / subset_digest)

    def create_fine_tuner(self, dataset: ImageDataset) -> study.EmbeddingFunction:
        """Returns a function that trains a copy of the cut on the base, and embeds `dataset`."""
        from tfzoo.models import embedding, graphs
        from tfzoo.training import pipeline

        def embed(base_indices: np.ndarray, seed: int) -> np.ndarray:
            tuned, job = graphs.copy(self.backbone), training.Job(self.preset.size, seed=seed)
            training.pretrain(tuned, dataset.take(base_indices), self._stage, job, name="fine_tune")
            batches = pipeline.iterate_batches(dataset, job.size)
            return graphs.run(embedding.mean_pooled(tuned, job.size), batches)

        return embed

    def create_last_stage_tuner(self, dataset: ImageDataset) -> study.EmbeddingFunction:
        """As `create_fine_tuner`, but only the layers after the last pooling layer train."""
        from tfzoo.training.last_stage import LastStageTuner

        tuner = LastStageTuner(self.backbone, dataset, self.preset.size, self._stage)
        return tuner.embed_after_tuning
