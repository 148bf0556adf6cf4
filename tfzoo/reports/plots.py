"""The plots of a training run, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

_BEFORE_COLOR, _AFTER_COLOR = "#b9c2ba", "#2b7339"


def plot_training(stages: Sequence[Mapping[str, Any]], metric: str = "accuracy") -> str:
    """One column a stage: loss above, training and validation accuracy below."""
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    grid = figure.subplots(2, len(stages), squeeze=False, sharex="col")
    legend: dict[str, Any] = {}
    for stage, (top, bottom) in zip(stages, grid.T, strict=True):
        steps = [point["step"] for point in stage["curve"]]
        top.plot(steps, [point["loss"] for point in stage["curve"]], color="black")
        top.set_title(stage["name"])
        accuracy = [100 * point["accuracy"] for point in stage["curve"]]
        bottom.plot(steps, accuracy, color="black", linewidth=1, label="training")
        checks = stage["validation"]
        for head in checks[0]["accuracy"] if checks else ():
            accuracy = [100 * check["accuracy"][head] for check in checks]
            bottom.plot(
                [check["step"] for check in checks], accuracy, ".-", label=f"validation, {head}"
            )
        if checks:
            bottom.axvline(stage["best_step"], color="grey", linestyle=":", label="kept")
        bottom.set_xlabel("step")
        bottom.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        legend |= {str(line.get_label()): line for line in bottom.lines}
    grid[0, 0].set_ylabel("loss")
    grid[1, 0].set_ylabel(f"{metric}, %")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    return _encode_data_url(figure)


def plot_cut(gammas: Sequence[np.ndarray], widths: Sequence[Mapping[str, int]]) -> str:
    """The γ histogram and the layer widths, each before and right after the cut."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    bins = np.linspace(0, gammas[0].max() * 1.01 + 1e-9, 60).tolist()
    names = [name.removesuffix("_conv") for name in widths[0]]
    for label, color, values, sizes in zip(
        ("before", "kept"), (_BEFORE_COLOR, _AFTER_COLOR), gammas, widths, strict=True
    ):
        left.hist(values, bins, color=color, label=label)
        right.bar(names, list(sizes.values()), color=color)
    left.set(xlabel="|γ|", ylabel="channels")
    left.legend(frameon=False)
    right.set_ylabel("width")
    right.tick_params("x", rotation=90, labelsize=8)
    return _encode_data_url(figure)


def plot_selection(studies: Mapping[str, Any]) -> str:
    """One panel a network: each strategy's accuracy against the share of photos."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplots(1, len(studies), squeeze=False)[0]
    for axes, (name, study) in zip(panels, studies.items(), strict=True):
        for strategy, result in study["strategies"].items():
            share, accuracy, interval = (
                np.array([100 * point[key] for point in result["curve"]])
                for key in ("share", "accuracy", "ci95")
            )
            (line,) = axes.plot(share, accuracy, label=strategy, linewidth=1.3)
            color = line.get_color()
            axes.fill_between(
                share,
                accuracy - interval,
                accuracy + interval,
                color=color,
                alpha=0.08,
                linewidth=0,
            )
            if point := result["reaches_all_photos"]:
                axes.plot(100 * point["share"], 100 * point["accuracy"], "o", color=color)
        full_accuracy = 100 * study["all_photos"]["accuracy"]
        axes.axhline(full_accuracy, color="black", linestyle=":", label="all photos")
        axes.set(title=name, xlabel="training photos used, %")
    panels[0].set_ylabel("test accuracy, %")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False
    )
    return _encode_data_url(figure)


def plot_tickets(curves: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """Each start's test accuracy against its trainable weights, and against its non-zero ones."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, count, title in zip(
        panels, ("trainable", "nonzero"), ("trainable", "non-zero"), strict=True
    ):
        for name, levels in curves.items():
            accuracy, interval = (
                [100 * level["test"][key] for level in levels] for key in ("accuracy", "ci95")
            )
            millions = [level[count] / 1e6 for level in levels]
            axes.errorbar(millions, accuracy, interval, marker="o", elinewidth=0.6, label=name)
        axes.set(xscale="log", xlabel=f"{title} parameters, millions")
    panels[0].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panels[0].xaxis.set_major_formatter("{x:g}")
    panels[0].xaxis.set_minor_formatter("")
    panels[0].invert_xaxis()
    panels[0].set(ylabel="test accuracy, %", ylim=(None, min(panels[0].get_ylim()[1], 100)))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    return _encode_data_url(figure)


def plot_study(rows: Sequence[Mapping[str, Any]]) -> str:
    """Scores with intervals, and the paper's as crosses: by variant or, for many shots, by shot."""
    shots = list(rows[0]["scores"])

    def get_values(row: Mapping[str, Any], shot: str) -> list[float]:
        return [100 * x for x in (*row["scores"][shot].values(), row["paper"].get(shot, np.nan))]

    values = np.array([[get_values(row, shot) for shot in shots] for row in rows])
    figure = Figure(figsize=(10, max(4.0, 1.5 + 0.3 * len(rows))), layout="constrained")
    if len(shots) > 2:
        axes, counts = figure.subplots(), list(map(int, shots))
        for row, (accuracy, interval, _) in zip(rows, values.swapaxes(1, 2), strict=True):
            axes.errorbar(counts, accuracy, interval, marker="o", label=row["label"])
        axes.plot(counts * len(rows), values[..., 2].ravel(), "kx", label="the paper, 5-way")
        axes.set(xlabel="photos a class", ylabel="accuracy, %", xticks=counts)
    else:
        labels = [row["label"] for row in rows]
        panels = figure.subplots(1, len(shots), sharey=True, squeeze=False)[0]
        for axes, shot, (accuracy, interval, paper) in zip(
            panels, shots, values.transpose(1, 2, 0), strict=True
        ):
            axes.errorbar(
                accuracy, labels, xerr=interval, fmt="o", color=_AFTER_COLOR, label="tfzoo"
            )
            axes.plot(paper, labels, "kx", label=None if np.isnan(paper).all() else "the paper")
            axes.set(title=f"{shot}-shot", xlabel="accuracy, %")
            axes.grid(axis="y", alpha=0.3)
        axes.invert_yaxis()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return _encode_data_url(figure)


def decode_png(url: str) -> bytes:
    return base64.b64decode(url.partition(",")[2])


def _encode_data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
