"""recipes/slurm.sh under a real Slurm."""

import psutil

from tests.support import tiny
from tests.support.processes import starve_a_process
from tests.support.slurm import needs_slurm, run, wait_until

pytestmark = needs_slurm


class Job:
    def __init__(self, recipe, output, *flags, minutes=60):
        self.run, self._log = output, output.with_suffix(".log")
        self._log.touch()
        shape = ["--nodes=2", "--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-node=0", f"--time={minutes}"]
        command = [tiny.REPOSITORY / "recipes" / "slurm.sh", recipe, *flags, f"output={output}"]
        self.id = run("sbatch", "--parsable", f"--output={self._log}", *shape, *command)

    @property
    def log(self):
        return self._log.read_text()

    def field(self, name):
        return run("squeue", "--noheader", "--states=all", f"--jobs={self.id}", f"--Format={name}")

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.field("state") in ("FAILED", "COMPLETED"))
        assert self.log.count(text) >= times, self.log

    def ending(self):
        wait_until(lambda: not run("squeue", "--noheader", f"--jobs={self.id}"))
        return self.field("state"), int(self.field("restartcnt"))

    def workers(self):
        return [p for p in psutil.process_iter(["name", "cmdline"]) if p.info["name"] == "glotta" and self._is_own(p)]

    def _is_own(self, process):
        return f"output={self.run}" in process.info["cmdline"]


def test_a_job_that_is_requeued_and_runs_out_of_time_ends_like_an_undisturbed_one(cluster, recipe_for, tmp_path):
    settings = {"steps": 60, "strategy": "fsdp", "learning_rate": 1e-3}
    recipe = recipe_for(tiny.chats(300), train=settings, checkpoint={"every": 10})
    job = Job(recipe, tmp_path / "disturbed", "--restart")

    job.wait_for("step 12/")
    run("scontrol", "requeue", job.id)
    job.wait_for("step 30/")
    for worker in (workers := job.workers()):
        worker.suspend()  # Slurm looks at the time twice a minute, by when the run would be over
    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=10")
    job.wait_for("The time limit is near.")
    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=60")
    for worker in workers:
        worker.resume()

    assert (job.ending(), len(workers)) == (("COMPLETED", 2), 4), job.log
    assert "as 2 replicas of 2 shards" in job.log
    assert (job.log.count("Continuing from"), "which is saved" in job.log, "Traceback" in job.log) == (2, True, False)
    undisturbed = Job(recipe, tmp_path / "undisturbed")
    assert undisturbed.ending() == ("COMPLETED", 0)
    tiny.assert_same_weights(job.run, undisturbed.run)
    assert tiny.curve(job.run) == tiny.curve(undisturbed.run)


def test_a_job_that_runs_out_of_memory_is_requeued_with_less(cluster, recipe_for, tmp_path, monkeypatch):
    starve_a_process(monkeypatch, tmp_path, tokens=200)
    job = Job(recipe_for(tiny.chats(64), train={"batch_size": 32, "steps": 3}), tmp_path / "starved")
    assert job.ending() == ("COMPLETED", 1), job.log
    assert "micro_batch_tokens is lowered" in job.log


def test_a_job_with_a_short_time_limit_is_not_stopped_early(cluster, recipe_for, tmp_path):
    job = Job(recipe_for(train={"steps": 20}), tmp_path / "short", minutes=10)
    job.wait_for("step 2/")
    run("scancel", "--batch", "--signal=USR1", job.id)
    assert job.ending() == ("COMPLETED", 0), job.log
    assert "is not requeued" in job.log


def test_a_job_that_is_cancelled_or_mistaken_is_not_requeued(cluster, recipe_for, tmp_path):
    cancelled = Job(recipe_for(train={"steps": 100_000}), tmp_path / "cancelled")
    cancelled.wait_for("step 2/")
    run("scancel", cancelled.id)
    assert cancelled.ending() == ("CANCELLED", 0)

    mistaken = Job(recipe_for([tiny.chat("a", "b"), {"messages": []}]), tmp_path / "mistaken")
    assert mistaken.ending() == ("FAILED", 0)
    assert "data.jsonl, line 2" in mistaken.log
