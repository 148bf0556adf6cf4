import keras
import numpy as np
import pytest

from tfzoo import data, models, pruning, training
from tfzoo.errors import UserError
from tfzoo.models import blocks
from tfzoo.models.ticket_layers import ticket_layers
from tfzoo.pruning import search
from tfzoo.training import classification
from tfzoo.training.schedules import TicketSchedule
from tfzoo.training.stages import Stage

STEPS = Stage(steps=4, batch=8, learning_rate=0.05)
SCHEDULE = TicketSchedule(*[STEPS] * 5)


def build_backbone(seed=0):
    keras.utils.set_random_seed(seed)
    x = pixels = keras.Input((None, None, 3))
    for name in "ab":
        x = keras.layers.ReLU()(blocks.conv_bn(x, 8, 3, name, stride=2))
    return keras.Model(pixels, x)


def get_kernel_values(model):
    return np.concatenate([layer.kernel.numpy().ravel() for layer in ticket_layers(model).values()])


def concatenate_values(arrays):
    return np.concatenate([array.ravel() for array in arrays.values()])


def perturb_kernels(model, seed):
    """Replaces training."""
    random = np.random.default_rng(seed)
    for layer in ticket_layers(model).values():
        layer.kernel.assign_add(random.normal(0, 0.1, layer.kernel.shape))
    return model


def test_counts_are_the_papers():
    model = models.with_ticket_layers(models.classifier(models.resnet18(None, "small"), 10))
    assert pruning.count_params(model) == 11_173_962
    ticket = pruning.Ticket.of(model)
    for _ in range(15):
        ticket = ticket.pruned(model, score="magnitude")
    for rounds, expected in {10: 1_212_943, 15: 407_361}.items():
        ticket.after(rounds).start(model, "original")
        assert pruning.count_unpruned(model) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.SGD(0.1, momentum=0.9, weight_decay=0.1),
        lambda: keras.optimizers.AdamW(0.01, weight_decay=0.5),
    ],
)
def test_frozen_weights_hold_under_plain_fit_and_after_reloading(optimizer, tmp_path):
    model = models.classifier(models.with_ticket_layers(build_backbone()), 2)
    ticket = pruning.Ticket.of(model).pruned(perturb_kernels(model, 0), 0.6)
    ticket.start(model, "trend")
    start, kept = get_kernel_values(model), concatenate_values(ticket.masks)
    assert 0 < np.count_nonzero(start[~kept]) < np.count_nonzero(~kept)
    pixels = np.random.default_rng(0).uniform(0, 255, (16, 8, 8, 3))
    model.compile(optimizer(), "sparse_categorical_crossentropy")
    for _ in range(2):
        before = get_kernel_values(model)
        model.fit(pixels, np.arange(16) % 2, batch_size=4, verbose=0)
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert np.array_equal(get_kernel_values(model)[~kept], start[~kept])
        assert (get_kernel_values(model) != before)[kept].all()
    assert np.array_equal(models.with_stock_layers(model)(pixels), model(pixels))


@pytest.mark.parametrize("seed", range(3))
def test_scores_and_starts_follow_their_definitions(seed, tmp_path):
    model = models.with_ticket_layers(build_backbone(seed))
    ticket, initial = pruning.Ticket.of(model), get_kernel_values(model)
    ticket, early = ticket.rewinding_to(perturb_kernels(model, seed)), get_kernel_values(model)
    final = get_kernel_values(perturb_kernels(model, seed + 9))
    scores = {"sign": np.maximum(0, np.sign(initial) * final), "magnitude": np.abs(final)}
    for name, score in scores.items():
        for rate in (0.1, 0.5):  # The first falls among the ties at 0.
            kept = concatenate_values(ticket.pruned(model, rate, name).masks)
            assert kept.sum() == round((1 - rate) * len(kept))
            assert score[kept].min() >= score[~kept].max()
    by_layer = ticket.pruned(model, 0.5, ranking="layer").masks
    assert [mask.mean() for mask in by_layer.values()] == [0.5, 0.5]

    ticket.pruned(model, 0.5).save(tmp_path / "ticket.npz")
    ticket, other = pruning.Ticket.load(tmp_path), models.with_ticket_layers(build_backbone(99))
    kept, grew = concatenate_values(ticket.masks), np.abs(final) >= np.abs(initial)
    expected = {
        "original": initial * kept,
        "late_reset": early * kept,
        "trend": np.where(kept, early, initial * grew),
    }
    for init, values in expected.items():
        ticket.start(other, init)
        assert np.array_equal(get_kernel_values(other), values)
    ticket.start(other, "random", seed + 1)
    assert np.array_equal(get_kernel_values(other) != 0, kept)
    assert abs(np.corrcoef(get_kernel_values(other)[kept], initial[kept])[0, 1]) < 0.2
    control = ticket.shuffled(seed).masks
    assert [x.sum() for x in control.values()] == [x.sum() for x in ticket.masks.values()]
    assert 0.4 < np.mean(concatenate_values(control) == kept) < 0.6


