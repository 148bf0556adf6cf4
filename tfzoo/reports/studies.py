"""The table, CSV file and report of a study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfzoo.io import atomic, tables
from tfzoo.reports import page, plots, sections
from tfzoo.reports.page import Pictures, Table

_COLUMNS = ("variant", "way", "shot", "accuracy", "ci95", "paper_accuracy", "params", "macs")
_SIZES = {"M parameters": ("params", 1e6), "G MACs": ("macs", 1e9)}
_CUT_COLUMNS = {"gamma_sparsity": "γ near 0", "validation_after_cut": "After the cut"}


def build_table(results: Mapping[str, Any]) -> Table:
    shots = list(results["rows"][0]["scores"])
    with_paper = [s for s in shots if any(s in row["paper"] for row in results["rows"])]
    sizes_differ = len({row["params"] for row in results["rows"] if "params" in row}) > 1
    sizes = _SIZES if sizes_differ else {}
    cut_keys = list(_CUT_COLUMNS) if results["study"] in ("ratios", "strategies") else []
    cut_keys = [key for key in cut_keys if any(key in row for row in results["rows"])]
    header = [
        "Variant",
        *sizes,
        *map(_CUT_COLUMNS.__getitem__, cut_keys),
        *(f"{shot}-shot" for shot in shots),
    ]
    rows = [
        [
            row["label"],
            *(f"{row[key] / unit:.2f}" if key in row else "" for key, unit in sizes.values()),
            *(f"{100 * row[key]:.1f}" if key in row else "" for key in cut_keys),
            *(sections.format_score(row["scores"][shot]) for shot in shots),
            *(f"{100 * row['paper'][s]:.1f}" if s in row["paper"] else "" for s in with_paper),
        ]
        for row in results["rows"]
    ]
    steps = ", ".join(f"{count:,} {stage}" for stage, count in results["budget"].items())
    note = (
        f"Percent, with 95% intervals over {results['episodes']:,} episodes. Each variant is one "
        f"seed, and had these steps: {steps}. The paper's figures are from its own schedule and "
        "split."
    )
    if cut_keys:
        note += (
            " A γ is near 0 at 0.001, or 1% of its layer's largest, before the cut. After the cut "
            "is the 1-shot accuracy on validation classes, before any more training."
        )
    note += f" {sections.SYNTHETIC}" if results["synthetic"] else ""
    return Table("Accuracy", header + [f"Paper, {shot}-shot" for shot in with_paper], rows, note)


def write_outputs(directory: Path, title: str, results: Mapping[str, Any]) -> None:
    lines = (
        [row["label"], row["way"], int(shot), *(round(x, 4) for x in score.values())]
        + [row["paper"].get(shot), row.get("params"), row.get("macs")]
        for row in results["rows"]
        for shot, score in row["scores"].items()
    )
    atomic.write_text(directory / "table.csv", tables.to_csv(_COLUMNS, lines))
    figure, accuracy_table = plots.plot_study(results["rows"]), build_table(results)
    atomic.write_bytes(directory / "figure.png", plots.decode_png(figure))
    blocks = (
        accuracy_table,
        Pictures("Figure", [figure]),
        sections.create_data_table(results["data"]),
    )
    page.write_report(directory, title, _summarise(results), blocks)


def _summarise(results: Mapping[str, Any]) -> list[str]:
    *variants, baseline = results["rows"]
    shot = next(iter(baseline["scores"]))
    comparable = [row for row in variants if row["way"] == baseline["way"]]
    best = max(comparable, key=lambda row: row["scores"][shot]["accuracy"])
    best_score, baseline_score = (
        sections.format_percent(row["scores"][shot]) for row in (best, baseline)
    )
    best_label = f', the highest is "{best["label"]}"' if len(comparable) > 1 else ""
    headline = (
        f"At {best['way']}-way {shot}-shot{best_label}: {best_score}. "
        f"Colour histograms: {baseline_score}."
    )
    return [headline, *([sections.SYNTHETIC] if results["synthetic"] else [])]
