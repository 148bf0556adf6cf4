"""The PyTorch side of `tools.bench`. It needs no tfzoo, and prints seconds."""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn


class Block(nn.Module):
    """Of ResNet12."""

    def __init__(self, inputs: int, width: int):
        super().__init__()

        def conv_bn(inputs: int, kernel: int) -> list[nn.Module]:
            return [
                nn.Conv2d(inputs, width, kernel, 1, kernel // 2, bias=False),
                nn.BatchNorm2d(width),
            ]

        self.act = nn.LeakyReLU(0.1, inplace=True)
        self.body = nn.Sequential(
            *conv_bn(inputs, 3), self.act, *conv_bn(width, 3), self.act, *conv_bn(width, 3)
        )
        self.shortcut = nn.Sequential(*conv_bn(inputs, 1))

    def forward(self, x: Any) -> Any:
        return self.act(nn.functional.max_pool2d(self.body(x) + self.shortcut(x), 2))


def resnet12(*widths: int, classes: int = 20) -> nn.Sequential:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    return nn.Sequential(*map(Block, (3, *widths), widths, strict=False), *head)


def faster_cnn() -> nn.Module:
    parts: list[nn.Module] = []
    for inputs, middle in ((3, 32), (64, 64)):
        parts += [nn.Conv2d(inputs, middle, 3), nn.ReLU(True), nn.Conv2d(middle, 64, 3)]
        parts += [nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout(0.25)]
    parts += [nn.Flatten(), nn.Linear(28224, 512), nn.ReLU(True), nn.Dropout(), nn.Linear(512, 20)]
    return nn.Sequential(*parts)


def mobilenet_v3_small() -> nn.Module:
    model = torchvision.models.mobilenet_v3_small()
    model.classifier = nn.Linear(576, 20)
    return model


MODELS: dict[str, Callable[[], nn.Module]] = {
    "resnet12": lambda: resnet12(64, 160, 320, 640),
    "resnet12_slim": lambda: resnet12(12, 32, 64, 128),
    "resnet18": lambda: torchvision.models.resnet18(num_classes=20),
    "faster_cnn": faster_cnn,
    "mobilenet_v3_small": mobilenet_v3_small,
}


def _has_bfloat16() -> bool:
    is_allowed = torch.ops.mkldnn._is_mkldnn_bf16_supported()  # By ONEDNN_MAX_CPU_ISA.
    return bool(is_allowed and torch.cpu._is_avx512_bf16_supported())


def step(name: str, size: str, batch: str, steps: str) -> float:
    """The median step, channels last, in the faster of float32 and bfloat16."""
    model = MODELS[name]().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    pixels = torch.randn(int(batch), int(size), int(size), 3).permute(0, 3, 1, 2)
    labels = torch.randint(20, (int(batch),))

    def timed(bfloat16: bool) -> float:
        started = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            loss = nn.functional.cross_entropy(model(pixels), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return time.perf_counter() - started

    precisions = {False, _has_bfloat16()}  # Emulated bfloat16 is many times slower.
    runs = ([timed(bfloat16) for _ in range(int(steps))][2:] for bfloat16 in precisions)
    return min(map(statistics.median, runs))


def train(path: str, steps: str, *widths: str) -> float:
    """The paper's pre-training, on whole photos, with tfzoo's optimiser and augmentation.

    Writes each side's pooled features beside the photos.
    """
    given, total = dict(np.load(path)), int(steps)
    sides = {name: torch.tensor(given[name]) for name in ("train", "validation", "test")}
    labels = torch.tensor(given["labels"])
    torch.manual_seed(0)
    started = time.perf_counter()
    model = resnet12(*map(int, widths), classes=int(labels.max()) + 1)
    model = model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total, pct_start=0.05)
    chances = 1 / labels.bincount()[labels]

    def scaled(pixels: Any) -> Any:
        return (pixels.contiguous().permute(0, 3, 1, 2) - 115.0) / 58

    for number in range(total):
        chosen = torch.multinomial(chances, 48, replacement=True)
        pixels = sides["train"][chosen].rot90(number, (1, 2))
        pixels = pixels.flip(2) if number // 4 % 2 else pixels
        light = 0.4 * torch.rand(48, 1, 1, 1) + 0.1 * torch.rand(48, 1, 1, 3) - 0.25
        with torch.autocast("cpu", torch.bfloat16, _has_bfloat16()):
            logits = model(scaled((pixels * (2 * light).exp()).clamp(max=255)))
            loss = nn.functional.cross_entropy(logits, labels[chosen], label_smoothing=0.1)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    seconds, encoder = time.perf_counter() - started, model[:-1].eval()
    with torch.no_grad():
        for side in ("validation", "test"):
            features = torch.cat([encoder(scaled(x)) for x in sides[side].split(64)])
            np.save(Path(path).with_name(f"{side}.npy"), features.numpy())
    return seconds


def episodes(path: str, count: str) -> float:
    """easyfsl's quickest way: prototypes on features that were computed once."""
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import SimpleShot
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    # easyfsl passes an argument that PyTorch has dropped.
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None
    given = np.load(path)
    labels, features = given["labels"].tolist(), torch.tensor(given["features"])
    started = time.perf_counter()
    dataset = FeaturesDataset(labels, features, list(map(str, range(max(labels) + 1))))
    sampler = TaskSampler(dataset, n_way=5, n_shot=5, n_query=15, n_tasks=int(count))
    loader = torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    evaluate(SimpleShot(), loader, "cpu", use_tqdm=False)
    return time.perf_counter() - started


def slim(*widths: str) -> float:
    """The fastest of three, as for tfzoo."""
    import torch_pruning

    def time_pruning() -> float:
        model = resnet12(*map(int, widths)).eval()
        started = time.perf_counter()
        importance, pixels = torch_pruning.importance.BNScaleImportance(), torch.randn(1, 3, 84, 84)
        torch_pruning.pruner.MetaPruner(
            model, pixels, importance, pruning_ratio=0.8, ignored_layers=[model[-1]]
        ).step()
        return time.perf_counter() - started

    return min(time_pruning() for _ in range(3))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
