"""Classifying photos, through LiteRT and without TensorFlow."""

import functools
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tfzoo import presets
from tfzoo.errors import UserError
from tfzoo.io import directories, images, pairs, parallel
from tfzoo.io.bands import Bands
from tfzoo.io.run_directory import RunDirectory
from tfzoo.runtime import lite_model, metadata
from tfzoo.runtime.lite_model import Outputs

if TYPE_CHECKING:
    from tfzoo.data.support_set import SupportSet

DEFAULT_MIN_CONFIDENCE = 0.8
MODEL_FILE = "model.tflite"


@dataclass(frozen=True)
class Answer:
    """What a photo shows or, with `error`, why it could not be read."""

    path: str
    label: str = ""  # The best class, also where the photo is unknown.
    confidence: float = 0.0
    unknown: bool = False  # The photo looks like none of the classes.
    error: str | None = None
    unsure: bool = False  # `confidence` is below the predictor's `min_confidence`.
    runner_up: str = ""  # The second best class.
    runner_up_confidence: float = 0.0
    outputs: Outputs = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def from_outputs(
        cls, path: str, outputs: Outputs, labels: list[str], min_confidence: float
    ) -> Self:
        """Interprets a classifier's `outputs` for one photo."""
        probabilities = outputs["probabilities"].tolist()
        ranking = sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True)
        best, second = ranking[0], ranking[min(1, len(ranking) - 1)]
        return cls(
            path,
            labels[best],
            probabilities[best],
            unknown=bool(outputs["unknown"] > 0.5),
            unsure=probabilities[best] < min_confidence,
            runner_up=labels[second],
            runner_up_confidence=probabilities[second],
            outputs=outputs,
        )

    def as_json(self) -> dict[str, Any]:
        if self.error:
            return {"path": self.path, "error": self.error}
        return {
            "path": self.path,
            "label": self.label,
            "confidence": round(self.confidence, 4),
            "unknown": self.unknown,
            "unsure": self.unsure,
            "runner_up": self.runner_up,
            "runner_up_confidence": round(self.runner_up_confidence, 4),
        }


def resolve_min_confidence(min_confidence: float | None) -> float:
    if min_confidence is None:
        return DEFAULT_MIN_CONFIDENCE
    if not 0 <= min_confidence <= 1:
        raise UserError(f"`min_confidence` must be from 0 to 1, such as 0.9, not {min_confidence}.")
    return float(min_confidence)


