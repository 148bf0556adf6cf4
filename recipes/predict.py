"""Names what is in photos, and sorts or counts them. Give any mix of files and directories.

  python -m recipes.predict --model=runs/mine new_photos/
  python -m recipes.predict --model=runs/mine --format=csv --metadata new_photos/ > answers.csv
  python -m recipes.predict --model=runs/mine --sort=sorted --survey=survey new_photos/
  python -m recipes.predict --model=runs/mine --explain leaf.jpg

The exit status is 1 if a photo could not be read; the others are still answered.
"""

import json
import os
import sys
from collections.abc import Sequence

from absl import flags

from recipes._command import Command
from tfzoo import console, survey
from tfzoo.errors import UserError
from tfzoo.io.tables import TableWriter
from tfzoo.runtime.predictor import Answer, Predictor
from tfzoo.survey import columns

command = Command(__doc__)
text = "A classifier: a preset's name, a run directory or a .tflite file."
command.flag(flags.DEFINE_string, "model", None, text, required=True)
command.flag(flags.DEFINE_enum, "format", "table", ["table", "csv", "jsonl"], "What to print.")
command.flag(flags.DEFINE_float, "min_confidence", None, "Below this, answers are unsure.", 0, 1)
command.flag(flags.DEFINE_string, "out", "explanations", "The directory for --explain's pictures.")
for name, text in {
    "sort": "Copy the photos into this directory, by class, plus unsure and unknown.",
    "survey": "Write the share of each class, by directory and by date, to this directory.",
    "confusions": "The --out of evaluate --model, to correct the survey by.",
}.items():
    command.flag(flags.DEFINE_string, name, None, text)
for name, text in {
    "explain": "Also draw the regions that matched.",
    "link": "With --sort: make symbolic links, not copies.",
    "metadata": "Also print each photo's directory and capture time.",
    "gps": "Also give each photo's position, and in a survey a plot of the positions.",
}.items():
    command.flag(flags.DEFINE_boolean, name, False, text)
command.restrict_flags(["out"], "--explain is given", lambda x: x.explain)
command.restrict_flags(["link"], "--sort is given", lambda x: x.sort)
command.restrict_flags(["confusions"], "--survey is given", lambda x: x.survey)
command.restrict_flags(["metadata"], "--format is csv or jsonl", lambda x: x.format != "table")
command.restrict_flags(
    ["gps"],
    "--survey is given, or --format is csv or jsonl",
    lambda x: x.survey or x.format != "table",
)


def main(options: flags.FlagValues, paths: list[str]) -> int:
    if not paths:
        raise UserError("Name at least one photo or directory. See --help.")
    predictor = Predictor(options.model, options.min_confidence)
    result = survey.predict_photos(
        predictor,
        paths,
        on_answer=_Printer(options, predictor.labels).print_answer,
        explanation_directory=options.out if options.explain else None,
        sort_directory=options.sort,
        link=options.link,
        survey_directory=options.survey,
        confusions=options.confusions,
        gps=options.gps,
    )
    summaries = [survey.format_survey(result.survey)] if result.survey else []
    summaries += [result.sort.summarize()] if result.sort else []
    stream = sys.stdout if options.format == "table" else sys.stderr
    for summary in summaries:
        print(console.escape_unprintable(f"\n{summary}"), file=stream)
    if result.error_count:
        console.log_message(f"Could not be read: {result.error_count}.")
    return 1 if result.error_count else 0


class _Printer:
    """Prints each answer as it comes, so that memory stays constant and a pipe gets it at once."""

    def __init__(self, options: flags.FlagValues, labels: Sequence[str]):
        self._options, self._label_width = options, max(map(len, labels))
        self._columns = columns.list_columns(options.metadata, options.gps)
        self._csv_writer: TableWriter | None = None
        self._has_header = False

    def print_answer(self, answer: Answer) -> None:
        try:
            if self._options.format == "table":
                self._print_table_row(answer)
            else:
                self._print_record(answer)
            sys.stdout.flush()
        except BrokenPipeError:
            if not (self._options.sort or self._options.survey):
                raise
            # A reader such as `head` has left, and the files are still to be written.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _print_record(self, answer: Answer) -> None:
        metadata, gps = self._options.metadata, self._options.gps
        capture = survey.read_capture(answer.path, gps) if metadata or gps else survey.Capture()
        row = columns.create_row(answer, capture, metadata, gps)
        if self._options.format == "jsonl":
            print(json.dumps(row, ensure_ascii=False))
        else:
            self._csv_writer = self._csv_writer or TableWriter(sys.stdout, self._columns)
            self._csv_writer.write(map(row.get, self._columns))

    def _print_table_row(self, answer: Answer) -> None:
        if not self._has_header:
            self._has_header = True
            self._print_cells("label", "confidence", "runner-up", "photo")
        if answer.error:
            self._print_cells("error", "", "", f"{answer.path}: {answer.error}")
        elif answer.unknown:
            self._print_cells("unknown", "", "", f"{answer.path} (closest: {answer.label})")
        else:
            self._print_cells(
                f"unsure ({answer.label})" if answer.unsure else answer.label,
                _format_confidence(answer.confidence),
                f"{answer.runner_up} {_format_confidence(answer.runner_up_confidence)}",
                answer.path,
            )

    def _print_cells(self, label: str, confidence: str, runner_up: str, photo: str) -> None:
        label = label.ljust(self._label_width + len("unsure ()"))
        runner_up = runner_up.ljust(max(self._label_width + len(" 50%"), len("runner-up")))
        line = f"{label}  {confidence:>10}  {runner_up}  {photo}"
        print(console.escape_unprintable(line.replace("\n", " ")))


def _format_confidence(confidence: float) -> str:
    return ">99%" if confidence > 0.99 else "<1%" if confidence < 0.01 else f"{confidence:.0%}"


if __name__ == "__main__":
    command.run(main, takes_paths=True)
