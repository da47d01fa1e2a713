"""Runs a stage's tasks on this machine's cores or under Slurm. datatrove records which are complete."""

import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import loky
from datatrove.executor import LocalPipelineExecutor, SlurmPipelineExecutor
from datatrove.io import DataFolder
from fsspec.implementations.local import LocalFileSystem
from loguru import logger

from glotta.console import Progress
from glotta.errors import GlottaError
from glotta.storage import exit_with_parent, fingerprint

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_AGAIN = "Run the same command again, and it resumes."

logger.disable("datatrove")  # it would print a page for each task


@dataclass(frozen=True)
class Stage:
    title: str
    pipeline: list[Any]  # datatrove's steps, or functions of (documents, rank, world size)
    tasks: int
    is_light: bool = False  # not worth starting workers for


Runner = Callable[[Stage, Path], None]  # takes the folder for the stage's logs


def data_folder(path: Path) -> DataFolder:
    """A bare path would be read as a URL."""
    return DataFolder(str(path), fs=LocalFileSystem())


def open_runner(executor: str, workers: int | None, work: Path) -> AbstractContextManager[Runner]:
    if executor == "slurm":
        return _slurm(workers or -1, f"glotta-prepare-{fingerprint(str(work.resolve()))[:12]}")
    return _local(workers or loky.cpu_count())


def run_stage(stage: Stage, runner: Runner, work: Path) -> None:
    """Runs the tasks that are not yet complete, and shows their progress."""
    logs, has_ended = work / "logs" / stage.title.lower().replace(" ", "-"), threading.Event()

    def done() -> int:
        return len(list(logs.glob("completions/*")))

    def watch() -> None:
        while not has_ended.wait(1):
            progress.update(done(), f"{done():,} of {stage.tasks:,} tasks")

    if done() < stage.tasks:
        with Progress(stage.title, stage.tasks, done()) as progress:
            (watcher := threading.Thread(target=watch, daemon=True)).start()
            try:
                runner(stage, logs)
            finally:
                has_ended.set()
                watcher.join()


class _PoolExecutor(LocalPipelineExecutor):
    """Runs in a pool that outlasts the stage, needs no guard in the caller's script, and notices a worker's death."""

    def run_in(self, pool: loky.ProcessPoolExecutor | None) -> None:
        if pool is None:
            for rank in self.get_incomplete_ranks():
                self.run_task(rank)
            return
        for task in as_completed([pool.submit(self.run_task, rank) for rank in self.get_incomplete_ranks()]):
            task.result()

    def run_task(self, rank: int) -> None:
        self._run_for_rank(rank)


@contextmanager
def _local(workers: int) -> Iterator[Runner]:
    pool = None

    def run(stage: Stage, logs: Path) -> None:
        nonlocal pool
        if pool is None and workers > 1 and stage.tasks > 1 and not stage.is_light:  # a small corpus never needs one
            start = {"initializer": exit_with_parent, "initargs": (os.getpid(),), "env": _ONE_THREAD}
            pool = loky.ProcessPoolExecutor(workers, **start)
        try:
            _PoolExecutor(stage.pipeline, stage.tasks, logging_dir=data_folder(logs)).run_in(pool)
        except loky.BrokenProcessPool:
            problem = f"{stage.title}: a worker was killed, perhaps for lack of memory."
            raise GlottaError(problem, f"{_AGAIN} Fewer --workers need less memory.") from None

    try:
        yield run
    finally:
        if pool:
            pool.shutdown(kill_workers=True)


class _SlurmExecutor(SlurmPipelineExecutor):
    """Leaves the partition, time and memory to the cluster and to SBATCH_ variables, and quotes its paths."""

    def get_sbatch_args(self, max_array: int = 1) -> dict[str, Any]:
        given = super().get_sbatch_args(max_array)
        return {key: given[key] for key in ("job-name", "array", "requeue")} | {"output": "/dev/null"}

    def get_launch_file_contents(self, sbatch_args: dict[str, Any], run_script: str) -> str:
        launcher = [sys.executable, "-m", "datatrove.tools.launch_pickled_pipeline", "executor.pik"]
        command = shlex.join(["exec", "env", *map("=".join, _ONE_THREAD.items()), *launcher])
        script = f"cd {shlex.quote(self.logging_dir.path)}; {command} >>slurm_logs/$SLURM_JOB_ID.out 2>&1"
        return super().get_launch_file_contents(sbatch_args, script)

    def launch_merge_stats(self) -> None:
        """The ledgers have the counts."""


@contextmanager
def _slurm(workers: int, name: str) -> Iterator[Runner]:
    own_jobs = ["--me", f"--name={name}"]

    def wait() -> None:
        while _slurm_command("squeue", "--noheader", *own_jobs):
            time.sleep(2)

    def run(stage: Stage, logs: Path) -> None:
        settings = {"time": "", "partition": "", "job_name": name, "workers": workers}
        executor = _SlurmExecutor(stage.pipeline, stage.tasks, logging_dir=data_folder(logs), **settings)
        try:
            executor.launch_job()
        except subprocess.CalledProcessError:
            remedy = "Set SBATCH_PARTITION, SBATCH_ACCOUNT or SBATCH_TIMELIMIT as your cluster needs."
            raise GlottaError("sbatch has refused the job.", remedy) from None
        wait()
        if failed := len(executor.get_incomplete_ranks()):
            problem = f"{stage.title}: {failed:,} of {stage.tasks:,} tasks have failed under Slurm."
            raise GlottaError(problem, f"Their logs are in {executor.slurm_logs_folder}. {_AGAIN}")

    _slurm_command("scancel", *own_jobs)  # those of a command that was killed
    wait()
    try:
        yield run
    finally:
        with suppress(GlottaError):
            _slurm_command("scancel", *own_jobs)


def _slurm_command(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise GlottaError(f"{command[0]} has failed: {done.stderr.strip()}", _AGAIN)
    return done.stdout.strip()
