"""Writes another form of a finished classifier.

  python -m recipes.export --model=runs/mine --to=phone --out=phone
  python -m recipes.export --model=runs/mine --to=saved_model --out=serving
  python -m recipes.export --model=runs/mine --to=keras --out=runs/mine
  python -m recipes.export --model=tomato_ticket --to=int8 --out=tomato

phone writes OUT/classifier.html to send to a phone, and OUT/site for a static host. Both work
offline.

saved_model writes OUT/saved_model/1 for TensorFlow Serving, keras writes OUT/model.keras, and int8
writes OUT/model_int8.tflite. These three need TensorFlow.
"""

from absl import flags

from recipes import _page
from recipes._command import Command, start_tensorflow
from tfzoo import console, pipelines, web
from tfzoo.pipelines.export import KERAS_FORMATS

command = Command(__doc__)
command.model_flag(required=True)
command.flag(flags.DEFINE_enum, "to", None, ["phone", *KERAS_FORMATS], "The form.", required=True)
command.flag(flags.DEFINE_string, "out", None, "The directory to write to.", required=True)
_page.define_page_flags(command)
command.flag(flags.DEFINE_bool, "include_examples", False, "Put support photos on the page.")
command.flag(flags.DEFINE_string, "litert_package", None, "LiteRT.js's npm tarball, if offline.")
_PHONE_FLAGS = ("notes", "translations", "include_examples", "min_confidence", "litert_package")
command.restrict_flags(_PHONE_FLAGS, "--to=phone", lambda options: options.to == "phone")


def export_phone_page(options: flags.FlagValues) -> None:
    arguments = {name: options[name].value for name in _PHONE_FLAGS}
    page = web.export_phone_page(options.model, options.out, **arguments)
    lines = [
        f"Wrote {page.page_file} ({page.page_file.stat().st_size / 1e6:.1f} MB): send it to a "
        "phone, and open it in a browser.",
        f"Wrote {page.site_directory}: put it on an HTTPS host, to install on the home screen.",
        f"They contain {page.example_count or 'none'} of your photos.",
    ]
    for name, path in (("notes", page.notes_file), ("translations", page.translations_file)):
        if not arguments[name]:
            lines.append(f"For {name}, fill in {path} and repeat this with --{name}={path}")
    print(console.escape_unprintable("\n".join(lines)))


def main(options: flags.FlagValues) -> None:
    if options.to == "phone":
        export_phone_page(options)
        return
    start_tensorflow()
    path = pipelines.export_model(options.model, options.to, options.out)
    print(console.escape_unprintable(f"Wrote {path}"))


if __name__ == "__main__":
    command.run(main)
