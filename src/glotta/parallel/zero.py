"""DeepSpeed's ZeRO: stage 1 shards the optimizer's state, 2 also gradients, and 3 also weights.

The engine is left in fp32, with no clipping and no loss scale. Autocast and rescaling are glotta's, as everywhere.
"""

import logging
import math
import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from glotta.data import MicroBatch
from glotta.errors import UserError
from glotta.hardware import World, start_process_group
from glotta.model import whole_shape
from glotta.objectives import LossModule
from glotta.parallel.recomputing import merges_adapter, recompute
from glotta.parallel.state import Piece, StateReader
from glotta.parallel.strategy import MakeOptimizer, Rescaling, Strategy, StrategySpec
from glotta.recipe import decided

_BUCKET = 50_000_000  # elements; DeepSpeed's own default reserves 2 GB for each bucket


class Zero(Strategy):
    name = "DeepSpeed"

    def __init__(self, spec: StrategySpec, world: World) -> None:
        super().__init__(spec, world)
        self._settings = decided(spec.deepspeed)
        self.shards_weights = self._settings.stage == 3
        self._rescaling, self._norm_found = Rescaling(1, 0), math.inf
        self._largest_layer = 0  # a count of weights
        start_process_group(world.device)
        self._deepspeed = _import_deepspeed(world)

    def place(self, layer: nn.Module) -> None:
        if self.shards_weights:
            self._largest_layer = max(self._largest_layer, sum(weight.numel() for weight in layer.parameters()))
            if not self._spec.activation_checkpointing:
                recompute(layer, _saves_copy)
            self._shard(layer)

    def start(self, loss: LossModule, make_optimizer: MakeOptimizer) -> None:
        super().start(loss, make_optimizer)
        if self.shards_weights:
            self._shard(loss)
            # The chunked head uses these after the head's own call has returned.
            for weight in loss.scorer.model.get_output_embeddings().parameters():
                self._deepspeed.zero.register_external_parameter(loss.scorer, weight)
        self._moments = {weight: _moments(group) for group in self.optimizer.param_groups for weight in group["params"]}
        self.optimizer.register_step_pre_hook(self._rescale)
        with redirect_stdout(sys.stderr):
            self._engine, *_ = self._deepspeed.initialize(model=loss, optimizer=self.optimizer, config=self._config())
        self._module = self._engine
        # Stages 1 and 2 look for every group's moments when the first group has stepped, and never again.
        for group in self.optimizer.param_groups:
            for partition in group["params"]:
                step = torch.zeros((), device=partition.device if self.optimizer.defaults.get("fused") else "cpu")
                moments = {key: torch.zeros_like(partition) for key in _moments(group)}
                self.optimizer.state[partition] = {"step": step} | moments

    def backward(self, units: MicroBatch, scale: float, *, is_last: bool) -> Tensor:
        self._engine.set_gradient_accumulation_boundary(is_last)
        with self._without_cached_casts():
            sums = self._engine(units)
        self._engine.backward(sums[0] * (scale * self._world.size))
        if not is_last:
            self._engine.step()  # between boundaries, this only does its bookkeeping
        return sums.detach()

    def score(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        with self._evaluating():
            return self._engine(units, each_token=each_token)

    @property
    def why_no_trial_gradients(self) -> str | None:
        # Stage 3 would take a probe's backward pass through experts for a step's, and queue their gradients.
        return "Under stage 3" if self.shards_weights else super().why_no_trial_gradients

    def close(self) -> None:
        if self._world.size == 1:  # several processes end instead, and this would wait for their collectives
            self._engine.destroy()
            self._deepspeed.runtime.zero.parameter_offload.FWD_MODULE_STACK.clear()

    def update(self, learning_rate: float, rescaling: Rescaling) -> float:
        self._rescaling, self._norm_found = rescaling, math.inf
        self._set_rate(learning_rate)
        self._engine.step()
        return self._norm_found / rescaling.loss_scale

    def state(self) -> Iterator[Piece]:
        """This process's part of the training state. Each tensor is gathered, and the processes take turns to yield."""
        utils = self._deepspeed.utils
        steps = [state["step"] for state in self.optimizer.state.values() if "step" in state]
        for index, (name, weight) in enumerate(self.trained.items()):
            tensors = {f"weights/{name}": utils.safe_get_full_fp32_param(weight)}
            if steps:
                for key in self._moments[weight]:
                    tensors[f"optimizer/{name}/{key}"] = utils.safe_get_full_optimizer_state(weight, key)
                tensors[f"optimizer/{name}/step"] = torch.as_tensor(steps[0])
            if index % self._world.size == self._world.rank:
                yield from (Piece(key, tensor.detach().clone()) for key, tensor in tensors.items())

    def restore(self, saved: StateReader) -> None:
        self.restore_weights(saved)
        step = 0.0
        for name, weight in self.trained.items():
            if saved.names_under(f"optimizer/{name}"):
                step = float(saved.read(f"optimizer/{name}/step"))
                for key in self._moments[weight]:
                    self._setter("optimizer_state")(weight, self._read(saved, f"optimizer/{name}/{key}", weight), key)
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"].fill_(step)

    def restore_weights(self, saved: StateReader) -> None:
        saved.require_weights({name: whole_shape(w) for name, w in self.trained.items()})
        for name, weight in self.trained.items():
            self._setter("fp32_param")(weight, self._read(saved, f"weights/{name}", weight))
        # That set only the master copy. A step that changes nothing hands it to the model.
        self.backward([], 0, is_last=True)
        self.update(0, Rescaling(1, 0))

    def zero(self, weight: nn.Parameter) -> None:
        super().zero(weight)
        getattr(weight, "ds_tensor", weight).data.zero_()  # the shard, under stage 3
        self._setter("fp32_param")(weight, self._own_part(torch.zeros(whole_shape(weight))))

    def whole(self, weight: Tensor) -> Tensor:
        if not hasattr(weight, "ds_id"):
            return weight.detach().clone()  # it is a view of one flat buffer, which safetensors refuses
        with self._deepspeed.zero.GatheredParameters([weight]):
            return weight.detach().clone()

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with super()._evaluating(), self._without_cached_casts():
            yield

    def _shard(self, module: nn.Module) -> None:
        self._world.barrier()  # it sends weights, and loading may take one process longer than NCCL would wait
        self._deepspeed.zero.Init(module=module, config_dict_or_path=self._config(), dtype=torch.float32)

    def _without_cached_casts(self) -> torch.autocast:
        """A context that turns off autocast's weight cache under stage 3.

        The scorer's autocast inherits this. The cache would hold a cast of every weight until the pass ends.
        """
        return torch.autocast(self._world.device.type, enabled=False, cache_enabled=not self.shards_weights)

    def _read(self, saved: StateReader, name: str, weight: nn.Parameter) -> Tensor:
        return self._own_part(saved.read(name))

    def _own_part(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self._world.device)
        if not self.shards_weights:
            return tensor
        return F.pad(tensor.flatten(), (0, -tensor.numel() % self._world.size)).chunk(self._world.size)[
            self._world.rank
        ]

    def _setter(self, what: str) -> Any:
        """DeepSpeed's `safe_set_*` function for `what`.

        Stage 3 takes the local one, since the full one fails on a tensor that does not divide evenly among the
        processes.
        """
        return getattr(self._deepspeed.utils, f"safe_set_{'local' if self.shards_weights else 'full'}_{what}")

    def _rescale(self, optimizer: Optimizer, *_: Any) -> None:
        """Unscale and clip the gradients, or drop them after an overflow.

        This hook runs inside the engine's step, for each partition, once the norm over all processes is known.
        """
        norm = float(self._engine.optimizer._global_grad_norm)  # noqa: SLF001 (the public one is set after the step)
        self._norm_found = norm if norm >= 0 else math.inf  # it writes an overflow as -1
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            if not math.isfinite(self._norm_found):
                weight.grad = None
            elif weight.grad is not None:
                weight.grad *= self._rescaling.factor(norm)

    def _config(self) -> dict[str, Any]:
        zero: dict[str, Any] = {"stage": self._settings.stage, "reduce_bucket_size": _BUCKET}
        if self.shards_weights:  # by default, a billion gathered weights would wait for their next use
            zero |= {"stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 2 * self._largest_layer}
        else:
            zero["allgather_bucket_size"] = _BUCKET
        if self._settings.offload:
            zero["offload_optimizer"] = {"device": "cpu", "pin_memory": self._world.device.type == "cuda"}
        return {
            "train_micro_batch_size_per_gpu": 1,  # required, and unused: the batches are glotta's
            "gradient_accumulation_steps": 1,
            "gradient_clipping": 0.0,
            "zero_optimization": zero,
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
        }


def _saves_copy(module: nn.Module) -> bool:
    """Whether the module would keep a gathered weight alive until the backward pass under stage 3.

    Even a view keeps it alive. DeepSpeed handles `nn.Linear`, but not experts or GPT-2's `Conv1D`.
    """
    own = list(module.parameters(recurse=False))
    has_matrices = len(own) == len(list(module.parameters())) and any(weight.ndim > 1 for weight in own)
    return merges_adapter(module) or (has_matrices and not isinstance(module, nn.Linear))


def _moments(group: dict[str, Any]) -> tuple[str, ...]:
    return ("exp_avg",) if group.get("matrix") else ("exp_avg", "exp_avg_sq")  # Muon keeps one


def _import_deepspeed(world: World) -> Any:
    # Its first start compiles an extension, with the ninja that was installed beside this Python.
    if shutil.which("ninja") is None:
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    if world.device.type == "cpu" and shutil.which(os.environ.get("CXX", "c++")) is None:
        raise UserError("On a CPU, DeepSpeed needs a C++ compiler.", "Install one, or set train.strategy=fsdp.")
    os.environ.setdefault("LOCAL_RANK", "0")
    os.environ.setdefault("DS_ACCELERATOR", world.device.type)
    warnings.filterwarnings("ignore", r"`torch.distributed.\w+` is deprecated")  # of calls that DeepSpeed makes
    with redirect_stdout(sys.stderr):
        import deepspeed

        deepspeed.utils.logger.setLevel(logging.ERROR)
        deepspeed.init_distributed(dist_init_required=False)
    return deepspeed
