"""Writing the report as one self-contained HTML file."""

import json
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from glotta.console import counted
from glotta.errors import GlottaError, UserError
from glotta.recipe import objective_titles
from glotta.reporting import charts
from glotta.reporting.run import differences, read_runs
from glotta.runs import AdaptationFolder, RunFolder
from glotta.storage import output_file
from glotta.version import __version__

_FILE = "report.html"
_END = b"</body>\n</html>\n"


def write_report(folders: Sequence[Path], output: Path | None = None) -> Path:
    """Write the report on some runs or on one adaptation, and return its path."""
    path = (output or (folders[0] / _FILE if len(folders) == 1 else Path(_FILE))).absolute()
    if len(folders) == 1 and (adaptation := AdaptationFolder(folders[0])).exists():
        summary, name = adaptation.summary(), adaptation.path.resolve().name
        stages = [adaptation.path / stage for stage in summary.stages if RunFolder(adaptation.path / stage).exists()]
        _write(path, "adaptation", name=name, summary=summary, runs=read_runs(stages))
    else:
        runs = read_runs(folders)
        _write(path, "report", runs=runs, differences=differences(runs))
    return path


def _write(path: Path, template: str, **values: object) -> None:
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file.", "Give --output a file's name, such as report.html.")
    page = _environment().get_template(f"{template}.html.jinja").render(values)
    # Scripts come last, so the text shows while they load. They stay bytes: plotly.js is megabytes long.
    scripts = [_plotly_js(), Path(__file__).with_name("templates").joinpath("draw.js").read_bytes()]
    with output_file(path) as draft, draft.open("wb") as file:
        file.write(page.encode(errors="replace"))
        for script in scripts:
            file.writelines((b"<script>", script, b"</script>\n"))
        file.write(_END)


def _plotly_js() -> bytes:
    """The plotly.js that the plotly package bundles, read without importing the package, which is slow."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise GlottaError("The report needs plotly, which is not installed.", "Run `pip install plotly`.")
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_bytes()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("glotta.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "charts": charts,
        "counted": counted,
        "objective_titles": objective_titles,
        "version": __version__,
    }
    environment.filters |= {"number": _number, "duration": _duration, "setting": _setting}
    return environment


def _number(value: float | None, form: str = ",") -> str:
    return "–" if value is None else format(value, form)


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 120:
        return f"{seconds:.{0 if seconds >= 10 else 1}f} s"
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60:,} h {minutes % 60} min"


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
