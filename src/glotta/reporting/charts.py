"""The charts, as the JSON that plotly.js draws."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from glotta.data import Lengths
from glotta.reporting.curves import Curve, curve, curve_of, speed_of
from glotta.reporting.run import Run

_COLOURS = ("#2563c9", "#e0701a", "#14917a", "#b5409b", "#7357d6", "#c43d3d", "#8a7a12", "#4b6275")
_BLUE = _COLOURS[0]
_ORANGE = _COLOURS[1]
_MOST_MARKERS = 25  # a line with more points is drawn without markers
_OF_EVERY_STEP = {"step", "loss", "lr", "grad_norm", "tokens", "seconds", "flops", "source_tokens", "skipped"}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    curve: Curve
    is_dotted: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    traces: list[dict[str, Any]]
    layout: dict[str, Any]
    legend: list[Line] = field(default_factory=list)  # drawn in HTML, which wraps and knows about right-to-left


def colour_of(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def loss_charts(runs: Sequence[Run]) -> list[Chart]:
    losses, sources, colours = _training_and_validation("loss", runs), [], cycle(_COLOURS[2:] + _COLOURS[:2])
    for run in runs:
        prefix = f"{run.name}: " if len(runs) > 1 else ""
        scores = [(line["step"], line.get("val_sources", {})) for line in run.validations]
        for name in dict.fromkeys(name for _, by_source in scores for name in by_source):
            points = ((step, by_source.get(name)) for step, by_source in scores)
            sources.append(Line(prefix + name, next(colours), curve(points)))
    return _line_chart("Loss", losses) + _line_chart("Validation loss of each source", sources) + _test_charts(runs)


def _test_charts(runs: Sequence[Run]) -> list[Chart]:
    """A chart for each file of the recipes' eval."""
    charts = []
    for name in dict.fromkeys(name for run in runs for line in run.tests for name in line["eval_accuracy"]):
        lines = []
        for index, run in enumerate(runs):
            prefix = f"{run.name}: " if len(runs) > 1 else ""
            for key, title in {"eval_accuracy": "accuracy", "eval_accuracy_per_byte": "by byte"}.items():
                points = ((line["step"], line.get(key, {}).get(name)) for line in run.tests)
                lines.append(Line(prefix + title, colour_of(index), curve(points), is_dotted=key != "eval_accuracy"))
        charts += _line_chart(f"Accuracy on {name}", lines, tickformat=".1%")
    return charts


def health_charts(runs: Sequence[Run]) -> list[Chart]:
    """Charts of the learning rate, the gradient norm, the objective's metrics and the speed."""

    def chart(title: str, curve_for: Callable[[Run], Curve], **axis: str) -> list[Chart]:
        lines = [Line(run.name, colour_of(index), curve_for(run)) for index, run in enumerate(runs)]
        return _line_chart(title, lines, has_legend=False, rangemode="tozero", **axis)

    return [
        *chart("Learning rate", lambda run: curve_of(run.steps, "lr"), tickformat=".2~e", hoverformat=".3~e"),
        *chart("Gradient norm", lambda run: curve_of(run.steps, "grad_norm")),
        *(each for name in _objective_metrics(runs) for each in _metric_chart(name, runs)),
        *chart("Tokens a second", lambda run: speed_of(run.steps), hoverformat=",.0f"),
    ]


def length_chart(lengths: Lengths, max_length: int) -> Chart:
    noun = {"text": "documents", "chat": "conversations", "pairs": "pairs"}[lengths.kind]
    bins, can_be_cut = lengths.histogram, lengths.kind != "text"
    bars = {
        "type": "bar",
        "x": [f"{each.shortest:,}–{each.longest:,}" for each in bins],
        "y": [each.records for each in bins],
        "marker": {"color": [_ORANGE if can_be_cut and each.longest > max_length else _BLUE for each in bins]},
        "hovertemplate": f"%{{y:,}} {noun}<extra></extra>",
    }
    layout = {"xaxis": {"type": "category", "title": {"text": "tokens"}, "showgrid": False}, "hovermode": "x"}
    return Chart(f"Lengths of {lengths.records:,} {noun}", [bars], layout)


def _objective_metrics(runs: Sequence[Run]) -> list[str]:
    """The names of the metrics that the runs' objectives log beside the loss."""
    return list(dict.fromkeys(name for run in runs for name in run.latest if name not in _OF_EVERY_STEP))


def _metric_chart(name: str, runs: Sequence[Run]) -> list[Chart]:
    return _line_chart(name.replace("_", " ").capitalize(), _training_and_validation(name, runs))


def _training_and_validation(key: str, runs: Sequence[Run]) -> list[Line]:
    lines = []
    for index, run in enumerate(runs):
        prefix, second = (f"{run.name}: ", colour_of(index)) if len(runs) > 1 else ("", _ORANGE)
        lines.append(Line(f"{prefix}training", colour_of(index), curve_of(run.steps, key)))
        lines.append(Line(f"{prefix}validation", second, curve_of(run.validations, f"val_{key}"), is_dotted=True))
    return lines


def _line_chart(title: str, lines: list[Line], *, has_legend: bool = True, **y_axis: str) -> list[Chart]:
    """One chart, or none if there is nothing to draw."""
    if not (lines := [line for line in lines if line.curve.steps]):
        return []
    traces = [trace for line in lines for trace in _traces(line)]
    layout = {"xaxis": {"title": {"text": "step"}, "hoverformat": ",d"}, "yaxis": y_axis, "hovermode": "x unified"}
    return [Chart(title, traces, layout, lines if has_legend else [])]


def _traces(line: Line) -> list[dict[str, Any]]:
    steps, traces = line.curve.steps, []
    if line.curve.band:
        least, most = line.curve.band
        outline = {"x": steps + steps[::-1], "y": most + least[::-1], "mode": "lines", "fill": "toself"}
        faint = f"{line.colour}33"
        traces.append(outline | {"fillcolor": faint, "line": {"color": faint, "width": 1}, "hoverinfo": "skip"})
    main = {
        "name": html.escape(line.name, quote=False),  # plotly.js reads tags in a name
        "x": steps,
        "y": line.curve.values,
        "mode": "lines+markers" if len(steps) <= _MOST_MARKERS else "lines",
        "line": {"color": line.colour, "width": 2, "dash": "dot" if line.is_dotted else "solid"},
        "marker": {"size": 8, "symbol": "diamond"} if line.is_dotted else {"size": 5},
    }
    return [*traces, main]
