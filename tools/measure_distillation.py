"""Distils students from five labels a class, and scores them and their teacher on new photos.

  python -m tools.measure_distillation --encoder=runs/left_out --data=blackgram --data=weeds \\
      --other=plantdoc --other=pests --out=runs/students --max_size=0.5 --pool_size=200

--encoder must not have trained on any --data. Each set is split by group into test photos, five
labelled photos a class, and the pool. Each --other, and each other --data, should be unknown. Every
--max_size and --pool_size adds a student, and a point to `curves.png`. Finished runs are reused.

--trained=MODEL:PHOTOS scores only the calibration and "unknown" of any other classifier.
"""

import random
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tfzoo
from tfzoo import data, models, pipelines, scores, training
from tfzoo.io import directories
from tfzoo.pipelines import runs
from tfzoo.pipelines.distill import DEFAULT_MAX_SIZE
from tfzoo.runtime import assessment, lite_model
from tfzoo.runtime.teacher import run_teacher
from tfzoo.scores import Score
from tools import _measuring

_LABEL_COUNT = 5
_TEST_SHARE = 0.3
_OTHER_PHOTO_COUNT = 200
_BASELINE_STEPS = 200  # Its training accuracy is 100% by then.


def write_subsets(source: Path, directory: Path) -> None:
    """Links the photos of `source` into `support`, `pool` and `test`."""
    dataset = data.load(source, 32)
    split = data.split_photos(dataset, {"pool": 1 - _TEST_SHARE, "test": _TEST_SHARE})
    support = dataset.take(split.subsets == "pool").sample(_LABEL_COUNT)
    subsets = np.where(np.isin(dataset.names, support.names), "support", split.subsets)
    for name, path, subset in zip(dataset.names, dataset.paths, subsets, strict=True):
        link = directory / subset / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(path).resolve())


def distill(directory: Path, max_size: float, pool_size: int | None) -> pipelines.DistillResult:
    pool: Any = directory / "pool"
    if pool_size:  # The teacher stays the same, so that only the student's pool varies.
        pool = random.Random(0).sample(list(directories.iterate_images(pool)), pool_size)
    output_directory = directory / f"student-{max_size}-{pool_size or 'all'}"
    return pipelines.run_distill(
        pipelines.DistillConfig(
            model=directory / "teacher",
            pool=pool,
            output_directory=output_directory,
            max_size=max_size,
        )
    )


def measure_model(model: str | Path, photos: Path, others: Sequence[Path]) -> dict[str, Any]:
    """Returns a classifier's figures on the `photos` that it has not seen, and on `others`."""
    predictor = tfzoo.Predictor(model)
    size, bands = assessment.get_load_size(predictor), predictor.bands
    dataset = data.load(photos, size, bands=bands)
    dataset = dataset.take(np.isin(np.array(dataset.classes)[dataset.labels], predictor.labels))
    dataset = dataset.take(~assessment.find_seen(predictor, dataset))
    outputs = run_teacher(predictor, dataset)
    answers = np.array(predictor.labels)[outputs.probabilities.argmax(1)]
    is_right = answers == np.array(dataset.classes)[dataset.labels]
    confidence = outputs.probabilities.max(1)
    error = scores.calibration_error(confidence, is_right)
    # What a perfectly calibrated model would show on this few photos.
    draws = np.random.default_rng(0).random((200, len(confidence))) < confidence
    floor = np.mean([scores.calibration_error(confidence, draw) for draw in draws])
    figures: dict[str, Any] = {"accuracy": Score.of_share(is_right, dataset.groups)}
    figures["is_right"] = dict(zip(dataset.names, is_right.tolist(), strict=True))
    figures["row"] = [
        f"{100 * error:.1f} ({100 * floor:.1f})",
        f"{100 * outputs.unknown.mean():.1f}",
    ]
    for other in others:
        sample = data.load_unlabelled(other, size, bands, _OTHER_PHOTO_COUNT)
        is_own = other.name == photos.name or other.name == photos.parent.name
        share = run_teacher(predictor, sample).unknown.mean()
        figures["row"].append("" if is_own else f"{100 * share:.0f}")
    return figures


def measure_baseline(directory: Path) -> Score:
    """Returns the accuracy of the student's network when it trains on the labelled photos alone."""
    from tfzoo.models.student import BLOCK_COUNTS, build_student

    config = pipelines.DistillConfig(
        model="", pool="", overrides=f"distill.steps={_BASELINE_STEPS}"
    )
    size = tfzoo.Predictor(directory / f"student-{DEFAULT_MAX_SIZE}-all").size
    job = training.Job(size, checkpoints=directory / "baseline")
    support, test = (data.load(directory / name, size) for name in ("support", "test"))
    model = build_student(BLOCK_COUNTS[0], len(support.classes), size, has_nir=False)
    training.train_classifier(model, support, config.build_schedule(size).distill, job)
    return Score.from_json(training.score_classifier(model, test, size))


