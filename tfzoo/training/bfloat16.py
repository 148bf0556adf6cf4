"""Training a model's feature maps in bfloat16 on CPUs that have it. Its weights stay float32."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from tfzoo.models import graphs
from tfzoo.models.overrides import override_attribute

# Input scaling, global pooling and the heads stay float32. So do depthwise convolutions, whose
# bfloat16 gradients are several times slower.
_MIXED_PRECISION_LAYERS = (
    *(layers.Conv2D, layers.BatchNormalization, layers.ZeroPadding2D),
    *(layers.ReLU, layers.LeakyReLU, layers.Activation, layers.MaxPooling2D),
    *(layers.Add, layers.Multiply, layers.Concatenate),
)
_INSTRUCTION_SETS_WITHOUT_BFLOAT16 = r"SSE41|AVX|AVX2\w*|AVX512_CORE(_VNNI)?"


@functools.cache
def is_available() -> bool:
    cpu_info = Path("/proc/cpuinfo")
    has_instructions = cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    is_allowed = not re.fullmatch(_INSTRUCTION_SETS_WITHOUT_BFLOAT16, limit)
    return has_instructions and is_allowed and not tf.config.list_logical_devices("GPU")


@contextlib.contextmanager
def use_mixed_precision(model: keras.Model) -> Iterator[None]:
    """Applies to what is traced inside. A permanent dtype policy would be saved with the model."""
    with contextlib.ExitStack() as stack:
        for layer in graphs.list_layers(model):
            if isinstance(layer, _MIXED_PRECISION_LAYERS) and layer.compute_dtype == "float32":
                stack.callback(setattr, layer, "dtype_policy", layer.dtype_policy)
                layer.dtype_policy = "mixed_bfloat16"
        for part in (x for x in (model, *model.layers) if isinstance(x, keras.Model)):
            stack.enter_context(override_attribute(part, "call", _cast_outputs(part.call)))
        yield


def _cast_outputs(call: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: keras.tree.map_structure(
        lambda x: tf.cast(x, tf.float32), call(*args, **kwargs)
    )
