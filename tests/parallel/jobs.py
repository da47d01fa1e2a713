"""Runs several trainings in one set of processes, since starting processes takes longer than training tiny models."""

import json
import subprocess
import sys
from pathlib import Path

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]


def run_under_torchrun(processes, jobs, folder):
    """Each job is the keyword arguments of `glotta.train`."""
    path = folder / f"jobs-{processes}.json"
    path.write_text(json.dumps(jobs, default=str))
    command = [*TORCHRUN, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", f"--nproc-per-node={processes}"]
    result = subprocess.run([*command, __file__, path], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-9000:]
    return result.stderr


if __name__ == "__main__":
    import glotta

    for job in json.loads(Path(sys.argv[1]).read_text()):
        glotta.train(**job)
