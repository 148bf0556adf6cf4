"""Times each job beside its fastest peer, on a small input and on one ten times as large.

  python -m tools.bench --data=plantvillage
  python -m tools.bench --data=plantvillage --avx2 training slimming

It needs `pip install ".[peers]"`. PyTorch may live in another environment: see --peer_python.
A ratio above 1 means that tfzoo is faster.
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recipes._command import start_tensorflow
from tfzoo import console, data, fewshot, models, pruning
from tfzoo.io import atomic, cache, directories
from tools import _measuring, bench_accuracy, bench_commands, bench_emd, bench_serve

# What was done, the peer, and the seconds that tfzoo and the peer took.
Rows = Iterator[tuple[str, str, float, float]]

_TOOLS = Path(__file__).parent
_STEP_COUNT_BY_BATCH = {6: 12, 60: 7}  # The first two warm up.


class Bench:
    def __init__(self, photos: Path, scratch: Path, peer_python: str):
        self._photos, self._scratch, self._peer_python = photos, scratch, peer_python

    def loading(self) -> Rows:
        import keras

        def peer(folder: Path) -> None:
            list(
                keras.utils.image_dataset_from_directory(folder, image_size=(84, 84), verbose=False)
            )

        def load(directory: Path, is_cached: bool, has_groups: bool) -> object:
            if not is_cached:
                shutil.rmtree(cache.get_cache_directory("results"))
            photos = data.load(directory, 84)  # Also makes thumbnails, and finds duplicates.
            return photos.groups if has_groups else None

        cases = {
            "first run": (False, False),
            "first run, with the search for edited copies": (False, True),
            "second run, with that search": (True, True),
        }
        for what, directory in self._folders():
            peer_seconds = _best(functools.partial(peer, directory))
            for case, options in cases.items():
                seconds = _best(functools.partial(load, directory, *options))
                yield f"{what}, {case}", "image_dataset_from_directory", seconds, peer_seconds

    def training(self) -> Rows:
        for name, (_, size) in _measuring.NETWORKS.items():
            for batch, step_count in _STEP_COUNT_BY_BATCH.items():
                first, _, *others = _time_steps(name, batch, step_count)
                peer = self._torch("step", name, size, batch, step_count)
                description = f"{name}, {batch} photos of {size} px (first step {first:.1f} s)"
                yield description, "PyTorch", float(np.median(others)), peer

    def accuracy(self) -> Rows:
        split = data.split_classes(data.load(self._photos, bench_accuracy.SIZE))
        race = bench_accuracy.Race(split, self._scratch, self._torch)
        for steps in (120, 1200):
            peer = race.run_peer(steps)
            ours = race.catch_up_with(peer)
            yield f"{ours} against {peer}", "PyTorch", ours.seconds, peer.seconds

    def episodes(self) -> Rows:
        from tfzoo.fewshot import scoring

        photos = data.split_classes(data.load(self._photos, 32)).test
        random = np.random.default_rng(0)
        features = random.normal(size=(len(photos), 256)).astype(np.float32)
        maps = random.random((len(photos), 5, 5, 128), np.float32)
        np.savez(self._scratch / "features.npz", features=features, labels=photos.labels)

        def evaluate(values: np.ndarray, match: Any, count: int) -> float:
            def run() -> None:
                tasks = fewshot.draw_tasks(photos, shots=[5], episodes=count)
                fewshot.evaluate({"": (values, match)}, tasks)

            return _best(run, repeats=2 if match is not bench_emd.match_exactly else 1)

        for count in (100, 1000):
            peer = self._torch("episodes", self._scratch / "features.npz", count)
            yield (
                f"{count:,}, cosine",
                "easyfsl",
                evaluate(features, scoring.match_cosine, count),
                peer,
            )
            ours, peer = (
                evaluate(maps, x, count) for x in (scoring.match_emd, bench_emd.match_exactly)
            )
            yield f"{count:,}, EMD", "OpenCV, a pair at a time", ours, peer

    def slimming(self) -> Rows:
        for widths in ((20, 50, 101, 202), (64, 160, 320, 640)):
            model = models.resnet12(widths)
            ours = _best(functools.partial(pruning.slim, model, 0.8))
            peer = self._torch("slim", *widths)
            build = _best(functools.partial(models.resnet12, [width // 5 for width in widths]))
            description = f"{model.count_params() / 1e6:.1f} M weights (building {build:.2f} s)"
            yield description, "torch-pruning", ours, peer

    def enrolment(self) -> Rows:
        for per_class in (5, 50):
            support, out = self._support(per_class), self._scratch / f"enrolled{per_class}"
            peer = _command([sys.executable, _TOOLS / "keras_peer.py", support, f"{out}_peer"])
            for encoder in ("tiny", "field"):
                flags = f"--encoder={encoder}", f"--support={support}", f"--out={out}_{encoder}"
                ours = _command(_measuring.recipe("enroll", *flags))
                yield f"{5 * per_class} photos, {encoder}", "a Keras script", ours, peer

    def prediction(self) -> Rows:
        script = [sys.executable, _TOOLS / "raspberry_pi.py", self._model / "model.tflite"]
        for what, folder in self._folders():
            ours = _measuring.recipe("predict", f"--model={self._model}", folder)
            peer = [*script, *directories.iterate_images(folder)]
            yield what, "a LiteRT script", _command(ours), _command(peer)

    def serving(self) -> Rows:
        photos = [path.read_bytes() for path in _measuring.photo_paths(self._photos, 100)]
        ours = _measuring.recipe("serve", f"--model={self._model}", "--port=0")
        bench_serve.export_for_peer(self._model, exported := self._scratch / "peer")
        peer = [sys.executable, "-m", "tools.flask_peer", str(exported), "saved_model"]
        seconds = []
        for command in (ours, peer):
            with bench_serve.start_server(command, photos[0]) as (address, _, _):
                asks = (
                    functools.partial(bench_serve.post_photos, address, photos * n, n)
                    for n in (1, 10)
                )
                seconds.append([_best(ask, repeats=2) for ask in asks])
        for clients, own, flask in zip((1, 10), *seconds, strict=True):
            yield f"{100 * clients:,} photos, {clients} at once", "Flask, SavedModel", own, flask

    @functools.cached_property
    def _model(self) -> Path:
        _command(self._enroll(self._support(5), self._scratch / "enrolled5"))
        return self._scratch / "enrolled5"

    def _enroll(self, support: Path, out: Path) -> list[str]:
        return _measuring.recipe("enroll", "--encoder=tiny", f"--support={support}", f"--out={out}")

    def _support(self, per_class: int) -> Path:
        paths = _measuring.support_paths(self._photos, per_class)
        return self._linked(f"support{per_class}", paths)

    def _folders(self) -> Iterator[tuple[str, Path]]:
        """Of photos as given, and of the same enlarged to a phone's twelve megapixels."""
        for count in (500, 5000):
            yield f"{count:,} photos", self._folder(count)
        for count in (10, 100):
            paths = _measuring.photo_paths(self._enlarged, count)
            yield f"{count} photos of 12 MP", self._linked(f"phone{count}", paths)

    @functools.cached_property
    def _enlarged(self) -> Path:
        folder = self._scratch / "enlarged"
        for path in _measuring.photo_paths(self._photos, 10):
            target = folder / path.parent.name / f"{path.stem}.jpg"
            atomic.write_bytes(target, bench_serve.encode_phone_photo(path))
        return folder

    def _folder(self, count: int) -> Path:
        return self._linked(f"photos{count}", _measuring.photo_paths(self._photos, count))

    def _linked(self, name: str, paths: list[Path]) -> Path:
        folder = self._scratch / name
        return folder if folder.exists() else bench_commands.linked(folder, paths)

    def _torch(self, *arguments: object) -> float:
        command = [self._peer_python, str(_TOOLS / "torch_peers.py"), *map(str, arguments)]
        return float(subprocess.check_output(command))


