"""Lists the trained models that ship in the package, or prints their cards.

  python -m recipes.presets
  python -m recipes.presets tomato_ticket
  python -m recipes.presets --format=json

An encoder's name works as --encoder, and a classifier's as --model and --source:

  python -m recipes.predict --model=tomato_ticket leaf.jpg
"""

import json
from dataclasses import asdict

from absl import flags

from recipes._command import Command
from tfzoo import presets
from tfzoo.reports import presets as report

command = Command(__doc__)
command.flag(flags.DEFINE_enum, "format", "table", ["table", "json"], "What to print.")


def main(options: flags.FlagValues, names: list[str]) -> None:
    cards = [presets.get_card(name) for name in names or presets.list_presets()]
    if options.format == "json":
        print(json.dumps([asdict(card) for card in cards], indent=1))
    elif names:
        print("\n\n".join(map(report.format_card, cards)))
    else:
        print(report.format_preset_table(cards))
        print(f"For a model's scores, data and licence: {command.launcher}presets NAME")


if __name__ == "__main__":
    command.run(main, takes_paths=True)
