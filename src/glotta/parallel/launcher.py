"""Starting one process for each device, through torchrun's own agent."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glotta.errors import GlottaError
from glotta.parallel.failures import FAILURE_FILE, LostContact, Stopped, failure_from
from glotta.storage import exit_with_parent

_LAUNCHER = "GLOTTA_LAUNCHER_PID"
_SECONDS_TO_STOP = 3600  # for the step and the checkpoint after a signal; torchrun's own limit is 30


def launch(module: str, work: object, processes: int) -> None:
    """Run `python -m MODULE` in each process, where `launched_work` returns `work`. Raises the first failure."""
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    with tempfile.TemporaryDirectory() as folder, _agent_settings(failure := Path(folder, "failure.json")):
        (work_file := Path(folder, "work.pickle")).write_bytes(pickle.dumps(work))
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=processes,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
        )
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which the agent would undo
            config.signals_to_handle = "SIGTERM,SIGINT,SIGQUIT"
        try:
            elastic_launch(config, sys.executable)("-m", module, str(work_file))
        except SignalException as stop:
            early = Stopped("Stopped before training began.", stop.sigval)
            raise failure_from(failure.read_text()) if failure.exists() else early from None
        except ChildFailedError as failed:
            for rank, ending in failed.failures.items():
                if ending.exitcode == -signal.SIGKILL and not _is_explained(failure):
                    raise GlottaError(
                        f"Process {rank} was killed, perhaps by the system for lack of memory.",
                        "Run the same command "
                        "to resume, if need be with a lower train.micro_batch_tokens or train.strategy=fsdp.",
                    ) from None
            rank, ending = failed.get_first_failure()
            unexplained = GlottaError(f"Process {rank} ended with status {ending.exitcode}.")
            raise failure_from(failure.read_text()) if failure.exists() else unexplained from None


def launched_work() -> Any:
    """The `work` that `launch` passed to this process."""
    return pickle.loads(Path(sys.argv[1]).read_bytes())


def die_with_launcher() -> None:
    """Ends this process when its launcher is gone. torchrun's workers have their own session, and would train on."""
    if "TORCHELASTIC_RUN_ID" in os.environ and os.name == "posix":
        exit_with_parent(int(os.environ.get(_LAUNCHER) or os.getppid()))


def _is_explained(failure: Path) -> bool:
    return failure.exists() and not isinstance(failure_from(failure.read_text()), LostContact)


@contextmanager
def _agent_settings(failure: Path) -> Iterator[None]:
    """Sets the environment that the agent passes on, and quiets its log. Restores both, and the signal handlers."""
    environment = dict(os.environ)
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    loggers = [logging.getLogger(name) for name in logging.root.manager.loggerDict if "torch.distributed" in name]
    levels = [logger.level for logger in loggers]
    os.environ.update({_LAUNCHER: str(os.getpid()), FAILURE_FILE: str(failure)})
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(_SECONDS_TO_STOP))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)
