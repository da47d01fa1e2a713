"""The processes of a run, and the collectives that they use outside the model."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from glotta.errors import GlottaError, UserError
from glotta.hardware.devices import choose_device, memory_of

T = TypeVar("T")

_PATIENCE = timedelta(days=30)  # one process may tokenize for as long as that takes


@dataclass(frozen=True)
class World:
    """This process's device and rank among the processes of a run. The default is a single process."""

    device: torch.device = field(default_factory=choose_device)
    rank: int = 0
    size: int = 1
    local_size: int = 1  # the processes on this machine
    store: dist.Store | None = None
    control: Any = None  # a gloo group, which waits without holding a GPU and without a watchdog

    @classmethod
    def planned(cls, device: torch.device, devices: int | None = None) -> "World":
        """The processes that a job would start on this machine: `devices` of them, or by default one for each GPU."""
        gpus = torch.cuda.device_count() if device.type == "cuda" else 0
        if devices is not None and (devices < 1 or 0 < gpus < devices):
            raise UserError(f"--devices is {devices}.", f"Give a number from 1 {f'to {gpus}' if gpus else 'up'}.")
        size = devices or max(gpus, 1)
        return cls(_shared_by(size, device), size=size, local_size=size)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def memory(self) -> int:
        """The bytes of device memory that this process may use."""
        return memory_of(self.device) // (self.local_size if self.device.type == "cpu" else 1)

    def total(self, *values: float) -> list[float]:
        """Each value summed over all processes."""
        if self.size == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(summed, group=self.control)
        return summed.tolist()

    def barrier(self) -> None:
        self.total(0)

    def gather(self, value: T) -> list[T]:
        """Every process's value, on every process."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.control)
        return values

    def by_the_first(self, name: str, work: Callable[[], str]) -> str:
        """The first process to get here does `work`, and any others get its result. None waits for the rest."""
        if self.store is None:
            return work()
        if self.store.add(f"{name}/arrived", 1) == 1:
            self.store.set(name, work())
        return self.store.get(name).decode()

    def from_main(self, work: Callable[[], T]) -> T:
        """The main process does `work` while the others wait. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: Any = None
        try:
            outcome = work() if self.is_main else None
        except GlottaError as error:
            outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, GlottaError):
            raise outcome
        return outcome


def is_launched() -> bool:
    """Whether torchrun, or a launcher like it, started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@cache
def join(device: torch.device) -> World:
    """Join the process group that torchrun describes in the environment. It lasts as long as the process."""
    if device.type == "cuda":
        device = torch.device("cuda", local_rank := int(os.environ.get("LOCAL_RANK", 0)))
        if local_rank >= torch.cuda.device_count():
            raise UserError(f"This machine has {torch.cuda.device_count()} GPUs.", "Start one process for each.")
        torch.cuda.set_device(device)
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"glotta/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    device = _shared_by(size, device)
    start_process_group(device, store, rank, size)
    control = dist.new_group(backend="gloo", timeout=_PATIENCE)
    return World(device, rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", 1)), store, control)


def _shared_by(processes: int, device: torch.device) -> torch.device:
    """The device for that many processes: the CPU in place of an Apple GPU, which has no collectives."""
    return torch.device("cpu") if device.type == "mps" and processes > 1 else device


def start_process_group(device: torch.device, store: dist.Store | None = None, rank: int = 0, size: int = 1) -> None:
    """Start the default process group if there is none. FSDP and DeepSpeed need one even for a single process."""
    if not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=store or dist.HashStore(), rank=rank, world_size=size)
        atexit.register(leave)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
