"""Lists the files that a source stands for."""

import glob
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from glotta.console import counted, listed, warn_once
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Source
from glotta.records.hub import HubFile, folder_files, hub_files, is_saved_to_disk, path_within
from glotta.records.readers import SUFFIXES, reader_for
from glotta.records.readers.files import type_of
from glotta.storage import fingerprint, fingerprint_files

File = TypeVar("File", Path, HubFile)
Stamps = list[tuple[int, ...]]

MAX_FILES_NAMED = 5

_VERSION = 1  # raise it whenever the same files would give other records; stored adaptations then cannot resume
_NOTES = {"readme", "license", "licence"}  # they describe the data and are no part of it


def source_fingerprint(source: Source) -> str:
    """Returns a hash of the source's content and of how it is read. Moving or renaming its files leaves it alone."""
    files = source_files(source)
    return fingerprint(
        _VERSION,
        [(file.revision, file.name) if isinstance(file, HubFile) else type_of(file.name) for file in files],
        fingerprint_files(file for file in files if isinstance(file, Path)),
        source.model_dump(include={"columns", "sample", "encoding"}, exclude_none=True),
    )


def source_stamps(source: Source) -> Stamps:
    """Returns what changes whenever one of the source's local files is written to, replaced, added or removed."""
    stats = (file.stat() for file in source_files(source) if isinstance(file, Path))
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]


def is_spreadsheet(source: Source) -> bool:
    return any(type_of(file.name) in (".xlsx", ".tsv") for file in source_files(source))


def source_files(source: Source) -> Sequence[Path | HubFile]:
    """Returns the source's files in reading order. Each has a reader, and none is downloaded yet."""
    try:
        files = _remote_files(source) if "://" in source.path else _local_files(source)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.", "Check that the path can be read.") from None
    for file in files:
        if not reader_for(file.name):
            raise UserError(f"{file}: this type of file cannot be read.", f"Convert or rename it to one of {SUFFIXES}.")
    return files


def local_files(source: Source) -> list[Path]:
    """Returns the source's files if they are on this machine. The hub is not asked."""
    try:
        return [] if "://" in source.path else _local_files(source)
    except (UserError, OSError):  # whoever reads the source says what is wrong with it
        return []


def _remote_files(source: Source) -> list[HubFile]:
    if not (within := path_within(source)):
        return hub_files(source)
    _refuse_subset_and_split(source)
    files = hub_files(source)
    return files if files[0].name == within else _data_files(files, source.path)


def _local_files(source: Source) -> list[Path]:
    path = Path(source.path)
    if path.is_dir() and (source.subset or source.split or is_saved_to_disk(path)):
        files = folder_files(source)
        for file in files:
            file.stat()  # a file that is listed and gone is lost data, so let it raise
        return files
    if path.is_file():
        files = [path]
    else:
        files = _data_files(sorted({file for match in _matches(path) for file in _files_under(match)}), str(path))
    _refuse_subset_and_split(source)
    return files


def _refuse_subset_and_split(source: Source) -> None:
    if key := "subset" if source.subset else "split" if source.split else None:
        problem = f"{source.path}: {key} is for a hub data set or its folder, not for plain files."
        raise UserError(problem, f"Remove {key}.")


def _data_files(found: list[File], path: str) -> list[File]:
    """Returns those of a folder's or a glob's files that hold data, and names the others in a warning."""
    files: list[File] = []
    others: list[File] = []
    for file in found:
        (files if reader_for(file.name) and PurePath(file.name).stem.lower() not in _NOTES else others).append(file)
    if not files:
        only = f", only {_named(others)}" if others else ""
        raise UserError(f"{path} holds no data files{only}.", f"Give files that end in one of {SUFFIXES}.")
    if others:
        warn_once(f"{path}: passing over {counted(len(others), 'file')}: {_named(others)}.")
    return files


def _matches(path: Path) -> list[Path]:
    """Returns the path itself if it exists, and otherwise its matches as a glob."""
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
    raise UserError(f"{path}: {problem}.", f"Check the path.{suggestion or contents}")


def _files_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        path.stat()  # a link whose target is gone is lost data, so let it raise
        yield path
    elif (real := path.resolve()) not in above:  # links may form a loop
        for entry in _visible(path):
            yield from _files_under(entry, above | {real})


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _named(paths: list[File]) -> str:
    return listed((path.name for path in paths), MAX_FILES_NAMED)
