"""The training core: schedules, the loop, checkpoints and distillation."""

from tfzoo._lazy import exports

__getattr__, __all__ = exports(
    __name__,
    baselines=["Baselines"],
    classification=["answers_of", "score_classifier", "train_classifier", "with_unknown"],
    distillation=["record_lessons"],
    loop=["History", "Job", "Objective", "Validator", "fit"],
    schedules=["Schedule"],
    stages=["Stage"],
    supervised=["pretrain"],
)