class Predictor:
    """A classifier, ready to answer. Safe to call from several threads.

    Args:
        run: A classifier preset's name, a run directory, or its `.tflite` file alone.
        min_confidence: The confidence below which an answer is `unsure`. Default: the model's.

    Attributes:
        labels: The class names, in the order of the output `probabilities`.
        info: The model's labels, preprocessing, licence and credit.
        run: The run directory, or None for a file alone.
    """

    def __init__(self, run: str | Path, min_confidence: float | None = None):
        self.path = presets.locate_run(run)
        self.run = _open_run(self.path, run)
        if self.run:
            model_path = self.run.get_file(MODEL_FILE)
        else:
            model_path = self.path / MODEL_FILE if self.path.is_dir() else self.path
        self.model = lite_model.load_model(model_path.read_bytes(), run)
        info = _read_info(self.model, model_path, self.run)
        if min_confidence is not None:
            info = replace(info, min_confidence=min_confidence)
        self._configure(self.model, self.model.input_shape, info)

    @classmethod
    def from_function(
        cls,
        function: Callable[[np.ndarray], Outputs],
        input_shape: tuple[int, int, int],
        info: metadata.ModelInfo,
    ) -> Self:
        """Returns a predictor for a model that has no file, and so no `model` or `path`."""
        predictor = cls.__new__(cls)
        predictor.run = None
        predictor._configure(function, input_shape, info)
        return predictor

    def predict(self, sources: str | Path | Iterable[images.ImageSource]) -> Iterator[Answer]:
        """Yields an answer for each image or file, and each photo in each directory, in order."""
        sources = [sources] if isinstance(sources, str | Path) else sources
        partners = pairs.Partners()

        def answer(entry: images.ImageSource | Answer) -> Answer:
            return entry if isinstance(entry, Answer) else self._answer(entry, "", None, partners)

        return parallel.map_in_threads(answer, _expand_directories(sources))

    def answer(
        self, source: images.ImageSource, name: str = "", nir: images.ImageSource | None = None
    ) -> Answer:
        """For a path, a file's bytes, a PIL image or an array. A path's `nir` partner is found."""
        return self._answer(source, name, nir, None)

    def read(
        self,
        source: images.ImageSource,
        size: images.Size,
        nir: images.ImageSource | None = None,
        partners: pairs.Partners | None = None,
    ) -> np.ndarray:
        """Returns a photo's pixels at `size`, read as the model's training photos were."""
        if isinstance(source, str | Path):
            source = Path(source).expanduser()
            if self.takes_nir and nir is None:
                nir = (partners or pairs.Partners()).of(source)
        if self.bands is None:
            return images.read_image(source, size)
        return self.bands.read(source, [size], nir)[size]

    def answer_pixels(self, pixels: np.ndarray, name: str = "") -> Answer:
        """For uint8 pixels of `input_shape`."""
        return Answer.from_outputs(name, self._function(pixels), self.labels, self.min_confidence)

    def nearest_example(self, answer: Answer) -> tuple[str, bytes] | None:
        """Returns the name and JPEG of the most alike support photo of the answer's class."""
        if self.examples is None:
            return None
        best = int(answer.outputs["probabilities"].argmax())
        index = self.examples.find_nearest(answer.outputs["embedding"], best)
        return str(self.examples.names[index]), self.examples.jpegs[index]

    @functools.cached_property
    def examples(self) -> SupportSet | None:
        """The support photos, for an enrolment's run directory."""
        from tfzoo.data.support_set import SUPPORT_FILE, SupportSet  # Slow to import.

        is_enrolled = self.run and (self.run.path / SUPPORT_FILE).exists()
        return SupportSet.load(self.run) if self.run and is_enrolled else None

    def _configure(
        self,
        function: Callable[[np.ndarray], Outputs],
        input_shape: tuple[int, int, int],
        info: metadata.ModelInfo,
    ) -> None:
        self._function, self.input_shape, self.labels = function, input_shape, info.labels
        self.min_confidence = resolve_min_confidence(info.min_confidence)
        self.info = replace(info, min_confidence=self.min_confidence)
        self.size, self.takes_nir = input_shape[0], input_shape[2] == 4
        # A format 1 file alone has no preprocessing.
        self.bands = Bands.from_json(info.preprocessing) or (Bands() if self.takes_nir else None)

    def _answer(
        self,
        source: images.ImageSource,
        name: str,
        nir: images.ImageSource | None,
        partners: pairs.Partners | None,
    ) -> Answer:
        name = name or (str(source) if isinstance(source, str | Path) else "")
        try:
            return self.answer_pixels(self.read(source, self.input_shape[:2], nir, partners), name)
        except images.ImageError as error:
            return Answer(name, error=str(error))


def _open_run(path: Path, source: str | Path) -> RunDirectory | None:
    """Returns None for a file, or for a directory with a model file that is not a run."""
    if path.is_file() or ((path / MODEL_FILE).is_file() and not (path / "config.json").exists()):
        return None
    run = RunDirectory(path)
    if (path / "encoder.tflite").exists():
        raise _create_encoder_error(source)
    return run


def _read_info(
    model: lite_model.LiteModel, path: Path, run: RunDirectory | None
) -> metadata.ModelInfo:
    if "probabilities" not in model.output_shapes:
        if "embedding" in model.output_shapes:
            raise _create_encoder_error(path.parent)
        raise UserError(f"{path} is not a tfzoo classifier: it has no output `probabilities`.")
    info = metadata.read_info(model.content)
    if run:  # Users rename classes in `labels.txt`, and format 1 has the preprocessing only here.
        text = run.get_file(metadata.LABELS_FILE).read_text(encoding="utf-8-sig")
        preprocessing = run.config.get("preprocessing", info.preprocessing)
        info = replace(info, labels=text.strip("\n").split("\n"), preprocessing=preprocessing)
    (class_count,) = model.output_shapes["probabilities"]
    if class_count != len(info.labels):
        raise UserError(
            f"labels.txt in {path.parent} has {len(info.labels)} lines for {class_count} classes."
        )
    return info


def _create_encoder_error(source: str | Path) -> UserError:
    encoder = shlex.quote(str(source))
    return UserError(
        f"{source} is an encoder, which has no class names. Make a classifier from it: "
        f"python -m recipes.enroll --encoder={encoder} --support=DIRECTORY --out=RUN"
    )


def _expand_directories(
    sources: Iterable[images.ImageSource],
) -> Iterator[images.ImageSource | Answer]:
    given = [Path(x).expanduser() if isinstance(x, str | Path) else x for x in sources]
    paired = pairs.Pairs(str(source) for source in given if isinstance(source, Path))
    for source in given:
        if isinstance(source, Path) and source.is_dir():
            found = None
            for found in directories.iterate_images(source):
                yield found
            if found is None:
                yield Answer(str(source), error="this directory holds no photos")
        elif not (isinstance(source, Path) and paired.is_partner(str(source))):
            yield source
