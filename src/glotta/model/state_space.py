"""The mixers of state-space models such as Mamba, which multiply by some of their layers' weights themselves."""

import warnings

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel


def unadaptable(model: PreTrainedModel) -> list[str]:
    """The linear layers to leave out of LoRA's default targets, since a mixer would pass their adapters by.

    Where peft refuses any of a mixer's layers, only the one that takes its input is left: a fused scan reads the rest.
    """
    inner = [
        f"{path}.{name}"
        for path, module in model.named_modules()
        if _is_mixer(module)
        for name in _linear_layers(module)
        if name != _input_projection(module, model.config.get_text_config().hidden_size)
    ]
    names = {path.rpartition(".")[2] for path in inner}
    if not all(_peft_accepts(name, model.config) for name in names):
        return inner
    never_called = step_projections(model)
    return [path for path in inner if model.get_submodule(path) in never_called]


def step_projections(layer: nn.Module) -> set[nn.Module]:
    """The layers that widen a mixer's low-rank time steps to its channels. They are never called, only read."""
    return {
        linear
        for mixer in filter(_is_mixer, layer.modules())
        for child in mixer.children()
        for linear in [getattr(child, "base_layer", child)]
        if type(linear) is nn.Linear and linear.bias is not None
        if any(conv.in_channels == linear.out_features for conv in _convolutions(mixer))
    }


def _is_mixer(module: nn.Module) -> bool:
    """Whether the module has a convolution over time, and weights of its own for the state's decay."""
    return bool(_convolutions(module)) and any(True for _ in module.parameters(recurse=False))


def _convolutions(module: nn.Module) -> list[nn.Conv1d]:
    return [child for child in module.children() if isinstance(child, nn.Conv1d)]


def _linear_layers(module: nn.Module) -> dict[str, nn.Linear]:
    return {name: child for name, child in module.named_children() if isinstance(child, nn.Linear)}


def _input_projection(mixer: nn.Module, width: int) -> str | None:
    return next((name for name, linear in _linear_layers(mixer).items() if linear.in_features == width), None)


def _peft_accepts(name: str, config: PreTrainedConfig) -> bool:
    """Asks peft on a stand-in, since a refusal would leave the model itself half adapted."""
    stand_in = nn.ModuleDict({name: nn.Linear(1, 1, device="meta")})
    stand_in.config = config
    try:
        # It must draw no random numbers, which would change the start of the real adapter.
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            inject_adapter_in_model(LoraConfig(r=1, target_modules=[name]), stand_in, low_cpu_mem_usage=True)
    except ValueError:
        return False
    return True
