import functools
import time

import pytest

import tfzoo
from tfzoo.labelling import distilling, exports
from tfzoo.labelling.jobs import ExportJobs
from tfzoo.labelling.project import Status


def test_button_distils_on_all_photos_but_junk(session, label_next, monkeypatch):
    label_next(15)
    (junk,) = session.get_next_photos()
    session.set_status([junk.digest], Status.JUNK)
    quick = functools.partial(exports.export_small_classifier, schedule="smoke", max_size=0.25)
    monkeypatch.setattr(exports, "export_small_classifier", quick)
    jobs = ExportJobs(session)
    jobs.start_job("small")
    while (job := jobs.describe_jobs()["small"])["is_running"]:
        time.sleep(0.1)
    assert not job["error"] and job["note"].startswith("The pool is small: 74 photos")
    assert jobs.get_download("small") == session.directory / "exports/small-1/model.tflite"
    assert len(tfzoo.Predictor(jobs.get_download("small")).labels) == 3


def test_error_of_the_child_is_raised():
    with pytest.raises(tfzoo.UserError, match=r"^nowhere does not exist"):
        distilling.distill_in_subprocess({"model": "nowhere", "pool": "photos"}, print)
