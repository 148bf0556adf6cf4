"""Data sets, splits, episodes and the tf.data pipeline."""

from tfzoo._lazy import exports

__getattr__, __all__ = exports(
    __name__,
    episodes=["EpisodeSampler"],
    loading=["load", "load_unlabelled", "survey"],
    photo_set=["PhotoSet"],
    photo_splits=["apart_from", "split_for_classifier", "split_photos"],
    splits=["Split", "shared_classes", "split_classes"],
)
