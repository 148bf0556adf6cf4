"""Running `distill` in a child process, which frees its memory and ends with the page."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tfzoo.errors import UserError


def distill_in_subprocess(fields: Mapping[str, Any], report: Callable[[str], None]) -> None:
    """Runs a `pipelines.DistillConfig` of these `fields`, and passes each message to `report`."""
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(
        [sys.executable, "-m", "tfzoo.pipelines.distill_worker"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # Ctrl+C stops the page, whose end then stops the child.
    ) as process:
        assert process.stdin and process.stderr
        print(json.dumps(fields, default=str), file=process.stdin, flush=True)
        message = ""
        for line in process.stderr:
            report(message := line.strip())
        if status := process.wait():
            is_user_error = status == 2
            raise UserError(
                message if is_user_error else f"Distilling stopped with status {status}. {message}"
            )
