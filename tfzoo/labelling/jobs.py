"""Running the page's exports in the background, one at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfzoo import console
from tfzoo.errors import UserError
from tfzoo.io.run_directory import RESULTS_FILE, RunDirectory
from tfzoo.labelling import exports
from tfzoo.labelling.session import LabellingSession
from tfzoo.labelling.worker import report_error
from tfzoo.web import phone

# By kind of export: the file in its directory that can be downloaded, or "" for the export itself.
_DOWNLOADS = {
    "classifier": "model.tflite",
    "small": "model.tflite",
    "phone": phone.PAGE_FILE,
    "labels": "",
    "survey": "report.html",
}


@dataclass(frozen=True)
class _Job:
    revision: int  # The session's, when the job started.
    path: Path | None = None
    error: str = ""

    @property
    def is_running(self) -> bool:
        return not self.path and not self.error


class ExportJobs:
    """The latest job of each kind. Thread-safe."""

    def __init__(self, session: LabellingSession):
        self._session = session
        self._lock = threading.Lock()
        self._jobs: dict[str, _Job] = {}
        self._notes: dict[str, str] = {}  # By kind: the progress, then the summary.
        self._exporters: dict[str, Callable[[LabellingSession], Path]] = {
            "classifier": exports.export_classifier,
            "small": self._export_small_classifier,
            "phone": self._export_phone_page,
            "labels": exports.export_labels,
            "sorted": exports.export_sorted_photos,
            "survey": exports.export_survey,
        }

    def start_job(self, kind: str) -> None:
        if kind not in self._exporters:
            raise UserError(f"The exports are {', '.join(self._exporters)}.")
        with self._lock:
            if any(job.is_running for job in self._jobs.values()):
                raise UserError("Another export is still running.")
            self._jobs = self._jobs | {kind: _Job(self._session.revision)}
            self._notes[kind] = ""
        # A daemon thread, so that Ctrl+C need not wait. An unfinished export stays hidden.
        threading.Thread(target=self._run_job, args=[kind], daemon=True).start()

    def describe_jobs(self) -> dict[str, dict[str, object]]:
        return {
            kind: {
                "is_running": job.is_running,
                "is_outdated": job.revision != self._session.revision,
                "path": console.escape_unprintable(str(job.path or "")),
                "note": "" if job.error else self._notes.get(kind, ""),
                "error": console.escape_unprintable(job.error),
            }
            for kind, job in self._jobs.items()
        }

    def get_download(self, kind: str) -> Path | None:
        job = self._jobs.get(kind)
        path = job.path / _DOWNLOADS[kind] if job and job.path and kind in _DOWNLOADS else None
        return path if path and path.is_file() else None

    def _run_job(self, kind: str) -> None:
        revision = self._jobs[kind].revision
        try:
            job = _Job(revision, self._exporters[kind](self._session))
        except Exception as error:  # The page must learn that the job ended.
            job = _Job(revision, error=report_error(error))
        self._jobs = self._jobs | {kind: job}

    def _export_phone_page(self, session: LabellingSession) -> Path:
        return exports.export_phone_page(session, self._ensure_classifier())

    def _export_small_classifier(self, session: LabellingSession) -> Path:
        from tfzoo.reports import distillation  # Matplotlib is slow to import.

        def report(message: str) -> None:
            self._notes["small"] = message

        path = exports.export_small_classifier(session, self._ensure_classifier(), report)
        report(" ".join(distillation.summarise(RunDirectory(path).read_json(RESULTS_FILE))))
        return path

    def _ensure_classifier(self) -> Path | None:
        """Reuses the saved classifier if the labels are unchanged."""
        revision = self._session.revision
        if not self.get_download("classifier") or self._jobs["classifier"].revision != revision:
            job = _Job(revision, exports.export_classifier(self._session))
            self._jobs = self._jobs | {"classifier": job}
        return self._jobs["classifier"].path
