import json

import numpy as np
import pytest
from scipy import stats

from tfzoo import data, selection
from tfzoo.errors import UserError
from tfzoo.selection import study

LABELS = np.repeat(np.arange(3), 200)
ROWS = np.arange(600)
PHOTOS = data.ImageDataset(
    ("a", "b", "c"), ROWS.astype(str), LABELS, ROWS // 2, *[ROWS] * 3, {}, {}
)
EMBEDDINGS = np.eye(3, 16)[LABELS] + np.random.default_rng(0).normal(0, 0.5, (600, 16))


def record_bases(strategy, **plan):
    bases = []

    def embed(base, seed):
        if seed == 0:
            bases.append(base)
        return EMBEDDINGS

    result = selection.run_study(PHOTOS, embed, [strategy], selection.StudyPlan([0, 1], **plan))
    curve = result.strategies[strategy].curve
    return bases[1:], curve, result


def test_photo_splits_keep_groups_whole_and_classes_even():
    sides = data.split_photos(PHOTOS, study.SUBSET_SHARES).subsets
    assert (sides[::2] == sides[1::2]).all()
    for side, share in study.SUBSET_SHARES.items():
        np.testing.assert_allclose(np.bincount(LABELS[sides == side]), 200 * share, atol=2)
    with pytest.raises(UserError, match='"c" has 3 separate photos'):
        data.split_photos(PHOTOS.take(ROWS < 406), study.SUBSET_SHARES)


@pytest.mark.parametrize("strategy", ["many_out", "cover"])
def test_each_round_adds_five_percent_of_each_class_from_the_pool_alone(strategy):
    bases, curve, result = record_bases(strategy)
    sides = data.split_photos(PHOTOS, study.SUBSET_SHARES).subsets
    assert [np.bincount(LABELS[base]).tolist() for base in bases[:3]] == [
        [n] * 3 for n in (14, 21, 28)
    ]
    assert set(sides[bases[-1]]) == {"base", "pool"}
    assert curve[-1] == result.all_photos and curve[-1].share == 1


def test_it_stops_at_the_budget_or_the_validation_target():
    assert [len(base) for base in record_bases("random", budget=30)[0]] == [42, 63, 72]
    assert len(record_bases("random", target=0.4)[1]) == 1
    assert len(record_bases("random", target=1.0)[1]) == 19


def test_the_gain_over_random_is_paired_by_seed(tmp_path):
    accuracies = {"all": [[0.9]] * 3, "random": [[0.3, 0.4, 0.5, 0.9], [0.6, 0.7, 0.8, 0.9]] * 2}
    gains = [0.01, 0.02, 0.06]
    accuracies["margin"] = [
        np.add(curve, [0, gain - 0.01, gain + 0.01, 0]).tolist()
        for curve, gain in zip(accuracies["random"], gains, strict=False)
    ]
    for name, curves in accuracies.items():
        for seed, curve in enumerate(curves):
            rounds = list(zip([0.1, 0.4, 0.7, 1.0][-len(curve) :], curve, curve, strict=True))
            (tmp_path / f"{name}{seed}.json").write_text(json.dumps(rounds))
    plan = selection.StudyPlan(range(3))
    results = selection.run_study(PHOTOS, None, ["margin", "random"], plan, tmp_path).strategies
    low, high = stats.ttest_1samp(gains, 0).confidence_interval()
    gain = results["margin"].gain_over_random
    assert (gain.accuracy, gain.ci95) == pytest.approx((0.03, (high - low) / 2))
    assert results["random"].gain_over_random is None


def test_finished_curves_are_not_redone(tmp_path):
    plan = selection.StudyPlan([0, 1], step=0.5)
    first = selection.run_study(PHOTOS, lambda *_: EMBEDDINGS, ["margin"], plan, tmp_path)
    assert selection.run_study(PHOTOS, None, ["margin"], plan, tmp_path) == first
