"""The device and the time of a run, estimated before it starts.

A run is a sum of `Workload`s, each counted from its model's shapes. A short convolution benchmark
on the device converts them to seconds:

    cost = ModelCost.measure(model, size)
    log_estimate(cost.count_training(stage, image_count) + cost.count_inference(test_count))
"""

import functools
import math
import os
import time
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfzoo import console, pruning
from tfzoo.models import graphs
from tfzoo.training import bfloat16, distribute
from tfzoo.training.stages import Stage

# Memory-bound work, as the convolution FLOPs that take the same time. Fitted to CPU profiles.
_TRAINING_FLOPS_PER_ACTIVATION = 200
_INFERENCE_FLOPS_PER_ACTIVATION = 40
_OPTIMIZER_FLOPS_PER_PARAM = 200
# Work in Python, which the device doesn't speed up.
_SECONDS_PER_STEP = 0.005
_SECONDS_PER_EPISODE = 0.012
_RANKING_SECONDS_PER_PARAM = 1e-7
_TRACING_SECONDS = 3.0
_EXPORT_SECONDS, _EXPORT_SECONDS_PER_PARAM = 6.0, 1e-6

_BENCHMARK_MAP_SHAPE, _BENCHMARK_KERNEL_SHAPE = (16, 16, 64), (3, 3, 64, 64)
_BENCHMARK_BATCHES = (32, 128, 512, 2048)
_MIN_BENCHMARK_CALL_SECONDS, _BENCHMARK_SECONDS = 0.01, 0.3
_SECONDS_BY_UNIT = {"hour": 3600, "minute": 60}


@dataclass(frozen=True)
class Workload:
    """Arithmetic on the device, and `seconds` of other work. Supports `+`, and `*` by a number."""

    flops: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: Workload) -> Workload:
        return Workload(self.flops + other.flops, self.seconds + other.seconds)

    def __mul__(self, count: float) -> Workload:
        return Workload(self.flops * count, self.seconds * count)


@dataclass(frozen=True)
class ModelCost:
    """Multiply-accumulates and layer outputs for one image of `size` px, and parameters."""

    size: int
    macs: float
    activations: float
    params: float

    @classmethod
    def measure(cls, model: keras.Model, size: int) -> ModelCost:
        sized = model if model.inputs[0].shape[1] == size else graphs.copy(model, size)
        outputs = keras.tree.flatten([layer.output for layer in graphs.list_layers(sized)])
        activations = sum(math.prod(filter(None, output.shape)) for output in outputs)
        return cls(size, pruning.count_macs(sized, size), activations, pruning.count_params(sized))

    def __sub__(self, part: ModelCost) -> ModelCost:
        """The cost of the layers that are not in `part`."""
        return ModelCost(
            self.size,
            self.macs - part.macs,
            self.activations - part.activations,
            self.params - part.params,
        )

    def scale_width(self, share: float) -> ModelCost:
        """The cost with `share` of every layer's channels."""
        return ModelCost(
            self.size, self.macs * share**2, self.activations * share, self.params * share**2
        )

    def count_training(
        self,
        stage: Stage,
        image_count: int,
        strategy: distribute.Strategy | None = None,
        is_episodic: bool = False,
        backward_share: float = 1.0,
    ) -> Workload:
        """One `loop.fit` without its validations.

        Args:
            stage: The stage to train.
            image_count: The number of training images, which converts epochs to steps.
            strategy: Divides each batch among its replicas, unless `is_episodic`.
            is_episodic: Whether a step is one episode.
            backward_share: The share of the network that gradients pass through.
        """
        if not (steps := stage.total_steps(image_count)):
            return Workload()
        batch = stage.batch / (strategy.num_replicas_in_sync if strategy else 1)
        batch = stage.way * (stage.shot + stage.queries) if is_episodic else batch
        area = (min(stage.crop or self.size, self.size) / self.size) ** 2
        macs = self.macs / (2 if stage.bfloat16 and bfloat16.is_available() else 1)
        # The backward pass costs twice the forward pass.
        per_image = 2 * macs + _TRAINING_FLOPS_PER_ACTIVATION / 3 * self.activations
        per_step = batch * area * per_image * (1 + 2 * backward_share)
        per_step += _OPTIMIZER_FLOPS_PER_PARAM * self.params * backward_share
        return Workload(per_step, _SECONDS_PER_STEP) * steps + Workload(0, _TRACING_SECONDS)

    def count_inference(self, image_count: int) -> Workload:
        per_image = 2 * self.macs + _INFERENCE_FLOPS_PER_ACTIVATION * self.activations
        return Workload(per_image * image_count)

    def count_ranking(self) -> Workload:
        """Ranking every weight for one update of the pruning masks."""
        return Workload(0, _RANKING_SECONDS_PER_PARAM * self.params)

    def count_export(self) -> Workload:
        """Tracing, converting and checking one exported file."""
        return Workload(0, _EXPORT_SECONDS + _EXPORT_SECONDS_PER_PARAM * self.params)


