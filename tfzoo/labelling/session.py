"""An open project: its labels, its pool, and the model that learns from them."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfzoo import presets, runtime
from tfzoo.enrollment import editing
from tfzoo.errors import UserError
from tfzoo.io import directories
from tfzoo.labelling import imports, quality
from tfzoo.labelling.cache import Cache
from tfzoo.labelling.learner import Learner
from tfzoo.labelling.pool import Pool, Progress
from tfzoo.labelling.project import DATABASE_FILE, Label, Project, Status
from tfzoo.labelling.worker import Worker

MAX_CLASS_COUNT = 200
MAX_CLASS_NAME_LENGTH = 100
_DEFAULT_CLIENT = "python"
_REFIT_GROWTH = 1.25  # While photos are embedded, the ranking is renewed at this factor.

type Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Photo:
    digest: str
    name: str
    class_name: str | None = None  # The user's label.
    suggestion: str | None = None
    confidence: float | None = None
    unknown: bool = False  # Whether it fits none of the classes.
    is_check: bool = False  # Then there is never a suggestion.


@dataclass(frozen=True)
class State:
    class_sizes: dict[str, int]  # In the order in which the classes were named.
    status_counts: dict[Status, int]  # Of the photos that are in the pool.
    available_check_count: int
    missing_names: list[str]  # Of labelled photos that are not in the pool now.
    progress: Progress
    quality: quality.Quality
    error: str


@dataclass(frozen=True)
class ImportResult:
    photo_count: int
    label_count: int
    warnings: list[str]


class LabellingSession:
    """Opens or creates a project, and starts to embed its photos. Thread-safe.

    Use it as a context manager. Each method that changes labels has committed them on returning,
    and takes a `client`: `undo_action` reverts only that client's actions.

    Args:
        output_directory: The project.
        pool: Directories of photos, which are added to those that the project has.
        encoder: A preset's name or a run directory. Default: the project's, at first "field".
    """

    def __init__(
        self,
        output_directory: str | Path,
        pool: Paths = (),
        encoder: str | Path | None = None,
    ):
        pools = _resolve_pools(pool, Path(output_directory).expanduser().resolve())
        if encoder and encoder not in presets.list_presets("encoder"):
            presets.locate_encoder(encoder)  # Refuses it before the project is created.
            encoder = Path(encoder).expanduser().resolve()
        self._lock = threading.RLock()
        self._ranked_count = 0
        self.revision = 0  # Increases with every change to the labels.
        with contextlib.ExitStack() as stack:
            self._project = stack.enter_context(contextlib.closing(Project(output_directory)))
            self.directory = self._project.directory
            self._open_encoder(encoder)
            # Storing the known pools again updates their paths after a move.
            for path in [*self._project.find_pools(), *pools]:
                self._project.add_pool(path)
            roots = [*self._project.find_pools(), self.directory / imports.ADDED_DIRECTORY]
            if not any(root.is_dir() for root in roots):
                raise UserError("The project's photos have moved. Give their directory as `pool`.")
            cache = stack.enter_context(
                contextlib.closing(Cache(self.directory, self.encoder.digest))
            )
            self._refit_worker = stack.enter_context(contextlib.closing(Worker(self._refit)))
            self.pool = Pool(roots, self.encoder, cache, self._handle_progress)
            stack.callback(self.pool.close)
            self.learner = Learner(self.pool, self.encoder.preset)
            self.pool.prioritize(self._project.labels)
            self.pool.rescan()
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def wait_until_embedded(self) -> None:
        """Blocks until the model has seen the whole pool and every label."""
        self.pool.wait_until_embedded()
        self.wait_until_refitted()
        if error := self.pool.get_progress().error or self._refit_worker.error:
            raise UserError(error)

    def wait_until_refitted(self, timeout: float | None = None) -> None:
        self._refit_worker.wait_until_idle(timeout)

    def get_labels(self) -> dict[str, Label]:
        """Returns photo digest to label, oldest first."""
        with self._lock:
            return dict(self._project.labels)

    def get_state(self) -> State:
        progress = self.pool.get_progress()
        with self._lock:
            labels, class_names = self.get_labels(), self._project.list_classes()
        sizes = Counter(label.class_name for label in labels.values())
        training_sizes = Counter(x.class_name for x in labels.values() if not x.is_check)
        status_counts = Counter(x.status for digest, x in labels.items() if digest in self.pool)
        status_counts[Status.UNLABELLED] = progress.photo_count - status_counts.total()
        missing = [x.file_name for y, x in labels.items() if x.class_name and y not in self.pool]
        reserved = self.learner.get_reserved()
        available = [digest for digest in reserved if digest not in labels]
        check_count = sum(bool(label.class_name) for label in labels.values() if label.is_check)
        # The check goes in digest order, so an open photo before a checked one was added since.
        last_checked = max((x for x in reserved if x in labels and labels[x].is_check), default="")
        return State(
            {name: sizes[name] for name in class_names},
            {status: status_counts[status] for status in Status},
            len(available),
            [] if progress.is_running else missing,
            progress,
            quality.describe_quality(
                self.learner.estimate,
                {name: training_sizes[name] for name in class_names},
                sum(digest < last_checked for digest in available),
                progress.is_running or len(available) + check_count >= quality.MIN_CHECK_COUNT,
            ),
            progress.error or self._refit_worker.error,
        )

    def get_next_photos(
        self,
        count: int = 1,
        check: bool = False,
        first: str | None = None,
        timeout: float | None = None,
    ) -> list[Photo]:
        """Returns up to `count` photos to label, best first. The reserved ones come last.

        Args:
            count: The most photos to return.
            check: Whether to return random photos for the accuracy check instead.
            first: The digest of a photo to put first, if it has no label.
            timeout: The seconds to wait for the refit, after which the previous model answers.
        """
        self.wait_until_refitted(timeout)
        labels, reserved = self.get_labels(), self.learner.get_reserved()
        digests = [] if check else [x for x in self.learner.queue if x not in labels]
        if not digests and not check:  # The ranking is behind, or only reserved photos are left.
            digests = self.learner.list_undecided(labels)[:count]
        if not digests and (check or not self.pool.get_progress().is_running):
            digests = [digest for digest in reserved if digest not in labels]
        if first and first not in labels:
            digests.insert(0, first)
        return self.describe_photos([x for x in dict.fromkeys(digests) if x in self.pool][:count])

    def describe_photos(self, digests: Sequence[str]) -> list[Photo]:
        """Returns the photos with their labels, or else with the model's suggestions."""
        labels, model = self.get_labels(), self.learner.model
        photos = {
            digest: Photo(
                digest,
                self.pool.get_name(digest),
                labels[digest].class_name if digest in labels else None,
                is_check=self._is_check(digest),
            )
            for digest in digests
        }
        open_digests = [
            digest
            for digest, photo in photos.items()
            if not photo.class_name and not photo.is_check and self.pool.is_embedded(digest)
        ]
        if model and open_digests:
            outputs = model.head.predict(self.pool.read_embeddings(open_digests))
            for digest, probabilities, unknown in zip(
                open_digests, outputs["probabilities"], outputs["unknown"], strict=True
            ):
                photos[digest] = replace(
                    photos[digest],
                    suggestion=model.class_names[probabilities.argmax()],
                    confidence=float(probabilities.max()),
                    unknown=bool(unknown),
                )
        return list(photos.values())

    def label_photos(
        self,
        digests: Iterable[str],
        class_name: str,
        create: bool = True,
        client: str = _DEFAULT_CLIENT,
    ) -> None:
        """Gives the photos a class. Without `create`, the class must exist."""
        with self._lock:
            class_names = self._project.list_classes()
            name = _resolve_class_name(class_name, class_names)
            if not create:
                self._check_class(name)
            self._write_decision(digests, Status.LABELLED, name, client)

    def set_status(
        self, digests: Iterable[str], status: Status, client: str = _DEFAULT_CLIENT
    ) -> None:
        """Marks the photos as junk, as skipped, or as unlabelled again."""
        if status == Status.LABELLED:
            raise UserError('The `status` "labelled" needs a class.')
        with self._lock:
            self._write_decision(digests, Status(status), None, client)

    def rename_class(self, class_name: str, new_name: str, client: str = _DEFAULT_CLIENT) -> str:
        """Renames a class, or merges it into the class `new_name`. Returns the resulting name."""
        with self._lock:
            members = self._get_members(class_name)
            others = [name for name in self._project.list_classes() if name != class_name]
            name = _resolve_class_name(new_name, others)
            renamed = {digest: replace(x, class_name=name) for digest, x in members.items()}
            self._write_labels(renamed, client, class_name)
        return name

    def delete_class(self, class_name: str, client: str = _DEFAULT_CLIENT) -> None:
        """Makes the photos of a class unlabelled."""
        with self._lock:
            members = self._get_members(class_name)
            self._write_labels(dict.fromkeys(members, Label(Status.UNLABELLED)), client)

    def can_undo(self, client: str = _DEFAULT_CLIENT) -> bool:
        with self._lock:
            return self._project.can_undo(client)

    def undo_action(self, client: str = _DEFAULT_CLIENT) -> list[str]:
        """Reverts the last action of `client`, and returns the digests of its photos."""
        with self._lock:
            digests = self._project.undo_action(client)
            self.revision += 1
        self._refit_worker.request()
        return digests

    def import_file(
        self,
        path: str | Path,
        name: str | None = None,
        client: str = _DEFAULT_CLIENT,
        rescan: bool = True,
    ) -> ImportResult:
        """Copies a photo, or a zip of photos, into the project, and takes over the zip's labels.

        A phone's history repeats its earlier corrections, so a label that a photo has had before is
        not applied again.

        Args:
            path: The photo or zip, which is not changed.
            name: The name that the user knows the file by. Default: that of `path`.
            client: The owner of the action.
            rescan: False leaves `pool.rescan()` to the caller, for after the last of many files.
        """
        path = Path(path).expanduser()
        imported = imports.import_file(path, name or path.name, self.directory, self.pool)
        with self._lock:
            class_names, labels = self._project.list_classes(), {}
            for digest, (file_name, given_name) in imported.labels.items():
                class_name = _resolve_class_name(given_name, class_names)
                if not self._project.has_had_label(digest, class_name):
                    class_names = list(dict.fromkeys([*class_names, class_name]))
                    labels[digest] = Label(Status.LABELLED, class_name, False, file_name)
            self._write_labels(labels, client)
        if rescan:
            self.pool.rescan()
        return ImportResult(imported.photo_count, len(labels), imported.warnings)

    def _open_encoder(self, source: str | Path | None) -> None:
        stored = self._project.get_setting("encoder")
        self.encoder_source = str(source or stored or presets.DEFAULT_ENCODER)
        try:
            self.encoder = runtime.load_encoder(self.encoder_source)
        except UserError as error:
            raise UserError(f"{error} Choose another `encoder`.") from None
        self._project.set_setting("encoder", self.encoder_source)

    def _is_check(self, digest: str) -> bool:
        label = self._project.labels.get(digest)
        return label.is_check if label else digest in self.learner.get_reserved()

    def _check_class(self, class_name: str) -> None:
        if class_name not in self._project.list_classes():
            raise UserError(f'There is no class "{class_name}". Another tab may have changed it.')

    def _get_members(self, class_name: str) -> dict[str, Label]:
        self._check_class(class_name)
        return {digest: x for digest, x in self.get_labels().items() if x.class_name == class_name}

    def _write_decision(
        self, digests: Iterable[str], status: Status, class_name: str | None, client: str
    ) -> None:
        labels = {}
        for digest in digests:
            if digest not in self.pool:
                raise UserError(f"The pool has no photo with the digest {digest[:40]}.")
            labels[digest] = Label(
                status, class_name, self._is_check(digest), self.pool.get_name(digest)
            )
        self._write_labels(labels, client)

    def _write_labels(
        self, labels: Mapping[str, Label], client: str, renamed_class: str | None = None
    ) -> None:
        if labels:
            self._project.write_labels(labels, client, renamed_class)
            self.revision += 1
            self.pool.prioritize(labels)
            self._refit_worker.request()

    def _handle_progress(self, embedded_count: int, is_urgent: bool) -> None:
        if is_urgent or embedded_count > self._ranked_count * _REFIT_GROWTH:
            self._ranked_count = embedded_count
            self._refit_worker.request()

    def _refit(self) -> None:
        self.learner.update(self.get_labels())


