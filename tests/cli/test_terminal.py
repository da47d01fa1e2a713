import io
import json
import os
import pty
import tty
from contextlib import contextmanager, redirect_stdout, suppress

import pytest

import glotta
from glotta.cli import main
from glotta.inference.streaming import Printer
from tests.support import tiny

RAW = "a\x1b[2J\x07\x7f\x9b\rb\tc"
SHOWN = "a\\x1b[2J\\x07\\x7f\\x9b\\x0db\tc"


@contextmanager
def terminal():
    """Standard output is a terminal in the block. Afterwards the list holds what reached it."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    shown, received = [], b""
    with os.fdopen(theirs, "w", encoding="utf-8") as screen, redirect_stdout(screen), suppress(SystemExit):
        yield shown
    with os.fdopen(ours, "rb", 0) as screen, suppress(OSError):  # how Linux says that the other end has closed
        while block := screen.read(4096):
            received += block
    shown.append(received.decode())


def test_a_models_control_characters_are_spelled_out_on_a_terminal_and_exact_elsewhere(recipe_for, cli, monkeypatch):
    recipe = recipe_for([tiny.chat("the cat", RAW)], train={"steps": 30, "learning_rate": 1e-2})
    run = str(glotta.train(recipe).folder)
    assert glotta.generate(run, "the cat") == RAW
    for command in (["generate", run, "--prompt", "the cat"], ["chat", run]):
        monkeypatch.setattr("sys.stdin", io.StringIO("the cat"))
        assert cli(*command)[1] == f"{RAW}\n"
        monkeypatch.setattr("sys.stdin", io.StringIO("the cat"))
        with terminal() as shown:
            main(command)
        assert shown == [f"{SHOWN}\n"]
    with terminal() as shown:
        main(["generate", run, "--data", str(recipe.with_name("data.jsonl"))])
    assert (shown[0].strip().isprintable(), json.loads(shown[0])["generated"]) == (True, RAW)


@pytest.mark.parametrize(("pieces", "expected"), [(["a\r", "\nb"], "a\r\nb"), (["a\r", "b"], "a\\x0db")])
def test_a_carriage_return_in_a_stream_waits_for_what_follows(pieces, expected):
    with terminal() as shown:
        list(map(Printer(), pieces))
    assert shown == [expected]


def test_log_lines_errors_and_tables_hold_no_control_characters(recipe_for, tmp_path, cli):
    name = "a\x1b[2J\x9b.jsonl"
    tiny.write_jsonl(tmp_path / name, [tiny.chat("a", "b") | {"key\x9b": 1}])
    for data in (name, f"absent{name}"):
        _, output, said = cli("check", recipe_for(data={"train": data}))
        assert "a\\x1b[2J\\x9b.jsonl" in said
        assert not {"\x1b", "\x9b"} & set(output + said)
