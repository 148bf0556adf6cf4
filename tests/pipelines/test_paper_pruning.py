import os

import numpy as np
import pytest
import tensorflow as tf

from tests import helpers
from tfzoo import deploy, pipelines, pruning
from tfzoo.pruning import magnitude


def test_the_paper_schedule_prunes_by_tfmot_and_leaves_keras_3(tmp_path, monkeypatch):
    schedules, models, create_pruner = [], [], magnitude.Pruner.__init__

    def record_schedule(self, kernels, schedule, ranking):
        schedules.append(schedule)
        create_pruner(self, kernels, schedule, ranking)

    def stop_at_export(model, *args, **kwargs):
        models.append(model)
        raise KeyboardInterrupt

    monkeypatch.setattr(magnitude.Pruner, "__init__", record_schedule)
    monkeypatch.setattr(deploy, "export_trained", stop_at_export)
    config = pipelines.FusionPruneConfig(
        data=helpers.write_leaves(tmp_path / "data", ["bean_rust", "oak_blight"], range(8)),
        output_directory=tmp_path / "run",
        schedule="paper",
        size=32,
        zca=False,
        overrides=["train.steps=0", "prune.steps=7", "prune.batch=4"],
    )
    with pytest.raises(KeyboardInterrupt):
        pipelines.run_fusion_prune(config)
    (schedule,), (model,) = schedules, models
    assert type(schedule).__module__.startswith("tensorflow_model_optimization")
    expected = pruning.CubicSchedule.over(7, 0.9)
    for step in range(1, 8):
        assert tuple(map(float, schedule(step))) == pytest.approx(tuple(map(float, expected(step))))
    assert np.mean(model.get_layer("dense").kernel.numpy() == 0) > 0.5
    assert tf.keras.Model.__module__.startswith("keras.")
    assert "TF_USE_LEGACY_KERAS" not in os.environ
