"""Distils any classifier into a small one, on the user's unlabelled photos."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfzoo import console, data, deploy, pruning, runtime, training
from tfzoo.errors import UserError
from tfzoo.io import parallel, run_directory
from tfzoo.io.run_directory import RunDirectory
from tfzoo.models import backend
from tfzoo.pipelines import classifier, distill_pool, runs
from tfzoo.pipelines.config import Location, RunResult, to_list, to_path
from tfzoo.runtime.comparison import measure_agreement, measure_file
from tfzoo.runtime.predictor import MODEL_FILE, Predictor
from tfzoo.runtime.teacher import CORNER_SHARE, TeacherOutputs, add_corner_views, run_teacher
from tfzoo.scores import Score
from tfzoo.training.stages import Stage, Stages

if TYPE_CHECKING:
    import keras

DEFAULT_MAX_SIZE, _MIN_MAX_SIZE = 1.0, 0.25
_SIZES = (64, 160)  # The student's input is the teacher's, within these.
_MIN_KNOWN_PHOTOS = 2
_MAX_TEACHER_ACCURACY = 0.98  # A few labelled photos that are all right don't prove more.
_NARROWING_PHOTO_COUNT = 128
_CREDIT = "Starting weights: MobileNetV3-Small from timm, Apache-2.0."
SCHEDULES = {
    "smoke": Stage(steps=30, batch=16, learning_rate=2e-3, weight_decay=0.01, jitter=0.1),
    "fast": Stage(steps=1000, batch=32, learning_rate=2e-3, weight_decay=0.01, jitter=0.1),
}


@dataclass(frozen=True)
class _Schedule(Stages):
    distill: Stage


@dataclass(frozen=True, kw_only=True)
class DistillConfig:
    """The settings of `run_distill`. An invalid value raises `UserError` on construction.

    Attributes:
        model: The teacher: a classifier's run directory, preset name or `.tflite` file.
        pool: Unlabelled photos: a directory or zip, or several of these or of photo paths.
        output_directory: The run directory. Default: a name under `runs/`.
        max_size: The limit on `model.tflite`, in MB.
        weights: A local safetensors file in place of MobileNetV3-Small's download.
        schedule: "fast", or "smoke" to only prove the path.
        overrides: Changes to the schedule, such as "distill.steps=3000".
        seed: The seed of every random choice.
    """

    model: Location
    pool: Location | Sequence[Location]
    output_directory: Location | None = None
    max_size: float = DEFAULT_MAX_SIZE
    weights: Location | None = None
    schedule: str = "fast"
    overrides: str | Sequence[str] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if not _MIN_MAX_SIZE <= self.max_size < math.inf:
            raise UserError(f"`max_size` must be {_MIN_MAX_SIZE} MB or more, not {self.max_size}.")
        if self.schedule not in SCHEDULES:
            raise UserError(f'`schedule` must be fast or smoke, not "{self.schedule}".')
        if not 0 <= self.seed <= 2**31:
            raise UserError(f"`seed` must be from 0 to {2**31:,}, not {self.seed}.")
        if not to_list(self.pool):
            raise UserError("`pool` is empty.")
        self.build_schedule(_SIZES[1])

    def build_schedule(self, size: int) -> _Schedule:
        stage = replace(SCHEDULES[self.schedule], crop=round(size * CORNER_SHARE))
        return _Schedule(stage).with_overrides(to_list(self.overrides))


@dataclass(frozen=True, kw_only=True)
class DistillResult(RunResult):
    """Besides the fields of `RunResult`.

    Attributes:
        agreement: The share of held-out photos on which the student gives the teacher's answer.
            It is not an accuracy.
        shortfalls: What is wrong with the pool or the student, with what would help.
        bytes: The size of `model.tflite`.
        latency_ms: Its time for a photo on one thread.
    """

    agreement: Score
    shortfalls: Sequence[str]
    bytes: int
    latency_ms: float


def run_distill(config: DistillConfig) -> DistillResult:
    """Trains and exports a student of `config.model`, or resumes the same run.

    Raises:
        UserError: The teacher or the pool is unusable, or `output_directory` holds something else.
    """
    start_time, sources = time.monotonic(), to_list(config.pool)
    backend.check_installed()
    teacher = Predictor(config.model)
    if len(set(teacher.labels)) < len(teacher.labels):
        raise UserError(f"The labels.txt of {config.model} has a class name more than once.")
    default_directory = f"runs/{teacher.path.resolve().stem}-small"
    output_directory = Path(config.output_directory or default_directory).expanduser()
    run_directory.check_outside_inputs(output_directory, [*sources, teacher.path])
    size = int(np.clip(max(teacher.input_shape[:2]), *_SIZES))
    schedule = config.build_schedule(size)
    schedule.log_ineffective_overrides(to_list(config.overrides), unvalidated=["distill"])
    settings = {
        "teacher": teacher.model.digest,
        "labels": teacher.labels,
        "backbone": "mobilenet_v3_small",
        "fusion": "early" if teacher.takes_nir else "rgb",
        "size": size,
        **{name: getattr(config, name) for name in ("max_size", "schedule", "seed")},
        "stages": schedule.get_settings(),
    }
    run_directory.check_writable(output_directory, "distill", settings)
    split = distill_pool.load_pool(teacher, sources, size, config.seed)
    runs.start_tensorflow()
    from tfzoo.reports import distillation as report

    trainer = _StudentTrainer(config, teacher, split, size, schedule.distill)
    with run_directory.open_run(
        output_directory,
        "distill",
        settings,
        split.fingerprints(),
        seed=config.seed,
        preprocessing=run_directory.describe_preprocessing(size, teacher.bands),
    ) as run:
        results = run.execute(trainer.produce, start_time)
    return DistillResult(
        output_directory=output_directory,
        seconds=results["seconds"],
        synthetic=results["synthetic"],
        summary=report.summarise(results),
        agreement=Score.from_json(results["agreement"]),
        shortfalls=results["shortfalls"],
        bytes=results["student"]["bytes"],
        latency_ms=results["student"]["latency_ms"],
    )


class _StudentTrainer:
    def __init__(
        self, config: DistillConfig, teacher: Predictor, split: data.Split, size: int, stage: Stage
    ):
        """Refuses what can't work, and runs the teacher, before a run directory is created."""
        from tfzoo.models.student import build_student
        from tfzoo.pipelines.student_network import build_within

        self._teacher, self._stage, self._job = teacher, stage, training.Job(size, config.seed)
        build = functools.partial(
            build_student,
            class_count=len(teacher.labels),
            size=size,
            has_nir=teacher.takes_nir,
            weights=to_path(config.weights),
        )
        pixels = split.train.pixels(size, slice(_NARROWING_PHOTO_COUNT))
        self._model = build_within(build, round(config.max_size * 1e6), pixels)
        self._outputs = run_teacher(teacher, split.photos)
        self._true_labels = distill_pool.find_true_labels(split.photos, teacher.labels)
        self._targets = _apply_true_labels(self._outputs, self._true_labels)
        self._split = distill_pool.apply_labels(
            split, teacher.labels, self._targets.probabilities.argmax(1)
        )
        self._is_train = split.subsets == "train"
        # What the teacher doesn't know must not count as usual, nor towards the agreement.
        is_known = ~self._targets.unknown
        self._is_fitted, self._is_held_out = is_known & self._is_train, is_known & ~self._is_train
        if min(self._is_fitted.sum(), self._is_held_out.sum()) < _MIN_KNOWN_PHOTOS:
            raise UserError(
                f"The teacher marks {np.sum(~is_known):,} of the {len(is_known):,} photos unknown. "
                "Give `pool` photos of its classes."
            )

    def produce(self, run: RunDirectory) -> dict[str, Any]:
        from tfzoo.reports import distillation as report
        from tfzoo.training.calibration import rescale_confidence

        teacher, size = self._teacher, self._job.size
        classifier.record_split(run.path, self._split, distill_pool.get_teacher_images(teacher))
        # Without the teacher's size, views are cut from the pixels that the student will get.
        photos = replace(self._split.photos, store={size: self._split.photos.store[size]})
        teacher_file = measure_file(teacher, self._split.photos)
        teacher_seconds = teacher_file["latency_ms"] / 1000
        history = self._train(photos.take(self._is_train), run.checkpoints, teacher_seconds)

        console.log_message("Calibrating and exporting.")
        held_out, teacher_outputs = (
            photos.take(self._is_held_out),
            self._outputs.take(self._is_held_out),
        )
        targets = self._targets.probabilities[self._is_held_out]
        if accuracy := _get_accuracy(teacher):  # It says more than the teacher's own confidence.
            targets = rescale_confidence(targets, min(accuracy, _MAX_TEACHER_ACCURACY))
        model = training.with_unknown(self._model, photos.take(self._is_fitted), held_out, targets)
        expected = teacher_outputs.probabilities.argmax(1)
        exports = self._export(model, run.path, held_out.pixels(size), expected)
        student = Predictor(run.path / MODEL_FILE)
        answers = student.model.run_timed(held_out.pixels(size))[0]["probabilities"].argmax(1)
        counts = np.bincount(photos.labels[self._is_fitted], minlength=len(teacher.labels))
        results = {
            "test": None,
            **measure_agreement(teacher, teacher_outputs, answers, held_out.groups),
            "pool": {
                "photos": len(photos),
                "unknown": int(self._targets.unknown.sum()),
                "by_class": dict(zip(teacher.labels, counts.tolist(), strict=True)),
            },
            "student": measure_file(student, photos),
            "teacher": teacher_file,
            "params": pruning.count_params(self._model),
            "macs": pruning.count_macs(self._model, size),
            "exports": exports,
            "stages": [asdict(history)],
            "data": photos.notes,
            "synthetic": False,
        }
        results["shortfalls"] = report.list_shortfalls(results)
        report.write_report(run.path, results, held_out, (expected, answers))
        return results

    def _train(
        self, photos: data.ImageDataset, checkpoint_directory: Path, teacher_seconds: float
    ) -> training.History:
        from tfzoo.pipelines.estimates import ModelCost, Workload, log_estimate
        from tfzoo.training.student import train_student

        cornered_count = (distill_pool.MAX_POOL_PHOTOS - len(self._split.photos)) // 4
        cornered_count = int(np.clip(cornered_count, 0, len(photos)))
        cost = ModelCost.measure(self._model, self._job.size)
        work = cost.count_training(self._stage, len(photos), backward_share=0.5)
        work += Workload(0, 4 * cornered_count * teacher_seconds / parallel.WORKER_COUNT)
        log_estimate(work + cost.count_export() * 3)

        outputs = self._outputs.take(self._is_train)
        outputs = add_corner_views(self._teacher, self._split.train, outputs, cornered_count)
        targets = _apply_true_labels(outputs, self._true_labels[self._is_train])
        job = replace(self._job, checkpoints=checkpoint_directory)
        return train_student(
            self._model, photos, targets.probabilities, targets.embeddings, self._stage, job
        )

    def _export(
        self, model: keras.Model, directory: Path, pixels: np.ndarray, answers: np.ndarray
    ) -> dict[str, Any]:
        from tfzoo.deploy.trained import DEFAULT_CREDIT, DEFAULT_LICENCE

        teacher = self._teacher
        attribution = runtime.inherit_attribution(teacher.path)
        checks = deploy.export_classifier(
            model,
            teacher.labels,
            directory,
            None,
            pixels,
            answers,
            teacher.bands.bits if teacher.bands else 16,
            licence=attribution.get("licence", DEFAULT_LICENCE),
            credit=f"{attribution.get('credit', DEFAULT_CREDIT).rstrip('.')}. {_CREDIT}",
            min_confidence=teacher.min_confidence,
            weights_8bit=True,
        )
        # The checks scored the files against the teacher's answers, which is no accuracy.
        return {
            name: {key: x for key, x in check.items() if key not in ("accuracy", "ci95")}
            for name, check in checks.items()
        }


def _get_accuracy(teacher: Predictor) -> float | None:
    """Returns the teacher's cross-validated or test accuracy, if its run has one."""
    results = teacher.run.read_json(run_directory.RESULTS_FILE) if teacher.run else {}
    return (results.get("test") or {}).get("accuracy")


def _apply_true_labels(outputs: TeacherOutputs, labels: np.ndarray) -> TeacherOutputs:
    """Replaces the teacher's answer where `labels` is not -1."""
    one_hot = np.eye(outputs.probabilities.shape[1], dtype=np.float32)[labels]
    probabilities = np.where(labels[:, None] >= 0, one_hot, outputs.probabilities)
    return TeacherOutputs(probabilities, outputs.unknown & (labels < 0), outputs.embeddings)
