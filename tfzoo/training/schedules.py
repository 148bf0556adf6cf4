"""Each recipe's stages under `smoke`, `fast` and `paper`."""

from dataclasses import dataclass, replace

from tfzoo.training.stages import Stage, Stages

NAMES = ("smoke", "fast", "paper")


@dataclass(frozen=True)
class SelectionSchedule(Stages):
    fine_tune: Stage  # With no steps, the network stays frozen and only a linear head learns.


@dataclass(frozen=True)
class TuningSchedule(Stages):
    tune: Stage  # Each of a class's `shot + queries` photos is a query against the others.


@dataclass(frozen=True)
class TicketSchedule(Stages):
    warm_up: Stage  # Dense, once. A late reset returns to its end.
    round: Stage  # Before each pruning.
    train: Stage  # A ticket on the target task.
    head: Stage  # The same and the recovery, where only the head learns.
    recover: Stage  # While and after the frozen weights go to zero.


@dataclass(frozen=True)
class FusionSchedule(Stages):
    train: Stage
    head: Stage  # In place of both others, where only the head learns.
    prune: Stage


@dataclass(frozen=True)
class Schedule(Stages):
    """Prune-FSL's stages in order. The cut comes between `sparse_meta` and `recover`."""

    pretrain: Stage
    sparse_meta: Stage
    recover: Stage
    meta: Stage

    def for_strategy(self, strategy: str) -> Schedule:
        """Leaves the γ penalty on only in the stage that the cut follows."""
        if strategy == "after_pretrain":
            return replace(self, sparse_meta=replace(self.sparse_meta, steps=0, epochs=0))
        return replace(self, pretrain=replace(self.pretrain, gamma_l1=0.0))

    def sizes(self, size: int) -> set[int]:
        """The sizes to load photos at, for a model of `size` px."""
        zooms = any(stage.min_area < 1 for stage in vars(self).values())
        return {size, min(2 * size, max(size, 224))} if zooms else {size}


_META = Stage(learning_rate=1e-4, weight_decay=0.0, frozen_norm=True)
_PAPER = Stage(
    optimizer="sgd", weight_decay=5e-4, label_smoothing=0.0, min_area=0.08, turns=False, jitter=0.0
)
_PAPER_PRETRAIN = replace(
    _PAPER, epochs=120, batch=128, learning_rate=0.1, drops=3, drop_factor=0.2, validations=120
)
_PAPER_META = replace(
    _PAPER, steps=5000, learning_rate=5e-4, drops=9, drop_factor=0.5, queries=15, validations=100
)

_FROM_SCRATCH = {
    "smoke": Schedule(
        pretrain=Stage(steps=12, batch=16, crop=32, learning_rate=1e-3, gamma_l1=1e-3),
        sparse_meta=replace(_META, steps=3, crop=32, queries=2, gamma_l1=1e-3, frozen_norm=False),
        recover=Stage(steps=150, batch=32, crop=48),
        meta=replace(_META, steps=10, validations=1),
    ),
    # A full-width step costs 25 narrow ones, so it gets few steps and small crops.
    # Recovery stays on crops to the end: finishing on whole photos scored lower on validation.
    "fast": Schedule(
        pretrain=Stage(steps=400, batch=32, crop=32, learning_rate=2e-3, gamma_l1=1e-3),
        sparse_meta=replace(_META, steps=100, crop=48, queries=2, gamma_l1=1e-3, frozen_norm=False),
        recover=Stage(steps=7500, crop=48, validations=6),
        meta=replace(_META, steps=240, validations=3),
    ),
    # The paper has no recovery stage. Ours repeats its pre-training at a quarter of the length.
    "paper": Schedule(
        pretrain=replace(_PAPER_PRETRAIN, gamma_l1=1e-4),
        sparse_meta=replace(_PAPER_META, gamma_l1=1e-4),
        recover=replace(_PAPER_PRETRAIN, epochs=30, validations=30),
        meta=_PAPER_META,
    ),
}

# Higher rates degrade the ImageNet features that new classes rely on.
_FINE_TUNE = Stage(batch=32, learning_rate=1.5e-3, weight_decay=0.01, min_area=0.7, jitter=0.1)
_FROM_PRETRAINED = {
    "smoke": Schedule(
        pretrain=replace(_FINE_TUNE, steps=10, gamma_l1=1e-4),
        sparse_meta=replace(_META, steps=3, gamma_l1=1e-4),
        recover=replace(_FINE_TUNE, steps=60),
        meta=replace(_META, steps=5, validations=1),
    ),
    "fast": Schedule(
        pretrain=replace(_FINE_TUNE, steps=500, gamma_l1=3e-4),
        sparse_meta=replace(_META, steps=100, gamma_l1=1e-4),
        recover=replace(_FINE_TUNE, steps=2400, learning_rate=1.2e-3, validations=4),
        meta=replace(_META, steps=40, validations=1),
    ),
    "paper": _FROM_SCRATCH["paper"],
}


