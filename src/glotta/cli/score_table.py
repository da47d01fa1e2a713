"""Prints the results of `glotta eval`."""

import math
from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from glotta.cli.printing import stdout
from glotta.console import visible
from glotta.evaluation import TITLES, Evaluation, shown, shown_difference

_COUNTS = {"step": "Step", "examples": "Examples", "tokens": "Tokens"}
_CAVEATS = {"lost_bytes": "Lost bytes", "truncated": "Over the context", "dropped": "Dropped"}


def print_scores(results: list[Evaluation]) -> None:
    """A column for each model, since a benchmark may have dozens of scores. Then each model against the first."""
    first, *others = results
    rows = [
        (TITLES.get(name, name), [_cell(each, name) for each in results], _chance(first, name)) for name in first.scores
    ]
    for key, title in (_COUNTS | _CAVEATS).items():
        if any(counts := [getattr(each, key) for each in results]):
            rows.append((title, ["" if count is None else f"{count:,}" for count in counts], ""))
    _print("", results, rows)
    for name in (name for name in first.scores if first.by and name in TITLES):
        stdout.print()
        _print(TITLES[name], results, list(_by_group(results, name)))
    is_few = any(math.isnan(low) for result in results for low, _ in (result.intervals or {}).values())
    _say("\nIn brackets, 95% intervals." + (" A single example or window has none." if is_few else ""))
    if len({result.tokens for result in results}) > 1:
        _say("The models count tokens differently, so compare bits per byte, not loss.")
    for result in others:
        _say(f"\n{result.model} against {first.model}, on the same examples:")
        for name, difference in (result.differences or {}).items():
            _say(f"  {TITLES.get(name, name)}: {shown_difference(name, difference)}")


def _by_group(results: list[Evaluation], name: str) -> Iterator[tuple[str, list[str], str]]:
    for group, first in (results[0].by or {}).items():
        parts = [result.by[group] for result in results if result.by]
        verdicts = [part.differences[name]["verdict"] if part.differences else "" for part in parts]
        marks = [f" {verdict}" if verdict in ("better", "worse") else "" for verdict in verdicts]
        yield (
            f"{group} ({first.examples:,})",
            [_cell(part, name) + mark for part, mark in zip(parts, marks, strict=True)],
            "",
        )


def _cell(result: Evaluation, name: str) -> str:
    if (value := result.scores.get(name)) is None:
        return ""
    if math.isnan(value):
        return "–" if result.examples == 0 else "not a number"
    low, high = (result.intervals or {}).get(name, (math.nan, math.nan))
    return shown(name, value) + ("" if math.isnan(low) else f" ({shown(name, low)} to {shown(name, high)})")


def _chance(result: Evaluation, name: str) -> str:
    return shown(name, result.chance[name]) if result.chance and name in result.chance else ""


def _print(heading: str, results: list[Evaluation], rows: list[tuple[str, list[str], str]]) -> None:
    has_chance = any(chance for *_, chance in rows)
    table = Table(box=None, pad_edge=False)
    for title in (heading, *(result.model for result in results), *(["chance"] if has_chance else [])):
        table.add_column(Text(visible(title)), overflow="fold")
    for title, cells, chance in rows:
        table.add_row(*(Text(visible(cell)) for cell in (title, *cells, *([chance] if has_chance else []))))
    stdout.print(table, width=None if stdout.is_terminal else 1000, crop=False)


def _say(line: str) -> None:
    stdout.print(Text(visible(line)), soft_wrap=True)
