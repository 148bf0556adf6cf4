import dataclasses

import numpy as np

from tfzoo.training import pipeline


def list_batches(photos, augmentation, steps):
    pick = pipeline.create_balanced_picker(photos, 16)
    return list(pipeline.create_training_batches(photos, pick, augmentation, steps, (0,)))


def test_a_batch_depends_only_on_its_step(demo_split):
    augmentation = pipeline.Augmentation(32, min_area=0.3, jitter=0.2)
    whole = list_batches(demo_split.train, augmentation, range(3))
    (resumed,) = list_batches(demo_split.train, augmentation, range(2, 3))
    assert np.array_equal(whole[2].pixels, resumed.pixels)
    assert not np.array_equal(whole[1].pixels, resumed.pixels)


def test_turns_give_all_eight_orientations_of_the_named_photo(demo_split):
    photos, seen = demo_split.train, set()
    for batch in list_batches(photos, pipeline.Augmentation(32), range(5)):
        originals = photos.pixels(32, batch.indices.numpy())
        for view, original in zip(batch.pixels.numpy(), originals, strict=True):
            turns = [np.rot90(side, n) for side in (original, original[::-1]) for n in range(4)]
            (match,) = [n for n, turn in enumerate(turns) if np.abs(view - turn).max() < 0.1]
            seen.add(match)
    assert len(seen) == 8


def test_padding_gives_windows_of_the_zero_padded_photo(demo_split):
    photos, offsets = demo_split.train, set()
    for batch in list_batches(photos, pipeline.Augmentation(32, turns=False, padding=4), range(5)):
        padded = np.pad(photos.pixels(32, batch.indices.numpy()), [(0, 0), (4, 4), (4, 4), (0, 0)])
        for view, original in zip(batch.pixels.numpy(), padded, strict=True):
            windows = np.lib.stride_tricks.sliding_window_view(original, (32, 32, 3))[:, :, 0]
            errors = [np.abs(windows - x).max((2, 3, 4)) for x in (view, view[:, ::-1])]
            (match,) = np.argwhere(np.array(errors) < 0.1)
            offsets.update(match[1:].tolist())
    assert offsets == set(range(9))


def test_small_classes_are_drawn_as_often_as_large_ones(demo_split):
    uneven = demo_split.train.take(np.arange(26))
    drawn = pipeline.create_balanced_picker(uneven, 4000)(np.random.default_rng(0))
    assert uneven.counts.tolist() == [24, 2]
    assert abs(uneven.labels[drawn].mean() - 0.5) < 0.03


def test_warps_move_all_bands_alike_and_stay_within_their_limits(demo_split):
    rows, columns = np.mgrid[:33, :33]
    spot = 255 * np.exp(-((rows - 16) ** 2 + (columns - 24) ** 2) / 4)
    store = {33: np.broadcast_to(spot[..., None].astype(np.uint8), (480, 33, 33, 4))}
    photos = dataclasses.replace(demo_split.train, store=store)

    def locate_spots(**warp):
        (batch,) = list_batches(photos, pipeline.Augmentation(33, turns=False, **warp), range(1))
        pixels = batch.pixels.numpy()
        assert (pixels == pixels[..., :1]).all()
        weights = pixels[..., 0] / pixels[..., 0].sum((1, 2), keepdims=True)
        down, across = ((weights * (grid - 16)).sum((1, 2)) for grid in (rows, columns))
        return np.abs(across) + 1j * down

    turned = locate_spots(rotation=30)
    assert np.allclose(np.abs(turned), 8, atol=0.1)
    assert 20 < np.abs(np.angle(turned, deg=True)).max() < 30.5
    assert 2 < np.abs(locate_spots(shift=0.1).imag).max() < 3.4
    assert 9.5 < locate_spots(zoom=0.4).real.max() < 11.3
