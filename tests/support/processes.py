"""Runs several trainings in one set of processes, since starting processes takes longer than training tiny models."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

import glotta
from benchmarks.gpu.live_bytes import LiveBytes
from glotta.hardware.world import join
from glotta.parallel.strategy import Rescaling
from glotta.planning.plan import make_plan
from glotta.training.progress import sample_answers
from glotta.training.setup import set_up

ROOT = Path(__file__).parents[2]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


SMALL_CARD = """
import os, torch

def allocate(module, arguments):
    if type(module).__name__ == "LlamaDecoderLayer" and arguments[0].shape[1] > {tokens}:
        raise torch.OutOfMemoryError("CUDA out of memory.")

if os.environ.get("RANK") == "1":
    torch.nn.modules.module.register_module_forward_pre_hook(allocate)
"""


def starve_a_process(monkeypatch, folder, tokens):
    """In what is started from here on, process 1 raises a GPU's error at a micro-batch of more tokens."""
    (site := folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(SMALL_CARD.format(tokens=tokens))
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def run_under_torchrun(processes, jobs, folder, machines=1):
    """Each job is the keyword arguments of `glotta.train`, or `observed(...)`. Returns the first machine's log."""
    path = folder / f"jobs-{processes}.json"
    path.write_text(json.dumps(jobs, default=str))
    command = [*TORCHRUN, f"--nnodes={machines}", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    program = ["-m", "tests.support.processes", path]
    logs, launchers = [folder / f"machine-{machine}.log" for machine in range(machines)], []
    try:
        for machine, log in enumerate(logs):
            with log.open("w") as stream:
                launchers.append(
                    subprocess.Popen([*command, f"--node-rank={machine}", *program], stderr=stream, cwd=ROOT)
                )
        for launcher, log in zip(launchers, logs, strict=True):
            assert launcher.wait(900) == 0, log.read_text()[-9000:]
    finally:
        for launcher in launchers:
            launcher.terminate()
    return logs[0].read_text()


def observed(figure, job):
    """The job is set up and handed to the function `figure`, in place of training."""
    return {"figure": figure.__name__, "recipe": job["recipe"]}


def figure_of(output):
    return json.loads(output.with_suffix(".json").read_text())


def bytes_left_by_a_forward_pass(strategy):
    """Of two tokens, so that activations hardly count."""

    def step():
        strategy.backward([], 1, is_last=True)
        strategy.update(0, Rescaling(1, 0))

    step()  # stage 3 learns from it what to gather ahead
    alive = []
    with LiveBytes() as live, strategy.loss.scorer.register_forward_hook(lambda *_: alive.append(live.now())):
        step()
        between_steps = live.now()
        step()
    return alive[-1] - between_steps


def all_reduces_of_two_micro_batches(strategy):
    counts = []
    for is_last in (False, True):
        with torch.profiler.profile() as profile:
            strategy.backward([], 1, is_last=is_last)
        counts.append(sum(event.name == "c10d::allreduce_" for event in profile.events()))
    return counts


def observe(figure, recipe):
    world = join(torch.device("cpu"))
    value = globals()[figure](set_up(make_plan(glotta.load_recipe(recipe), world), world).strategy)
    if world.is_main:
        Path(recipe["output"]).with_suffix(".json").write_text(json.dumps(value))


if __name__ == "__main__":
    sample_answers._NEW_TOKENS = 2  # as in the tests' own process
    for job in json.loads(Path(sys.argv[1]).read_text()):
        (observe if "figure" in job else glotta.train)(**job)
