"""Lists the files of a data set: on the hub, in a folder laid out like it, or written by `save_to_disk`.

`datasets` says which files make up a split, and glotta's own readers read them. So only those files are downloaded,
each when it is reached, and no record is forced into the shape of another.
"""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from glotta.console import listed, say_once, warn_once
from glotta.errors import UserError, did_you_mean, first_line
from glotta.recipe import Source
from glotta.records.errors import SourceError
from glotta.records.readers import reader_for
from glotta.runs import hub
from glotta.storage import cache_folder, fingerprint, read_json

PREFIX = "hf://datasets/"

_PATH = re.compile(rf"{PREFIX}([\w.-]+/[\w.-]+)(?:/(.*))?")  # a repository, and a file, folder or glob within it
_FILE = re.compile(rf"{PREFIX}([^@]+)@([^/]+)/(.+)")
_SPLIT = re.compile(r"(?<![a-z])(train|validation|valid|val|dev|test)(?![a-z])")
_SHARD = re.compile(r"(?:^|[-_])(?:(?:part|shard|chunk|split)[-_]?)?\d+(?:-of-\d+.*)?$")


@dataclass(frozen=True, slots=True)
class HubFile:
    """A file of a data set on the hub."""

    repository: str
    revision: str  # a commit, so a file that is cached needs no network
    name: str

    def __str__(self) -> str:
        return f"{PREFIX}{self.repository}/{self.name}"

    def download(self) -> Path:
        """Returns the file's path in the hub's cache, where it is downloaded if need be."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        file = self.repository, self.name
        at: dict[str, Any] = {"repo_type": "dataset", "revision": self.revision}
        try:
            if hub.is_away() and not try_to_load_from_cache(*file, **at):  # it may be back, or only slow
                hub.ask(partial(get_hf_file_metadata, hf_hub_url(*file, **at)), has_copy=False)
            return Path(hf_hub_download(*file, **at))
        except Exception as error:  # the client raises its transport's errors as well as its own
            remedy = "Check the connection, your access (hf auth login) and the free disk space."
            raise UserError(f"{self} cannot be downloaded: {first_line(error)}", remedy) from None


class _Unavailable(Exception):
    """Says why a data set's files cannot be listed."""


def path_within(source: Source) -> str:
    """Returns the file, folder or glob that follows hf://datasets/OWNER/NAME, or "" for the data set as a whole."""
    if not (match := _PATH.fullmatch(source.path)):
        remedy = f"Give a local path, {PREFIX}OWNER/NAME, or files within it: {PREFIX}OWNER/NAME/data/*.parquet."
        raise UserError(f"{source.path} cannot be read.", remedy)
    return (match[2] or "").strip("/")


def hub_files(source: Source) -> list[HubFile]:
    """Returns the source's files at one revision for the whole command; if the hub is away, those listed last time."""
    within = path_within(source)
    repository = "/".join(source.path.removeprefix(PREFIX).split("/")[:2])
    key = fingerprint(f"{repository}/{within}".rstrip("/"), source.subset, source.split)
    # The command remembers only the revision: its answers travel in the environment, which has no room for a long list.
    listing, revision = cache_folder("hub") / key, hub.answers().get(key)
    files = _read_listing(listing)
    if files and files[0].revision == revision:
        return files
    try:
        files = _ask_hub(repository, revision, source, has_copy=bool(files))
        listing.write_text(json.dumps([astuple(file) for file in files]), encoding="utf-8")
    except _Unavailable as error:
        if not files:
            remedy = "Check the name, the connection and your access (hf auth login)."
            raise UserError(f"{source.path}: {error}", remedy) from None
        warn_once(f"{source.path}: the hub does not answer, so the cached revision {files[0].revision[:8]} is used.")
    hub.remember({key: files[0].revision})
    return files


def _read_listing(path: Path) -> list[HubFile]:
    try:
        return [HubFile(*file) for file in read_json(path)]
    except (OSError, ValueError):
        return []


def _ask_hub(repository: str, revision: str | None, source: Source, *, has_copy: bool) -> list[HubFile]:
    from huggingface_hub import dataset_info
    from huggingface_hub.errors import HfHubHTTPError

    try:  # first, and with a time limit: `datasets` would wait and retry for minutes
        info = hub.ask(partial(dataset_info, repository, revision=revision), has_copy=has_copy)
    except hub.NoAnswer as error:
        raise _Unavailable(f"the hub does not answer ({error}).") from None
    except HfHubHTTPError as error:
        raise _Unavailable(f"the hub has no such data set for you (HTTP {error.response.status_code}).") from None
    revision, names = str(info.sha), sorted(file.rfilename for file in info.siblings or [])
    if within := path_within(source):
        names = _matches(f"datasets/{repository}@{revision}", within, names, source)
    elif f"{repository.partition('/')[2]}.py" in names:
        names = _files_beside_script(names, source)
    else:
        return [_hub_file(url, source) for url in _files_of_split(PREFIX + repository, source, revision)]
    return [HubFile(repository, revision, name) for name in names]


