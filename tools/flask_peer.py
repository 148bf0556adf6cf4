"""The usual Flask app around a model, as `bench_serve`'s peer.

python -m tools.flask_peer RUN keras|saved_model
"""

import logging
import sys
from pathlib import Path
from typing import Any

import flask
import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from werkzeug.serving import make_server


def main(run: Path, kind: str) -> None:
    labels = (run / "labels.txt").read_text(encoding="utf-8").splitlines()
    model = keras.saving.load_model(run / "model.keras")
    saved = tf.saved_model.load(str(run / "saved_model/1"))
    app = flask.Flask(__name__)

    @app.post("/predict")
    def predict() -> dict[str, Any]:
        photo = flask.request.files["photo"]
        if kind == "keras":
            image = Image.open(photo.stream).convert("RGB")
            image = image.resize(model.input.shape[1:3], Image.Resampling.BILINEAR)
            chances = model.predict(np.asarray(image)[None], verbose=0)[0]
        else:
            files = tf.constant([photo.read()])
            chances = saved.signatures["serving_default"](image_bytes=files)["probabilities"]
        return {"predictions": [{"label": labels[np.argmax(chances)]}]}

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    print(f"http://127.0.0.1:{server.port}/", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
