"""Which files a source stands for."""

import glob
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from glotta.console import counted, log
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Source
from glotta.records.readers import SUFFIXES, reader_for

MAX_FILES_NAMED = 5

_NOTES = {"readme", "license", "licence"}  # they describe the data and are no part of it


def source_files(source: Source) -> list[Path]:
    """The files of a file, folder or glob, sorted. A path that exists is never read as a glob."""
    if "://" in source.path:
        raise UserError(f"{source.path}: only local files can be read.\nDownload the data, and give its path.")
    path = Path(source.path)
    try:
        if not path.is_file():
            return _data_files(path)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.\nCheck that the path can be read.") from None
    if not reader_for(path):
        raise UserError(f"{path}: this type of file cannot be read.\nConvert or rename it to one of {SUFFIXES}.")
    return [path]


def _data_files(path: Path) -> list[Path]:
    found = sorted({file for match in _matches(path) for file in _files_under(match)})
    files = [file for file in found if reader_for(file) and file.stem.lower() not in _NOTES]
    others = sorted(set(found).difference(files))
    if not files:
        only = f", only {_named(others)}" if others else ""
        raise UserError(f"{path} holds no data files{only}.\nGive files that end in one of {SUFFIXES}.")
    if others:
        _warn_once(f"{path}: passing over {counted(len(others), 'file')}: {_named(others)}.")
    return files


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    # The part that exists is taken literally: brackets in a folder's name are no pattern.
    folder = next(parent for parent in path.parents if parent.exists())
    rest = path.relative_to(folder)
    if matches := glob.glob(str(rest), root_dir=folder, recursive=True):  # noqa: PTH207 - Path.glob finds hidden files
        return [folder / match for match in matches]
    names = sorted(_visible(folder)) if folder.is_dir() else []
    problem = "no file matches this pattern" if glob.has_magic(str(rest)) else "no such file or folder"
    suggestion = did_you_mean(rest.parts[0], (entry.name for entry in names))
    contents = f" {folder} holds {_named(names)}." if names else ""
    raise UserError(f"{path}: {problem}.\nCheck the path.{suggestion or contents}")


def _files_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        path.stat()  # a link whose target is gone is lost data, so let it raise
        yield path
    elif (real := path.resolve()) not in above:  # links may form a loop
        for entry in _visible(path):
            yield from _files_under(entry, above | {real})


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _named(paths: list[Path]) -> str:
    names, more = ", ".join(path.name for path in paths[:MAX_FILES_NAMED]), len(paths) - MAX_FILES_NAMED
    return f"{names} and {more:,} more" if more > 0 else names


@cache  # a job lists the same source more than once
def _warn_once(message: str) -> None:
    log.warning(message)
