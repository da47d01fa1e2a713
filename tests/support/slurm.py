"""A real Slurm: a controller and two nodes of a test's own, on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.processes import free_port

needs_slurm = pytest.mark.skipif(
    not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))), reason="Slurm is not installed"
)

SETTINGS = """
ClusterName=glotta
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
GresTypes=gpu
MailProg=/bin/true
PartitionName=all Nodes=ALL Default=YES
"""


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def running_cluster(folder, monkeypatch):
    host, user = socket.gethostname().partition(".")[0], getpass.getuser()
    names = host, f"{host}-second"  # the script reaches the first by its name
    nodes = "".join(f"NodeName={name} NodeAddr=127.0.0.1 Port={free_port()} CPUs=4\n" for name in names)
    (folder / "slurm.conf").write_text(SETTINGS.format(host=host, port=free_port(), user=user, folder=folder) + nodes)
    (folder / "munge.key").write_bytes(os.urandom(128))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def start(*command):
        daemon = daemons.enter_context(subprocess.Popen(command, cwd=folder))
        daemons.callback(daemon.terminate)

    with ExitStack() as daemons:
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        for name in names:
            start("slurmd", "-D", "-N", name)
        wait_until(lambda: run("sinfo", "--noheader", "--format=%t") == "idle")
        yield
        run("scancel", "--partition=all")
        wait_until(lambda: not run("squeue", "--noheader"))
