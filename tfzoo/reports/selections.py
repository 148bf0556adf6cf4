"""The files of a selection: the table, the contact sheet and the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tfzoo.data.dataset import ImageDataset
from tfzoo.errors import UserError
from tfzoo.io import atomic, images, tables
from tfzoo.reports import sections
from tfzoo.reports.page import Block, Pictures, Table, write_report

TABLE_FILE = "selection.csv"
_COLUMNS = ("path", "rank", "score", "likely_class", "note", "label")
_TILE_SIZE, _TILE_GAP = 128, 4
_MAX_SHEET_TILES = 1000
_MAX_GALLERY_SIZE = 18


@dataclass(frozen=True)
class Row:
    index: int  # Into the data set.
    path: str
    score: float
    likely_class: str
    note: str


def list_paths(dataset: ImageDataset) -> list[str]:
    """Returns each photo's absolute path, or its name if it has no file, as in a zip."""
    return [
        str(Path(path).absolute()) if path and Path(path).exists() else name
        for path, name in zip(dataset.paths, dataset.names, strict=True)
    ]


def has_labels(directory: Path) -> bool:
    """Returns whether the user may have filled in the label column of the table in `directory`."""
    path = directory / TABLE_FILE
    try:
        return path.exists() and any(x for _, (x,) in tables.read_table(path, ("label",)))
    except UserError:  # It is no longer as it was written.
        return True


def write_files(
    directory: Path, results: Mapping[str, Any], dataset: ImageDataset, rows: Sequence[Row]
) -> None:
    """Writes the three files. `rows` are in rank order, and `results` is `results.json`."""

    def get_pixels(row: Row) -> np.ndarray:
        return dataset.pixels(max(dataset.store), row.index)

    def create_gallery(title: str, ranked: Sequence[tuple[int, Row]]) -> Pictures:
        shown = ranked[:_MAX_GALLERY_SIZE]
        urls = [images.data_url(images.to_jpeg(get_pixels(row))) for _, row in shown]
        captions = [f"{n}. {dataset.names[x.index]}\n{x.note or x.likely_class}" for n, x in shown]
        return Pictures(title, urls, captions, f"{len(shown)} of the {len(ranked):,} listed.")

    ranked = list(enumerate(rows, start=1))
    cells = ([x.path, rank, round(x.score, 4), x.likely_class, x.note, ""] for rank, x in ranked)
    # UTF-8 can't represent a file name that is not valid Unicode.
    table = tables.to_csv(_COLUMNS, cells).encode(errors="backslashreplace")
    atomic.write_bytes(directory / TABLE_FILE, table)
    tiles = [get_pixels(x) for x in rows[: min(max(results["chosen"], 1), _MAX_SHEET_TILES)]]
    atomic.write_bytes(directory / "contact_sheet.jpg", _draw_contact_sheet(tiles))
    blocks: list[Block] = [create_gallery("The most informative photos", ranked)]
    if studies := results.get("studies"):
        from tfzoo.reports import plots  # matplotlib is slow to import.

        note = (
            f"Test accuracy with 95% bands over {len(results['seeds'])} seeds. A dot marks where a "
            "strategy comes within half a point of the accuracy with all photos."
        )
        curves = Pictures("Accuracy against photos", [plots.plot_selection(studies)], note=note)
        least = create_gallery("The least informative photos", ranked[::-1])
        blocks = [curves, _create_study_table(studies), *blocks, least]
    blocks.append(sections.create_data_table(results["data"]))
    write_report(directory, "Photos worth having", summarize(results), blocks)


def summarize(results: Mapping[str, Any]) -> list[str]:
    verb = "Keep" if "studies" in results else "Label"
    excluded = results["passed_over"]
    lines = [
        f"{verb} {results['chosen']:,} of these {results['photos']:,} photos.",
        f"Passed over: {excluded['blank']:,} blank, {excluded['copies']:,} copies.",
    ]
    for name, study in results.get("studies", {}).items():
        chosen, random = (study["strategies"][x] for x in (results["strategy"], "random"))
        lines.append(
            f"With {name}, all photos give {sections.format_percent(study['all_photos'])}. "
            f"{results['strategy']} reaches that with {_format_share(chosen)} of them, "
            f"random with {_format_share(random)}."
        )
        if gain := _format_gain(chosen):
            lines.append(f"At equal numbers of photos, it differs from random by {gain} points.")
    return lines + ([sections.SYNTHETIC] if results["synthetic"] else [])


def _format_share(strategy: Mapping[str, Any]) -> str:
    reached, last = strategy["reaches_all_photos"], strategy["curve"][-1]
    return f"{reached['share']:.0%}" if reached else f"over {last['share']:.0%}"


def _format_gain(strategy: Mapping[str, Any]) -> str:
    gain = strategy.get("gain_over_random")
    return f"{100 * gain['accuracy']:+.1f} ± {100 * gain['ci95']:.1f}" if gain else ""


def _create_study_table(studies: Mapping[str, Any]) -> Table:
    rows = []
    for name, study in studies.items():
        accuracy = sections.format_score(study["all_photos"])
        rows.append([name, "all photos", "100%", accuracy, "", ""])
        for strategy, result in study["strategies"].items():
            point = min(result["curve"], key=lambda point: abs(point["share"] - 0.3))
            accuracy = sections.format_score(point)
            totals = [_format_share(result), _format_gain(result)]
            rows.append([name, strategy, f"{point['share']:.0%}", accuracy, *totals])
    header = [
        "Network",
        "Strategy",
        "Photos",
        "Accuracy, %",
        "Photos to reach all photos' accuracy",
        "Points over random",
    ]
    note = "The last column is the mean over the rounds, with a 95% interval paired by seed."
    return Table("The strategies", header, rows, note)


def _draw_contact_sheet(tiles: Sequence[np.ndarray]) -> bytes:
    """Returns a JPEG in which each photo shows its rank in the table."""
    column_count, pitch = max(8, math.isqrt(len(tiles))), _TILE_SIZE + _TILE_GAP
    row_count = math.ceil(len(tiles) / column_count)
    size = (column_count * pitch + _TILE_GAP, row_count * pitch + _TILE_GAP)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for index, pixels in enumerate(tiles):
        top, left = (_TILE_GAP + pitch * cell for cell in divmod(index, column_count))
        resized = images.resize_image(Image.fromarray(pixels), _TILE_SIZE)
        sheet.paste(Image.fromarray(resized), (left, top))
        position, rank = (left + 4, top + 2), str(index + 1)
        draw.text(position, rank, "white", font_size=18, stroke_width=2, stroke_fill="black")
    return images.to_jpeg(np.asarray(sheet))
