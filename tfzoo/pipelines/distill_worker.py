"""`run_distill` as a child process, for the labelling page, whose own process has no TensorFlow.

Reads the fields of a `DistillConfig` as one line of JSON, and exits when its input closes.
"""

import json
import os
import sys
import threading

from tfzoo import console
from tfzoo.errors import UserError
from tfzoo.pipelines.distill import DistillConfig, run_distill


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    fields = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        run_distill(DistillConfig(**fields))
    except (UserError, OSError) as error:
        console.log_message(str(error))
        sys.exit(2)


if __name__ == "__main__":
    main()
