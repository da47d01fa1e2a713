"""Chats are tokenized on every core, and the store is that of one."""

import json
import os
import signal
import sys
import time

import pytest

import glotta
from glotta.data.encoding.writers import ChatWriter
from glotta.records.formats import columns
from glotta.storage import cache_folder, processes
from tests.support import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(ChatWriter, "batch_size", 4)


def store_of(recipe, monkeypatch, cores):
    monkeypatch.setattr(processes, "usable_cores", lambda: cores)
    monkeypatch.setenv("GLOTTA_CACHE", str(recipe.parent / f"cache-{cores}"))
    glotta.check(recipe)
    return {path.name: path.read_bytes() for path in cache_folder("tokens").glob("*/*")}


def test_the_store_does_not_depend_on_the_number_of_workers(recipe_for, monkeypatch):
    records = tiny.chats(120)
    for number in range(50, 120, 9):
        records[number]["messages"][0][f"key{number % 2}"] = "unused"
        records[number + 1] = tiny.chat("cat " * 500, "too late")
        records[number + 2] = {"messages": [{"role": "user", "content": "unanswered"}]}
    recipe = recipe_for(records, data={"on_bad_record": "skip", "max_length": 256})
    alone = store_of(recipe, monkeypatch, 1)
    assert store_of(recipe, monkeypatch, 3) == alone
    counts = json.loads(alone["store.json"])["counts"]
    assert [counts[key] for key in ("records", "dropped", "skipped", "ignored_key:key0")] == [104, 8, 8, 4]


def test_a_tidy_chat_is_read_as_the_full_parser_reads_it(recipe_for, monkeypatch):
    odd = [tiny.chat("", "no question"), tiny.chat("a", "\0"), tiny.chat("a", " "), tiny.chat("a", "b", system="c")]
    recipe = recipe_for(tiny.chats(9) + odd, data={"on_bad_record": "skip"})
    quick = store_of(recipe, monkeypatch, 1)
    monkeypatch.setattr(columns, "is_tidy_chat", lambda _: False)
    assert store_of(recipe, monkeypatch, 2) == quick


def test_a_worker_that_is_killed_as_it_answers_is_noticed_and_an_error_in_one_is_raised(monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    results = processes.map_on_every_core(lambda _: (os.getpid(), bytes(1 << 22)), range(99))
    worker = next(pid for pid, _ in results if pid != os.getpid())
    time.sleep(0.2)
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(glotta.GlottaError, match="A worker process was killed"):
        list(results)
    with pytest.raises(ZeroDivisionError):
        list(processes.map_on_every_core(lambda number: 1 / (number - 20), range(99)))


def test_a_worker_that_is_killed_ends_the_job_with_a_message(recipe_for, monkeypatch):
    parent, prepare = os.getpid(), ChatWriter.prepare

    def dying(self, items):
        return prepare(self, items) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(ChatWriter, "prepare", dying)
    with pytest.raises(glotta.GlottaError, match="A worker process was killed"):
        store_of(recipe_for(tiny.chats(100)), monkeypatch, 2)
