"""What every command shares: flags, help, quiet libraries and plain errors."""

import dataclasses
import io
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from recipes import _cluster, _signals
from tfzoo import console
from tfzoo.errors import UserError
from tfzoo.io import disk_space
from tfzoo.models import backend
from tfzoo.training import schedules

_DEFAULT_LAUNCHER = "python -m recipes."
_FLAG_BY_PARAMETER = {"output_directory": "out", "overrides": "set", "grouping": "groups"}


class Command:
    """Holds its own flags, so that recipes can be imported side by side."""

    launcher = _DEFAULT_LAUNCHER  # How the user starts commands, for the hints that name one.

    def __init__(self, description: str | None):
        self._description = description
        self._required: list[str] = []
        self._restrictions: list[tuple[str, str, Callable[[Any], object]]] = []
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt(True)

    def flag(self, define: Callable[..., Any], name: str, *arguments: Any, **options: Any) -> None:
        """Calls an `absl.flags.DEFINE_*` function for this command."""
        if options.pop("required", False):
            self._required.append(name)
        define(name, *arguments, flag_values=self.flags, **options)

    def data_flags(self, default: str | None, **options: Any) -> None:
        text = "A directory, zip or label table, tfds:NAME, or demo. Repeat it to mix several."
        self.flag(flags.DEFINE_multi_string, "data", default, text, **options)
        self.photo_flags()

    def photo_flags(self) -> None:
        text = 'Use only these classes, such as "tomato*". "!*virus" leaves some out. Repeatable.'
        self.flag(flags.DEFINE_multi_string, "classes", [], text)
        text = "Photos that stay together: auto (duplicates and groups.csv), a CSV file, or none."
        self.flag(flags.DEFINE_string, "groups", "auto", text)

    def classifier_flags(self) -> None:
        self.data_flags(None, required=True)
        self.output_flag()
        text = "Train every weight that is not pruned, or only the head."
        self.flag(flags.DEFINE_enum, "tune", "all", ["all", "head"], text)
        self.seed_flag()

    def episode_flags(self) -> None:
        self.flag(
            flags.DEFINE_integer,
            "way",
            None,
            "Classes an episode. Default: 5, or all if there are fewer.",
            2,
        )
        self.flag(flags.DEFINE_multi_integer, "shot", [1, 5], "Support photos a class.", 1)
        self.episode_count_flags()

    def split_flag(self) -> None:
        text = "mixed, tomato, random, or a CSV file of class,split."
        self.flag(flags.DEFINE_string, "split", "auto", text)

    def episode_count_flags(self) -> None:
        self.flag(flags.DEFINE_integer, "queries", 15, "Query photos a class.", 1)
        self.flag(flags.DEFINE_integer, "episodes", 1000, "Test episodes.", 2, 100_000)
        self.seed_flag()

    def schedule_flags(self, meaning: str, example: str) -> None:
        self.flag(flags.DEFINE_enum, "schedule", "fast", schedules.NAMES, meaning)
        self.flag(flags.DEFINE_multi_string, "set", [], f"Override a value, as in {example}.")

    def output_flag(self) -> None:
        self.flag(flags.DEFINE_string, "out", None, "The run directory. Default: under runs/.")

    def seed_flag(self) -> None:
        self.flag(flags.DEFINE_integer, "seed", 0, "Seed of every random choice.", 0, 2**31)

    def weights_flag(self, of: str) -> None:
        self.flag(flags.DEFINE_string, "weights", None, f"A local safetensors file for {of}.")

    def model_flag(self, **options: Any) -> None:
        self.flag(flags.DEFINE_string, "model", None, "A classifier's run or preset.", **options)

    def restrict_flags(
        self, names: Iterable[str], condition: str, is_met: Callable[[Any], object]
    ) -> None:
        """Declares that the flags `names` have no effect, and are refused, unless `is_met(flags)`.

        Args:
            names: The flags, without dashes.
            condition: Completes "--NAME has no effect unless ...", such as "--explain is given".
            is_met: Tests the parsed flags for `condition`.
        """
        self._restrictions += [(name, condition, is_met) for name in names]

    def build_config[Config](self, config_class: type[Config], **values: Any) -> Config:
        """Returns a config dataclass in which each field not in `values` has its flag's value."""
        fields = dataclasses.fields(config_class)  # type: ignore[arg-type]
        names = (field.name for field in fields if field.name not in values)
        return config_class(**values, **{x: self.flags[_get_flag_name(x)].value for x in names})

    def run(
        self, main: Callable[..., int | None], takes_paths: bool = False, distributed: bool = False
    ) -> None:
        """Calls `main(flags)`, or `main(flags, paths)`, and exits with its status.

        With `distributed` and `TF_CONFIG`, `main` runs in a child that restarts after a failure.
        """
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        if {"--help", "-h"} & set(sys.argv):
            listing = self.flags.get_help(include_special_flags=False).partition(":\n")[2]
            print(self._format_launcher(f"{self._description}\nFlags:\n{listing}"))
            return
        with console.format_messages(self._format_message):
            try:
                with _signals.interrupt_on_termination(), disk_space.report_full_disk():
                    paths = self._parse(takes_paths)
                    if distributed:
                        _cluster.supervise_if_clustered()
                    status = main(self.flags, paths) if takes_paths else main(self.flags)
                    sys.stdout.flush()
            except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                status = 0
            except (UserError, OSError) as error:
                console.log_message(f"Error: {error}")
                status = 2
            except ModuleNotFoundError as error:
                if error.name not in backend.TRAINING_PACKAGES:
                    raise
                console.log_message(f"Error: {backend.INSTALL_MESSAGE}")
                status = 2
            except KeyboardInterrupt as interrupt:
                console.log_message("Stopped.")
                status = _signals.get_exit_status(interrupt)
        sys.exit(status)

    def print_summary(self, lines: Sequence[str], run: str | Path) -> None:
        """Prints a classifier's summary, and the next command."""
        hint = f"Next: {self.launcher}predict --model={shlex.quote(str(run))} PHOTOS"
        print(console.escape_unprintable("\n".join([*lines, hint])))

    def _format_message(self, message: str) -> str:
        """The library names a parameter in backticks. Here it becomes the flag that sets it."""

        def replace(match: re.Match[str]) -> str:
            name = _get_flag_name(match[1])
            return f"--{name}{match[2]}" if name in self.flags else match[0]

        return self._format_launcher(re.sub(r"`(\w+)((?:=[^`]*)?)`", replace, message))

    def _format_launcher(self, text: str) -> str:
        return text.replace(_DEFAULT_LAUNCHER, self.launcher)

    def _parse(self, takes_paths: bool) -> list[str]:
        try:
            paths = self.flags(sys.argv)[1:]
        except flags.Error as error:
            raise UserError(f"{str(error).rstrip('.')}. See --help.") from None
        if paths and not takes_paths:
            raise UserError(f'Unexpected "{paths[0]}". Put quotes around a path with spaces.')
        for name in self.flags:
            flag = self.flags[name]
            if "" in (flag.value if isinstance(flag.value, list) else [flag.value]) or (
                flag.value is None and name in self._required
            ):
                raise UserError(f"--{name} needs a value. {flag.help} See --help.")
            if flag.present > 1 and not isinstance(flag, flags.MultiFlag):
                console.log_message(f"--{name} is repeated. Only its last value is used.")
        for name, condition, is_met in self._restrictions:
            if self.flags[name].present and not is_met(self.flags):
                raise UserError(f"--{name} has no effect unless {condition}. Leave it out.")
        return paths


def _get_flag_name(parameter: str) -> str:
    return _FLAG_BY_PARAMETER.get(parameter, parameter)


def start_tensorflow() -> None:
    """Imports TensorFlow and initialises its devices, without the start-up logs."""
    from tfzoo.pipelines import runs

    runs.start_tensorflow()
