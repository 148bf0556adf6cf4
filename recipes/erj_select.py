"""Tells which photos are worth labelling, and which labelled ones are worth keeping.

Choose 200 photos to label next, with or without some that are labelled already:

  python -m recipes.erj_select --data=labelled --pool=unlabelled --budget=200 --out=runs/next
  python -m recipes.erj_select --pool=unlabelled --budget=50 --out=runs/first

Fill in the label column of selection.csv, and pass that file to enroll as --support. To label on a
page that learns as you go, use recipes.label.

Rank a labelled set, and compare the strategies on it. The second is the ERJ paper's experiment:

  python -m recipes.erj_select --data=labelled --out=runs/keep
  python -m recipes.erj_select --data=pests --depth=all --strategy=many_out --schedule=paper \\
      --out=runs/erj

The answer is in selection.csv, contact_sheet.jpg and report.html. No photo is moved or deleted.
"""

from absl import flags

from recipes._command import Command
from tfzoo import console, pipelines, presets, selection
from tfzoo.models.registry import VGG_CUTS
from tfzoo.selection.strategies import STRATEGIES

command = Command(__doc__)
command.data_flags(None)
command.flag(flags.DEFINE_string, "pool", None, "A directory or zip of unlabelled photos.")
command.flag(flags.DEFINE_string, "out", None, "The run directory to write.", required=True)
command.flag(
    flags.DEFINE_integer, "budget", None, "Photos to choose. With --pool the default is 200.", 1
)
command.flag(flags.DEFINE_enum, "strategy", "cover", list(STRATEGIES), "How to choose.")
command.flag(
    flags.DEFINE_list,
    "baselines",
    None,
    "The study's other strategies, besides random. Default: all; paper: k_center,margin.",
)
command.flag(flags.DEFINE_string, "encoder", None, "field (the default), tiny or a run directory.")
command.flag(flags.DEFINE_enum, "depth", None, [*VGG_CUTS, "all"], "A cut of VGG16 as the encoder.")
command.weights_flag("VGG16")
command.flag(
    flags.DEFINE_integer, "size", None, "VGG16's input. Default: 128; paper: 224.", 32, 512
)
command.flag(flags.DEFINE_enum, "tune", "all", ["all", "last_stage"], "The layers to fine-tune.")
command.flag(flags.DEFINE_float, "target", None, "Stop at this validation accuracy.", 0, 1)
command.flag(flags.DEFINE_integer, "seeds", None, "Repeats. Default: 5; smoke: 2.", 2, 100)
command.schedule_flags("paper fine-tunes the cut in each round.", "fine_tune.epochs=5")
command.seed_flag()
command.restrict_flags(("weights", "size", "tune", "set"), "--depth is given", lambda x: x.depth)
command.restrict_flags(("encoder",), "--depth is left out", lambda x: not x.depth)


def main(options: flags.FlagValues) -> None:
    config = command.build_config(selection.SelectionConfig)
    if options.depth:
        result = pipelines.select_with_vgg(config, command.build_config(pipelines.VggConfig))
    else:
        result = selection.select_photos(config, options.encoder or presets.DEFAULT_ENCODER)
    location = f"selection.csv, contact_sheet.jpg and report.html are in {options.out}"
    print(console.escape_unprintable("\n".join([*result.summary, location])))


if __name__ == "__main__":
    command.run(main)
