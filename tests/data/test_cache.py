"""The token cache never stands for other data than it was made from."""

import pytest

import glotta
from glotta.data import tokenizing
from glotta.storage import cache_folder
from tests.support import tiny


def ids_of(recipe):
    return [sample.input_ids for sample in glotta.check(recipe, show=999).samples]


def act_while_reading(monkeypatch, after, action):
    read_records = tokenizing.read_records

    def reading(source, on_progress=None):
        for number, record in enumerate(read_records(source, on_progress)):
            if on_progress and number == after:
                action()
            yield record

    monkeypatch.setattr(tokenizing, "read_records", reading)
    monkeypatch.setattr(tokenizing, "SHARD_TOKENS", 100)
    monkeypatch.setattr(tokenizing.ChatWriter, "batch_size", 16)


def test_a_file_that_is_rewritten_meanwhile_is_not_cached_under_its_old_hash(recipe_for, tmp_path, monkeypatch):
    expected = ids_of(recipe := recipe_for(tiny.chats(300)))
    monkeypatch.setenv("GLOTTA_CACHE", str(tmp_path / "another"))
    path = tmp_path / "data.jsonl"
    content = path.read_text()
    with monkeypatch.context() as patch:
        act_while_reading(patch, 50, lambda: path.write_text(content.replace("cat", "dog")))
        with pytest.raises(glotta.UserError, match="changed while it was being tokenized"):
            glotta.check(recipe)
    path.write_text(content)
    assert ids_of(recipe) == expected


@pytest.mark.parametrize("is_partial", [False, True])
@pytest.mark.parametrize("name", ["tokens", "is_target", "store.json"])
def test_a_zeroed_cache_is_made_again(recipe_for, tmp_path, monkeypatch, capsys, name, is_partial):
    expected = glotta.check(recipe := recipe_for(tiny.chats(80)), show=999)
    if is_partial:
        monkeypatch.setenv("GLOTTA_CACHE", str(tmp_path / "another"))
        with monkeypatch.context() as patch:
            act_while_reading(patch, 70, lambda: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                glotta.check(recipe)
    (path,) = cache_folder("tokens").glob(f"*/{name}")
    path.write_bytes(bytes(path.stat().st_size))
    found = glotta.check(recipe, show=999)
    assert (found.samples, found.target_tokens) == (expected.samples, expected.target_tokens)
    assert "are damaged, and are made again" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "content"), [("a.txt", ""), ("a.md", " \n"), ("a.jsonl.gz", ""), ("a.parquet", "")])
def test_an_empty_file_in_a_folder_is_named_and_stops_nothing(recipe_for, tmp_path, capsys, name, content):
    tiny.write_jsonl(tmp_path / "texts" / "b.jsonl", tiny.documents(3))
    expected = ids_of(recipe := recipe_for(data={"train": "texts"}))
    (tmp_path / "texts" / name).write_text(content)
    assert ids_of(recipe) == expected
    assert name in capsys.readouterr().err
