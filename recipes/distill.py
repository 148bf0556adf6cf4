"""Turns a classifier into one under a megabyte, by learning from it on your unlabelled photos.

  python -m recipes.distill --model=runs/mine --pool=unlabelled --out=runs/small
  python -m recipes.distill --model=runs/mine --pool=june --pool=july.zip --max_size=0.5

Give it 500 or more photos like those that it will see. It takes a few minutes, and the same command
resumes. Expected scores are in docs/distill.md.
"""

from absl import flags

from recipes._command import Command
from tfzoo.pipelines.distill import DEFAULT_MAX_SIZE, SCHEDULES, DistillConfig, run_distill

command = Command(__doc__)
command.model_flag(required=True)
command.flag(
    flags.DEFINE_multi_string,
    "pool",
    None,
    "A directory or zip of unlabelled photos. Repeatable.",
    required=True,
)
command.output_flag()
command.flag(flags.DEFINE_float, "max_size", DEFAULT_MAX_SIZE, "The limit on model.tflite, in MB.")
command.weights_flag("MobileNetV3-Small")
command.flag(flags.DEFINE_enum, "schedule", "fast", list(SCHEDULES), "How long to train.")
command.flag(flags.DEFINE_multi_string, "set", [], "Override a value, as in distill.steps=3000.")
command.seed_flag()


def main(_: flags.FlagValues) -> None:
    result = run_distill(command.build_config(DistillConfig))
    command.print_summary(result.summary, result.output_directory)


if __name__ == "__main__":
    command.run(main)
