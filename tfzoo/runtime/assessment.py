"""Scoring an exported classifier on labelled photos."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tfzoo import console, scores
from tfzoo.data import duplicates
from tfzoo.data.dataset import ImageDataset
from tfzoo.data.seen_images import SeenImages
from tfzoo.errors import UserError, quote_names
from tfzoo.io import images, parallel
from tfzoo.io.directories import normalize_name
from tfzoo.runtime.predictor import Answer, Predictor
from tfzoo.scores import Confusion, Score


@dataclass(frozen=True)
class Rate(Score):
    """A share of `photos` photos. `accuracy` is the share, whatever it measures."""

    photos: int
    low: float  # Wilson's 95% interval. `ci95` is its wider side.
    high: float


@dataclass(frozen=True)
class ClassScore:
    photos: int
    precision: float  # 0 if the model never gave this answer.
    recall: Score
    f1: float
    taken_for: dict[str, int]


@dataclass(frozen=True)
class Mistake:
    path: str
    label: str
    taken_for: str
    confidence: float
    unsure: bool
    unknown: bool


@dataclass(frozen=True)
class Rates:
    """A rate is None where it has no photos."""

    own_classes: Rate | None
    other_classes: Rate | None  # Of photos whose class the model lacks.


@dataclass(frozen=True)
class Assessment:
    """A classifier's scores. Photos of classes that it lacks count only under `other_classes`.

    Attributes:
        test: The accuracy of the best class, whether or not the answer is unsure or unknown.
        balanced: The mean recall of the classes.
        classes: The scores of each class that has photos.
        baselines: The accuracy of always answering the `largest_class`.
        confusions: The counts of the mistakes, most frequent first.
        mistakes: Every photo whose best class is wrong, most confident first.
        marked_unknown: The shares of photos that are unknown.
        marked_unsure: The shares that are unsure and not unknown, at `min_confidence`.
        sure_accuracy: The accuracy of the answers that are neither.
        calibration_error: The expected gap between confidence and accuracy.
        left_out_as_support: The photos that the model was made from, with their copies and groups.
        other_classes: The classes of the photos that the model lacks.
        labels: The model's classes.
    """

    test: Rate
    balanced: Score
    classes: dict[str, ClassScore]
    baselines: dict[str, Rate]
    confusions: list[Confusion]
    mistakes: list[Mistake]
    marked_unknown: Rates
    marked_unsure: Rates
    sure_accuracy: Rate | None
    min_confidence: float
    calibration_error: float
    left_out_as_support: int
    other_classes: list[str]
    labels: list[str]

    def as_json(self) -> dict[str, Any]:
        """Returns the entries of `results.json`, whose `test` is laid out as a trained run's."""
        entries = asdict(self)
        entries["test"] |= {name: entries.pop(name) for name in ("balanced", "classes")}
        recalls = {
            name: asdict(x.recall) | {"photos": x.photos} for name, x in self.classes.items()
        }
        return entries | {"recall": recalls}


def get_load_size(predictor: Predictor) -> int:
    """Returns the size at which `assess_classifier` needs its data set to be loaded."""
    height, width, _ = predictor.input_shape
    # A data set is square. From twice the size, a second resize adds little blur.
    return height if height == width else 2 * max(height, width)


def get_input_pixels(predictor: Predictor, dataset: ImageDataset, index: int) -> np.ndarray:
    """Returns a photo of a data set that was loaded at `get_load_size`, in `input_shape`."""
    pixels = dataset.pixels(get_load_size(predictor), index)
    if pixels.shape == predictor.input_shape:
        return pixels
    return images.resize_image(images.from_pixels(pixels), predictor.input_shape[:2])


def assess_classifier(predictor: Predictor, dataset: ImageDataset) -> Assessment:
    """Scores `predictor` on the photos of `dataset` that it was not made from."""
    index_by_name = {normalize_name(label): index for index, label in enumerate(predictor.labels)}
    class_indices = np.array([index_by_name.get(normalize_name(x), -1) for x in dataset.classes])
    if class_indices.max() < 0:
        raise UserError(
            f"The model knows {quote_names(predictor.labels)}, and the photos are of "
            f"{quote_names(dataset.classes)}. Name the directories as the model's classes."
        )
    indices = np.flatnonzero(~find_seen(predictor, dataset))
    labels, groups = class_indices[dataset.labels[indices]], dataset.groups[indices]
    is_own = labels >= 0
    if not is_own.any():
        raise UserError("The model was made from these photos. Score it on others.")

    answers = _predict(predictor, dataset, indices)
    index_by_label = {label: index for index, label in enumerate(predictor.labels)}
    predictions = np.array([index_by_label[answer.label] for answer in answers])
    confidence, is_unknown, is_unsure = (
        np.array([getattr(answer, name) for answer in answers])
        for name in ("confidence", "unknown", "unsure")
    )
    is_right = predictions == labels

    def measure_rate(hits: np.ndarray, mask: np.ndarray) -> Any:
        if not mask.any():
            return None
        sample = hits[mask], groups[mask]
        bounds = scores.compute_wilson_interval(*sample)
        score = Score.of_share(*sample)
        return Rate(score.accuracy, score.ci95, int(mask.sum()), *bounds)

    own = predictor.labels, labels[is_own], predictions[is_own]
    scored = scores.of_classifier(*own, groups[is_own])
    mistakes = [
        Mistake(x.path, predictor.labels[label], x.label, x.confidence, x.unsure, x.unknown)
        for x, label in zip(answers, labels.tolist(), strict=True)
        if label >= 0 and x.label != predictor.labels[label]
    ]
    is_largest = labels == np.bincount(labels[is_own]).argmax()
    return Assessment(
        test=measure_rate(is_right, is_own),
        balanced=Score.from_json(scored["balanced"]),
        classes={
            name: ClassScore(**entry | {"recall": Score.from_json(entry["recall"])})
            for name, entry in scored["classes"].items()
        },
        baselines={"largest_class": measure_rate(is_largest, is_own)},
        confusions=scores.list_confusions(*own),
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.confidence),
        marked_unknown=Rates(*(measure_rate(is_unknown, x) for x in (is_own, ~is_own))),
        marked_unsure=Rates(*(measure_rate(is_unsure & ~is_unknown, x) for x in (is_own, ~is_own))),
        sure_accuracy=measure_rate(is_right, is_own & ~is_unsure & ~is_unknown),
        min_confidence=predictor.min_confidence,
        calibration_error=scores.calibration_error(confidence[is_own], is_right[is_own]),
        left_out_as_support=len(dataset) - len(indices),
        other_classes=[dataset.classes[index] for index in np.flatnonzero(class_indices < 0)],
        labels=list(predictor.labels),
    )


def _predict(predictor: Predictor, dataset: ImageDataset, indices: np.ndarray) -> list[Answer]:
    def predict_photo(index: int) -> Answer:
        pixels = get_input_pixels(predictor, dataset, index)
        return replace(predictor.answer_pixels(pixels, dataset.names[index]), outputs={})

    answers = []
    with console.progress("Predicting", len(indices)) as advance:
        for answer in parallel.map_in_threads(predict_photo, indices.tolist()):
            answers.append(answer)
            advance(1)
    return answers


def find_seen(predictor: Predictor, dataset: ImageDataset) -> np.ndarray:
    """Returns a mask of the model's own photos, their copies and their groups."""
    if predictor.examples is None:
        seen = SeenImages.from_run(predictor.run) if predictor.run else SeenImages()
        return seen.find_in(dataset)
    return duplicates.find_copies(dataset, predictor.examples.thumbnails)