def _resolve_pools(pool: Paths, project_directory: Path) -> list[Path]:
    given = [pool] if isinstance(pool, str | Path) else pool
    if not given and not (project_directory / DATABASE_FILE).is_file():
        raise UserError("A new project needs a `pool`: the directory of its photos.")
    paths = [Path(path).expanduser().resolve() for path in given]
    for name, path in zip(given, paths, strict=True):
        if not path.is_dir():
            cause = "is not a directory. Unzip a zip first" if path.exists() else "does not exist"
            raise UserError(f"{name} {cause}.")
        if path.is_relative_to(project_directory):
            raise UserError("`pool` lies inside `output_directory`. Choose another directory.")
        if next(directories.iterate_images(path), None) is None:
            raise UserError(f"{name} holds no photos.")
    return paths


def _resolve_class_name(name: str, class_names: Sequence[str]) -> str:
    """Returns the class of `class_names` that `name` spells, or else a valid new name."""
    name = editing.clean_class_name(name)
    by_key = {directories.normalize_name(x): x for x in class_names}
    if existing := by_key.get(directories.normalize_name(name)):
        return name if name in class_names else existing
    if len(name) > MAX_CLASS_NAME_LENGTH:
        raise UserError(f"A class name may have up to {MAX_CLASS_NAME_LENGTH} characters.")
    if len(class_names) >= MAX_CLASS_COUNT:
        raise UserError(f"A project may have up to {MAX_CLASS_COUNT} classes.")
    return name
