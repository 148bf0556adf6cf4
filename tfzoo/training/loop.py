"""The one training loop. Each kind of training supplies only its loss and its batch sampler."""

import contextlib
import json
import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfzoo import console
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import atomic
from tfzoo.models.gamma_penalty import use_gamma_penalty
from tfzoo.training import bfloat16, checkpoints, distribute, fused, pipeline
from tfzoo.training.stages import Stage

SECONDS_BETWEEN_CHECKPOINTS = 30.0
_CURVE_POINTS = 50

# Returns a model's validation accuracy by head. The highest one selects the checkpoint.
Validator = Callable[[keras.Model], dict[str, float]]
# Called with the steps done and their total, on starting or resuming and after every step. Any
# state that it needs on resuming must be in the model.
Hook = Callable[[int, int], None]


@dataclass(frozen=True)
class Objective:
    model: keras.Model
    loss: Callable[[pipeline.Batch], tuple[Any, Any]]  # Returns the loss and the accuracy.
    pick: pipeline.Picker
    heads: Sequence[keras.Layer] = ()  # Trained along with the model, then discarded.
    adjust: Hook = lambda done, total: None
    is_episodic: bool = False  # Its batch can't be split, so each replica computes all of it.


@dataclass(frozen=True)
class Job:
    """What the stages of one run share."""

    size: int = 84
    seed: int = 0
    checkpoints: Path | None = None  # A directory. With one, an interrupted stage resumes.
    strategy: distribute.Strategy | None = None

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """Returns `work()`, which must be JSON. A resumed run reads the stored result instead."""
        path = self.checkpoints / f"{name}.json" if self.checkpoints else None
        if path and path.exists():
            return json.loads(path.read_text(encoding="utf-8"))
        result = work()
        if path:
            atomic.write_json(path, result)
        return result

    def forget(self, stage_name: str) -> None:
        """Deletes the checkpoint of a stage that no resumed run will need."""
        if self.checkpoints:
            (self.checkpoints / f"{stage_name}.npz").unlink(missing_ok=True)


@dataclass
class History:
    name: str
    step: int = 0
    seconds: float = 0.0
    resumed_seconds: float = 0.0  # The part of `seconds` that a previous process spent.
    curve: list[dict[str, float]] = field(default_factory=list)  # step, loss, accuracy
    validation: list[dict[str, Any]] = field(default_factory=list)  # step, accuracy by head
    best_step: int | None = None


def fit(
    name: str,
    objective: Objective,
    photos: ImageDataset,
    stage: Stage,
    job: Job,
    validate: Validator | None = None,
) -> History:
    """Trains `objective.model` in place, or resumes from the stage's checkpoint.

    Args:
        name: Names the checkpoint and the progress bar, and seeds the batches.
        objective: The model, its loss and its batch sampler. Weight regularizers apply too.
        photos: The training set.
        stage: The length and hyperparameters.
        job: The input size, seed, checkpoint directory and distribution strategy.
        validate: With `stage.validations`, the model ends on the weights that it scored highest.
    """
    total = stage.total_steps(len(photos))
    if total == 0:
        return History(name)
    validate = validate if stage.validations else None
    interval_count = stage.validations or 1
    validation_steps = {round(total * n / interval_count) for n in range(interval_count + 1)}
    state = _State(name, objective, stage, job.checkpoints)
    history = state.history
    if history.step == total:
        return history
    train_step = _compile_step(objective, stage, total, state, job.strategy)
    distribute.synchronise_variables(job.strategy, state.variables)
    if validate and not history.validation:
        state.record_validation(validate(objective.model))
    augmentation = create_augmentation(stage, job.size)
    seed = (job.seed, zlib.crc32(name.encode()))
    batches = pipeline.create_training_batches(
        photos, objective.pick, augmentation, range(history.step, total), seed
    )
    recent_metrics = []
    objective.adjust(history.step, total)
    with console.progress(name, total, history.step) as advance:
        for batch in batches:
            recent_metrics.append(train_step(batch).numpy())
            history.step += 1
            advance(1)
            objective.adjust(history.step, total)
            if not np.isfinite(recent_metrics[-1][0]):
                raise UserError(
                    f"{name} diverged at step {history.step}. Lower learning_rate in `overrides`."
                )
            if validate and history.step in validation_steps:
                state.record_validation(validate(objective.model))
            if history.step % math.ceil(total / _CURVE_POINTS) == 0 or history.step == total:
                loss, accuracy = np.mean(recent_metrics, axis=0).tolist()
                history.curve.append({"step": history.step, "loss": loss, "accuracy": accuracy})
                recent_metrics.clear()
            if history.step < total:
                state.save_if_due()
    state.finish()
    distribute.synchronise_variables(job.strategy, objective.model.variables)
    return history


def create_augmentation(stage: Stage, size: int) -> pipeline.Augmentation:
    names = ("padding", "min_area", "turns", "jitter", "rotation", "shear", "zoom", "shift")
    settings = {name: getattr(stage, name) for name in names}
    return pipeline.Augmentation(size, min(stage.crop, size), **settings)


