import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import glotta
from glotta.storage import atomic, output_file, output_folder
from tests.support import tiny

WRITER = """
import hashlib, sys, time
from pathlib import Path
from glotta.storage import output_folder, signals

signals._SECONDS_TO_UNWIND = 0.5
with output_folder(Path(sys.argv[1])) as draft:
    (draft / "first").write_text("whole")
    print(flush=True)
    {work}
"""
# Without `glotta/__init__.py`, which imports every command.
ONLY_STORAGE = f"import sys, types; sys.modules['glotta'] = m = types.ModuleType('g'); m.__path__ = {glotta.__path__}"


@contextmanager
def writer(output, work="input()", wrapper=()):
    command = [*wrapper, sys.executable, "-c", ONLY_STORAGE + WRITER.format(work=work), output]
    hearing = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=hearing) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def everything_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_commands_the_first_wins_whole_and_the_second_is_refused(base_model, tmp_path, cli, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with writer(tmp_path / "out") as first:
        status, _, said = cli("export", base_model(), "--format", "hf", "--output", tmp_path / "out")
        first.communicate(b"\n")
    assert (status, "is being written by another command" in said) == (2, True)
    assert (first.returncode, everything_in(tmp_path)) == (0, ["out", "out/first"])


def test_of_two_reports_the_second_is_refused(tmp_path, cli):
    run = tiny.REPOSITORY / "tests/fixtures/format-1/lora-chat"
    with output_file(tmp_path / "a.html") as draft:
        draft.write_text("first")
        assert cli("report", run, "--output", tmp_path / "a.html")[0] == 2
    assert (everything_in(tmp_path), (tmp_path / "a.html").read_text()) == (["a.html"], "first")


@pytest.mark.parametrize(
    ("number", "work"),
    [
        (signal.SIGTERM, "time.sleep(60)"),
        (signal.SIGHUP, "time.sleep(60)"),
        (signal.SIGTERM, "hashlib.pbkdf2_hmac('sha256', b'', b'', 10**9)"),  # native, as learning a tokenizer is
    ],
)
def test_a_signal_leaves_nothing(tmp_path, number, work):
    with writer(tmp_path / "out", work) as process:
        process.send_signal(number)
        assert (process.wait(20), everything_in(tmp_path)) == (128 + number, [])


def test_under_nohup_a_hangup_changes_nothing(tmp_path):
    with writer(tmp_path / "out", wrapper=["nohup"]) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate(b"\n")
    assert everything_in(tmp_path) == ["out", "out/first"]


@pytest.mark.parametrize("exists", [False, True])
def test_the_next_command_clears_what_a_killed_one_left(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with writer(tmp_path / "out"):
        pass
    with output_folder(tmp_path / "out") as draft:
        (draft / "second").touch()
    assert everything_in(tmp_path) == ["out", "out/second"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_an_empty_mount_point_is_filled(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a private mount cannot be made here")
    (disk := tmp_path / "disk" / "lost+found").mkdir(parents=True)
    (tmp_path / "out").mkdir()
    mounting = ["unshare", "-rm", "sh", "-c", f'mount --bind {disk.parent} {tmp_path / "out"} && exec "$@"', "sh"]
    with writer(tmp_path / "out", wrapper=mounting) as process:
        process.communicate(b"\n")
    assert (process.returncode, everything_in(disk.parent)) == (0, ["first", "lost+found"])


def test_the_working_directory_and_a_links_target_are_filled_and_a_loop_is_refused(tmp_path, monkeypatch, cli):
    text = tiny.write_jsonl(tmp_path / "text.jsonl", tiny.documents(5))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for name, target in {"link": "target", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    for output, status in {".": 0, "../link": 0, "../loop": 2}.items():
        assert cli("tokenizer", "train", text, "--vocab-size", 300, "--output", output)[0] == status
    assert Path("tokenizer.json").exists()
    assert (tmp_path / "target" / "tokenizer.json").exists()


def test_a_failure_to_read_names_the_input_and_one_to_write_the_output(tmp_path):
    with pytest.raises(glotta.UserError, match=r"^\S+/input: No such file"), output_folder(tmp_path / "out"):
        (tmp_path / "input").read_text()
    with pytest.raises(glotta.UserError, match="out cannot be written"), output_folder(tmp_path / "out") as draft:
        (draft / "absent" / "file").touch()
    assert everything_in(tmp_path) == []


def test_a_full_disk_under_gguf_is_named(tmp_path, cli):
    model = tiny.save_model(tmp_path / "model", hidden_size=256, num_hidden_layers=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        status, _, said = cli("export", model, "--format", "gguf", "--output", tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, f"{tmp_path / 'out'}: the disk is full" in said) == (1, True)
    assert list(tmp_path.iterdir()) == [model]


def test_every_file_follows_the_umask(recipe_for, tmp_path):
    recipe, earlier = recipe_for(lora={}, train={"steps": 1}), os.umask(0o027)
    try:
        run = glotta.train(recipe)
        exported = glotta.export(run, format="hf", output=tmp_path / "out")
        with atomic.new_file(run.folder / "state.safetensors") as draft:
            save_file({"a": torch.zeros(1)}, draft)
    finally:
        os.umask(earlier)
    files = [path for each in (run, exported) for path in each.folder.rglob("[!.]*") if path.is_file()]
    assert [path for path in files if stat.S_IMODE(path.stat().st_mode) != 0o640] == []


def test_a_file_that_fails_leaves_no_draft(tmp_path):
    with pytest.raises(UnicodeEncodeError):
        atomic.write_text(tmp_path / "a.txt", "\ud800")
    assert everything_in(tmp_path) == []