def test_trend_starts_from_a_sources_final_weights_at_each_level_up_to_its_own():
    source = models.with_ticket_layers(build_backbone())
    ticket = pruning.Ticket.of(source)
    for seed in range(3):
        ticket = ticket.pruned(perturb_kernels(source, seed), 0.4)
    ticket.after(2).start(source, "late_reset")
    for layer in ticket_layers(source).values():
        layer.kernel.assign(layer.kernel * 1.5)
    final, target = get_kernel_values(source), models.with_ticket_layers(build_backbone(1))
    ticket = ticket.with_final_weights(source)
    for rounds in (0, 1, 2):
        ticket.after(rounds).start(target, "trend")
        assert np.array_equal(get_kernel_values(target), final)
    ticket.start(target, "trend")
    kept = concatenate_values(ticket.masks)
    assert np.array_equal(get_kernel_values(target)[kept], final[kept])
    assert not get_kernel_values(target)[final == 0].any()


def test_a_round_prunes_the_weights_that_were_best_on_validation(demo_split, monkeypatch):
    accuracies, kernels = iter([0.1, 0.9, 0.2]), []

    def score_classifier(model, *_):
        kernels.append(get_kernel_values(model))
        return {"balanced": {"accuracy": next(accuracies)}}

    monkeypatch.setattr(classification, "score_classifier", score_classifier)
    schedule = SCHEDULE.with_overrides(["round.validations=2"])
    settings, job = pruning.Search(rounds=1, rate=0.5, score="magnitude"), training.Job(32)
    ticket = pruning.find_ticket(
        build_backbone(), demo_split.train, settings, schedule, job, demo_split.train
    )
    best, last = (np.abs(x) > np.median(np.abs(x)) for x in kernels[1:])
    assert np.array_equal(concatenate_values(ticket.masks), best)
    assert not np.array_equal(best, last)


def test_no_round_empties_a_layer():
    model = models.with_ticket_layers(build_backbone())
    ticket = pruning.Ticket.of(model)
    for _ in range(4):
        ticket = ticket.pruned(model, 0.95)
    assert [mask.sum() for mask in ticket.masks.values()] == [1, 1]


def test_a_ticket_refuses_another_network():
    ticket = pruning.Ticket.of(models.with_ticket_layers(build_backbone()))
    with pytest.raises(UserError, match="another network"):
        ticket.start(models.with_ticket_layers(models.compact_cnn(32)))


def test_resumed_search_gives_the_same_ticket(demo_split, tmp_path, monkeypatch):
    arguments = (demo_split.train, pruning.Search(rounds=3), SCHEDULE)
    uninterrupted = pruning.find_ticket(build_backbone(), *arguments, training.Job(32))
    train, names = search.train_classifier, []

    def interrupt_once(*arguments, name):
        names.append(name)
        if names == ["warm_up", "round_1", "round_2"]:
            raise KeyboardInterrupt
        return train(*arguments, name=name)

    monkeypatch.setattr(search, "train_classifier", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        pruning.find_ticket(build_backbone(), *arguments, training.Job(32, 0, tmp_path))
    resumed = pruning.find_ticket(build_backbone(5), *arguments, training.Job(32, 0, tmp_path))
    assert names[3:] == ["round_2", "round_3"]
    assert np.array_equal(
        concatenate_values(resumed.pruned_in), concatenate_values(uninterrupted.pruned_in)
    )
    assert resumed.share_left == pytest.approx(0.8**3, abs=0.002)


@pytest.mark.parametrize("head_only", [False, True])
def test_a_transferred_model_is_truly_sparse(head_only, demo_split):
    source = models.with_ticket_layers(build_backbone())
    ticket = pruning.Ticket.of(source).pruned(perturb_kernels(source, 0), 0.8)
    split = data.split_for_classifier(demo_split.test)
    transfer = pruning.Transfer(
        ticket, build_backbone(1), split, SCHEDULE, training.Job(32), head_only
    )
    trial, sparse = transfer.trial(1, "trend"), transfer.sparse(1, "trend")
    assert trial["nonzero"] > 1.5 * trial["trainable"] >= 1.5 * sparse.measured["nonzero"]
    kernel = sparse.model.get_layer("b_conv").kernel.numpy()
    assert np.array_equal(kernel != 0, ticket.masks["b_conv"])
    unchanged = np.array_equal(kernel, ticket.rewound["b_conv/kernel"] * ticket.masks["b_conv"])
    assert unchanged == head_only
    assert sparse.model.get_layer("b_bn").moving_mean.numpy().any()


def test_a_trial_keeps_only_the_checkpoints_that_a_resumed_run_needs(demo_split, tmp_path):
    source = models.with_ticket_layers(build_backbone())
    ticket = pruning.Ticket.of(source).pruned(perturb_kernels(source, 0), 0.8)
    split, job = data.split_for_classifier(demo_split.test), training.Job(32, 0, tmp_path)
    transfer = pruning.Transfer(ticket, build_backbone(1), split, SCHEDULE, job)
    transfer.sparse(1, "trend")
    for init in ("trend", "original"):
        transfer.trial(1, init)
    assert {path.stem for path in tmp_path.glob("*.npz")} == {"trend_1", "recover_1"}