def _best(work: Callable[[], object], repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _time_steps(name: str, batch: int, step_count: int) -> np.ndarray:
    times: list[float] = []
    _measuring.run_first_steps(name, batch, step_count, lambda _: times.append(time.perf_counter()))
    return np.diff(times)


def _command(arguments: list[Any]) -> float:
    return bench_commands.timed(list(map(str, arguments)))[1]


def main() -> None:
    jobs = [name for name in vars(Bench) if not name.startswith("_")]
    parser = _measuring.parser(__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; default: all")
    parser.add_argument("--data", type=Path, required=True, help="a folder of class/photo")
    parser.add_argument("--peer_python", default=sys.executable)
    _measuring.add_avx2_argument(parser)
    options = parser.parse_args()
    if options.avx2:
        _measuring.limit_to_avx2()
    if unknown := set(options.jobs) - set(jobs):
        parser.error(f"no job is named {unknown.pop()}")
    start_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[cache.CACHE_VARIABLE] = str(Path(scratch, "cache"))
        bench = Bench(options.data, Path(scratch), options.peer_python)
        rows = []
        for job in options.jobs or jobs:
            for what, name, ours, peer in getattr(bench, job)():
                rows.append([job, what, name, f"{ours:.3f}", f"{peer:.3f}", f"{peer / ours:.2f}x"])
                console.log_message(" | ".join(rows[-1]))
    _measuring.show(["Job", "Input", "Peer", "tfzoo, s", "Peer, s", "Ratio"], rows)


if __name__ == "__main__":
    main()
