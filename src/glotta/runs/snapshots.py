"""A hub model at one revision, in the hub client's cache: the newest, or the cached one if the hub is unreachable.

A model's *location* is its id, or `id@revision` for a branch, a tag or a commit.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from glotta.console import say_once, stderr
from glotta.errors import UserError, first_line
from glotta.runs import hub
from glotta.runs.provenance import PROVENANCE
from glotta.storage import atomic

SAFE_WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
PICKLED_WEIGHTS = ["pytorch_model*.bin", "adapter_model.bin"]
# The hub's client minds letter case.
LEGAL_FILES = [
    f"{spelling}*"
    for name in ("license", "licence", "notice", "use_policy", "usage_policy")
    for spelling in (name, name.title(), name.upper())
]

_CONFIGS = ["config.json", "adapter_config.json", "generation_config.json", "model.*.json", "pytorch_model.*.json"]
_TOKENIZER = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "*chat_template*.jinja"]
_VOCABULARIES = ["vocab.json", "vocab.txt", "merges.txt", "tekken.json", "*.model"]
# A result passes these on: what reads images and sound, the terms of use, and the model's own code.
_PROCESSORS = ["*processor_config.json", "audio_tokenizer_config.json", "chat_template.json"]
_COMPANIONS = [*_PROCESSORS, "README.md", *LEGAL_FILES, "*.py"]
_DESCRIPTIONS = _CONFIGS + _TOKENIZER + _VOCABULARIES + _COMPANIONS + [PROVENANCE]
_CODE_ELSEWHERE = re.compile(rb'"([\w.-]+/[\w.-]+)--[\w.]+"')  # in an auto_map


@dataclass(frozen=True)
class Snapshot:
    repository: str
    commit: str
    listed: list[str] | None  # the files that glotta may need, or None if the hub has not listed them
    revision: str = "main"  # the branch, tag or commit that was asked for

    @property
    def folder(self) -> Path:
        return _storage(self.repository) / "snapshots" / self.commit

    def fetch_weights(self, patterns: list[str]) -> None:
        """Download the weight files that match `patterns`, unless they are in the cache."""
        if self.listed is None and self.has_weights():
            return
        try:
            snapshot = self if self.listed is not None else _listed(self.repository, self.commit, has_copy=False)
            snapshot.fetch(patterns)
        except Exception as error:
            raise UserError(
                f"The weights of {self.repository} are not in the cache, and the Hugging Face hub did not provide "
                f"them: {first_line(error)}",
                "Check the connection, your access (hf auth login) and the free disk space.",
            ) from None

    def missing(self, patterns: list[str]) -> list[str]:
        return [name for name in _matching(self.listed or [], patterns) if not (self.folder / name).exists()]

    def fetch(self, patterns: list[str]) -> None:
        """Download the missing files that match `patterns`, and make this the revision to use offline if it can be."""
        if self.missing(patterns):
            _download(self, patterns)
        if self.revision == self.commit:
            return
        # What is used offline stays the old revision until the new one's weights are here too.
        cached = _cached(self.repository, self.revision)
        if cached is None or (cached.commit != self.commit and self.has_weights() >= cached.has_weights()):
            with suppress(OSError):  # a shared cache may be read-only
                reference = _storage(self.repository) / "refs" / self.revision
                reference.parent.mkdir(parents=True, exist_ok=True)
                atomic.write_text(reference, self.commit)

    def has_weights(self) -> bool:
        """Whether the cache holds a complete set of weights, as safetensors or pickled."""
        indexes = (atomic.read_json(index) for index in self.folder.glob("*model.*.index.json"))
        sharded = [set(index["weight_map"].values()) for index in indexes]
        single = [{pattern.replace("*", "")} for pattern in SAFE_WEIGHTS + PICKLED_WEIGHTS]
        return any(all((self.folder / name).exists() for name in names) for names in sharded + single)


def snapshot_of(location: str) -> Snapshot:
    """The snapshot of a hub model, with its config and tokenizer on disk. It stays the same throughout a command."""
    repository, _, named = location.partition("@")
    revision = named or "main"
    commit = hub.commits().get(location, revision)
    try:
        if known := hub.answers().get(f"{repository}@{commit}"):
            (snapshot := Snapshot(**known)).fetch(_DESCRIPTIONS)  # another machine may have chosen it
        else:
            snapshot = _kept_or_newest(repository, commit, revision)
    except Exception as error:  # the hub's, the network's and the proxy's errors share no base class
        if revision != "main":
            raise UserError(
                f"The Hugging Face hub did not provide revision {revision} of {repository}: {first_line(error)}",
                "Check the id, the revision and the connection. For a gated or private model, run `hf auth login`.",
            ) from None
        raise UserError(
            f"{repository} is not a folder here, and the Hugging Face hub did not provide it: {first_line(error)}",
            "Check the spelling and the connection. For a gated or private model, run `hf auth login`.",
        ) from None
    hub.remember({f"{repository}@{snapshot.commit}": asdict(snapshot)})
    hub.keep_to({location: snapshot.commit})
    return snapshot


@contextmanager
def opening(name: str, *, trust_remote_code: bool, needs_kernels: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the `from_pretrained` arguments that open this folder or hub location from the disk alone.

    A hub model is still passed by its id and not its folder, since transformers chooses some tokenizers by that id, and
    peft records it. Only a model's own code and kernels are left for transformers to fetch, if the hub is reachable.
    """
    snapshot = None if Path(name).is_dir() else snapshot_of(name)
    folder = snapshot.folder if snapshot else Path(name)
    if trust_remote_code:
        for config in folder.glob("*config.json"):
            for repository in set(_CODE_ELSEWHERE.findall(config.read_bytes())):
                snapshot_of(repository.decode())
    with hub.offline(is_offline := hub.is_away() or not (trust_remote_code or needs_kernels)):
        if snapshot and (snapshot.folder / "config.json").exists():
            options = {"revision": snapshot.commit, "local_files_only": is_offline}
            yield {"pretrained_model_name_or_path": snapshot.repository, **options}
        else:  # by its id, a tokenizer or an adapter would need the hub to say that there is no config.json
            yield {"pretrained_model_name_or_path": str(folder)}


