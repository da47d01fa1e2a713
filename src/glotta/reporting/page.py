"""Writing the report, or any other page, as one self-contained HTML file."""

import json
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from glotta.console import counted
from glotta.corpus import CorpusSummary
from glotta.errors import GlottaError, UserError
from glotta.recipe import objective_titles
from glotta.reporting import charts
from glotta.reporting.comparison import SideBySide, measures
from glotta.reporting.run import differences, read_runs
from glotta.runs import AdaptationFolder, CorpusFolder, RunFolder
from glotta.storage import output_file, writing_to
from glotta.version import __version__

_FILE = "report.html"
_END = b"</body>\n</html>\n"


def write_report(folders: Sequence[Path], output: Path | None = None, answers: SideBySide | None = None) -> Path:
    """Write the report on some runs, one adaptation or one corpus, and return its path. `answers` are to prompts."""
    path = (output or (folders[0] / _FILE if len(folders) == 1 else Path(_FILE))).absolute()
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file.", "Give --output a file's name, such as report.html.")
    if len(folders) == 1 and (corpus := CorpusFolder(folders[0])).exists():
        return write_corpus_report(corpus, CorpusSummary.of(corpus), path)
    write = partial(write_page, path, scripts=[_plotly_js(), template_file("draw.js")], asked=answers)
    if len(folders) == 1 and (adaptation := AdaptationFolder(folders[0])).exists():
        summary, name = adaptation.summary(), adaptation.path.resolve().name
        stages = [adaptation.path / stage for stage in summary.stages if RunFolder(adaptation.path / stage).exists()]
        write("adaptation", name=name, summary=summary, runs=read_runs(stages))
    else:
        runs = read_runs(folders)
        write(
            "report",
            runs=runs,
            differences=differences(runs),
            measures=measures(runs),
            recorded=SideBySide.recorded(runs),
        )
    return path


def write_corpus_report(corpus: CorpusFolder, summary: CorpusSummary, path: Path | None = None) -> Path:
    path = path or corpus.path / _FILE
    write_page(path, "corpus", [], name=corpus.path.resolve().name, summary=summary)
    return path


def require_page_path(path: Path) -> None:
    """Refuses now what would fail, or overwrite the user's data, once the models have answered."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"{path} is no name for a web page.", "Give --output a file's name that ends in .html.")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


def write_page(path: Path, template: str, scripts: list[bytes], **values: object) -> None:
    page = _environment().get_template(f"{template}.html.jinja").render(values)
    with output_file(path) as draft, draft.open("wb") as file:
        file.write(page.encode(errors="replace"))
        # Scripts come last, so the text shows while they load. They stay bytes: plotly.js is megabytes long.
        for script in scripts:
            file.writelines((b"<script>", script, b"</script>\n"))
        file.write(_END)


def template_file(name: str) -> bytes:
    return Path(__file__).with_name("templates").joinpath(name).read_bytes()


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
