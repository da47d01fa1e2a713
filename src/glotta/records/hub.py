"""Data sets with subsets and splits: on the hub, in a folder laid out like it, or written by `save_to_disk`.

`datasets` says which files make up a split, and glotta's own readers read them. So only those files are downloaded,
each when it is reached, and no record is forced into the shape of another.
"""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from glotta.console import listed, say_once, warn_once
from glotta.errors import UserError, did_you_mean, first_line
from glotta.recipe import Source
from glotta.records.readers import reader_for
from glotta.runs import hub
from glotta.storage import cache_folder, fingerprint

PREFIX = "hf://datasets/"

_DATA_SET = re.compile(rf"{PREFIX}([\w.-]+/[\w.-]+)/?")
_FILE = re.compile(rf"{PREFIX}([^@]+)@([^/]+)/(.+)")


@dataclass(frozen=True, slots=True)
class HubFile:
    repository: str
    revision: str  # a commit, so a file that is cached needs no network
    name: str

    def __str__(self) -> str:
        return f"{PREFIX}{self.repository}/{self.name}"

    def download(self) -> Path:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        file = self.repository, self.name
        at: dict[str, Any] = {"repo_type": "dataset", "revision": self.revision}
        try:
            if hub.is_away() and not try_to_load_from_cache(*file, **at):  # it may be back, or only slow
                hub.ask(partial(get_hf_file_metadata, hf_hub_url(*file, **at)), has_copy=False)
            return Path(hf_hub_download(*file, **at))
        except Exception as error:  # the client raises its transport's errors as well as its own
            remedy = "Check the connection, your access (hf auth login) and the free disk space."
            raise UserError(f"{self} cannot be downloaded: {first_line(error)}", f"{remedy}") from None


def hub_files(source: Source) -> list[HubFile]:
    if not (match := _DATA_SET.fullmatch(source.path)):
        raise UserError(f"{source.path} cannot be read.", f"Give a local path, or {PREFIX}OWNER/NAME.")
    return _hub_files(match[1], source.subset, source.split)


def is_saved_to_disk(folder: Path) -> bool:
    described = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return described or (folder / "dataset_dict.json").is_file()


def folder_files(source: Source) -> list[Path]:
    folder = Path(source.path)
    if is_saved_to_disk(folder):
        return _saved_files(source)
    try:
        return [Path(file) for file in _files_of_split(str(folder.resolve()), source)]
    except _HasScript:
        names = [file.relative_to(folder).as_posix() for file in sorted(folder.rglob("*"))]
        return [folder / name for name in _named_after(names, source)]
    except _Unavailable as error:
        raise UserError(f"{folder}: {error}", "Remove subset and split to read every file in the folder.") from None


class _Unavailable(Exception):
    pass


class _HasScript(Exception):
    """The data set is defined by a Python script, which is never run."""


@cache  # one job sees one revision
def _hub_files(repository: str, subset: str | None, split: str | None) -> list[HubFile]:
    source = Source(path=PREFIX + repository, subset=subset, split=split)
    note = _note_of(source)
    try:
        files = _ask_hub(repository, source)
    except _Unavailable as error:
        try:
            files = [HubFile(*file) for file in json.loads(note.read_text(encoding="utf-8"))]
        except (OSError, ValueError):
            remedy = "Check the name, the connection and your access (hf auth login)."
            raise UserError(f"{source.path}: {error}", f"{remedy}") from None
        warn_once(f"{source.path}: the hub does not answer, so the cached revision {files[0].revision[:8]} is used.")
        return files
    note.write_text(json.dumps([[file.repository, file.revision, file.name] for file in files]), encoding="utf-8")
    return files


def _note_of(source: Source) -> Path:
    """Lists the files that the hub named last time."""
    return cache_folder("hub") / fingerprint(source.path.removeprefix(PREFIX), source.subset, source.split)


