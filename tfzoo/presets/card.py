"""`card.json`: how a preset was made, what it scores, and its terms."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

from tfzoo.io import atomic
from tfzoo.scores import Score

CARD_FILE = "card.json"

type Kind = Literal["encoder", "classifier"]


@dataclass(frozen=True, kw_only=True)
class CardScore:
    """An accuracy, and that of the best plain baseline on the same photos."""

    task: str
    test: Score
    baseline: str
    baseline_test: Score

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        scores = {name: Score.from_json(stored[name]) for name in ("test", "baseline_test")}
        return cls(**{**stored, **scores})


@dataclass(frozen=True, kw_only=True)
class Card:
    """A preset's model card.

    Attributes:
        name: The preset's name.
        kind: "encoder" or "classifier".
        description: What the model is, and what it is for.
        command: The recipe command that trained it.
        data: The photos, starting weights and teacher that it learnt from.
        split: What was trained, validated and tested on.
        limits: Where it is known to fail.
        licence: The terms of the weights.
        credit: The sources of the weights and of the training photos.
        input_shape: `[height, width, bands]` of the uint8 input.
        labels: A classifier's class names, in the order of its output.
        scores: On the test set, by task.
        params: The parameter count, without an encoder's whitening.
        nonzero: The parameters that are not zero, if it is pruned.
        macs: Multiply-accumulates for one photo.
        tflite_bytes: The size of its `.tflite` file.
        latency_ms: The CPU time of that file for one photo, on one thread.
        latency_cpu: The processor that it was measured on.
    """

    name: str
    kind: Kind
    description: str
    command: str
    data: str
    split: str
    limits: str
    licence: str
    credit: str
    input_shape: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    scores: tuple[CardScore, ...] = ()
    params: int = 0
    nonzero: int | None = None
    macs: int = 0
    tflite_bytes: int = 0
    latency_ms: float = 0.0
    latency_cpu: str = ""

    @classmethod
    def load(cls, directory: Path) -> Self:
        stored = json.loads((directory / CARD_FILE).read_text(encoding="utf-8"))
        stored["scores"] = [CardScore.from_json(score) for score in stored.get("scores", ())]
        stored |= {name: tuple(x) for name, x in stored.items() if isinstance(x, list)}
        return cls(**stored)

    def save(self, directory: Path) -> None:
        atomic.write_json(directory / CARD_FILE, asdict(self))
