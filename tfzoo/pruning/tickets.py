"""Winning tickets: which convolution weights are kept, and the values that training starts from."""

import json
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfzoo.errors import UserError
from tfzoo.io import atomic
from tfzoo.models import graphs
from tfzoo.models.ticket_layers import FIXED_WEIGHTS, ticket_layers
from tfzoo.pruning import masks
from tfzoo.pruning.choices import MAX_ROUNDS, SCORES, STARTS, TICKET_FILE

Arrays = dict[str, np.ndarray]
_PARTS = ("original", "rewound", "pruned_in", "shrank")


@dataclass(frozen=True, eq=False)
class Ticket:
    """The result of some rounds of pruning. It holds the tickets of all earlier rounds too."""

    original: Arrays  # The backbone before any training, by "layer/weight".
    rewound: Arrays  # The same early in training, for a late reset.
    pruned_in: Arrays  # By layer: for each weight, the round that pruned it, or 0.
    shrank: Arrays  # By layer: whether a pruned weight had moved towards zero.
    rounds: int = 0
    notes: dict[str, Any] = field(default_factory=dict)  # Anything that JSON can hold.
    final: Arrays = field(default_factory=dict)  # A source task's trained weights. Not saved.

    @classmethod
    def of(cls, backbone: keras.Model) -> Ticket:
        """Returns the unpruned ticket of a backbone with ticket layers, at its current weights."""
        shapes = {name: layer.kernel.shape for name, layer in ticket_layers(backbone).items()}
        if not shapes:
            raise UserError("The model has no ticket layers. Convert it with `with_ticket_layers`.")
        weights = _get_values(backbone)
        pruned_in = {name: np.zeros(shape, np.uint8) for name, shape in shapes.items()}
        return cls(weights, weights, pruned_in, {n: np.zeros(s, bool) for n, s in shapes.items()})

    @classmethod
    def from_sparse_model(cls, trained: keras.Model, rounds: int) -> Ticket:
        """Returns the ticket whose mask is the non-zero kernel weights of `trained`.

        It has one level, `rounds`, and no weights from before or early in training.
        """
        pruned_in = {
            layer.name: (layer.kernel.numpy() == 0) * np.uint8(rounds)
            for layer in graphs.list_layers(trained)
            if isinstance(layer, keras.layers.Conv2D)
        }
        shrank = {name: pruning_rounds > 0 for name, pruning_rounds in pruned_in.items()}
        return cls({}, {}, pruned_in, shrank, rounds).with_final_weights(trained)

    def with_final_weights(self, trained: keras.Model) -> Ticket:
        """Returns the ticket whose start "trend" is the network `trained` on the source task."""
        return replace(self, final=_get_values(trained))

    def rewinding_to(self, backbone: keras.Model) -> Ticket:
        """Returns the ticket with the current weights of `backbone` as its late reset."""
        return replace(self, rewound=_get_values(backbone))

    @property
    def masks(self) -> Arrays:
        """By layer, true for the weights that are kept."""
        return {name: rounds == 0 for name, rounds in self.pruned_in.items()}

    @property
    def share_left(self) -> float:
        kept = self.masks.values()
        return sum(map(np.count_nonzero, kept)) / sum(mask.size for mask in kept)

    def after(self, rounds: int) -> Ticket:
        """Returns the ticket as it was after `rounds` rounds."""
        if not 0 <= rounds <= self.rounds:
            raise UserError(f"The ticket has {self.rounds} rounds, not {rounds}.")
        earlier = {
            name: pruning_rounds * (pruning_rounds <= rounds)
            for name, pruning_rounds in self.pruned_in.items()
        }
        return replace(self, pruned_in=earlier, rounds=rounds)

    def pruned(
        self, trained: keras.Model, rate: float = 0.2, score: str = "sign", ranking: str = "global"
    ) -> Ticket:
        """Returns the next round's ticket, without the lowest-scoring share `rate` of weights."""
        if not 0 < rate < 1 or score not in SCORES or self.rounds >= MAX_ROUNDS:
            raise UserError(
                f"Pruning needs a `rate` between 0 and 1, a `score` in {SCORES} and at most "
                f"{MAX_ROUNDS} rounds, but got {rate}, {score!r} and round {self.rounds + 1}."
            )
        layers, current_masks = ticket_layers(trained), self.masks
        initial = [self.original[f"{name}/kernel"][mask] for name, mask in current_masks.items()]
        final = [layers[name].kernel.numpy()[mask] for name, mask in current_masks.items()]
        scores = [
            _compute_sign_scores(first, last) if score == "sign" else np.abs(last)
            for first, last in zip(initial, final, strict=True)
        ]
        kept = masks.compute_masks(scores, 1 - rate, ranking)
        pruned_in, shrank = {}, {}
        for (name, mask), is_kept, first, last in zip(
            current_masks.items(), kept, initial, final, strict=True
        ):
            pruned_in[name], shrank[name] = self.pruned_in[name].copy(), self.shrank[name].copy()
            pruned_in[name][mask] = np.where(is_kept, 0, self.rounds + 1)
            shrank[name][mask] = np.abs(last) < np.abs(first)
        return replace(self, pruned_in=pruned_in, shrank=shrank, rounds=self.rounds + 1)

    def shuffled(self, seed: int = 0) -> Ticket:
        """Returns the control: as many weights in each layer, at random indices."""
        random = np.random.default_rng(seed)
        permuted = {
            name: random.permutation(pruning_rounds.ravel()).reshape(pruning_rounds.shape)
            for name, pruning_rounds in self.pruned_in.items()
        }
        return replace(self, pruned_in=permuted)

    def start(self, backbone: keras.Model, init: str = "trend", seed: int = 0) -> None:
        """Gives a backbone with ticket layers the mask, and the weights of one of `STARTS`.

        Pruned weights are frozen at zero, except that "trend" keeps those that had grown at their
        original value. A whole classifier also gets the head that the ticket was found with.
        With `final` weights, "trend" starts from those, and what is zero in them stays zero.
        """
        if init not in STARTS:
            raise UserError(f"`init` must be one of {STARTS}, but is {init!r}.")
        if init == "random":
            values = _initialise_values(backbone, seed)
        elif init == "trend":
            values = self.final or self.rewound
        else:
            values = self.original if init == "original" else self.rewound
        if not values:
            raise UserError(f"The ticket is only a mask, without the weights for `init={init}`.")
        variables = _get_variables(backbone)
        shapes = {(name, tuple(variable.shape)) for name, variable in variables.items()}
        stored = self.original or self.final or values
        if not shapes <= {(name, value.shape) for name, value in stored.items()}:
            raise UserError("The ticket was found in another network, or one with another stem.")
        for name, variable in variables.items():
            variable.assign(values[name])
        kept = self.masks
        for name, layer in ticket_layers(backbone).items():
            kernel, frozen = values[f"{name}/kernel"], 0
            if init == "trend" and self.original:
                frozen = self.original[f"{name}/kernel"] * (~self.shrank[name] & (kernel != 0))
            layer.freeze(kept[name], np.where(kept[name], kernel, frozen))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            f"{part}/{name}": array for part in _PARTS for name, array in vars(self)[part].items()
        }
        with atomic.replace_atomically(path) as partial:
            header = json.dumps({"rounds": self.rounds, "notes": self.notes})
            np.savez(partial, header=header, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Ticket:
        """Reads a ticket's file, or the one in a run directory."""
        path = Path(path).expanduser()
        path = path / TICKET_FILE if path.is_dir() else path
        parts: dict[str, Any] = {part: {} for part in _PARTS}
        try:
            with np.load(path) as stored:
                header = json.loads(stored["header"].item())
                for key in stored.files:
                    if key != "header":
                        part, name = key.split("/", 1)
                        parts[part][name] = stored[key]
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError) as error:
            raise UserError(f"{path} is not a readable ticket: {error}") from None
        return cls(**parts, **header)


def _compute_sign_scores(initial: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Ranks as max(0, sign(initial) × final), and among its many ties at 0, by magnitude."""
    magnitude = np.abs(final)
    return np.where(np.sign(initial) * final > 0, magnitude, -1 / (magnitude + 1e-30))


def _get_variables(backbone: keras.Model) -> dict[str, keras.Variable]:
    return {
        f"{layer.name}/{weight.name}": weight
        for layer in graphs.list_layers(backbone)
        for weight in layer.weights
        if weight.name not in FIXED_WEIGHTS
    }


def _get_values(backbone: keras.Model) -> Arrays:
    return {name: variable.numpy() for name, variable in _get_variables(backbone).items()}


def _initialise_values(backbone: keras.Model, seed: int) -> Arrays:
    keras.utils.set_random_seed(seed)
    return _get_values(keras.models.clone_model(backbone, recursive=True))