def named(name: str, pretrained: bool = False) -> Schedule:
    """One of `NAMES`, for a backbone with random or with pretrained weights."""
    return (_FROM_PRETRAINED if pretrained else _FROM_SCRATCH)[name]


def study(name: str) -> Schedule:
    """As `named`, but `fast` is shortened so that two cores can give it to every variant."""
    base = named(name)
    if name == "smoke":
        return replace(base, recover=replace(base.recover, steps=20), meta=replace(_META, steps=3))
    if name == "paper":
        return base
    return replace(
        base,
        pretrain=replace(base.pretrain, bfloat16=True),
        sparse_meta=replace(base.sparse_meta, bfloat16=True),
        recover=Stage(steps=800, batch=32, crop=48, bfloat16=True),
        meta=replace(_META, steps=60, queries=2, validations=1, bfloat16=True),
    )


def selection(name: str) -> SelectionSchedule:
    """The ERJ paper gives no training settings, so `paper` has the usual ones for VGG16."""
    base = replace(_PAPER, batch=32, learning_rate=1e-3, min_area=1.0)
    return SelectionSchedule(replace(base, epochs=20 if name == "paper" else 0))


_CLASSIFY = Stage(batch=32, learning_rate=5e-4, weight_decay=0.01, jitter=0.1, bfloat16=True)
_HEAD = replace(_CLASSIFY, steps=200, learning_rate=1e-2)


def tickets(name: str) -> TicketSchedule:
    """The paper gives the batch, the padding and at most 50 epochs a round, of which the best on
    validation is pruned. The rest is ResNet's usual.
    """
    if name == "paper":
        base = replace(
            _PAPER, epochs=50, batch=128, learning_rate=0.01, min_area=1.0, drops=2, drop_factor=0.1
        )
        base = replace(base, padding=4)
        validated = replace(base, validations=base.epochs)
        warm_up = replace(base, epochs=2, drops=0)
        return TicketSchedule(warm_up, validated, validated, validated, base)
    if name == "smoke":
        short_stage = replace(_CLASSIFY, steps=10, batch=16)
        return TicketSchedule(
            short_stage,
            replace(short_stage, steps=2),
            short_stage,
            replace(_HEAD, steps=10),
            short_stage,
        )
    return TicketSchedule(
        warm_up=replace(_CLASSIFY, steps=300),
        round=replace(_CLASSIFY, steps=30),
        train=replace(_CLASSIFY, steps=150),
        head=_HEAD,
        recover=replace(_CLASSIFY, steps=750),
    )


# The paper's 20 epochs are over a set that holds eight augmented copies of each photo.
_FUSION_PAPER_EPOCHS = 20 * 8


def fusion(name: str, pretrained: bool = True, size: int = 128) -> FusionSchedule:
    """The paper names its augmentations but not their strengths, so those are our choice."""
    if name == "paper":
        augmented = replace(
            _PAPER, rotation=40, shear=10, zoom=0.2, shift=0.2, jitter=0.1, turns=True
        )
        base = replace(
            augmented,
            epochs=_FUSION_PAPER_EPOCHS,
            batch=64,
            learning_rate=1e-4,
            constant_rate=True,
            nesterov=False,
            weight_decay=0,
            min_area=1,
        )
        return FusionSchedule(base, base, base)
    if name == "smoke":
        short_stage = replace(_CLASSIFY, steps=20 if pretrained else 300, learning_rate=1e-3)
        return FusionSchedule(short_stage, replace(_HEAD, steps=30), short_stage)
    if pretrained:
        fine_tune = replace(_CLASSIFY, steps=150, epochs=5, batch=24)
        return FusionSchedule(fine_tune, _HEAD, replace(fine_tune, steps=200, learning_rate=1e-3))
    from_scratch = replace(
        _CLASSIFY, steps=2000 if size < 64 else 400, epochs=5, learning_rate=1.5e-3
    )
    return FusionSchedule(from_scratch, _HEAD, replace(from_scratch, steps=from_scratch.steps // 2))


def get_tuning_schedule(name: str) -> TuningSchedule:
    """For `tune_encoder`, which has "smoke" and "fast" only. Chosen with whole crops left out."""
    stage = Stage(steps=320, learning_rate=4e-5, shot=3, queries=1, min_area=0.35, jitter=0.1)
    return TuningSchedule(replace(stage, steps=2, way=3) if name == "smoke" else stage)
