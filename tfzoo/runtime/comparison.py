"""Comparing a student with its teacher: their answers, sizes and times."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tfzoo.data.dataset import ImageDataset
from tfzoo.runtime import assessment
from tfzoo.runtime.predictor import Predictor
from tfzoo.runtime.teacher import TeacherOutputs
from tfzoo.scores import Score

_TIMED_PHOTO_COUNT = 7


def measure_agreement(
    teacher: Predictor, outputs: TeacherOutputs, answers: np.ndarray, groups: np.ndarray
) -> dict[str, Any]:
    """Returns the entries of `results.json` for a student's `answers`, `[photos]` class indices."""
    expected = outputs.probabilities.argmax(1)

    def measure(mask: np.ndarray, hits: np.ndarray = answers == expected) -> Any:
        if not mask.any():
            return None
        return asdict(Score.of_share(hits[mask], groups[mask])) | {"photos": int(mask.sum())}

    everything = np.ones(len(answers), bool)
    by_class = {name: measure(expected == index) for index, name in enumerate(teacher.labels)}
    return {
        "agreement": measure(everything) | {"classes": {x: y for x, y in by_class.items() if y}},
        "sure_agreement": measure(outputs.probabilities.max(1) >= teacher.min_confidence),
        "baselines": {
            "largest_class": measure(everything, expected == np.bincount(expected).argmax())
        },
    }


def measure_file(predictor: Predictor, photos: ImageDataset) -> dict[str, Any]:
    """Returns the `bytes`, `latency_ms` and input `size` of a classifier's `.tflite` file."""
    indices = range(_TIMED_PHOTO_COUNT)
    pixels = [assessment.get_input_pixels(predictor, photos, index) for index in indices]
    _, latency = predictor.model.run_timed(pixels)
    return {"bytes": len(predictor.model.content), "latency_ms": latency, "size": predictor.size}
