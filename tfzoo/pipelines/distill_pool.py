"""The photos that `distill` learns from: the pool, and an enrolled teacher's labelled photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfzoo import data
from tfzoo.data.seen_images import SeenImages
from tfzoo.errors import UserError
from tfzoo.io.directories import LabelledFile
from tfzoo.pipelines.config import Location
from tfzoo.runtime import assessment
from tfzoo.runtime.predictor import Predictor

# Also the most images that the teacher runs on, crops included: four minutes on two cores.
MAX_POOL_PHOTOS = 4_000
MIN_GROUP_COUNT = 20
_HELD_OUT_SHARE, _MAX_HELD_OUT_PHOTOS = 0.15, 400
_SUPPORT_PREFIX = "teacher:"  # Of the names of its labelled photos.


def load_pool(teacher: Predictor, pool: Sequence[Location], size: int, seed: int) -> data.Split:
    """Returns "train" and "validation" photos. Those of the pool have the class ""."""
    support, labelled = teacher.examples, []
    if support is not None:
        columns = support.jpegs, support.names, support.labels, support.groups
        labelled = [
            LabelledFile(jpeg, _SUPPORT_PREFIX + name, teacher.labels[label], group=str(group))
            for jpeg, name, label, group in zip(*columns, strict=True)
        ]
    sizes = {size, assessment.get_load_size(teacher)}
    photos = data.load_unlabelled(pool, sizes, teacher.bands, MAX_POOL_PHOTOS, labelled)
    if support is not None:  # The labelled copy of a photo is enough.
        photos = photos.take(~np.isin(photos.digests, support.digests.astype(object)))
    if (count := len(np.unique(photos.groups))) < MIN_GROUP_COUNT:
        raise UserError(
            f"There are {count} different photos to learn from. Give `pool` {MIN_GROUP_COUNT} at "
            "the very least, and better 500 or more."
        )
    subsets = np.where(_choose_held_out(photos, seed), "validation", "train")
    return data.Split("by photo", photos, subsets)


def find_true_labels(photos: data.ImageDataset, class_names: Sequence[str]) -> np.ndarray:
    """Returns each photo's index into `class_names`, or -1 where it has no label."""
    indices = [class_names.index(name) if name else -1 for name in photos.classes]
    return np.array(indices)[photos.labels]


def apply_labels(split: data.Split, class_names: Sequence[str], labels: np.ndarray) -> data.Split:
    photos = replace(split.photos, classes=tuple(class_names), labels=labels)
    return replace(split, photos=photos)


def get_teacher_images(teacher: Predictor) -> SeenImages:
    """Returns the photos that the teacher was made from, on which the student can't be tested."""
    if (support := teacher.examples) is not None:
        return SeenImages(frozenset(support.digests.tolist()), support.thumbnails)
    return SeenImages.from_run(teacher.run) if teacher.run else SeenImages()


def _choose_held_out(photos: data.ImageDataset, seed: int) -> np.ndarray:
    """Returns a mask of whole groups: with a labelled photo only if the others are too few."""
    _, groups, sizes = np.unique(photos.groups, return_inverse=True, return_counts=True)
    has_label = np.bincount(groups, np.array(photos.classes)[photos.labels] != "") > 0
    expected_count = min(_HELD_OUT_SHARE * len(photos), _MAX_HELD_OUT_PHOTOS)
    ranks = np.random.default_rng(seed).permutation(len(sizes))
    order = np.lexsort((ranks, has_label, sizes > expected_count / 2))
    is_chosen = np.cumsum(sizes[order]) <= expected_count
    return np.isin(groups, order[is_chosen])
