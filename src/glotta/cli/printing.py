"""Results, for people to read."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from glotta.training.preview import Preview, Sample

stdout = Console(markup=False, highlight=False, emoji=False)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_preview(preview: "Preview") -> None:
    counts = {
        "Examples": preview.examples,
        "Tokens": preview.tokens,
        "Target tokens": preview.target_tokens,
        "Truncated": preview.truncated,
        "Dropped": preview.dropped,
        "Validation examples": preview.validation_examples,
        "Steps": preview.steps,
        "Parameters": preview.parameters,
        "Trained parameters": preview.trained_parameters,
    }
    _print_table(None, [(name, f"{count:,}") for name, count in counts.items()])
    rows = [(s.name, f"{s.examples:,}", f"{s.tokens:,}", f"{s.share:.1%}", f"{s.passes:.2f}") for s in preview.sources]
    _print_table(("Source", "Examples", "Tokens", "Share", "Passes"), rows)
    for number, sample in enumerate(preview.samples, start=1):
        _print_sample(number, sample)


def _print_table(header: tuple[str, ...] | None, rows: Sequence[tuple[str, ...]]) -> None:
    table = Table(box=None, show_header=header is not None, pad_edge=False)
    for index, title in enumerate(header or [""] * len(rows[0])):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    stdout.print(table)
    stdout.print()


def _print_sample(number: int, sample: "Sample") -> None:
    has_colour = stdout.color_system is not None and not stdout.no_color
    legend = "green" if has_colour else "in ⟦brackets⟧"
    stdout.print(f"Example {number}, from {sample.source}. Targets are {legend}.", style="bold")
    text = Text()
    for span, is_target in sample.spans:
        span = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", span)  # data must not steer the terminal
        text.append(f"⟦{span}⟧" if is_target and not has_colour else span, style="green" if is_target else "dim")
    stdout.print(text, soft_wrap=True)
    stdout.print()
