"""The presets' cards, as text for a terminal."""

import textwrap
from collections.abc import Iterable

from tfzoo.presets.card import Card, CardScore
from tfzoo.reports import sections
from tfzoo.reports.page import Table

_LINE_WIDTH, _TITLE_WIDTH = 100, 11


def format_preset_table(cards: Iterable[Card]) -> str:
    rows = [
        [card.name, card.kind, f"{card.tflite_bytes / 1e6:.1f}", card.description] for card in cards
    ]
    return sections.format_block(Table("Presets", ["Name", "Kind", "MB", "Model"], rows))


def format_card(card: Card) -> str:
    height, width, band_count = card.input_shape
    nonzero = "" if card.nonzero is None else f", {card.nonzero:,} of them not zero"
    entries = [
        ("Input", f"{height} x {width} px, {'RGB' if band_count == 3 else 'RGB and NIR'}, 0..255"),
        ("Classes", "; ".join(card.labels)),
        *(("Score, %", _format_score(score)) for score in card.scores),
        ("Size", f"{card.params:,} parameters{nonzero}; {card.macs / 1e6:,.1f} M MACs"),
        ("File", f"{card.tflite_bytes:,} bytes as .tflite"),
        ("Latency", f"{card.latency_ms:.3g} ms a photo on one thread of {card.latency_cpu}"),
        *((name.title(), getattr(card, name)) for name in ("data", "split", "limits")),
        *((name.title(), getattr(card, name)) for name in ("licence", "credit")),
    ]
    lines = [
        textwrap.fill(
            text,
            _LINE_WIDTH,
            initial_indent=title.ljust(_TITLE_WIDTH),
            subsequent_indent=" " * _TITLE_WIDTH,
            break_on_hyphens=False,
        )
        for title, text in entries
        if text
    ]
    command = "Command".ljust(_TITLE_WIDTH) + card.command  # Unwrapped, so that it can be pasted.
    return "\n".join([f"{card.name} ({card.kind}): {card.description}", "", *lines, command])


def _format_score(score: CardScore) -> str:
    return f"{score.task}: {score.test}. Baseline, {score.baseline}: {score.baseline_test}"
