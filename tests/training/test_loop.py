from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfzoo import fewshot, models, training
from tfzoo.errors import UserError
from tfzoo.training import checkpoints, loop, schedules

STAGE = training.Stage(steps=12, batch=16)
JOB = training.Job(size=32)


def build_backbone():
    keras.utils.set_random_seed(0)
    return models.resnet12((8, 16))


def create_linear_objective(gradient):
    """An objective whose loss has this gradient everywhere."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.set_weights([np.ones((1, 1))])

    def loss(_):
        return gradient * tf.reduce_sum(model(tf.ones((1, 1)))), 0.0

    return training.Objective(model, loss, lambda _: np.arange(2))


def test_a_stopped_stage_ends_on_the_weights_of_an_uninterrupted_one(
    demo_split, tmp_path, monkeypatch
):
    whole = build_backbone()
    history = training.pretrain(whole, demo_split.train, STAGE, JOB)
    job, save = replace(JOB, checkpoints=tmp_path), checkpoints.save

    def save_then_stop(path, arrays, state):
        save(path, arrays, state)
        if state["step"] == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(checkpoints, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        training.pretrain(build_backbone(), demo_split.train, STAGE, job)
    resumed = build_backbone()
    assert training.pretrain(resumed, demo_split.train, STAGE, job).curve == history.curve
    assert all(map(np.array_equal, whole.get_weights(), resumed.get_weights(), strict=False))


def test_it_ends_on_the_checkpoint_that_validation_preferred(demo_split):
    objective, seen, accuracies = create_linear_objective(1.0), [], iter([0.2, 0.9, 0.5, 0.4])

    def validate(model):
        seen.append(model.get_weights()[0].item())
        return {"head": next(accuracies)}

    stage = replace(STAGE, validations=3)
    assert training.fit("x", objective, demo_split.train, stage, JOB, validate).best_step == 4
    assert objective.model.get_weights()[0].item() == seen[1] != seen[3]


def test_sgd_decays_weights_through_nesterov_momentum_as_published(demo_split):
    objective = create_linear_objective(0.3)
    stage = replace(STAGE, optimizer="sgd", learning_rate=0.1, drops=1, drop_factor=1.0)
    training.fit("x", objective, demo_split.train, stage, JOB)
    weight, velocity = 1.0, 0.0
    for _ in range(stage.steps):
        gradient = 0.3 + stage.weight_decay * weight
        velocity = 0.9 * velocity + gradient
        weight -= 0.1 * (gradient + 0.9 * velocity)
    assert objective.model.get_weights()[0].item() == pytest.approx(weight, rel=1e-4)


def test_plain_momentum_at_a_constant_rate(demo_split):
    objective = create_linear_objective(0.3)
    stage = replace(STAGE, optimizer="sgd", nesterov=False, constant_rate=True, weight_decay=0)
    training.fit("x", objective, demo_split.train, stage, JOB)
    velocities = [0.3 * (1 - 0.9**step) / 0.1 for step in range(1, stage.steps + 1)]
    expected = 1 - stage.learning_rate * sum(velocities)
    assert objective.model.get_weights()[0].item() == pytest.approx(expected, rel=1e-5)


def test_divergence_is_a_plain_error(demo_split):
    with pytest.raises(UserError, match="diverged at step 1"):
        training.fit("x", create_linear_objective(np.nan), demo_split.train, STAGE, JOB)


def test_meta_training_lowers_the_episode_loss(demo_split):
    stage = training.Stage(steps=50, queries=2, jitter=0.0)
    history = fewshot.meta_train(models.resnet12((8, 8, 16)), demo_split.train, stage, JOB)
    losses = [point["loss"] for point in history.curve]
    assert np.mean(losses[-10:]) < 0.85 * np.mean(losses[:10])


def test_a_student_learns_its_teachers_features(demo_split, tmp_path):
    pixels = keras.Input((32, 32, 3))
    patches = keras.layers.AveragePooling2D(2)(pixels)
    teacher = keras.Model(pixels, [keras.layers.GlobalAveragePooling2D()(patches), patches])
    targets = training.compute_teacher_targets(teacher, demo_split.train, tmp_path)
    stage = replace(STAGE, steps=60, jitter=0.0)
    curve = training.pretrain(build_backbone(), demo_split.train, stage, JOB, targets=targets).curve
    assert curve[-1]["loss"] < curve[0]["loss"] - 2


def test_the_paper_schedule_holds_the_published_settings():
    paper = schedules.named("paper")
    assert (paper.pretrain.epochs, paper.pretrain.batch, paper.pretrain.drops) == (120, 128, 3)
    assert paper.pretrain.validations == paper.pretrain.epochs
    assert (paper.meta.steps, paper.meta.learning_rate, paper.meta.drops) == (5000, 5e-4, 9)


def test_the_fusion_paper_schedule_has_the_published_step_count():
    """The paper trains 20 epochs of 64 on 80% of 20,448 augmented copies of 2,556 photos."""
    stage = schedules.fusion("paper").train
    assert stage.total_steps(round(0.8 * 2556)) == pytest.approx(20 * 0.8 * 20_448 / 64, abs=2)
    assert (stage.learning_rate, stage.constant_rate, stage.nesterov) == (1e-4, True, False)


def test_overrides():
    changed = schedules.named("paper").with_overrides(["pretrain.steps=7", "meta.turns=True"])
    assert changed.pretrain.total_steps(1000) == 7 and changed.meta.turns
    for wrong in ("steps=7", "meta.stepz=1", "meta.steps=1.5", "meta.steps=-1", "meta.crop=3"):
        with pytest.raises(UserError):
            changed.with_overrides([wrong])
