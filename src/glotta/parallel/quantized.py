"""bitsandbytes' layers, in a form that FSDP2 can shard."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

BYTES = torch.float8_e5m2  # never computed in: torch 2.11 shards no integers


def make_shardable(layer: nn.Module) -> None:
    """Turns quantized weights into plain bytes. Their small scales stay whole on each process."""
    module: Any
    for module in layer.modules():
        if type(module).__module__.startswith("bitsandbytes"):
            if is_int8 := hasattr(module, "init_8bit_state"):
                module.init_8bit_state()
                module.state.CB = None
            module.weight = nn.Parameter(module.weight.data.as_subclass(Tensor).view(BYTES), requires_grad=False)
            module.forward = partial(_int8_forward if is_int8 else _nf4_forward, module)


def _nf4_forward(module: Any, x: Tensor) -> Tensor:
    from bitsandbytes import matmul_4bit

    weight = module.weight.view(torch.uint8)
    return matmul_4bit(x.to(module.compute_dtype), weight.t(), module.quant_state, bias=module.bias).to(x.dtype)


def _int8_forward(module: Any, x: Tensor) -> Tensor:
    from bitsandbytes import matmul

    weight = module.weight.view(torch.int8)
    module.state.is_training, module.state.CB = module.training, weight
    return matmul(x, weight, bias=None if module.bias is None else module.bias.to(x.dtype), state=module.state)