def count_episodes(episode_count: int) -> Workload:
    """Scoring episodes on features that are computed already."""
    return Workload(0, _SECONDS_PER_EPISODE * episode_count)


def estimate_seconds(workload: Workload) -> float:
    return workload.flops / measure_throughput() + workload.seconds


def log_estimate(workload: Workload, strategy: distribute.Strategy | None = None) -> None:
    """Logs the device, and the estimated time of the whole run."""
    duration = format_duration(estimate_seconds(workload))
    console.log_message(
        f"Device: {describe_device(strategy)}. Estimated time of the whole run: about {duration}."
    )


@functools.cache
def measure_throughput() -> float:
    """FLOPs a second of a convolution and its gradients, on the default device as it is loaded."""
    kernel = tf.ones(_BENCHMARK_KERNEL_SHAPE)

    def time_call(maps: tf.Tensor) -> float:
        start_time = time.perf_counter()
        with tf.GradientTape() as tape:
            tape.watch([maps, kernel])
            outputs = tf.nn.conv2d(maps, kernel, 1, "SAME")
        tape.gradient(outputs, [maps, kernel])[1].numpy()  # The copy waits for a GPU.
        return time.perf_counter() - start_time

    for batch in _BENCHMARK_BATCHES:  # A fast device needs a large batch to be saturated.
        maps = tf.ones((batch, *_BENCHMARK_MAP_SHAPE))
        time_call(maps)  # The first call selects and compiles the kernels.
        if time_call(maps) >= _MIN_BENCHMARK_CALL_SECONDS:
            break
    durations = [time_call(maps)]
    while sum(durations) < _BENCHMARK_SECONDS:
        durations.append(time_call(maps))
    macs = math.prod(maps.shape[:3]) * math.prod(_BENCHMARK_KERNEL_SHAPE)
    return 6 * macs * len(durations) / sum(durations)


def describe_device(strategy: distribute.Strategy | None = None) -> str:
    """Such as "CPU (2 threads)" or "GPU (Tesla T4), 4 replicas"."""
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", gpus[0].name)
        description = f"GPU ({name})"
    else:
        configured = tf.config.threading.get_intra_op_parallelism_threads()
        count = configured or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
        description = f"CPU ({_pluralise(count or os.process_cpu_count() or 1, 'thread')})"
    return f"{description}, {strategy.num_replicas_in_sync} replicas" if strategy else description


def format_duration(seconds: float) -> str:
    """In minutes below two hours and in hours above, to two significant digits."""
    unit = "hour" if seconds >= 2 * _SECONDS_BY_UNIT["hour"] else "minute"
    return _pluralise(max(round(float(f"{seconds / _SECONDS_BY_UNIT[unit]:.2g}")), 1), unit)


def _pluralise(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
