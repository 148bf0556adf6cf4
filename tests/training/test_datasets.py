import keras
import numpy as np
import pytest
import tifffile
from PIL import Image

import tfzoo
from tests import helpers
from tfzoo import data, training


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Eleven flat images. Each has its own red level, and its class index in green."""
    directory = tmp_path_factory.mktemp("flat")
    for index in range(11):
        image = Image.new("RGB", (20, 12), (20 * index, index % 3, 0))
        helpers.write(directory / "abc"[index % 3] / f"{index}.png", helpers.encode(image))
    return directory


def read_pass(dataset):
    pixels, labels = map(np.concatenate, zip(*dataset.as_numpy_iterator(), strict=True))
    return pixels[:, 0, 0, 0].tolist(), pixels[:, 0, 0, 1].tolist(), labels.tolist()


@pytest.mark.parametrize("batch_size", [1, 4, 50])
def test_each_pass_gives_every_photo_once_with_its_label(directory, batch_size):
    dataset = training.to_tf_dataset(directory, 8, batch_size)
    (reds, greens, labels), (next_reds, _, _) = read_pass(dataset), read_pass(dataset)
    assert sorted(reds) == sorted(next_reds) == list(range(0, 220, 20)) and reds != next_reds
    assert greens == labels and dataset.class_names == ["a", "b", "c"]
    assert len(dataset) == -(-11 // batch_size)
    assert read_pass(training.to_tf_dataset(directory, 8, batch_size))[0] == reds


def test_class_names_keep_the_labels_of_a_subset_that_lacks_a_class(directory):
    photos = data.load(directory, 8, "none")
    subset = photos.take(photos.labels > 0)
    dataset = training.to_tf_dataset(subset, 8, shuffle=False, class_names=photos.classes)
    _, greens, labels = read_pass(dataset)
    assert greens == labels == [1] * 4 + [2] * 3
    with pytest.raises(tfzoo.UserError, match='lacks the photos\' classes "c"'):
        training.to_tf_dataset(subset, 8, class_names=["a", "b"])
    with pytest.raises(tfzoo.UserError, match="not loaded at 9 px"):
        training.to_tf_dataset(subset, 9)


def test_fit_learns_from_the_nir_band(tmp_path):
    for index in range(8):
        pixels = np.dstack([helpers.noise(index, 8), np.full((8, 8), 60 + 120 * (index % 2))])
        (path := tmp_path / f"{index % 2}/{index}.tif").parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, np.uint8(pixels), photometric="rgb", extrasamples=[0])
    dataset = training.to_tf_dataset(tmp_path, 8)
    layers = [keras.layers.Rescaling(1 / 60, -2), keras.layers.GlobalAveragePooling2D()]
    head = keras.layers.Dense(2, "softmax", kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((8, 8, 4)), *layers, head])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    assert model.fit(dataset, epochs=2, verbose=0).history["accuracy"] == [0.5, 1]