def _kept_or_newest(repository: str, commit: str, revision: str) -> Snapshot:
    """The commit that a run began on. If that is lost, the newest of `revision`, which a resume compares with it."""
    if commit != revision:
        with suppress(Exception):
            return _newest_or_cached(repository, commit)
        say_once(f"{repository}: revision {commit[:8]}, which the run began on, cannot be had. Trying {revision}.")
    return _newest_or_cached(repository, revision)


def _newest_or_cached(repository: str, revision: str) -> Snapshot:
    cached = _cached(repository, revision)
    try:
        (newest := _listed(repository, revision, has_copy=cached is not None)).fetch(_DESCRIPTIONS)
    except Exception as error:
        if cached is None:
            raise
        said = "does not answer" if isinstance(error, hub.NoAnswer) else "does not provide it"
        why = f"the hub {said} ({first_line(error)})"
        say_once(f"{repository}: {why}, so the cached revision {cached.commit[:8]} is used.")
        return cached
    return newest


def _listed(repository: str, revision: str, *, has_copy: bool) -> Snapshot:
    """Ask the hub for the commit and file list of `revision`, and check that its files can be downloaded."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, list_repo_files, model_info

    def question() -> Snapshot:
        snapshot = Snapshot(repository, str(model_info(repository, revision=revision).sha), None, revision)
        names = list_repo_files(repository, revision=snapshot.commit)
        snapshot = replace(snapshot, listed=_matching(names, _DESCRIPTIONS + SAFE_WEIGHTS + PICKLED_WEIGHTS))
        # Files are served, and rationed, apart from listings, and a download waits for as long as the user allows.
        tried = (snapshot.missing(_DESCRIPTIONS) or _matching(names, _DESCRIPTIONS))[:1]
        if has_copy:  # which is better than a revision whose weights cannot be had
            tried += snapshot.missing(SAFE_WEIGHTS if _matching(names, SAFE_WEIGHTS) else PICKLED_WEIGHTS)[:1]
        for name in tried:
            get_hf_file_metadata(hf_hub_url(repository, name, revision=snapshot.commit))
        return snapshot

    return hub.ask(question, has_copy=has_copy)


def _cached(repository: str, revision: str) -> Snapshot | None:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(repository, revision=revision, allow_patterns="config.json", local_files_only=True)
    except FileNotFoundError:
        return None
    return Snapshot(repository, Path(folder).name, None, revision)


def _storage(repository: str) -> Path:
    """The repository's folder in the hub client's cache."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").expanduser().resolve()


def _matching(names: list[str], patterns: list[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]


def _download(snapshot: Snapshot, patterns: list[str]) -> None:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class SlowDownloadsOnly(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2, "disable": not stderr.is_terminal})

    snapshot_download(
        snapshot.repository, revision=snapshot.commit, allow_patterns=patterns, tqdm_class=SlowDownloadsOnly
    )
