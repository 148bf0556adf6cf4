import keras
import numpy as np
import pytest
import tensorflow as tf

from tfzoo import models, pruning, training
from tfzoo.errors import UserError

RATE, GAMMA_L1 = 0.1, 0.5


def test_plain_fit_applies_the_penalty_also_after_saving(tmp_path):
    models.classifier(models.resnet12((4,), GAMMA_L1), 2).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(keras.optimizers.SGD(RATE), "sparse_categorical_crossentropy")
    # The head starts at zero, so the penalty is the first step's only gradient on γ.
    model.fit(np.ones((2, 8, 8, 3)), np.arange(2), verbose=0)
    np.testing.assert_allclose(pruning.gammas(model), 0.5 - RATE * GAMMA_L1, rtol=1e-6)


@pytest.mark.parametrize(("own", "of_stage"), [(GAMMA_L1, 0), (0, GAMMA_L1), (2.0, GAMMA_L1)])
def test_the_loop_applies_the_stages_penalty_or_else_the_models(own, of_stage, demo_split):
    model = models.resnet12((4,), own)
    objective = training.Objective(model, lambda _: (tf.zeros(()), 0.0), lambda _: np.arange(2))
    settings = {"optimizer": "sgd", "nesterov": False, "constant_rate": True, "weight_decay": 0}
    stage = training.Stage(steps=1, learning_rate=RATE, gamma_l1=of_stage, **settings)
    training.fit("x", objective, demo_split.train, stage, training.Job(32))
    gammas = pruning.gammas(model)
    np.testing.assert_allclose(gammas, 0.5 - RATE * GAMMA_L1, rtol=1e-6)
    assert float(sum(model.losses)) == pytest.approx(own * gammas.sum())


def test_the_penalty_survives_slimming_and_can_be_removed():
    slim = pruning.slim(models.resnet12((4,), GAMMA_L1), 0.5)
    assert float(sum(slim.losses)) == pytest.approx(GAMMA_L1 * 0.5 * 4 * 2)
    models.set_gamma_penalty(slim, 0)
    assert not slim.losses
    with pytest.raises(UserError, match="gamma_l1"):
        models.set_gamma_penalty(slim, -1)


def test_gamma_sparsity_is_relative_to_each_layer():
    model = models.resnet12((4,))
    model.get_layer("block1_1_bn").gamma.assign([-2, 0.019, -0.021, 0])
    model.get_layer("block1_2_bn").gamma.assign([2e-3] * 4)
    model.get_layer("block1_3_bn").gamma.assign([1e-5] * 4)
    assert models.measure_gamma_sparsity(model) == 6 / 16
