import json
from pathlib import Path

import pytest

from glotta.errors import UserError
from glotta.recipe.schema import Source
from glotta.records import hub
from glotta.records.discovery import source_fingerprint
from glotta.records.reading import read_records
from tests.support.records import shown

CARD = """---
configs:
- {config_name: pt, data_files: [{split: train, path: pt/a-*}, {split: test, path: pt/b-*}]}
- {config_name: vi, data_files: [{split: train, path: vi/a-*}]}
---
"""


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    hub._hub_files.cache_clear()


@pytest.fixture
def repository(write):
    write("set/README.md", CARD)
    for name in ("pt/a-0", "pt/a-1", "pt/b-0", "vi/a-0"):
        write(f"set/{name}.jsonl", json.dumps({"text": name}))


@pytest.fixture
def server(repository, monkeypatch):
    """Serves the local repository as the hub's `me/set`."""
    resolve, state = hub._files_of_split, {"revision": "a" * 40, "downloads": []}

    def files_of_split(location, source):
        if "://" not in location:
            return resolve(location, source)
        if not state["revision"]:
            raise hub._Unavailable("no connection.")
        folder = str(Path("set").resolve())
        return [file.replace(folder, f"{location}@{state['revision']}") for file in resolve(folder, source)]

    def download(repository, name, **_):
        state["downloads"].append(name)
        return f"set/{name}"

    monkeypatch.setattr(hub, "_files_of_split", files_of_split)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return state


def texts(path, **keys):
    return shown(read_records(Source(path=path, **keys)))


@pytest.mark.parametrize("path", ["set", "hf://datasets/me/set"])
def test_subset_and_split_choose_the_files(server, path):
    assert texts(path, subset="pt") == ["pt/a-0", "pt/a-1"]
    assert texts(path, subset="pt", split="test") == ["pt/b-0"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subset": "ru"}, 'has no subset "ru".\nSet subset to one of pt, vi.'),
        ({"split": "train"}, "has several subsets.\nSet subset to one of pt, vi."),
        ({"subset": "pt", "split": "dev"}, 'has no split "dev".\nSet split to one of train, test.'),
    ],
)
def test_a_wrong_subset_or_split_names_those_that_exist(repository, keys, message):
    with pytest.raises(UserError, match=message):
        texts("set", **keys)


def test_only_the_files_that_are_reached_are_downloaded(server):
    source = Source(path="hf://datasets/me/set", subset="pt", sample=1)
    source_fingerprint(source)
    assert shown(read_records(source)) == ["pt/a-0"]
    assert server["downloads"] == ["pt/a-0.jsonl"]


def test_the_fingerprint_follows_the_revision_and_offline_is_the_last_one_seen(server):
    def fingerprint_at(revision):
        server["revision"] = revision
        hub._hub_files.cache_clear()
        return source_fingerprint(Source(path="hf://datasets/me/set", subset="vi"))

    with pytest.raises(UserError, match="no connection"):
        fingerprint_at(None)
    assert fingerprint_at("a" * 40) != fingerprint_at("b" * 40) == fingerprint_at(None)
    assert texts("hf://datasets/me/set", subset="vi") == ["vi/a-0"]


def test_a_script_is_not_run_and_its_subset_is_found_by_file_name(write):
    write("set/set.py", "raise SystemExit")
    for name in ("pt", "vi"):
        write(f"set/data/{name}.json", json.dumps([{"text": name}]))
    assert texts("set", subset="vi") == ["vi"]
    with pytest.raises(UserError, match="one of pt, vi"):
        texts("set", subset="ru")


def test_a_folder_from_save_to_disk_is_read_by_split(write):
    from datasets import Dataset, DatasetDict

    splits = {"train": Dataset.from_dict({"text": ["a", "b"]}), "test": Dataset.from_dict({"text": ["c", "d"]})}
    DatasetDict(splits).save_to_disk("saved", num_shards={"train": 2, "test": 1})
    assert texts("saved") == ["a", "b"]
    assert texts("saved", split="test") == texts("saved/test") == ["c", "d"]
    with pytest.raises(UserError, match="one of train, test"):
        texts("saved", split="dev")


def test_a_plain_file_has_no_splits(read):
    with pytest.raises(UserError, match="split is for a hub data set"):
        read("a.txt", "T", split="train")
