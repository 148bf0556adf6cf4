"""Matching photos to a few examples: heads, meta-training, evaluation and enrolment."""

from tfzoo._lazy import exports

__getattr__, __all__ = exports(
    __name__,
    emd=["emd_similarity"],
    enrolment=["enrol", "enrol_examples"],
    evaluation=["baselines", "draw_tasks", "embed", "encoder_heads", "evaluate"],
    heads=["HeadFitter"],
    meta=["meta_train", "training_sampler"],
    support=["check_support", "embed_support"],
)
