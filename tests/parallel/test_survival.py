"""Real processes, stopped, killed and starved."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

import glotta
from benchmarks.survival import survive
from glotta.runs.folder import RunFolder
from tests.support import tiny
from tests.support.processes import TORCHRUN, free_port, starve_a_process

GLOTTA = [sys.executable, "-m", "glotta"]
ENDLESS = {"steps": 100_000, "schedule": "constant", "warmup_steps": 0}
STARVED = """
import resource, sys, psutil, glotta.cli, glotta.training.run
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (900 << 20),) * 2)
glotta.cli.main(sys.argv[1:])
"""


@contextmanager
def training(recipe, *arguments):
    """Yields a run that has taken some steps, and its worker processes."""
    with subprocess.Popen([*GLOTTA, "train", recipe, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("step 3/" in line for line in process.stderr)
            yield process, psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()


def assert_all_end(workers):
    deadline = time.monotonic() + 40
    while any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(("number", "devices"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_finishes_the_step_saves_and_exits(recipe_for, tmp_path, number, devices):
    recipe = recipe_for(tiny.chats(2000), train=ENDLESS, checkpoint={"every": 0})
    with training(recipe, f"--devices={devices}") as (process, workers):
        with pytest.raises(glotta.UserError, match="in use by a run that is still going"):
            glotta.train(recipe)
        process.send_signal(number)
        error = process.stderr.read()
        assert process.wait() == 128 + number
        assert_all_end(workers)
    (step,) = re.findall(r"Stopped after step (\d+)", error)
    assert "Traceback" not in error
    assert tiny.metrics(tmp_path / "run")[-1]["step"] == int(step)
    assert (tmp_path / "run" / "checkpoints" / f"step-{int(step):08d}" / "checkpoint.json").exists()


def test_when_one_process_is_killed_all_end_with_one_message(recipe_for):
    with training(recipe_for(train=ENDLESS), "--devices=2") as (process, workers):
        workers[-1].kill()
        error = process.stderr.read()
        assert (process.wait(), error.count("was killed"), "Traceback" in error) == (1, 1, False)
        assert_all_end(workers)


@pytest.mark.slow
def test_workers_do_not_outlive_a_launcher_that_is_killed(recipe_for):
    with training(recipe_for(train=ENDLESS), "--devices=2") as (process, workers):
        process.kill()
        assert len(workers) == 2
        assert_all_end(workers)


def test_a_mistake_that_the_main_process_finds_is_told_once_with_status_2(recipe_for):
    recipe = recipe_for([tiny.chat("a", "b"), {"messages": []}])
    result = subprocess.run([*GLOTTA, "train", recipe, "--devices=2"], capture_output=True, text=True, timeout=200)
    assert (result.returncode, result.stderr.count("data.jsonl, line 2")) == (2, 1)
    assert "Traceback" not in result.stderr


def test_two_launchers_joined_as_two_nodes_train_one_model(recipe_for, tmp_path):
    recipe = recipe_for(train={"strategy": "fsdp", "learning_rate": 1e-3})
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [
        subprocess.Popen(
            [*TORCHRUN, *meeting, f"--node-rank={rank}", "-m", "glotta", "train", recipe],
            env=os.environ | {"GLOTTA_CACHE": str(tmp_path / f"cache-{rank}")},  # they share the output alone
        )
        for rank in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    alone = glotta.train(recipe, ["train.strategy=ddp", f"output={tmp_path / 'alone'}"])
    assert tiny.curve(tmp_path / "run") == pytest.approx(tiny.curve(alone), rel=1e-4)
    assert len(list(tmp_path.glob("run/checkpoints/*/*.safetensors"))) == 2


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_like_an_undisturbed_one(recipe_for, tmp_path):
    recipe = recipe_for(tiny.chats(50), lora={"dropout": 0.1}, train={"steps": 40}, checkpoint={"every": 2, "keep": 1})
    outcome = survive(recipe, tmp_path, kills=4)
    assert (outcome.kills, outcome.same_weights, outcome.same_metrics) == (4, True, True)
    assert outcome.during_saves >= 1


def test_a_full_disk_gives_a_clear_message_and_loses_no_checkpoint(recipe_for, cli, tmp_path):
    recipe = recipe_for(train=ENDLESS | {"steps": 4}, checkpoint={"every": 2, "keep": 1})
    expected = glotta.train(recipe, [f"output={tmp_path / 'undisturbed'}"])
    glotta.train(recipe, ["train.steps=2"])

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))  # writes fail part-way, as on a full disk
    try:
        status, _, error = cli("train", recipe)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "the disk is full" in error) == (1, True)
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["step-00000002"]
    tiny.assert_same_weights(glotta.train(recipe), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.slow
def test_running_out_of_memory_says_what_to_change_and_resumes_with_that(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", intermediate_size=4096)
    settings = {"batch_size": 64, "steps": 1, "micro_batch_tokens": 8192, "activation_checkpointing": False}
    recipe = recipe_for(tiny.documents(300), base, data={"max_length": 128}, train=settings)
    command = [sys.executable, "-c", STARVED, "train", recipe]
    starved = subprocess.run(command, capture_output=True, text=True)
    assert (starved.returncode, "Out of memory" in starved.stderr, "Traceback" in starved.stderr) == (1, True, False)
    advice = re.findall(r"train\.micro_batch_tokens=\d+", starved.stderr)
    resumed = subprocess.run([*command, *advice], capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.slow
def test_an_automatic_micro_batch_is_lowered_until_the_step_fits(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", intermediate_size=32768)
    recipe = recipe_for(tiny.documents(100), base, data={"max_length": 64}, train={"batch_size": 24, "steps": 1})
    starved = subprocess.run([sys.executable, "-c", STARVED, "train", recipe], capture_output=True, text=True)
    assert starved.returncode == 0, starved.stderr
    *_, lowered = re.findall(r"micro_batch_tokens is lowered to ([\d,]+), and the work is done again", starved.stderr)
    assert RunFolder(tmp_path / "run").identity().recipe.train.micro_batch_tokens == int(lowered.replace(",", ""))
    roomy = glotta.train(recipe, [f"output={tmp_path / 'roomy'}"])
    for key in ("loss", "grad_norm"):
        assert tiny.curve(tmp_path / "run", key) == pytest.approx(tiny.curve(roomy, key), rel=1e-4)


@pytest.mark.slow
def test_when_one_of_two_runs_out_of_memory_both_start_again_with_less(recipe_for, tmp_path, monkeypatch, cli):
    recipe = recipe_for(tiny.chats(32), train={"batch_size": 16, "steps": 3})
    expected = tiny.curve(glotta.train(recipe, [f"output={tmp_path / 'roomy'}"]))
    starve_a_process(monkeypatch, tmp_path, tokens=200)
    status, _, error = cli("train", recipe, "--devices=2")
    assert (status, error.count("The run starts again from its last checkpoint")) == (0, 1), error
    assert tiny.curve(tmp_path / "run") == pytest.approx(expected, rel=1e-4)
