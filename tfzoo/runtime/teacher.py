"""A classifier's outputs for a pool of photos, for a student to learn."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tfzoo import console
from tfzoo.data.dataset import ImageDataset
from tfzoo.io import images, parallel
from tfzoo.io.result_cache import ResultCache
from tfzoo.runtime import assessment
from tfzoo.runtime.predictor import Predictor

CORNER_SHARE = 0.7  # Of the side.


@dataclass(frozen=True)
class TeacherOutputs:
    probabilities: np.ndarray  # [photos, classes]
    unknown: np.ndarray  # bool [photos]
    embeddings: np.ndarray  # [photos, D]. D is 0 for a teacher without that output.

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*(values[indices] for values in vars(self).values()))


def run_teacher(teacher: Predictor, photos: ImageDataset) -> TeacherOutputs:
    """Runs `teacher` on `photos`. The outputs are cached, so a resumed or repeated run is fast."""
    get_pixels = functools.partial(assessment.get_input_pixels, teacher, photos)
    return _run_cached(teacher, get_pixels, len(photos), "Running the teacher")


def add_corner_views(
    teacher: Predictor, photos: ImageDataset, outputs: TeacherOutputs, max_photos: int
) -> TeacherOutputs:
    """Also runs `teacher` on the four corners of up to `max_photos`, which stretches a small pool.

    Returns:
        `outputs`, with each probability the mean of the photo's and its corners', and `embeddings`
        `[photos, 2, 2, D]` by row and column. Other photos repeat their own embedding.
    """
    count, shape = min(max_photos, len(photos)), teacher.input_shape[:2]

    def get_corner(index: int) -> np.ndarray:
        pixels = assessment.get_input_pixels(teacher, photos, index // 4)
        rows, columns = (
            slice(-side, None) if is_far else slice(side)
            for is_far, side in zip(divmod(index % 4, 2), sides, strict=True)
        )
        return images.resize_image(images.from_pixels(pixels[rows, columns]), shape)

    sides = [round(side * CORNER_SHARE) for side in shape]
    probabilities = outputs.probabilities.copy()
    embeddings = np.tile(outputs.embeddings[:, None, None], (1, 2, 2, 1))
    if count > 0:
        corners = _run_cached(teacher, get_corner, 4 * count, "Running the teacher on crops")
        probabilities[:count] += corners.probabilities.reshape(count, 4, -1).mean(1)
        probabilities[:count] /= 2
        embeddings[:count] = corners.embeddings.reshape(embeddings[:count].shape)
    return TeacherOutputs(probabilities, outputs.unknown, embeddings)


def _run_cached(
    teacher: Predictor, get_pixels: Callable[[int], np.ndarray], count: int, title: str
) -> TeacherOutputs:
    def compute_row(index: int) -> np.ndarray:
        pixels = get_pixels(index)
        key = f"teacher {teacher.model.digest} {hashlib.sha256(pixels.tobytes()).hexdigest()}"
        if stored := cache.get(key):
            return np.frombuffer(stored, np.float32)
        outputs = teacher.answer_pixels(pixels).outputs
        parts: list[Any] = [
            outputs["unknown"],
            outputs["probabilities"],
            outputs.get("embedding", []),
        ]
        row = np.hstack(parts, dtype=np.float32)
        cache.put(key, row.tobytes())
        return row

    rows = []
    with ResultCache() as cache, console.progress(title, count) as advance:
        for row in parallel.map_in_threads(compute_row, range(count)):
            rows.append(row)
            advance(1)
    unknown, probabilities, embeddings = np.hsplit(np.stack(rows), [1, 1 + len(teacher.labels)])
    return TeacherOutputs(probabilities, unknown[:, 0] > 0.5, embeddings)
