"""TensorFlow's CUDA build lists its GPU kernels on any machine, so this needs no GPU."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from tfzoo import data, models, training
from tfzoo.training import fused
from tfzoo.training.distillation import TeacherTargets


def has_gpu_kernel(node):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(
            node.attr[constraint.name].type in constraint.allowed_values.list.type
            for constraint in kernel.constraint
        )
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def list_cpu_only_operations(train, monkeypatch):
    """Calls `train`, with its step traced as on a GPU."""
    graphs, use_kernels = [], fused.use_kernels

    @contextlib.contextmanager
    def capture_graph(*arguments):
        graphs.append(tf.compat.v1.get_default_graph())
        with monkeypatch.context() as patch:
            patch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
            with use_kernels(*arguments):
                yield

    monkeypatch.setattr(fused, "use_kernels", capture_graph)
    train()
    nodes = graphs[0].as_graph_def().node
    return {node.op for node in nodes if not has_gpu_kernel(node)}


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="This build has no GPU kernels.")
def test_only_reading_the_teacher_targets_has_no_gpu_kernel(monkeypatch):
    photos = data.load("demo", 32, classes="oak*")
    targets = TeacherTargets(np.ones((len(photos), 4), "float32"), np.ones((len(photos), 8, 8, 4)))
    backbone, stage = models.mobilenet_v3_small(None, blocks=1), training.Stage(1, batch=2)

    def train():
        training.pretrain(backbone, photos, stage, training.Job(32), targets=targets)

    assert list_cpu_only_operations(train, monkeypatch) == {"PyFunc"}
