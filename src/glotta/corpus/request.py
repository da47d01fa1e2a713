"""What a preparation is asked to do."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from glotta.corpus.steps import Step
from glotta.errors import UserError
from glotta.language import Wanted
from glotta.recipe import Source
from glotta.records import every_file, is_note, raw_format_of, reader_for, source_fingerprint, type_of
from glotta.storage import fingerprint, real_path
from glotta.version import __version__

_MOST_NAMED_SOURCES = 30


@dataclass(frozen=True, slots=True)
class Input:
    """A file, or a data set on the hub."""

    path: str
    name: str  # from the folder that holds all inputs
    source: str  # under which it is counted
    format: str | None  # a raw format, or "records"; None if it holds no documents
    size: int = 0
    version: str = ""

    @property
    def is_remote(self) -> bool:
        return "://" in self.path


@dataclass(frozen=True)
class Request:
    inputs: list[Input]
    excluded: list[Input]
    wanted: Wanted | None
    kept_steps: frozenset[Step]
    columns: dict[str, str] | None
    encoding: str | None

    @staticmethod
    def inputs_at(sources: list[Source], output: Path) -> list[Input]:
        """Each local file once, and then the sources on the hub. `output` and its old copies are passed over."""
        named = [Path(source.path) for source in sources if "://" not in source.path]
        return [*_local_inputs(named, real_path(output)), *(_remote(each) for each in sources if "://" in each.path)]

    def identity(self, *, is_finished: bool) -> dict[str, str]:
        """A fingerprint for each flag that the result depends on."""
        sample = self.wanted and self.wanted.sample
        settings = {
            "FILES": [(each.name, each.size, each.version) for each in self.inputs],
            "--exclude": [(each.name, each.size, each.version) for each in self.excluded],
            "--language": self.wanted and self.wanted.language and self.wanted.language.code,
            "--language-sample": sample and sample.passages,
            "--keep": sorted(self.kept_steps),
            "--columns": self.columns,
            "--encoding": self.encoding,
        }
        if not is_finished:  # whose stages may hash or cut differently
            settings["code, of another version"] = __version__
        return {flag: fingerprint(value) for flag, value in settings.items()}


def _local_inputs(paths: list[Path], output: Path) -> list[Input]:
    found: dict[Path, Path] = {}  # each file, and the path that was given for it
    outputs = [output, *output.parent.glob(f"{glob.escape(output.name)}.old-*")]
    for path in paths:
        if real_path(path).is_relative_to(output):
            raise UserError(f"{path} lies in the output.", "Choose another output.")
        if not (files := every_file(path, outside=outputs)):
            raise UserError(f"{path} holds no files.", "Give files, folders or globs that hold documents.")
        found |= dict.fromkeys(map(_absolute, files), _absolute(path))
    if not found:
        return []
    root = os.path.commonpath([given if given.is_dir() else file.parent for file, given in found.items()])
    return [_local(file, given, Path(root), len(found) <= _MOST_NAMED_SOURCES) for file, given in sorted(found.items())]


def _local(file: Path, given: Path, root: Path, is_own_source: bool) -> Input:
    name = _printable(file.relative_to(root))
    folder = given if given.is_dir() else file.parent
    source = name if is_own_source else _printable(folder.relative_to(root) / f"*{type_of(file.name)}")
    format = raw_format_of(file.name) or ("records" if reader_for(file.name) else None)
    if is_note(file.name) and file != given:
        format = None
    try:
        stat = file.stat()
    except OSError:  # its reader lists it, with the cause
        return Input(str(file), name, source, format)
    return Input(str(file), name, source, format if file.is_file() else None, stat.st_size, str(stat.st_mtime_ns))


def _remote(source: Source) -> Input:
    return Input(source.path, source.path, source.path, "records", version=source_fingerprint(source))


def _absolute(path: Path) -> Path:
    """A link keeps its own name, which says the file's type."""
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name


def _printable(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
