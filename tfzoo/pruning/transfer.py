"""Training a ticket on a target task, and making the result truly sparse."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import keras
import numpy as np

from tfzoo import console
from tfzoo.data.splits import Split
from tfzoo.models import classifiers, graphs, ticket_layers
from tfzoo.pruning import counting, masks
from tfzoo.pruning.choices import CONTROL
from tfzoo.pruning.tickets import Ticket
from tfzoo.training import loop
from tfzoo.training.classification import score_classifier, train_classifier
from tfzoo.training.schedules import TicketSchedule
from tfzoo.training.stages import Stage

_ZEROING_STEP_SHARE = 0.3  # Of the recovery's steps.
_ZEROING_INTERVAL = 10  # In steps.


@dataclass(frozen=True)
class TrainedLevel:
    model: keras.Model  # In stock layers.
    measured: dict[str, Any]  # Counts and scores.
    history: dict[str, Any]


class Transfer:
    """Trains a ticket's levels on one target task.

    With `same_task`, the ticket was found on the same training images. Its head is then kept, and
    the starts that lack its warm-up get those steps added, so that all are compared fairly.
    """

    def __init__(
        self,
        ticket: Ticket,
        backbone: keras.Model,
        split: Split,
        schedule: TicketSchedule,
        job: loop.Job,
        head_only: bool = False,
        same_task: bool = False,
    ):
        self._ticket, self._split, self._job, self._same_task = ticket, split, job, same_task
        self._backbone = ticket_layers.with_ticket_layers(backbone)
        self._model = classifiers.classifier(self._backbone, len(split.photos.classes))
        # A mask changes what every batch norm sees, so their statistics must follow.
        classifiers.set_tuning(self._model, head_only, adapt_norms=True)
        self._schedule, self._head_only = schedule, head_only

    def trial(self, rounds: int, init: str) -> dict[str, Any]:
        """Returns the counts and scores of the ticket after `rounds`, trained from `init`."""
        name = f"{init}_{rounds}"

        def run() -> dict[str, Any]:
            self._fit(rounds, init, name)
            measured = self._measure(rounds, name)
            self._job.forget(name)
            return measured

        return self._job.once(name, run)

    def sparse(self, rounds: int, init: str) -> TrainedLevel:
        """As `trial`, then zeroes the frozen weights and fine-tunes."""
        name, recovery = f"{init}_{rounds}", f"recover_{rounds}"
        self._fit(rounds, init, name)
        self._job.once(name, lambda: self._measure(rounds, name))
        stage = self._get_stage(self._schedule.recover, rounds)
        history = train_classifier(
            self._model,
            self._split.train,
            stage,
            self._job,
            None,
            recovery,
            self._create_zeroing_hook(),
        )
        self._zero_frozen(np.inf)
        measured = self._job.once(recovery, lambda: self._measure(rounds, recovery))
        model = graphs.copy(ticket_layers.with_stock_layers(self._model), self._job.size)
        return TrainedLevel(model, measured, asdict(history))

    def _fit(self, rounds: int, init: str, name: str) -> None:
        ticket, train = self._ticket.after(rounds), self._split.train
        if init == CONTROL:
            ticket, init = ticket.shuffled(self._job.seed), "late_reset"
        for head in classifiers.find_heads(self._model):
            head.set_weights(list(map(np.zeros_like, head.get_weights())))
        ticket.start(self._model if self._same_task else self._backbone, init, self._job.seed)
        stage = self._get_stage(self._schedule.train, rounds)
        if self._same_task and init in ("original", "random"):
            stage = replace(
                stage, steps=stage.steps + self._schedule.warm_up.total_steps(len(train))
            )
        train_classifier(self._model, train, stage, self._job, self._split.validation, name)

    def _get_stage(self, default: Stage, rounds: int) -> Stage:
        if self._head_only:
            return self._schedule.head
        return default.for_share(self._ticket.after(rounds).share_left)

    def _measure(self, rounds: int, name: str) -> dict[str, Any]:
        scores = {
            subset: score_classifier(self._model, getattr(self._split, subset), self._job.size)
            for subset in ("validation", "test")
        }
        console.log_message(f"{name}: {scores['validation']['accuracy']:.1%} on validation.")
        return {
            "rounds": rounds,
            "share_left": self._ticket.after(rounds).share_left,
            "trainable": counting.count_unpruned(self._model),
            "nonzero": counting.count_nonzero(self._model),
            **scores,
        }

    def _create_zeroing_hook(self) -> loop.Hook:
        """Zeroes the frozen weights gradually, smallest first."""
        layers = ticket_layers.ticket_layers(self._model).values()
        magnitudes = np.concatenate([np.abs(x[x != 0]) for x in (y.frozen.numpy() for y in layers)])
        magnitudes.sort()

        def adjust(step: int, step_count: int) -> None:
            length = _ZEROING_STEP_SHARE * step_count
            if (
                len(magnitudes)
                and step % _ZEROING_INTERVAL == 0
                and step < length + _ZEROING_INTERVAL
            ):
                zeroed_share = masks.compute_cubic_sparsity(step / length, 0, 1)
                self._zero_frozen(magnitudes[round(zeroed_share * (len(magnitudes) - 1))])

        return adjust

    def _zero_frozen(self, max_magnitude: float) -> None:
        for layer in ticket_layers.ticket_layers(self._model).values():
            mask, kernel = layer.mask.numpy(), layer.kernel.numpy()
            layer.freeze(mask, kernel * (mask | (np.abs(kernel) > max_magnitude)))


def sparsest_within(levels: list[TrainedLevel], tolerance: float) -> TrainedLevel:
    """Returns the last level within `tolerance` of the first's balanced validation accuracy."""
    scores = [level.measured["validation"]["balanced"]["accuracy"] for level in levels]
    return levels[max(i for i, score in enumerate(scores) if score >= scores[0] - tolerance)]
