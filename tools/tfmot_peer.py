"""tfmot's own way, on Keras 2: prune, strip and convert the Faster-CNN. `bench_pruning` runs it."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def timed_fit(model: Any, batches: Any, labels: Any, callbacks: list[Any]) -> float:
    """Seconds for one pass over the batches. Both sides use it, each with its own Keras."""
    started = time.perf_counter()
    steps = ((pixels.astype(np.float32), y) for pixels, y in zip(batches, labels, strict=True))
    model.fit(steps, steps_per_epoch=len(labels), callbacks=callbacks, verbose=0, shuffle=False)
    return time.perf_counter() - started


def main(folder: Path) -> None:
    import tensorflow as tf
    import tensorflow_model_optimization as tfmot
    import tf_keras as keras

    given, layers, sparsity = np.load(folder / "task.npz"), keras.layers, tfmot.sparsity.keras
    weights, batches = list(np.load(folder / "weights.npz").values()), given["batches"]
    parts = [layers.InputLayer(batches.shape[2:]), layers.Rescaling(*given["scaling"].tolist())]
    for widths in ((32, 64), (64, 64)):
        parts += [layers.Conv2D(width, 3, activation="relu") for width in widths]
        parts += [layers.MaxPooling2D(), layers.Dropout(0.25)]
    parts += [layers.Flatten(), layers.Dense(512, "relu"), layers.Dropout(0.5)]
    dense = keras.Sequential([*parts, layers.Dense(len(weights[-1]), "softmax")])
    dense.set_weights(weights)
    end, frequency = given["schedule"].tolist()
    schedule = sparsity.PolynomialDecay(0.5, 0.9, 0, end, frequency=frequency)
    model = keras.Sequential(
        [sparsity.prune_low_magnitude(x, schedule) if x.weights else x for x in dense.layers]
    )
    model.build((None, *batches.shape[2:]))
    rate = keras.optimizers.schedules.CosineDecay(float(given["rate"]), len(batches))
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    seconds = timed_fit(model, batches, given["labels"], [sparsity.UpdatePruningStep()])
    (folder / "seconds").write_text(str(seconds))

    # With an open batch size, the int8 file fails to load under XNNPACK.
    pixels, optimise = keras.Input(batches.shape[2:], batch_size=1), tf.lite.Optimize
    stripped = keras.Model(pixels, sparsity.strip_pruning(model)(pixels))
    for name, extra in {"plain": [], "sparse": [optimise.EXPERIMENTAL_SPARSITY]}.items():
        converter = tf.lite.TFLiteConverter.from_keras_model(stripped)
        converter.optimizations = [optimise.DEFAULT, *extra]
        photos = given["calibration"].astype(np.float32)
        converter.representative_dataset = lambda photos=photos: ([x[None]] for x in photos)
        (folder / f"{name}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