class _State:
    """The mutable state of a stage. It starts from the stage's checkpoint if there is one."""

    def __init__(self, name: str, objective: Objective, stage: Stage, directory: Path | None):
        parts = [objective.model, *objective.heads]
        self.trainable = [weight for part in parts for weight in part.trainable_weights]
        self.optimizer = _create_optimizer(stage)
        self.optimizer.build(self.trainable)
        self.history = History(name)
        self._model = objective.model.variables
        self._auxiliary = [v for part in [*objective.heads, self.optimizer] for v in part.variables]
        self._best: list[np.ndarray] = []
        self._path = directory / f"{name}.npz" if directory else None
        if self._path and self._path.exists():
            arrays, history = checkpoints.load(self._path)
            self.history, self._best = History(**history), arrays["best"]
            self.history.resumed_seconds = self.history.seconds
            _assign_values(self._model, arrays["model"])
            _assign_values(self._auxiliary, arrays["scratch"])
        self._save_time = time.monotonic()

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self._model, *self._auxiliary]

    def record_validation(self, accuracy: dict[str, float]) -> None:
        history = self.history
        previous = [max(entry["accuracy"].values()) for entry in history.validation]
        if max(accuracy.values()) > max(previous, default=-1):
            history.best_step, self._best = history.step, _get_values(self._model)
        history.validation.append({"step": history.step, "accuracy": accuracy})

    def save_if_due(self) -> None:
        if time.monotonic() - self._save_time >= SECONDS_BETWEEN_CHECKPOINTS:
            self._save()

    def finish(self) -> None:
        _assign_values(self._model, self._best)
        self._best, self._auxiliary = [], []
        self._save()

    def _save(self) -> None:
        self.history.seconds += time.monotonic() - self._save_time
        self._save_time = time.monotonic()
        if self._path:
            arrays = {"model": _get_values(self._model), "scratch": _get_values(self._auxiliary)}
            checkpoints.save(self._path, {**arrays, "best": self._best}, asdict(self.history))


def _get_values(variables: Sequence[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _assign_values(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    if values:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _create_rate_schedule(stage: Stage, total: int) -> Callable[[Any], Any]:
    schedules, peak = keras.optimizers.schedules, stage.learning_rate
    if stage.constant_rate:
        return lambda step: peak
    if stage.drops:
        period = math.ceil(total / (stage.drops + 1))
        return schedules.ExponentialDecay(peak, period, stage.drop_factor, staircase=True)
    warmup = total // 20
    return schedules.CosineDecay(
        peak / 20, total - warmup, warmup_target=peak, warmup_steps=max(warmup, 1)
    )


def _create_optimizer(stage: Stage) -> keras.Optimizer:
    if stage.optimizer == "sgd":
        return keras.optimizers.SGD(momentum=0.9, nesterov=stage.nesterov)
    return fused.AdamW(weight_decay=stage.weight_decay)


def _compile_step(
    objective: Objective,
    stage: Stage,
    total: int,
    state: _State,
    strategy: distribute.Strategy | None,
) -> Callable[..., Any]:
    trainable, optimizer = state.trainable, state.optimizer
    # Keras's own decay bypasses SGD's momentum, which makes it ten times weaker than published.
    l2 = stage.weight_decay if stage.optimizer == "sgd" else 0.0

    def use_precision() -> contextlib.AbstractContextManager[None]:
        is_enabled = stage.bfloat16 and bfloat16.is_available()
        return (
            bfloat16.use_mixed_precision(objective.model)
            if is_enabled
            else contextlib.nullcontext()
        )

    def compute_gradients(batch: pipeline.Batch) -> list[Any]:
        with tf.GradientTape() as tape:
            loss, accuracy = objective.loss(batch)
            penalized = sum((x.regularizer(x) for x in trainable if x.regularizer), loss)
        gradients = tape.gradient(penalized, [weight.value for weight in trainable], None, "zero")
        return [tf.stack([loss, accuracy]), *gradients]

    compute: Callable[[pipeline.Batch], list[Any]] = compute_gradients
    if strategy and not objective.is_episodic:
        parts = [objective.model, *objective.heads]
        compute = distribute.average_over_replicas(strategy, parts, compute_gradients, stage.batch)

    @tf.function(autograph=False)
    def train_step(batch: pipeline.Batch) -> Any:
        with (
            use_precision(),
            fused.use_kernels(objective.model, total),
            use_gamma_penalty(objective.model, stage.gamma_l1),
        ):
            loss_and_accuracy, *gradients = compute(batch)
        # Given the schedule itself, Keras would recompute it for each weight.
        optimizer.learning_rate.assign(_create_rate_schedule(stage, total)(optimizer.iterations))
        if l2:
            gradients = [x + l2 * weight for x, weight in zip(gradients, trainable, strict=True)]
        optimizer.apply(gradients, trainable)
        return loss_and_accuracy

    return train_step


def compute_cross_entropy(logits: Any, labels: Any, smoothing: float = 0.0) -> tuple[Any, Any]:
    """The mean loss and the accuracy, as an objective returns them."""
    targets = tf.one_hot(labels, tf.shape(logits)[-1])
    loss = keras.losses.categorical_crossentropy(targets, logits, True, smoothing)
    correct = tf.argmax(logits, -1, tf.int32) == tf.cast(labels, tf.int32)
    return tf.reduce_mean(loss), tf.reduce_mean(tf.cast(correct, tf.float32))
