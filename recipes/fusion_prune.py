"""Trains a classifier on your photos, with near infrared if it has any, and makes it small.

  python -m recipes.fusion_prune --data=my_photos --out=runs/mine
  python -m recipes.fusion_prune --data=rgb_nir_trees --fusion=late --folds=5
  python -m recipes.fusion_prune --data=citrus_fruits --backbone=faster_cnn --sparsity=0.8
  python -m recipes.fusion_prune --source=runs/mine --data=other_photos --tune=head
  python -m recipes.fusion_prune --data=demo --schedule=smoke

Near infrared comes from four-band TIFFs, or from x_nir.png beside x.jpg. A run prints an estimate
of its time. The same command resumes. Expected scores are in docs/fusion_prune.md.
"""

from absl import flags

from recipes._command import Command
from tfzoo.models.registry import CLASSIFIER_BACKBONES, FUSIONS
from tfzoo.pipelines.fusion_prune import FusionPruneConfig, run_fusion_prune
from tfzoo.pruning.choices import MAGNITUDE_RANKINGS

command = Command(__doc__)
command.classifier_flags()
command.flag(
    flags.DEFINE_enum,
    "fusion",
    None,
    list(FUSIONS),
    "Default: rgb; with NIR early, or both for paper.",
)
command.flag(
    flags.DEFINE_string, "band_order", None, "Of TIFFs, such as BGRN. X skips one. Default: RGBN."
)
command.flag(
    flags.DEFINE_enum,
    "backbone",
    None,
    list(CLASSIFIER_BACKBONES),
    "Default: resnet18; smoke: compact_cnn; paper: faster_cnn.",
)
command.weights_flag("a pretrained backbone")
command.flag(flags.DEFINE_string, "source", None, "A preset or an earlier run to start from.")
command.flag(flags.DEFINE_integer, "size", None, "Input pixels. Default: the backbone's.")
command.flag(flags.DEFINE_boolean, "zca", None, "Whiten the photos. Default: only for paper.")
command.flag(flags.DEFINE_boolean, "contrast", None, "Give every photo the same mean and spread.")
command.flag(flags.DEFINE_float, "sparsity", None, "The share of weights to zero. Default: 0.9.")
command.flag(
    flags.DEFINE_enum,
    "ranking",
    None,
    MAGNITUDE_RANKINGS,
    "How layers share the sparsity. Default: lamp; paper: layer.",
)
command.flag(flags.DEFINE_float, "narrow", 0.0, "The share of units to remove first, for speed.")
command.flag(flags.DEFINE_integer, "folds", 1, "Above 1, also cross-validates.")
command.schedule_flags("How long to train.", "prune.steps=500")


def main(_: flags.FlagValues) -> None:
    result = run_fusion_prune(command.build_config(FusionPruneConfig))
    command.print_summary(result.summary, result.output_directory)


if __name__ == "__main__":
    command.run(main, distributed=True)
