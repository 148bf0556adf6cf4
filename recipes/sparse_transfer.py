"""Finds a winning ticket in ResNet-18, trains it on your photos and exports a sparse classifier.

  python -m recipes.sparse_transfer --data=plantvillage --classes="tomato*" --classes="!*mosaic*" \\
      --out=runs/tomato
  python -m recipes.sparse_transfer --source=runs/tomato --data=citrus_leaves --out=runs/citrus
  python -m recipes.sparse_transfer --source=tfds:cifar10 --data=tfds:smallnorb --size=32 \\
      --rounds=10 --tune=head --schedule=paper
  python -m recipes.sparse_transfer --data=demo --schedule=smoke

The first takes hours on a CPU and the last minutes. A run prints its own estimate. The same
command resumes. Expected scores are in docs/sparse_transfer.md.
"""

from absl import flags

from recipes._command import Command
from tfzoo.pipelines.sparse_transfer import STEMS, SparseTransferConfig, run_sparse_transfer
from tfzoo.pruning.choices import RANKINGS, SCORES, STARTS

command = Command(__doc__)
command.classifier_flags()
command.flag(
    flags.DEFINE_string,
    "source",
    SparseTransferConfig.source,
    "imagenet or scratch (to search on --data from those weights), a data set, a preset or a run.",
)
command.flag(flags.DEFINE_integer, "rounds", None, "Default: 15; smoke: 3; a run: its own.")
command.flag(flags.DEFINE_float, "rate", None, "The share that a round prunes. Default: 0.2.")
command.flag(flags.DEFINE_enum, "score", None, SCORES, "Which weights to keep. Default: sign.")
command.flag(flags.DEFINE_enum, "ranking", None, RANKINGS, "Over all layers (default), or in each.")
command.flag(
    flags.DEFINE_enum, "init", SparseTransferConfig.init, STARTS, "A ticket's initial weights."
)
command.flag(flags.DEFINE_boolean, "compare", True, "Also try the other starts and a random mask.")
command.flag(flags.DEFINE_list, "levels", None, "Rounds to train and test. Default: 5,10,15 of 15.")
command.flag(
    flags.DEFINE_float,
    "tolerance",
    SparseTransferConfig.tolerance,
    "Validation accuracy that sparsity may cost.",
)
command.flag(flags.DEFINE_integer, "size", None, "Input pixels. Default: 96; smoke: 64.")
command.flag(
    flags.DEFINE_enum,
    "stem",
    None,
    STEMS,
    "7 x 7, or the paper's 3 x 3. Default: small for a search from scratch below 64 px.",
)
command.weights_flag("ImageNet's ResNet-18")
command.schedule_flags("How long to train.", "recover.steps=500")


def main(_: flags.FlagValues) -> None:
    result = run_sparse_transfer(command.build_config(SparseTransferConfig))
    command.print_summary(result.summary, result.output_directory)


if __name__ == "__main__":
    command.run(main, distributed=True)
