import keras
import numpy as np
import pytest
from scipy.spatial import distance
from sklearn.decomposition import PCA

from tests import helpers
from tfzoo import data, deploy, models, training
from tfzoo.models import calibrated, graphs
from tfzoo.runtime.predictor import Predictor
from tfzoo.training import calibration


@pytest.mark.parametrize("expected", [0.4, 1.0, 2.5])
def test_temperature_recovers_that_of_the_labels(expected):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    labels = (logits * expected + random.gumbel(size=logits.shape)).argmax(1)
    found = calibration.fit_inverse_temperature(logits, np.mean(logits.argmax(1) == labels))
    assert found == pytest.approx(expected, rel=0.08)


def test_rescaling_keeps_the_order_and_meets_the_accuracy():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), 200)
    rescaled = calibration.rescale_confidence(probabilities, 0.8)
    assert np.array_equal(rescaled.argsort(1), probabilities.argsort(1))
    assert rescaled.max(1).mean() == pytest.approx(0.8, abs=0.005)


def test_distance_is_that_of_probabilistic_pca():
    random = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    features = random.normal(size=(4000, 8)) @ random.normal(size=(8, 8)) + labels[:, None]
    detector = calibration._fit_detector([features], labels, [1])
    inputs = keras.Input((8,))
    queries = random.normal(0, 3, (20, 8))
    found = keras.Model(inputs, detector.attach(inputs))(queries).numpy()[:, 0]

    standardised, queries = ((x - detector.mean) / detector.deviation for x in (features, queries))
    means = np.array([standardised[labels == label].mean(0) for label in (0, 1)])
    pca = PCA(4).fit(standardised - means[labels])
    precision = np.linalg.inv(pca.get_covariance() + 0.1 * np.eye(8))
    expected = distance.cdist(queries, means, "mahalanobis", VI=precision).min(1) ** 2
    np.testing.assert_allclose(found, expected * (pca.noise_variance_ + 0.1), rtol=2e-3)


def test_features_are_the_last_maps_of_each_network():
    model = models.fusion_classifier(lambda: models.resnet18(None), 2, 64, "late")
    assert [x.shape[1] for x in calibrated.pool_features(model)] == [256, 128, 512] * 2


def test_other_plants_are_unknown_and_unsure_in_every_export(tmp_path):
    split = data.split_for_classifier(data.load("demo", 32, classes="bean_*"))
    keras.utils.set_random_seed(0)
    plain = models.fusion_classifier(lambda: models.compact_cnn(32), 5, 32)
    training.train_classifier(
        plain, split.train, training.Stage(steps=100, batch=16), training.Job(32)
    )
    model = training.with_unknown(plain, split.train, split.validation)
    pixels = split.validation.pixels(32)
    probabilities, unknown = graphs.run(model, [pixels])
    assert np.array_equal(probabilities.argmax(1), graphs.run(plain, [pixels]).argmax(1))
    assert unknown.sum() <= 1
    is_right = probabilities.argmax(1) == split.validation.labels
    expected = (is_right.sum() + 1 / 5) / (len(is_right) + 1)
    assert probabilities.max(1).mean() == pytest.approx(expected, abs=0.01)

    checks, _ = deploy.export_trained(model, split, tmp_path)
    assert checks["model_int8.tflite"]["offered"], checks["model_int8.tflite"]
    others = data.load("demo", 32, classes="fern_*").pixels(32)
    for name in ("model.tflite", "model_int8.tflite"):
        predictor = Predictor(tmp_path / name)
        assert np.mean([predictor.answer_pixels(x).unknown for x in others]) > 0.8
        answer = predictor.answer(helpers.noise(0))
        assert answer.unknown and answer.unsure
