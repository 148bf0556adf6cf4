"""The report of `distill`. It has no labels, so it speaks of agreement and never of accuracy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import quote_names
from tfzoo.reports import page, plots, sections
from tfzoo.reports.page import Pictures, Table
from tfzoo.reports.sections import format_count, format_percent, format_score

MIN_POOL_PHOTOS = 500
_MIN_CLASS_PHOTOS = 20
_MIN_AGREEMENT = 0.9  # Where the teacher is sure.
_MAX_WEAK_AGREEMENT, _MIN_PHOTOS_TO_JUDGE = 0.5, 4
_MAX_UNKNOWN_SHARE = 0.3
_NOT_ACCURACY = "Agreement is not accuracy: the student also learns the teacher's mistakes."


def list_shortfalls(results: Mapping[str, Any]) -> list[str]:
    """Returns what is wrong with the pool or the student, each with what would help."""
    pool, sure, lines = results["pool"], results["sure_agreement"], []
    if pool["photos"] < MIN_POOL_PHOTOS:
        lines.append(
            f"The pool is small: {format_count(pool['photos'], 'photo')}. Add photos of the same "
            f"crop, to {MIN_POOL_PHOTOS} or more. They need no labels."
        )
    if pool["unknown"] > _MAX_UNKNOWN_SHARE * pool["photos"]:
        lines.append(
            f"The teacher marks {pool['unknown'] / pool['photos']:.0%} of the pool unknown. Check "
            "that it shows the teacher's classes, or label some of it and enrol again."
        )
    if sure and sure["accuracy"] < _MIN_AGREEMENT:
        lines.append(
            f"The student falls short: it agrees with only {sure['accuracy']:.0%} of the teacher's "
            "sure answers. More unlabelled photos help most, then a teacher with more labels."
        )
    if rare := [name for name, count in pool["by_class"].items() if count < _MIN_CLASS_PHOTOS]:
        lines.append(
            f"The student saw fewer than {_MIN_CLASS_PHOTOS} photos of {quote_names(rare, 3)}. Add "
            "photos that show it."
        )
    weak = [
        name
        for name, entry in results["agreement"]["classes"].items()
        if entry["photos"] >= _MIN_PHOTOS_TO_JUDGE and entry["accuracy"] <= _MAX_WEAK_AGREEMENT
    ]
    if weak:
        lines.append(
            f"The student often disagrees on {quote_names(weak, 3)}. Label more photos of it for "
            "the teacher, and add some to the pool."
        )
    if results["student"]["bytes"] >= results["teacher"]["bytes"]:
        lines.append("The student is no smaller than the teacher. Use the teacher.")
    return lines


def summarise(results: Mapping[str, Any]) -> list[str]:
    agreement, sure = results["agreement"], results["sure_agreement"]
    student, teacher = results["student"], results["teacher"]
    of_sure = (
        f", and with {format_percent(sure)} of its {sure['photos']:,} sure ones" if sure else ""
    )
    return [
        *results["shortfalls"],
        f"The student agrees with {format_percent(agreement)} of the teacher's answers on "
        f"{agreement['photos']:,} held-out photos{of_sure}.",
        f"{_NOT_ACCURACY} To measure accuracy, run evaluate on new labelled photos.",
        f"Student: {_format_file(student)}. Teacher: {_format_file(teacher)}.",
    ]


def write_report(
    directory: Path,
    results: Mapping[str, Any],
    held_out: ImageDataset,
    answers: tuple[np.ndarray, np.ndarray],
) -> None:
    """`answers` holds the teacher's and the student's class index for each photo of `held_out`."""
    classes, agreement = list(results["pool"]["by_class"]), results["agreement"]
    file_rows = [
        [name.title(), f"{x['bytes'] / 1e6:.2f}", f"{x['latency_ms']:.2f}", x["size"]]
        for name, x in ((name, results[name]) for name in ("student", "teacher"))
    ]
    class_rows = [
        [name, count, *([x["photos"], format_score(x)] if x else [0, ""])]
        for name, count in results["pool"]["by_class"].items()
        for x in [agreement["classes"].get(name)]
    ]
    gallery = sections.create_mistake_gallery(
        classes,
        answers[0],
        np.arange(len(held_out)),
        answers[1],
        lambda index: sections.encode_photo(held_out, index),
    )
    blocks = [
        Table(
            "Size and time",
            ["model.tflite", "MB", "ms a photo", "Pixels"],
            file_rows,
            "On one LiteRT thread of the machine that made the student.",
        ),
        Table(
            "Agreement by class",
            ["The teacher's answer", "Photos trained on", "Held out", "Agreement, %"],
            class_rows,
            f"With 95% intervals. Always giving the most frequent answer would agree on "
            f"{format_percent(results['baselines']['largest_class'])}. Photos that the teacher "
            "marks unknown are not counted.",
        ),
        gallery
        and Pictures(
            "Photos on which they disagree",
            gallery.urls,
            gallery.captions,
            f"The teacher's answer, then the student's. Either may be right. {gallery.note}",
        ),
        Pictures("Training", [plots.plot_training(results["stages"], "agreement")])
        if results["stages"][0]["curve"]
        else None,
        sections.create_data_table(results["data"]),
    ]
    rating: page.Rating = "fair" if results["shortfalls"] else "good"
    page.write_report(directory, "A distilled classifier", summarise(results), blocks, rating)


def _format_file(entry: Mapping[str, Any]) -> str:
    return f"{entry['bytes'] / 1e6:.2f} MB, {entry['latency_ms']:.1f} ms a photo"
