"""Iterative pruning: train, prune, reset, and again."""

from dataclasses import dataclass, replace

import keras

from tfzoo import console
from tfzoo.data.dataset import ImageDataset
from tfzoo.models import classifiers, ticket_layers
from tfzoo.pruning.choices import TICKET_FILE
from tfzoo.pruning.tickets import Ticket
from tfzoo.training import loop
from tfzoo.training.classification import train_classifier
from tfzoo.training.schedules import TicketSchedule


@dataclass(frozen=True)
class Search:
    """See `Ticket.pruned` and `Ticket.start`."""

    rounds: int = 15
    rate: float = 0.2
    score: str = "sign"
    ranking: str = "global"
    init: str = "trend"  # The initial weights of each round.


def find_ticket(
    backbone: keras.Model,
    photos: ImageDataset,
    search: Search,
    schedule: TicketSchedule,
    job: loop.Job,
    validation: ImageDataset | None = None,
) -> Ticket:
    """Prunes a copy of `backbone` on `photos`. With checkpoints, it resumes by round.

    With `validation` and `schedule.round.validations`, a round prunes its best weights on
    `validation`, and otherwise its last.
    """
    model = classifiers.classifier(ticket_layers.with_ticket_layers(backbone), len(photos.classes))
    path = job.checkpoints / TICKET_FILE if job.checkpoints else None
    if path and path.exists():
        ticket = Ticket.load(path)
    else:
        ticket = Ticket.of(model)
        train_classifier(model, photos, schedule.warm_up, job, name="warm_up")
        ticket = replace(ticket.rewinding_to(model), notes={"classes": list(photos.classes)})
        if path:
            ticket.save(path)
    while ticket.rounds < search.rounds:
        name = f"round_{ticket.rounds + 1}"
        ticket.start(model, search.init, job.seed)
        stage = schedule.round.for_share(ticket.share_left)
        train_classifier(model, photos, stage, job, validation, name=name)
        ticket = ticket.pruned(model, search.rate, search.score, search.ranking)
        if path:
            ticket.save(path)
        job.forget(name)
        console.log_message(
            f"Round {ticket.rounds}: {ticket.share_left:.1%} of the weights are left."
        )
    return ticket
