import keras
import numpy as np
import pytest

from tests import helpers
from tfzoo import data, models, pipelines, selection, training
from tfzoo.errors import UserError
from tfzoo.pipelines import vgg_selection
from tfzoo.training.last_stage import LastStageTuner
from tfzoo.vectors import l2_normalize


@pytest.fixture(autouse=True)
def use_random_weights(monkeypatch):
    keras.utils.set_random_seed(0)
    cut_type = type(vgg_selection.VGG_CUTS["deep"])
    monkeypatch.setattr(cut_type, "build", lambda cut, _: models.vgg16(None, **cut.arguments))


@pytest.mark.parametrize(
    ("depth", "convolutions", "pools"), [("shallow", 4, 1), ("middle", 7, 2), ("deep", 13, 4)]
)
def test_the_cuts_are_the_papers(depth, convolutions, pools):
    kinds = [type(layer).__name__ for layer in vgg_selection.VGG_CUTS[depth].build(None).layers]
    assert (kinds.count("Conv2D"), kinds.count("MaxPooling2D")) == (convolutions, pools)


def test_fine_tuning_changes_the_embeddings_and_not_the_backbone(support, tmp_path):
    dataset = data.load(support, 32)
    cut = vgg_selection.VggCut("shallow", None, 32, training.Stage(steps=3, batch=4))
    frozen = cut.embed_dataset(dataset, tmp_path / "before")
    tuned = cut.create_fine_tuner(dataset)(np.arange(0, len(dataset), 2), 0)
    assert np.abs(tuned / np.linalg.norm(tuned, axis=1, keepdims=True) - frozen).max() > 1e-3
    np.testing.assert_allclose(cut.embed_dataset(dataset, tmp_path / "after"), frozen, atol=1e-6)


def test_each_round_tunes_the_last_stage_from_the_initial_weights(support, tmp_path):
    dataset = data.load(support, 32)
    cut = vgg_selection.VggCut("shallow", None, 32, training.Stage(steps=3, batch=4))
    frozen, embed = cut.embed_dataset(dataset, tmp_path), cut.create_last_stage_tuner(dataset)
    first, second = (embed(np.arange(0, len(dataset), 2), 0) for _ in range(2))
    assert np.array_equal(first, second)
    assert np.abs(l2_normalize(first) - frozen).max() > 1e-2
    untrained = LastStageTuner(cut.backbone, dataset, 32, training.Stage())
    embeddings = untrained.embed_after_tuning(np.arange(len(dataset)), 0)
    np.testing.assert_allclose(l2_normalize(embeddings), frozen, atol=1e-3)


def test_a_cut_selects_from_a_pool_and_other_weights_are_refused(support, new_photos, tmp_path):
    config = selection.SelectionConfig(
        output_directory=tmp_path, data=support, pool=new_photos, budget=4
    )
    vgg = pipelines.VggConfig(depth="shallow", size=32)
    assert pipelines.select_with_vgg(config, vgg).chosen_count == 4
    assert helpers.read_results(tmp_path)["params"] == 1792 + 36928 + 73856 + 147584
    with pytest.raises(UserError, match="encoder was shallow"):
        pipelines.select_with_vgg(config, vgg)
