"""The tf.data pipeline: decoded photos in, augmented batches out.

A batch depends only on the seed and its step, so a resumed run sees the same batches.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfzoo.data.dataset import ImageDataset

# Samples the photo indices of one step.
Picker = Callable[[np.random.Generator], np.ndarray]

_PIXELS_PER_INFERENCE_BATCH = 32 * 84 * 84


@dataclass(frozen=True)
class Augmentation:
    size: int  # The model's input size.
    crop: int = 0  # The side of a window, cut at the scale of `size`. 0 takes the whole photo.
    min_area: float = 1.0  # Below 1: a random resized crop of at least this share of the photo.
    turns: bool = True  # Quarter turns and both flips. Otherwise the left-right flip alone.
    jitter: float = 0.0  # Strength of random exposure and white balance.
    # The maximum of each random warp. They apply after the view that `Batch.boxes` describes.
    rotation: float = 0.0  # Degrees.
    shear: float = 0.0  # Degrees.
    zoom: float = 0.0  # In or out, as a share.
    shift: float = 0.0  # Share of the side.
    padding: int = 0  # Black pixels around the photo, into which a window may shift.

    @property
    def has_warps(self) -> bool:
        return any((self.rotation, self.shear, self.zoom, self.shift))


class Batch(NamedTuple):
    pixels: Any  # float [B, H, W, channels], 0..255
    indices: Any  # [B], into the data set
    boxes: Any  # [B, 4]: top, left, bottom, right in 0..1 plus padding, reversed for a flip
    transposed: Any  # bool [B]


def create_balanced_picker(photos: ImageDataset, batch: int) -> Picker:
    """Samples every class equally often."""
    members, counts = np.argsort(photos.labels, kind="stable"), photos.counts
    starts = np.cumsum(counts) - counts

    def pick(random: np.random.Generator) -> np.ndarray:
        labels = random.integers(len(counts), size=batch)
        return members[starts[labels] + random.integers(counts[labels])]

    return pick


def create_training_batches(
    photos: ImageDataset,
    pick: Picker,
    augmentation: Augmentation,
    steps: range,
    seed: tuple[int, ...],
) -> tf.data.Dataset:
    side = augmentation.crop or augmentation.size
    # Zooming in needs more detail than the model's size holds.
    source_size = max(photos.store) if augmentation.min_area < 1 else augmentation.size

    def generate_batches() -> Iterator[tuple[np.ndarray, ...]]:
        for step in steps:
            random = np.random.default_rng([*seed, step])
            indices = pick(random)
            boxes, transposed = _sample_views(random, len(indices), augmentation)
            exposure = 2 * random.uniform(-1, 1, (len(indices), 1, 1, 1))
            balance = 0.5 * random.uniform(-1, 1, (len(indices), 1, 1, photos.channels))
            gains = np.exp(augmentation.jitter * (exposure + balance))
            warps = _sample_warps(random, len(indices), augmentation)
            yield photos.pixels(source_size, indices), indices, boxes, transposed, gains, warps

    def augment(
        pixels: Any, indices: Any, boxes: Any, transposed: Any, gains: Any, warps: Any
    ) -> Batch:
        pixels = take_views(pixels, boxes, transposed, side)
        if augmentation.has_warps:
            pixels = tf.raw_ops.ImageProjectiveTransformV2(
                images=pixels,
                transforms=warps,
                output_shape=(side, side),
                interpolation="BILINEAR",
                fill_mode="REFLECT",
            )
        # Eigen broadcasts along a row several times faster than along three channels.
        rows = tf.reshape(pixels, (-1, side, side * photos.channels))
        rows = tf.minimum(rows * tf.tile(gains[:, 0], (1, 1, side)), 255.0)
        pixels = tf.reshape(rows, (-1, side, side, photos.channels))
        return Batch(pixels, indices, boxes, transposed)

    signature = (
        tf.TensorSpec((None, source_size, source_size, photos.channels), tf.uint8),
        tf.TensorSpec((None,), tf.int32),
        tf.TensorSpec((None, 4), tf.float32),
        tf.TensorSpec((None,), tf.bool),
        tf.TensorSpec((None, 1, 1, photos.channels), tf.float32),
        tf.TensorSpec((None, 8), tf.float32),
    )
    # There is nothing to tune, and closing the iterator would wait up to a minute for the tuner.
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = tf.data.Dataset.from_generator(generate_batches, output_signature=signature)
    return batches.map(augment).prefetch(2).with_options(options)


def take_views(images: Any, boxes: Any, transposed: Any, side: Any) -> Any:
    """Crops a batch's views from its photos, or the same views from their feature maps."""
    views = tf.image.crop_and_resize(images, boxes, tf.range(tf.shape(boxes)[0]), (side, side))
    # Unlike `tf.where`, this copies whole images, which is five times faster.
    return tf.compat.v1.where(transposed, tf.transpose(views, (0, 2, 1, 3)), views)


def iterate_batches(photos: ImageDataset, size: int) -> Iterator[np.ndarray]:
    """All photos in order and unchanged, in batches small enough to stay in the CPU's cache."""
    batch = max(8, _PIXELS_PER_INFERENCE_BATCH // size**2)
    for start in range(0, len(photos), batch):
        yield photos.pixels(size, slice(start, start + batch))


def _sample_views(
    random: np.random.Generator, count: int, augmentation: Augmentation
) -> tuple[np.ndarray, np.ndarray]:
    size, side = augmentation.size, augmentation.crop or augmentation.size
    if augmentation.min_area < 1:
        area = random.uniform(augmentation.min_area, 1, (count, 1))
        aspect = np.exp(random.uniform(-1, 1, (count, 1)) * np.log(4 / 3) * [1, -1])
        extent = np.minimum(np.sqrt(area * aspect) * side / size, 1)
        start = random.uniform(0, 1 - extent)
        end = np.minimum(start + extent, 1)
    else:  # On whole pixels, as interpolation would blur the texture that separates diseases.
        padding = augmentation.padding
        offsets = random.integers(-padding, size - side + padding + 1, (count, 2))
        start, end = offsets / (size - 1), (offsets + side - 1) / (size - 1)
    flipped = (random.random((count, 2)) < 0.5) & [augmentation.turns, True]
    boxes = np.concatenate([np.where(flipped, end, start), np.where(flipped, start, end)], axis=1)
    # Rounding must not push a sample off the photo's edge, where it would come out black.
    boxes = 1e-6 + boxes * (1 - 2e-6)
    return boxes, (random.random(count) < 0.5) & augmentation.turns


def _sample_warps(
    random: np.random.Generator, count: int, augmentation: Augmentation
) -> np.ndarray:
    """Affine maps about the centre, from a view's pixel to its source, in TensorFlow's layout."""
    side = augmentation.crop or augmentation.size
    angle, shear, zoom, *shifts = random.uniform(-1, 1, (5, count))
    angle, shear = np.radians(augmentation.rotation) * angle, np.radians(augmentation.shear) * shear
    linear = np.array(
        [[np.cos(angle), -np.sin(angle + shear)], [np.sin(angle), np.cos(angle + shear)]]
    )
    linear *= (1 + augmentation.zoom) ** zoom
    offset = (side - 1) / 2 * (1 - linear.sum(1)) + augmentation.shift * side * np.array(shifts)
    rows = np.concatenate([linear, offset[:, None]], axis=1).reshape(6, count)
    return np.pad(rows.T, ((0, 0), (0, 2)))
