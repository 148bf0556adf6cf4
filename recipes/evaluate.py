"""Scores a classifier on labelled photos, or an encoder on few-shot episodes.

python -m recipes.evaluate --model=runs/mine --data=held_out_photos --out=runs/check
python -m recipes.evaluate --model=model.tflite --data=held_out_photos --format=json
python -m recipes.evaluate --encoder=tiny --data=my_photos
python -m recipes.evaluate --encoder=field --baseline=mobilenet --data=my_photos --queries=5
python -m recipes.evaluate --encoder=runs/slim80 --data=plantvillage --split=mixed
python -m recipes.evaluate --encoder=mine.keras --baseline=slim_resnet12 --data=my_photos
"""

import json

from absl import flags

from recipes._command import Command
from tfzoo import console, pipelines, survey
from tfzoo.errors import UserError

_ENCODER_FLAGS = ("baseline", "size", "weights", "way", "shot", "queries", "episodes")

command = Command(__doc__)
command.data_flags(None, required=True)
command.episode_flags()
command.flag(flags.DEFINE_string, "model", None, "A classifier's preset, run or .tflite file.")
command.flag(flags.DEFINE_float, "min_confidence", None, "Below this, answers are unsure.", 0, 1)
command.flag(flags.DEFINE_string, "encoder", None, "A preset, a run, or a .keras or .tflite file.")
command.flag(flags.DEFINE_string, "baseline", None, "Another, or mobilenet or dinov2, to compare.")
command.flag(flags.DEFINE_integer, "size", None, "Input pixels, for a model that takes any.", 1)
command.weights_flag("dinov2 or mobilenet")
command.flag(flags.DEFINE_string, "split", None, "Use only the test classes of this split.")
command.flag(flags.DEFINE_enum, "format", "table", ["table", "json"], "What to print.")
command.flag(flags.DEFINE_string, "out", None, "A directory for results.json and report.html.")
command.restrict_flags(_ENCODER_FLAGS, "--encoder is given", lambda x: x.encoder)
command.restrict_flags(["min_confidence"], "--model is given", lambda x: x.model)
command.restrict_flags(["seed"], "--encoder or --split is given", lambda x: x.encoder or x.split)


def main(options: flags.FlagValues) -> None:
    if bool(options.model) == bool(options.encoder):
        raise UserError("Give either --encoder or --model. See --help.")
    evaluate = survey.evaluate_classifier if options.model else pipelines.evaluate_encoder
    names = ("model", "min_confidence") if options.model else ("encoder", *_ENCODER_FLAGS)
    result = evaluate(
        **{name: options[name].value for name in (*names, "data", "classes", "split", "seed")},
        grouping=options.groups,
        output_directory=options.out,
    )
    if options.format == "json":
        print(json.dumps(result.as_json(), indent=1))
    else:
        print(console.escape_unprintable(result.summary))


if __name__ == "__main__":
    command.run(main)
