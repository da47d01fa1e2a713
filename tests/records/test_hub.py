import json
import lzma
import shutil
from itertools import product
from pathlib import Path

import pytest
from huggingface_hub import HfFileSystem

from glotta.errors import UserError
from glotta.recipe.schema import Source
from glotta.records.discovery import source_fingerprint
from glotta.records.reading import read_records
from glotta.runs import hub
from glotta.storage.checksums import cache_folder
from tests.support.local_hub import LocalHub
from tests.support.records import shown

CARD = """---
configs:
- {config_name: pt, data_files: [{split: train, path: pt/a-*}, {split: test, path: pt/b-*}]}
- {config_name: vi, data_files: [{split: train, path: vi/a-*}]}
---
"""


@pytest.fixture(autouse=True)
def _own_settings_of_datasets(tmp_path, monkeypatch):
    """The last two would send requests to other hosts than the hub."""
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)


@pytest.fixture
def repository(write):
    write("set/README.md", CARD)
    for name in ("pt/a-0", "pt/a-1", "pt/b-0", "vi/a-0"):
        write(f"set/{name}.jsonl", json.dumps({"text": name}))


@pytest.fixture
def server(repository, tmp_path, monkeypatch):
    """Serves the folder `set` as the hub's `me/set`."""
    with LocalHub() as server:
        for name in ("huggingface_hub.constants.ENDPOINT", "huggingface_hub.hf_api.api.endpoint"):
            monkeypatch.setattr(name, server.url)
        monkeypatch.setattr("datasets.config.HF_ENDPOINT", server.url)
        files = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        for name in ("huggingface_hub.constants.HF_HUB_OFFLINE", "datasets.config.HF_HUB_OFFLINE"):
            monkeypatch.setattr(name, False)
        HfFileSystem.clear_instance_cache()  # an instance keeps its endpoint
        server.publish("me/set", Path("set"))
        yield server
    HfFileSystem.clear_instance_cache()


def next_command():
    """Ends the command within which `write` runs each test, as far as the hub's answers go."""
    hub.remember(dict.fromkeys(hub.answers()))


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
    assert {path.rpartition("/")[2] for path in server.requests if path.endswith(".jsonl")} == {"a-0.jsonl"}


@pytest.mark.parametrize(
    "keys", [{"path": "hf://datasets/me/set", "subset": "vi"}, {"path": "hf://datasets/me/set/vi"}]
)
def test_the_fingerprint_follows_the_revision_and_offline_is_the_last_one_seen(server, logged, keys):
    def fingerprint(fault=None):
        next_command()
        server.fault = fault
        return source_fingerprint(Source(**keys))

    with pytest.raises(UserError, match="the hub does not answer"):
        fingerprint(503)
    first = fingerprint()
    server.publish("me/set", Path("set"))
    assert first != fingerprint()
    assert texts(**keys) == ["vi/a-0"]
    assert fingerprint() == fingerprint(503)
    assert texts(**keys) == ["vi/a-0"]
    assert "the hub does not answer, so the cached revision" in logged[-1]


def test_one_command_sees_one_revision_and_the_next_sees_the_newest(server, write):
    assert texts("hf://datasets/me/set", subset="vi") == ["vi/a-0"]
    write("set/vi/a-0.jsonl", '{"text": "new"}')
    server.publish("me/set", Path("set"))
    server.requests.clear()
    assert (texts("hf://datasets/me/set", subset="vi"), server.requests) == (["vi/a-0"], [])
    shutil.rmtree(cache_folder("hub"))  # as on another machine of the same run
    assert texts("hf://datasets/me/set", subset="vi") == ["vi/a-0"]
    next_command()
    assert texts("hf://datasets/me/set", subset="vi") == ["new"]


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        ("pt/a-*.jsonl", ["pt/a-0", "pt/a-1"]),
        ("*/a-0.jsonl", ["pt/a-0", "vi/a-0"]),
        ("**/?-[0].jsonl", ["pt/a-0", "pt/b-0", "vi/a-0"]),
        ("pt/b-0.jsonl", ["pt/b-0"]),
        ("pt/", ["pt/a-0", "pt/a-1", "pt/b-0"]),
        ("*", ["pt/a-0", "pt/a-1", "pt/b-0", "vi/a-0"]),
        ("README.md", [CARD]),
    ],
)
def test_a_path_within_a_hub_data_set_gives_the_files_that_it_gives_on_disk(server, write, within, expected):
    write("set/pt/.hidden.jsonl", '{"text": "hidden"}')
    server.publish("me/set", Path("set"))
    assert texts(f"hf://datasets/me/set/{within}") == texts(f"set/{within}") == expected


@pytest.mark.parametrize(
    ("path", "keys", "message"),
    [
        ("me/set/*.parquet", {}, "no file matches.\nCheck the path. The data set holds README.md, pt/a-0.jsonl"),
        ("me/set/ru/a.jsonl", {}, "no file matches"),
        ("me/set/pt/*", {"split": "test"}, "split is for a hub data set or its folder, not for plain files"),
        ("me/other", {}, "the hub has no such data set"),
        ("me", {}, "cannot be read"),
    ],
)
def test_a_hub_path_without_data_says_why(server, path, keys, message):
    with pytest.raises(UserError, match=message):
        texts(f"hf://datasets/{path}", **keys)


@pytest.mark.parametrize("has_script", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "data/{split}-0000{shard}-of-00002.jsonl",
        "data/{split}-0000{shard}-of-00002-5d1a7c90e3b2f461.jsonl",
        "{split}/0{shard}.jsonl.xz",
        "data/news_{split}_part{shard}.jsonl",
        "c4-{split}.0000{shard}-of-00002.json",
    ],
)
def test_every_shard_of_a_split_is_read(server, write, name, has_script):
    for split, shard in product(["train", "test"], [0, 1]):
        line = json.dumps({"text": f"{split} {shard}"}).encode()
        write("shards/" + name.format(split=split, shard=shard), lzma.compress(line) if ".xz" in name else line)
    if has_script:
        write("shards/shards.py", "raise SystemExit")
    server.publish("me/shards", Path("shards"))
    assert texts("hf://datasets/me/shards") == ["train 0", "train 1"]
    assert texts("hf://datasets/me/shards", split="test") == texts("shards", split="test") == ["test 0", "test 1"]


def test_the_shards_of_a_subset_are_found_beside_a_script(write):
    write("set/set.py", "raise SystemExit")
    for name in ("pt_part_1", "pt_part_2", "vi_part_1"):
        write(f"set/data/{name}.jsonl", json.dumps({"text": name}))
    assert texts("set", subset="pt") == ["pt_part_1", "pt_part_2"]
    with pytest.raises(UserError, match=r"has several subsets.\nSet subset to one of pt, vi\."):
        texts("set", split="train")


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
