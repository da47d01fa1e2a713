"""Printing the result of `glotta check` for people to read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from glotta.console import PlainConsole, counted, visible

if TYPE_CHECKING:
    from glotta.data import Lengths, Repeats
    from glotta.planning import Preview, Sample, Spans

stdout = PlainConsole()

_NOUNS = {"text": "document", "chat": "conversation", "pairs": "pair"}
_BAR_WIDTH = 40
_TIME_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def print_preview(preview: "Preview") -> None:
    """Print examples, lengths, findings and estimates. The long part comes first, so the findings stay on screen."""
    for number, sample in enumerate(preview.samples, start=1):
        _print_sample(number, sample)
    for lengths in preview.lengths:
        _print_lengths(lengths, preview.max_length)
    _print_losses(preview)
    _print_repeats(preview.repeats)
    rows = [(s.name, f"{s.examples:,}", f"{s.tokens:,}", f"{s.share:.1%}", f"{s.passes:.2f}") for s in preview.sources]
    _print_table(("Source", "Examples", "Tokens", "Share", "Passes"), rows)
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
    _print_result(preview)
    _print_estimates(preview)


def _print_result(preview: "Preview") -> None:
    if preview.trained_parameters < preview.parameters:
        _say(f"Modules that train: {', '.join(preview.trained_modules)}.")
    if possible := [name for name, obstacle in preview.exports.items() if obstacle is None]:
        _say(f"The result can be exported as: {', '.join(possible)}.")
    for name, obstacle in preview.exports.items():
        if obstacle:
            _say(f"It cannot be exported as {name}: {obstacle}.", "yellow")


def _print_estimates(preview: "Preview") -> None:
    peak, available = preview.peak_memory_bytes / 1e9, preview.device_memory_bytes / 1e9
    _say(f"Peak memory: about {peak:.1f} GB on each device, of {available:.1f} GB.")
    if not preview.fits_in_memory:
        _say("  The job will not fit this machine. Use lora, model.quantize=nf4 or a lower data.max_length.", "yellow")
    seconds = preview.estimated_seconds
    size, unit = next((each for each in _TIME_UNITS if seconds >= 2 * each[0]), _TIME_UNITS[-1])
    _say(f"Training time: roughly {counted(max(1, round(seconds / size)), unit)} on this machine.")


def _print_table(header: tuple[str, ...] | None, rows: Sequence[tuple[str, ...]]) -> None:
    table = Table(box=None, show_header=header is not None, pad_edge=False)
    for index, title in enumerate(header or [""] * len(rows[0])):
        table.add_column(title, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    stdout.print(table)
    stdout.print()


def _print_lengths(lengths: "Lengths", limit: int) -> None:
    is_text = lengths.kind == "text"
    _say(f"Lengths of {counted(lengths.records, _NOUNS[lengths.kind])}, in tokens", "bold")
    bins, most = lengths.histogram, max(each.records for each in lengths.histogram)
    digits, count_digits = len(f"{bins[-1].longest:,}"), len(f"{most:,}")
    width = 2 * digits + count_digits + 5
    rows = []
    for each in bins:
        figures = f"{each.shortest:>{digits},} - {each.longest:>{digits},}  {each.records:>{count_digits},}"
        bar = "█" * round(_BAR_WIDTH * each.records / most) or ("▏" if each.records else "")
        rows.append(Text.assemble(f"  {figures} ", (bar, "yellow" if each.longest > limit and not is_text else "cyan")))
    line = Text(f"  {'─' * width} max_length {limit:,}", style="dim")
    rows.insert(sum(each.longest <= limit for each in bins), line)
    for row in rows:
        stdout.print(row, soft_wrap=True)
    if lengths.records > 1:
        _say(f"  The median is {lengths.median:,}, and the longest {lengths.longest:,}.")
    if is_text:
        _say("  Documents are joined and cut into windows, so none of their text is lost.")
    stdout.print()


def _print_losses(preview: "Preview") -> None:
    """Print what truncation loses. Only conversations and pairs can be too long."""
    for lengths in (each for each in preview.lengths if each.kind != "text"):
        _say("Truncation", "bold")
        if lengths.longest <= preview.max_length:
            _say(f"  None: every {_NOUNS[lengths.kind]} fits.\n")
            continue
        cut, dropped = counted(preview.truncated, _NOUNS[lengths.kind]), preview.dropped - preview.skipped
        lost = counted(preview.lost_target_tokens, "target token")
        _say(f"  {cut} cut and {dropped:,} dropped, which loses {lost}.", "yellow")
        _say(f"  data.max_length={lengths.percentile_99} keeps 99% whole, and {lengths.longest} keeps all.\n")


def _print_repeats(repeats: "Repeats") -> None:
    _say("Repeats", "bold")
    training = counted(repeats.training_records, "training record")
    _print_finding(f"Duplicates: {repeats.duplicates:,} of {training}.", repeats.first_duplicate)
    if repeats.validation_records:
        validation = counted(repeats.validation_records, "validation record")
        _print_finding(f"Also in the training data: {repeats.overlap:,} of {validation}.", repeats.first_overlap)
    if repeats.overlap:
        _say("  The validation loss will look better than it is. Remove them from one side.", "yellow")
    if not repeats.complete:
        _say("  The data is large, so only that many were compared, from the start of each source. There may be more.")
    stdout.print()


def _print_finding(finding: str, ending: str | None) -> None:
    _say(f"  {finding}", "yellow" if ending else None)
    if ending:
        _say(f"    The first ends in {ending!r}", "dim")


def _print_sample(number: int, sample: "Sample") -> None:
    legend = "green" if _has_colour() else "in ⟦brackets⟧"
    _say(f"Example {number}, from {sample.source}. Targets are {legend}.", "bold")
    if sample.chosen and sample.rejected:
        shared = int(sample.chosen[0] == sample.rejected[0])  # the prompt, which is shown once
        _print_spans(sample.chosen[:shared])
        for title, spans in (("Chosen:", sample.chosen), ("Rejected:", sample.rejected)):
            _say(title, "bold")
            _print_spans(spans[shared:])
    else:
        _print_spans(sample.spans)
    stdout.print()


def _print_spans(spans: "Spans") -> None:
    text = Text()
    for span, is_target in spans:
        span = visible(span).replace("\r", "\\x0d")  # before a line feed too, since the model learns it
        text.append(f"⟦{span}⟧" if is_target and not _has_colour() else span, style="green" if is_target else "dim")
    stdout.print(text, soft_wrap=True, end="" if text.plain.endswith("\n") else "\n")


def _has_colour() -> bool:
    return stdout.color_system is not None and not stdout.no_color


def _say(line: str, style: str | None = None) -> None:
    stdout.print(line, style=style, soft_wrap=True)
