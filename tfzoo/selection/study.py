"""The ERJ paper's experiment: grow a base set from a labelled pool, and record the accuracy."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tfzoo import console
from tfzoo.data import image_splits, splits
from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import atomic
from tfzoo.scores import Score
from tfzoo.selection import geometry, linear_head
from tfzoo.selection.strategies import STRATEGIES, StrategyInput

# Maps the base photos' indices and a seed to the embeddings of all photos.
EmbeddingFunction = Callable[[np.ndarray, int], np.ndarray]
# For each round: the share of the training photos, and the validation and test accuracy.
_Rounds = list[tuple[float, float, float]]

# The paper's 8:2 and 1:9, with an eighth of its training subset reserved for validation.
SUBSET_SHARES = {"test": 0.2, "validation": 0.1, "base": 0.07, "pool": 0.63}
_ACCURACY_TOLERANCE = 0.005
_ALL_PHOTOS = "all"


@dataclass(frozen=True)
class StudyPlan:
    seeds: Sequence[int] = range(5)
    step: float = 0.05  # The share of each class's training photos that a round adds.
    budget: int | None = None  # Stop once this many photos were added to the base.
    target: float | None = None  # Stop at this validation accuracy.

    def split_dataset(self, dataset: ImageDataset, seed: int) -> splits.Split:
        if len(dataset.classes) < 2:
            raise UserError("`data` has one class. To choose among unlabelled photos, use `pool`.")
        return image_splits.split_photos(dataset, SUBSET_SHARES, seed)

    def estimate_base_sizes(self, photo_count: int, strategy_count: int) -> list[int]:
        """Returns about how many photos each round trains on, if none stops at `target`."""
        first, pool = (photo_count * SUBSET_SHARES[name] for name in ("base", "pool"))
        last = first + min(self.budget or pool, pool)
        step = self.step * (first + pool)
        sizes = [*np.arange(first + step, last, step), last] * strategy_count
        return [round(size) for size in (first + pool, first, *sizes)] * len(self.seeds)


@dataclass(frozen=True)
class CurvePoint:
    """One round, averaged over the seeds."""

    share: float  # Of the training photos that are in the base.
    validation: float
    accuracy: float  # On the test subset.
    ci95: float


@dataclass(frozen=True)
class StrategyResult:
    curve: list[CurvePoint]
    reaches_all_photos: CurvePoint | None  # The first with the test accuracy of all photos.
    enough: CurvePoint  # The first with their validation accuracy, or else the last.
    gain_over_random: Score | None  # In test accuracy, paired by seed. See `_compute_gain`.


@dataclass(frozen=True)
class Study:
    all_photos: CurvePoint
    strategies: dict[str, StrategyResult]


def run_study(
    dataset: ImageDataset,
    embed: EmbeddingFunction,
    strategies: Sequence[str],
    plan: StudyPlan,
    checkpoint_directory: Path | None = None,
) -> Study:
    """Runs each strategy on the same splits. Curves in `checkpoint_directory` are reused."""
    subsets = {seed: plan.split_dataset(dataset, seed).subsets for seed in plan.seeds}
    runs: dict[str, list[_Rounds]] = {name: [] for name in (_ALL_PHOTOS, *strategies)}

    @functools.lru_cache(maxsize=1)  # All strategies of a seed start from the same base.
    def embed_first(seed: int) -> np.ndarray:
        return embed(np.flatnonzero(subsets[seed] == "base"), seed)

    def embed_base(indices: np.ndarray, seed: int) -> np.ndarray:
        is_first = (subsets[seed][indices] == "base").all()
        return embed_first(seed) if is_first else embed(indices, seed)

    with console.progress("Selecting", len(runs) * len(subsets)) as advance:
        for seed, name in itertools.product(subsets, runs):
            path = checkpoint_directory and checkpoint_directory / f"{name}{seed}.json"
            if path and path.exists():
                rounds = json.loads(path.read_text())
            else:
                rounds = _grow_base(dataset.labels, subsets[seed], embed_base, name, plan, seed)
                if path:
                    atomic.write_json(path, rounds)
            runs[name].append(rounds)
            advance(1)
    (all_photos,) = _average_seeds(runs.pop(_ALL_PHOTOS))
    results = {
        name: _summarize_curve(
            _average_seeds(rounds),
            all_photos,
            None if name == "random" else _compute_gain(rounds, runs.get("random")),
        )
        for name, rounds in runs.items()
    }
    return Study(all_photos, results)


def _grow_base(
    labels: np.ndarray,
    subsets: np.ndarray,
    embed: EmbeddingFunction,
    strategy: str,
    plan: StudyPlan,
    seed: int,
) -> _Rounds:
    is_training = np.isin(subsets, ("base", "pool"))
    in_base = is_training.copy() if strategy == _ALL_PHOTOS else subsets == "base"
    max_base_size = min(in_base.sum() + (plan.budget or len(labels)), is_training.sum())
    initial_counts, total_counts = (np.bincount(labels[x]) for x in (in_base, is_training))
    rounds = []
    for number in itertools.count(1):
        points = embed(np.flatnonzero(in_base), seed)
        points = geometry.standardize(points, points[is_training])
        probabilities = linear_head.predict_probabilities(points[in_base], labels[in_base], points)
        is_correct = probabilities.argmax(1) == labels
        validation, test = (float(is_correct[subsets == x].mean()) for x in ("validation", "test"))
        rounds.append((float(in_base.sum() / is_training.sum()), validation, test))
        remaining_count = max_base_size - in_base.sum()
        if remaining_count == 0 or validation >= (plan.target or math.inf):
            break
        picks = []
        target_counts = initial_counts + np.ceil(number * plan.step * total_counts).astype(int)
        for label, target_count in enumerate(target_counts):
            base = np.flatnonzero(in_base & (labels == label))
            pool = np.flatnonzero(is_training & ~in_base & (labels == label))
            if len(pool):
                inputs = (points[pool], points[base], labels[base], probabilities[pool])
                ranking = STRATEGIES[strategy](StrategyInput(*inputs, (seed, number, label)))
                chosen = itertools.islice(ranking, target_count - len(base))
                picks += [(rank, pool[index]) for rank, (index, _) in enumerate(chosen)]
        in_base[[index for _, index in sorted(picks)[:remaining_count]]] = True
    return rounds


def _average_seeds(runs: list[_Rounds]) -> list[CurvePoint]:
    """The mean of each round, with Student's interval. A stopped run repeats its last round."""
    curve = []
    for number in range(max(map(len, runs))):
        share, validation, test = np.array([run[min(number, len(run) - 1)] for run in runs]).T
        score = asdict(Score.of_seeds(test))
        curve.append(CurvePoint(float(share.mean()), float(validation.mean()), **score))
    return curve


def _compute_gain(runs: list[_Rounds], random_runs: list[_Rounds] | None) -> Score | None:
    """Each seed's mean difference in test accuracy, over the rounds where the bases can differ."""
    gains = []
    for rounds, random_rounds in zip(runs, random_runs or (), strict=False):
        pairs = zip(rounds[1:], random_rounds[1:], strict=False)
        if differences := [own[2] - random[2] for own, random in pairs if own[0] < 1]:
            gains.append(np.mean(differences))
    return Score.of_seeds(np.array(gains)) if len(gains) > 1 else None


def _summarize_curve(
    curve: list[CurvePoint], all_photos: CurvePoint, gain: Score | None
) -> StrategyResult:
    def find_first_point(metric: str) -> CurvePoint | None:
        threshold = getattr(all_photos, metric) - _ACCURACY_TOLERANCE
        return next((point for point in curve if getattr(point, metric) >= threshold), None)

    enough = find_first_point("validation") or curve[-1]
    return StrategyResult(curve, find_first_point("accuracy"), enough, gain)