def measure_latencies(directory: Path) -> None:
    """Times the files in turn on one LiteRT thread, and shows each one's best time."""
    from tfzoo.deploy import tflite
    from tfzoo.deploy.traced import TracedModel
    from tfzoo.models import graphs

    peer = models.classifier(graphs.copy(models.mobilenet_v3_small(), 224), 5)
    kernel = peer.get_layer("logits").kernel
    kernel.assign(np.ones(kernel.shape))  # The converter would drop a network that is times zero.
    files = {"MobileNetV3-S, 224 px": lite_model.load_model(tflite.convert(TracedModel(peer)), "")}
    for name in ("teacher", f"student-{DEFAULT_MAX_SIZE}-all"):
        files[name] = tfzoo.Predictor(directory / name).model
    seconds = dict.fromkeys(files, np.inf)
    for _ in range(20):
        for name, model in files.items():
            for _ in range(1 if name == "teacher" else 10):
                pixels, start_time = np.ones(model.input_shape, np.uint8), time.perf_counter()
                model(pixels)
                seconds[name] = min(seconds[name], time.perf_counter() - start_time)
    fastest = min(seconds.values())
    rows = [[name, f"{1000 * x:.2f}", f"{x / fastest:.1f}x"] for name, x in seconds.items()]
    _measuring.show(["Model", "ms a photo", "Against the fastest"], rows)


def plot_curves(curves: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for index, (name, curve) in enumerate(curves.items()):
        for panel, key in zip(panels, ("by_size", "by_pool"), strict=True):
            x, accuracy, interval = np.array(sorted(curve[key])).T
            style = {"color": f"C{index}", "marker": "o", "capsize": 2, "elinewidth": 0.6}
            panel.errorbar(x, 100 * accuracy, 100 * interval, label=name, **style)
            panel.axhline(100 * curve["teacher"], color=f"C{index}", linestyle=":")
    panels[0].set(xlabel="model.tflite, MB", ylabel="test accuracy, % (dotted: teacher)")
    panels[1].set(xlabel="unlabelled photos", ylim=(None, 100))
    panels[1].legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = _measuring.parser(__doc__)
    parser.add_argument("--encoder")
    parser.add_argument("--out", type=Path, default=Path("runs/students"))
    repeated = {"data": Path, "other": Path, "max_size": float, "pool_size": int, "trained": str}
    for name, kind in repeated.items():
        parser.add_argument(f"--{name}", type=kind, action="append", default=[])
    options = parser.parse_args()
    runs.start_tensorflow()
    others, rows, curves = [*options.data, *options.other], [], {}
    for source in options.data:
        directory = options.out / source.name
        if not directory.exists():
            write_subsets(source, directory)
        teacher_directory, test = directory / "teacher", directory / "test"
        support, pool = directory / "support", directory / "pool"
        tfzoo.enroll(
            support, pool=pool, encoder=options.encoder, output_directory=teacher_directory
        )
        teacher = measure_model(teacher_directory, test, [])
        rows += [[source.name, "teacher", teacher["accuracy"], "", *teacher["row"]]]
        curve = curves[source.name] = {"teacher": teacher["accuracy"].accuracy}
        curve |= {"by_size": [], "by_pool": []}
        pool_count = sum(1 for _ in directories.iterate_images(pool))
        variants = [(size, None) for size in (DEFAULT_MAX_SIZE, *options.max_size)]
        variants += [(DEFAULT_MAX_SIZE, n) for n in options.pool_size if n < pool_count]
        for max_size, pool_size in variants:
            result = distill(directory, max_size, pool_size)
            student = measure_model(result.output_directory, test, others)
            paired = student["is_right"].keys() & teacher["is_right"].keys()
            gain = Score.of_mean(
                np.array([student["is_right"][x] - teacher["is_right"][x] for x in paired])
            )
            name = f"{result.bytes / 1e6:.2f} MB, {pool_size or pool_count} photos"
            change = f"{100 * gain.accuracy:+.1f} ± {100 * gain.ci95:.1f}"
            rows += [[source.name, name, student["accuracy"], change, *student["row"]]]
            point = [student["accuracy"].accuracy, student["accuracy"].ci95]
            if not pool_size:
                curve["by_size"].append([result.bytes / 1e6, *point])
            if max_size == DEFAULT_MAX_SIZE:
                curve["by_pool"].append([pool_size or pool_count, *point])
        rows += [[source.name, "labels alone", measure_baseline(directory)]]
    for model, _, photos in (text.rpartition(":") for text in options.trained):
        figures = measure_model(model, Path(photos), others)
        rows += [[Path(photos).name, Path(model).name, figures["accuracy"], "", *figures["row"]]]
    header = [
        "Set",
        "Model",
        "Accuracy",
        "Less the teacher's",
        "Calibration error (by chance)",
        "Unknown",
    ]
    header += [path.name for path in others]
    _measuring.show(header, [row + [""] * (len(header) - len(row)) for row in rows])
    if curves:
        plot_curves(curves, options.out / "curves.png")
        measure_latencies(options.out / options.data[0].name)


if __name__ == "__main__":
    main()
