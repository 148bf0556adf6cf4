"""The report of `slim_fsl`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo.data.dataset import ImageDataset
from tfzoo.reports import page, plots, sections
from tfzoo.reports.page import Pictures, Table

Predictions = tuple[np.ndarray, np.ndarray]  # Each query's photo index and predicted class.


def write_report(
    directory: Path,
    results: Mapping[str, Any],
    gammas: Sequence[np.ndarray],
    test: ImageDataset,
    predictions: Predictions,
) -> None:
    scores = ", ".join(
        f"{sections.format_percent(score)} at {sections.format_task(task)}"
        for task, score in results["test"].items()
    )
    before, split = results["before_cut"], results["split"]
    summary = [
        f"{scores}, on classes that it never trained on.",
        f"The backbone has {results['params']:,} parameters and {results['macs'] / 1e6:,.0f} M "
        f"MACs, cut from {before['params']:,} and {before['macs'] / 1e6:,.0f} M. Whitening adds "
        f'{results["head_params"]:,} parameters. Validation chose the head "{results["head"]}".',
        *([sections.SYNTHETIC] if results["synthetic"] else []),
    ]
    query_indices, predicted_labels = predictions
    stages = [stage for stage in results["stages"] if stage["curve"]]
    subsets = [[subset, len(names), ", ".join(names)] for subset, names in split["classes"].items()]
    cut_plot = plots.plot_cut(gammas, [before["widths"], results["widths"]])
    cut_note = (
        f"Before the cut, {before['gamma_sparsity']:.0%} of the γ were near zero: at most 0.001, "
        "or 1% of their layer's largest. A larger cut removes channels that the network uses."
    )
    blocks = [
        sections.create_episode_table(results),
        Pictures("Training", [plots.plot_training(stages)]) if stages else None,
        Pictures("The cut", [cut_plot], note=cut_note),
        sections.count_confusions(test.classes, test.labels[query_indices], predicted_labels),
        sections.create_dataset_gallery(test, query_indices, predicted_labels),
        Table(f"The split: {split['name']}", ["Subset", "Classes", "Names"], subsets),
        sections.create_data_table(results["data"]),
    ]
    page.write_report(directory, "A slim few-shot encoder", summary, blocks)
