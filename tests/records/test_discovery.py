from pathlib import Path

import pytest

from glotta.errors import UserError
from glotta.recipe.schema import Source
from glotta.records.discovery import source_files, source_fingerprint


@pytest.fixture
def files(write):
    for name in ("b.jsonl", "a.TXT", "sub/c.jsonl", ".hidden.jsonl", ".git/d.json", "README.md", "cover.png"):
        write(f"data [1]/{name}")
    return lambda path: [file.relative_to("data [1]").as_posix() for file in source_files(Source(path=path))]


def test_a_folder_gives_its_data_files_sorted_and_names_the_rest_once(files, logged):
    assert files("data [1]") == files("data [1]") == ["a.TXT", "b.jsonl", "sub/c.jsonl"]
    assert logged == ["data [1]: passing over 2 files: README.md, cover.png."]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jsonl", ["b.jsonl"]),
        ("?.jsonl", ["b.jsonl"]),
        ("**/*.jsonl", ["b.jsonl", "sub/c.jsonl"]),
        ("**", ["a.TXT", "b.jsonl", "sub/c.jsonl"]),
        ("README.md", ["README.md"]),
    ],
)
def test_a_glob_gives_each_match_once(files, pattern, expected):
    assert files(f"data [1]/{pattern}") == expected


def test_a_path_that_exists_is_not_read_as_a_glob(write):
    write("a1.txt")
    assert source_files(write("a[1].txt")) == [Path("a[1].txt")]


def test_linked_folders_are_followed_but_not_in_circles(write):
    write("data/a.txt")
    write("other/b.txt")
    Path("data/more").symlink_to("../other")
    Path("data/loop").symlink_to(".")
    assert source_files(Source(path="data")) == [Path("data/a.txt"), Path("data/more/b.txt")]


def test_a_link_to_nothing_is_reported(write):
    write("data/a.txt")
    Path("data/b.txt").symlink_to("gone")
    with pytest.raises(UserError, match=r"b\.txt: No such file"):
        source_files(Source(path="data"))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data [1]/b.json", 'Did you mean "b.jsonl"'),
        ("date [1]/b.jsonl", 'Did you mean "data [1]"'),
        ("data [1]/*.parquet", "no file matches this pattern"),
        ("data [1]/*.png", "holds no data files, only cover.png"),
        ("data [1]/cover.png", "this type of file cannot be read"),
    ],
)
def test_a_source_without_data_says_why(files, path, message):
    with pytest.raises(UserError) as caught:
        files(path)
    assert message in str(caught.value)


def test_a_fingerprint_follows_the_content_and_how_it_is_read_but_not_the_path(write):
    line = '{"text": "a"}'
    first = source_fingerprint(write("a.jsonl", line))
    assert source_fingerprint(write("moved/b.jsonl", line, weight=2)) == first
    others = [write("a.txt", line), write("c.jsonl", line + "\n" + line)]
    options = [{"sample": 1}, {"sample": 0.5}, {"columns": {"text": "body"}}, {"encoding": "cp1251"}]
    others += [write("a.jsonl", line, **keys) for keys in options]
    assert len({first, *map(source_fingerprint, others)}) == 7
