"""Repeats one experiment of the Prune-FSL paper, with the paper's figures beside ours.

  python -m recipes.study ratios --data=plantvillage
  python -m recipes.study methods --data=plantvillage --schedule=paper
  python -m recipes.study ways_and_shots --data=demo --schedule=smoke --queries=4

The studies are ratios, strategies, folds, ways_and_shots, backbones and methods. Each writes
table.csv, figure.png and report.html. They resume, and share finished stages through --cache.
"""

from absl import flags

from recipes._command import Command
from tfzoo import console
from tfzoo.errors import UserError
from tfzoo.pipelines.studies import tables
from tfzoo.pipelines.study import StudyConfig, run_study

command = Command(__doc__)
command.data_flags(str(StudyConfig.data))
command.output_flag()
command.flag(flags.DEFINE_string, "cache", None, "For shared stages. Default: beside --out.")
command.flag(flags.DEFINE_multi_float, "ratio", tables.RATIOS, "A share to cut. Repeatable.")
command.flag(flags.DEFINE_float, "width", None, "Scales the uncut ResNet12. 0.5 costs a quarter.")
command.flag(flags.DEFINE_integer, "size", StudyConfig.size, "Input pixels.")
command.split_flag()
command.episode_count_flags()
command.schedule_flags("How long each variant trains.", "recover.steps=500")


def main(_: flags.FlagValues, names: list[str]) -> None:
    if len(names) != 1 or names[0] not in tables.STUDIES:
        raise UserError(f"Name one study: {', '.join(tables.STUDIES)}.")
    result = run_study(command.build_config(StudyConfig, study=names[0]))
    location = f"table.csv, figure.png and report.html are in {result.output_directory}"
    print(console.escape_unprintable("\n".join([*result.summary, location])))


if __name__ == "__main__":
    command.run(main, takes_paths=True)
