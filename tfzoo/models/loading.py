"""`tfzoo.load`: the Keras model of any run or preset."""

from pathlib import Path
from typing import TYPE_CHECKING

from tfzoo.enrollment.head import HEAD_FILE, Head
from tfzoo.io.run_directory import RunDirectory
from tfzoo.models import backend
from tfzoo.presets import registry

if TYPE_CHECKING:
    import keras


def load(run: str | Path) -> keras.Model:
    """Returns the run's classifier or, if it has none, its encoder. A preset's name works too."""
    backend.check_installed()
    from tfzoo.models import encoders, enrolled, saved

    directory = RunDirectory(registry.locate_run(run))
    if (directory.path / HEAD_FILE).exists():
        head = Head.load(directory.get_file(HEAD_FILE))
        return enrolled.build_classifier(encoders.load_encoder(directory.path).model, head)
    if (directory.path / "encoder.tflite").exists():
        return encoders.load_encoder(directory.path).model
    return saved.load_keras(directory.get_file("model.keras"))