def _require_answer(source: Source) -> None:
    """`datasets` would wait and retry for minutes."""
    from huggingface_hub import dataset_info
    from huggingface_hub.errors import HfHubHTTPError

    try:
        with suppress(HfHubHTTPError):  # a refusal, which `datasets` explains better
            hub.ask(partial(dataset_info, source.path.removeprefix(PREFIX)), has_copy=_note_of(source).exists())
    except hub.NoAnswer as error:
        raise _Unavailable(f"the hub does not answer ({error}).") from None


def _ask_hub(repository: str, source: Source) -> list[HubFile]:
    try:
        return [_hub_file(url, source) for url in _files_of_split(source.path, source)]
    except _HasScript:
        from huggingface_hub import dataset_info

        try:
            info = dataset_info(repository)
        except Exception as error:
            raise _Unavailable(first_line(error)) from None
        names = sorted(file.rfilename for file in info.siblings or [])
        return [HubFile(repository, str(info.sha), name) for name in _named_after(names, source)]


def _hub_file(url: str, source: Source) -> HubFile:
    if not (match := _FILE.fullmatch(url)):
        raise UserError(f"{source.path} keeps its data elsewhere, at {url}.", "Download it, and give its path.")
    return HubFile(match[1], unquote(match[2]), match[3])


def _files_of_split(location: str, source: Source) -> list[str]:
    if location.startswith(PREFIX):
        _require_answer(source)
    import datasets  # takes a second

    try:
        try:
            splits = datasets.load_dataset_builder(location, source.subset).config.data_files
        except ValueError:
            _choose("subset", source.subset, datasets.get_dataset_config_names(location), source)
            raise
    except UserError:
        raise
    except Exception as error:  # from the network, the file system, YAML or the library itself
        raise (_HasScript() if "scripts are no longer" in str(error) else _Unavailable(first_line(error))) from None
    if not splits:  # offline, `datasets` offers its own cache, which lists no files
        raise _Unavailable("the hub cannot be reached.")
    by_name = {str(name): files for name, files in splits.items()}
    return list(by_name[_choose("split", source.split, by_name, source)])


def _saved_files(source: Source) -> list[Path]:
    folder = Path(source.path)
    if source.subset:
        raise UserError(f"{folder} was written by save_to_disk, and has no subsets.", "Remove subset.")
    try:
        if (index := folder / "dataset_dict.json").is_file():
            folder /= _choose("split", source.split, _json_in(index)["splits"], source)
        elif source.split:
            _choose("split", source.split, [_json_in(folder / "state.json").get("_split") or "train"], source)
        return [folder / file["filename"] for file in _json_in(folder / "state.json")["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder}: its list of files is damaged.", "Save the data set again.") from None


def _json_in(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _named_after(names: Iterable[str], source: Source) -> list[str]:
    """Without its script, a data set's subsets and splits are known only from the names of its files."""
    files = {name: name.partition(".")[0].split("/") for name in names if reader_for(name)}
    files = {name: parts for name, parts in files.items() if parts[-1] not in ("", "README", "dataset_infos")}
    if not files:
        raise UserError(f"{source.path} holds a script and no data files.", "Download the data, and give its path.")
    if source.subset or len(files) > 1:
        known = sorted({part for parts in files.values() for part in parts} - {"data"})
        subset = _choose("subset", source.subset, known, source, default=None)
        files = {name: parts for name, parts in files.items() if subset in parts}
    splits: dict[str, list[str]] = {}
    for name in files:
        named = re.search(r"(?<![a-z])(train|validation|valid|val|dev|test)(?![a-z])", name)
        splits.setdefault(named[0] if named else "train", []).append(name)
    chosen = splits[_choose("split", source.split, splits, source)]
    say_once(f"{source.path}: its script is not run; reading {listed(chosen, 5)}.")
    return chosen


def _choose(key: str, asked: str | None, names: Collection[str], source: Source, default: str | None = "train") -> str:
    if asked is None and len(names) == 1:
        return next(iter(names))
    if (name := asked or default) and name in names:
        return name
    problem = f'has no {key} "{asked}"' if asked else f"has several {key}s"
    raise UserError(
        f"{source.path} {problem}.", f"Set {key} to one of {listed(names)}.{did_you_mean(asked or '', names)}"
    )