def _matches(root: str, pattern: str, names: list[str], source: Source) -> list[str]:
    """Returns the files that `pattern` names or matches, and the visible files in the folders that it does."""
    from huggingface_hub import HfFileSystem

    if pattern in names:
        return [pattern]
    try:
        hub_fs = HfFileSystem(skip_instance_cache=True)
        matches: Any = hub_fs.glob(f"{root}/{pattern}", detail=True)
        found = {
            file
            for path, entry in matches.items()
            for file in (hub_fs.find(path) if entry["type"] == "directory" else [path])
        }
    except Exception as error:  # the client raises its transport's errors as well as its own
        raise _Unavailable(first_line(error)) from None
    files = sorted(name for path in found if "/." not in (name := path.removeprefix(root)))
    if not files:
        raise UserError(f"{source.path}: no file matches.", f"Check the path. The data set holds {listed(names, 5)}.")
    return [name.removeprefix("/") for name in files]


def _hub_file(url: str, source: Source) -> HubFile:
    if not (match := _FILE.fullmatch(url)):
        raise UserError(f"{source.path} keeps its data elsewhere, at {url}.", "Download it, and give its path.")
    return HubFile(match[1], unquote(match[2]), match[3])


def is_saved_to_disk(folder: Path) -> bool:
    described = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return described or (folder / "dataset_dict.json").is_file()


def folder_files(source: Source) -> list[Path]:
    """Returns the files of the source's subset and split, in a local folder."""
    folder = Path(source.path)
    if is_saved_to_disk(folder):
        return _saved_files(source)
    if (folder / f"{folder.resolve().name}.py").is_file():
        names = [file.relative_to(folder).as_posix() for file in sorted(folder.rglob("*"))]
        return [folder / name for name in _files_beside_script(names, source)]
    try:
        return [Path(file) for file in _files_of_split(str(folder.resolve()), source)]
    except _Unavailable as error:
        raise UserError(f"{folder}: {error}", "Remove subset and split to read every file in the folder.") from None


def _files_of_split(location: str, source: Source, revision: str | None = None) -> list[str]:
    import datasets  # takes a second

    try:
        try:
            splits = datasets.load_dataset_builder(location, source.subset, revision=revision).config.data_files
        except ValueError:
            _choose("subset", source.subset, datasets.get_dataset_config_names(location, revision), source)
            raise
    except UserError:
        raise
    except Exception as error:  # from the network, the file system, YAML or the library itself
        raise _Unavailable(first_line(error)) from None
    if not splits:  # offline, `datasets` offers its own cache, which lists no files
        raise _Unavailable("the hub cannot be reached.")
    by_name = {str(name): files for name, files in splits.items()}
    if not (files := list(by_name[_choose("split", source.split, by_name, source)])):
        raise _Unavailable("the split has no data files.")
    return files


def _saved_files(source: Source) -> list[Path]:
    """Returns the files that the folder's own index lists. `load_from_disk` would open those of every split."""
    folder = Path(source.path)
    if source.subset:
        raise UserError(f"{folder} was written by save_to_disk, and has no subsets.", "Remove subset.")
    try:
        if (index := folder / "dataset_dict.json").is_file():
            folder /= _choose("split", source.split, read_json(index)["splits"], source)
        elif source.split:
            _choose("split", source.split, [read_json(folder / "state.json").get("_split") or "train"], source)
        return [folder / file["filename"] for file in read_json(folder / "state.json")["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder}: its list of files is damaged.", "Save the data set again.") from None


def _files_beside_script(names: Iterable[str], source: Source) -> list[str]:
    """Returns the files that are named after the source's subset and split.

    `datasets` refuses a data set that has a loading script, and glotta never runs one.
    """
    files = {name: name.partition(".")[0].split("/") for name in names if reader_for(name)}
    files = {name: parts for name, parts in files.items() if parts[-1] not in ("", "README", "dataset_infos")}
    if not files:
        raise UserError(f"{source.path} holds a script and no data files.", "Download the data, and give its path.")
    splits: dict[str, list[str]] = {}
    for name in _files_of_subset(files, source):
        splits.setdefault(named[0] if (named := _SPLIT.search(name)) else "train", []).append(name)
    chosen = splits[_choose("split", source.split, splits, source)]
    say_once(f"{source.path}: its script is not run; reading {listed(chosen, 5)}.")
    return chosen


def _files_of_subset(files: dict[str, list[str]], source: Source) -> list[str]:
    """Returns the subset's files. It is one of a file's folders or its stem, as it is or without split and shard."""
    if named := [name for name, parts in files.items() if source.subset in parts]:
        return named
    labels = {
        name: frozenset(_SPLIT.sub("", part).strip("-_") for part in (*folders, _SHARD.sub("", stem))) - {"", "data"}
        for name, (*folders, stem) in files.items()
    }
    if not source.subset and len(set(labels.values())) == 1:
        return list(files)
    subset = _choose("subset", source.subset, sorted(frozenset().union(*labels.values())), source, default=None)
    return [name for name in files if subset in labels[name]]


def _choose(key: str, asked: str | None, names: Collection[str], source: Source, default: str | None = "train") -> str:
    """Returns the subset or split that was asked for, or else the only one, or else the default."""
    if asked is None and len(names) == 1:
        return next(iter(names))
    if (name := asked or default) and name in names:
        return name
    problem = f'has no {key} "{asked}"' if asked else f"has several {key}s"
    remedy = f"Set {key} to one of {listed(names)}.{did_you_mean(asked or '', names)}" if names else f"Remove {key}."
    raise SourceError(f"{source.path} {problem}.", remedy, key=key)
