"""Writing a project's results. Each export gets a new name, so none overwrites another."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo import console, enrollment, survey, web
from tfzoo.errors import UserError
from tfzoo.io import atomic, tables
from tfzoo.labelling import browsing, distilling
from tfzoo.labelling.model import Model, fit_model
from tfzoo.labelling.project import Status
from tfzoo.labelling.session import LabellingSession
from tfzoo.runtime import predictor
from tfzoo.runtime.predictor import Answer

EXPORT_DIRECTORY = "exports"
_MIN_CHECK_PHOTOS_PER_CLASS = 4  # On average, for the check alone to measure the confusions.
_SCAN_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _PoolAnswers:
    answers: list[Answer]  # For each file but junk: the user's label, or else the model's answer.
    true_labels: dict[str, str]  # By path.
    model: Model
    is_check: np.ndarray  # For each of the model's training photos.


def export_labels(session: LabellingSession) -> Path:
    """Writes a CSV of `path,label` with absolute paths, which `enroll` reads, and returns it."""
    rows = sorted(
        (str(file.path), name)
        for digest, name in _get_class_names(session).items()
        for file in session.pool.find_files(digest)
    )
    # UTF-8 can't represent a file name that is not valid Unicode.
    content = tables.to_csv(("path", "label"), rows).encode(errors="backslashreplace")
    with _create_export(session, "labels", ".csv") as (path, partial_path):
        partial_path.write_bytes(content)
    return path


def export_classifier(session: LabellingSession) -> Path:
    """Enrols all labelled photos, those of the check too, and returns the run directory."""
    class_names = _get_class_names(session)
    paths = [session.pool.find_files(digest)[0].path for digest in class_names]
    with _create_export(session, "classifier") as (path, partial_path):
        labels, encoder = list(class_names.values()), session.encoder_source
        enrollment.enroll(paths, labels, encoder=encoder, output_directory=partial_path)
    return path


def export_phone_page(session: LabellingSession, classifier: Path | None = None) -> Path:
    """Writes the offline page of `classifier`, or of a new one, and returns its directory."""
    classifier = classifier or export_classifier(session)
    with _create_export(session, "phone") as (path, partial_path):
        web.export_phone_page(classifier, partial_path)
    return path


def export_small_classifier(
    session: LabellingSession,
    classifier: Path | None = None,
    report: Callable[[str], None] = console.log_message,
    **settings: Any,
) -> Path:
    """Distils `classifier`, or a new one, on all photos but junk, and returns the run directory.

    It needs TensorFlow, and waits until the whole pool is embedded. `report` gets the progress, and
    `settings` are further fields of `pipelines.DistillConfig`.
    """
    classifier = classifier or export_classifier(session)
    paths = [session.pool.find_files(digest)[0].path for digest in _list_usable_digests(session)]
    with _create_export(session, "small") as (path, partial_path):
        fields = {"model": classifier, "pool": paths, "output_directory": partial_path}
        distilling.distill_in_subprocess(settings | fields, report)
    return path


def export_sorted_photos(session: LabellingSession, link: bool = False) -> Path:
    """Copies, or with `link` links, all photos but junk into class directories. Returns the root.

    It waits until the whole pool is embedded.
    """
    answers = _answer_pool(session).answers
    with _create_export(session, "sorted") as (path, partial_path):
        survey.sort_photos(answers, partial_path, link)
    return path


def export_survey(session: LabellingSession, gps: bool = False) -> Path:
    """Writes the survey of all photos but junk, with `gps` also their positions, and returns it.

    It waits until the whole pool is embedded.
    """
    result = _answer_pool(session)
    head, class_names, is_check = result.model.head, result.model.class_names, result.is_check
    # The photos that the page chose are harder than the rest, so they overstate the confusions.
    if is_check.sum() >= _MIN_CHECK_PHOTOS_PER_CLASS * len(class_names):
        distances = head.held_out_distances[is_check]
        head = replace(head, labels=head.labels[is_check], held_out_distances=distances)
    confusions = survey.Confusions.from_head(head, class_names)
    with _create_export(session, "survey") as (path, partial_path):
        survey.write_survey(
            result.answers, confusions, partial_path, true_labels=result.true_labels, gps=gps
        )
    return path


def _answer_pool(session: LabellingSession) -> _PoolAnswers:
    """Classifies from the cached embeddings, with a head that is fitted to all labels."""
    digests = _list_usable_digests(session)
    pool, class_names, labels = session.pool, _get_class_names(session), session.get_labels()
    model = fit_model(class_names, pool.read_embeddings(list(class_names)), session.encoder.preset)
    if model is None:
        raise UserError("Label photos of two classes first.")
    outputs = browsing.predict_photos(session, model, digests)
    answers, true_labels = [], {}
    for index, digest in enumerate(digests):
        for path in (str(file.path) for file in pool.find_files(digest)):
            if class_name := class_names.get(digest):
                answers.append(Answer(path, class_name, 1.0))
                true_labels[path] = class_name
            else:
                own_outputs = {name: values[index] for name, values in outputs.items()}
                threshold = predictor.DEFAULT_MIN_CONFIDENCE
                answers.append(Answer.from_outputs(path, own_outputs, model.class_names, threshold))
    answers.sort(key=lambda answer: answer.path)
    is_check = np.array([digest in labels and labels[digest].is_check for digest in model.digests])
    return _PoolAnswers(answers, true_labels, model, is_check)


def _list_usable_digests(session: LabellingSession) -> list[str]:
    """Waits until the whole pool is embedded, and returns its photos but junk."""
    session.wait_until_embedded()
    junk = {digest for digest, label in session.get_labels().items() if label.status is Status.JUNK}
    return [digest for digest in session.pool.list_embedded() if digest not in junk]


def _get_class_names(session: LabellingSession) -> dict[str, str]:
    """Returns digest to class name, for the labelled photos that still have a file."""
    labels, pool = session.get_labels(), session.pool
    # A running scan may not have reached all of them yet.
    while not all(digest in pool for digest in labels):
        if pool.wait_until_embedded(_SCAN_POLL_SECONDS):
            break
    found = {y: x.class_name for y, x in labels.items() if x.class_name and pool.find_files(y)}
    if not found:
        raise UserError("No photo of the pool has a label yet.")
    return found


@contextlib.contextmanager
def _create_export(
    session: LabellingSession, stem: str, suffix: str = ""
) -> Iterator[tuple[Path, Path]]:
    """Yields the next numbered path, and the temporary path that is renamed to it on success."""
    directory = session.directory / EXPORT_DIRECTORY
    texts = (path.stem.removeprefix(f"{stem}-") for path in directory.glob(f"{stem}-*"))
    number = max(map(int, filter(str.isdecimal, texts)), default=0) + 1
    path = directory / f"{stem}-{number}{suffix}"
    with atomic.replace_atomically(path) as partial_path:
        yield path, partial_path
