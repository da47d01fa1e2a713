"""Lists the files that a source stands for."""

import glob
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TypeVar

from glotta.console import counted, listed, warn_once
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Source
from glotta.records.hub import HubFile, folder_files, hub_files, is_saved_to_disk, path_within
from glotta.records.readers import SUFFIXES, raw_format_of, reader_for
from glotta.records.readers.files import type_of
from glotta.runs import CorpusFolder
from glotta.storage import fingerprint, fingerprint_files

File = TypeVar("File", Path, HubFile)
Stamps = list[tuple[int, ...]]

MAX_FILES_NAMED = 5

_VERSION = 1  # raise it whenever the same files would give other records; stored adaptations then cannot resume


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
    with _explaining_failure():
        files = _remote_files(source) if "://" in source.path else _local_files(source)
    for file in files:
        if not reader_for(file.name):
            remedy = _how_to_prepare([file], source.path) or f"Convert or rename it to one of {SUFFIXES}."
            raise UserError(f"{file}: this type of file cannot be read.", remedy)
    return files


def every_file(path: Path, outside: list[Path]) -> list[Path]:
    """Returns the files of any type that a path or a glob stands for, except those in the real folders `outside`."""
    if path.is_dir() and is_saved_to_disk(path):
        return _local_files(Source(path=str(path)))
    with _explaining_failure():
        return _files_matching(path, frozenset(outside))


def is_note(name: str) -> bool:
    """Whether a file that is found in a folder describes the data, and is no part of it."""
    return PurePath(name).stem.lower() in ("readme", "license", "licence")


def local_files(source: Source) -> list[Path]:
    """Returns the source's files if they are on this machine. The hub is not asked."""
    try:
        return [] if "://" in source.path else _local_files(source)
    except (UserError, OSError):  # whoever reads the source says what is wrong with it
        return []


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.", "Check that the path can be read.") from None


def _remote_files(source: Source) -> list[HubFile]:
    if not (within := path_within(source)):
        return hub_files(source)
    _refuse_subset_and_split(source)
    files = hub_files(source)
    return files if files[0].name == within else _data_files(files, source.path)


def _local_files(source: Source) -> list[Path]:
    path = Path(source.path)
    if path.is_dir() and not CorpusFolder(path).exists() and (source.subset or source.split or is_saved_to_disk(path)):
        return _present(folder_files(source))
    files = [path] if path.is_file() else _data_files(_present(_files_matching(path)), str(path))
    _refuse_subset_and_split(source)
    return files


def _present(files: list[Path]) -> list[Path]:
    for file in files:
        file.stat()  # a file that is listed and gone, as behind a broken link, is lost data, so let it raise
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
        (files if reader_for(file.name) and not is_note(file.name) else others).append(file)
    advice = _how_to_prepare(others, path)
    if not files:
        only = f", only {_named(others)}" if others else ""
        raise UserError(f"{path} holds no data files{only}.", advice or f"Give files that end in one of {SUFFIXES}.")
    if others:
        warn_once(f"{path}: passing over {counted(len(others), 'file')}: {_named(others)}. {advice}".rstrip())
    return files


def _how_to_prepare(files: Sequence[Path | HubFile], path: str) -> str:
    """Returns the remedy if any of the files is a raw document, and otherwise nothing."""
    if not any(isinstance(file, Path) and raw_format_of(file.name) for file in files):
        return ""
    command = shlex.join(["glotta", "prepare", path, "--output", "corpus"])
    return f"Run `{command}` to read and clean such documents, and then give that folder."


def _files_matching(path: Path, avoided: frozenset[Path] = frozenset()) -> list[Path]:
    """Returns the files under a path or a glob. Of a prepared corpus, that is the data, unless more is named."""
    matches = [path] if path.exists() else [match for match in _matches(path) if _may_be_globbed(match, avoided)]
    return sorted({file for match in matches for file in _files_under(match, avoided)})


def _may_be_globbed(match: Path, avoided: frozenset[Path]) -> bool:
    if avoided and not avoided.isdisjoint(match.resolve().parents):
        return False
    corpus = next((folder for folder in map(CorpusFolder, match.parents[:3]) if folder.exists()), None)
    if corpus:
        corpus.require_finished()
    return not corpus or match.is_relative_to(corpus.data)


def _matches(path: Path) -> list[Path]:
    """Returns what a path that does not exist matches as a glob."""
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


def _files_under(path: Path, avoided: frozenset[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in avoided:
        if (corpus := CorpusFolder(path)).exists():
            corpus.require_finished()
            path = corpus.data
        for entry in _visible(path):
            yield from _files_under(entry, avoided | {real})  # links may form a loop


def _visible(folder: Path) -> Iterator[Path]:
    return (entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _named(paths: list[File]) -> str:
    return listed((path.name for path in paths), MAX_FILES_NAMED)
