"""Which weights get LoRA. One rule holds for every family.

"all-linear" is every linear map of the language model, each expert's too. It leaves out the head, routers, and a
wrapper's towers. A list of names chooses among the language model's modules and stacks of experts.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from torch import Size, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from glotta.errors import UserError
from glotta.model.adapters.rows import PREFIX, is_named
from glotta.model.layers import expert_stacks
from glotta.model.state_space import unadaptable
from glotta.model.wrappers import towers_of
from glotta.recipe import Lora

# The projections that a stack holds together, under the names that a dense layer has for them.
_FUSED = {"gate_up_proj": ("gate_proj", "up_proj")}


def targets_for_peft(model: PreTrainedModel, lora: Lora, resumed: Mapping[str, Size]) -> dict[str, Any]:
    """The settings of peft's config that say where the adapter goes.

    `resumed` are the shapes of the weights in a checkpoint that is continued, whose targets are kept.
    """
    towers, all_stacks = towers_of(model), _stacks(model)
    in_towers = {module for tower in towers.values() for module in tower.modules()}
    own = {path: module for path, module in model.named_modules() if module not in in_towers}
    modules, stacks = _chosen(model, lora, own, all_stacks)
    adapted = {_adapted_module(name) for name in resumed if ".lora_" in name}
    is_older = not _follows_rule(model, lora, resumed, modules, stacks)
    _require_named(lora, dict(model.named_modules()) if is_older else own, all_stacks)
    if is_older or not (towers or all_stacks):
        return _left_to_peft(model, lora, adapted)
    if resumed:
        stacks = [stack for stack in stacks if stack.rpartition(".")[0] in adapted]
    return {
        "target_modules": _short_names(modules, own),
        "target_parameters": _short_names(stacks, all_stacks) or None,
        "exclude_modules": rf"({'|'.join(map(re.escape, towers))})(\..*)?" if towers else None,
    }


def _chosen(
    model: PreTrainedModel, lora: Lora, own: dict[str, nn.Module], stacks: list[str]
) -> tuple[list[str], list[str]]:
    """The paths of the modules, and of the stacks of experts, that `lora.targets` stands for."""
    if lora.targets == "all-linear":
        left_out = {*unadaptable(model), *(path for path in own if "router" in path.split(".")), *_routers(model)}
        linear = (path for path, module in own.items() if isinstance(module, nn.Linear | Conv1D))
        modules = [path for path in linear if path not in left_out and own[path] is not model.get_output_embeddings()]
    else:
        stacks = [stack for stack in stacks if _names_for(stack, lora.targets)]
        holders = {stack.rpartition(".")[0] for stack in stacks}
        modules = [path for path in own if path not in holders and any(is_named(path, name) for name in lora.targets)]
    return _unsaved(modules, lora), _unsaved(stacks, lora)


def _follows_rule(
    model: PreTrainedModel, lora: Lora, resumed: Mapping[str, Size], modules: list[str], stacks: list[str]
) -> bool:
    """Whether a checkpoint has LoRA on nothing but `modules` and `stacks`, and of the recipe's rank."""
    holders = {stack.rpartition(".")[0] for stack in stacks}
    ranks = dict.fromkeys(modules, lora.rank)
    ranks |= {holder: lora.rank * model.get_submodule(holder).num_experts for holder in holders}
    return all(ranks.get(_adapted_module(name)) == shape[0] for name, shape in resumed.items() if ".lora_A." in name)


def _left_to_peft(model: PreTrainedModel, lora: Lora, adapted: Collection[str]) -> dict[str, Any]:
    """peft's own reading of the targets. It is the rule's for a dense text model, and what older checkpoints hold."""
    unused = [path for path in unadaptable(model) if path not in adapted]
    excluded = _routers(model) + unused if lora.targets == "all-linear" else []
    return {"target_modules": lora.targets, "exclude_modules": excluded or None}


def _stacks(model: nn.Module) -> list[str]:
    return [
        f"{path}.{name}"
        for path, module in model.named_modules()
        for name, weight in expert_stacks(module).items()
        if weight.is_floating_point()
    ]


def _routers(model: nn.Module) -> list[str]:
    """The routers that are linear layers. They return more than a tensor."""
    linear = ((path, module) for path, module in model.named_modules() if isinstance(module, nn.Linear))
    return [path for path, module in linear if type(module).__name__.endswith("Router")]


def _names_for(stack: str, names: Collection[str]) -> list[str]:
    """Those of `names` that choose this stack: its own, its module's, or those of all the projections in it."""
    holder, _, leaf = stack.rpartition(".")
    parts = _FUSED.get(leaf, ())
    direct = [name for name in names if is_named(stack, name) or is_named(holder, name)]
    return direct + (list(parts) if set(parts) <= set(names) else [])


def _unsaved(paths: list[str], lora: Lora) -> list[str]:
    """The paths outside the modules that train whole."""
    return [path for path in paths if not any(f".{name}." in f".{path}." for name in lora.modules_to_save)]


def _adapted_module(weight_name: str) -> str:
    return weight_name.partition(PREFIX)[2].partition(".lora_")[0].replace(".base_layer", "")


def _short_names(chosen: list[str], among: Collection[str]) -> list[str]:
    """Names that match the `chosen` paths alone. A parent's name stays, or peft would extend `down_proj` to experts."""
    others = set(among).difference(chosen)
    endings = {path: ".".join(path.split(".")[-2:]) for path in chosen}
    exact = {ending for ending in set(endings.values()) if not any(is_named(other, ending) for other in others)}
    return sorted({ending if ending in exact else path for path, ending in endings.items()})


def _require_named(lora: Lora, modules: dict[str, nn.Module], stacks: list[str]) -> None:
    """Refuses a name that matches nothing. peft passes over it as long as another one matches."""
    targets = [] if lora.targets == "all-linear" else lora.targets
    of_experts = {name for stack in stacks for name in _names_for(stack, targets)}
    wanted = [("targets", name) for name in targets if name not in of_experts]
    for key, name in wanted + [("modules_to_save", name) for name in lora.modules_to_save]:
        if not any(is_named(path, name) for path in modules):
            layers = [path for path, module in modules.items() if isinstance(module, nn.Linear | Conv1D | nn.Embedding)]
            known = ", ".join(dict.fromkeys(path.rpartition(".")[2] for path in layers + stacks))
            raise UserError(f'lora.{key}: the model has no module "{name}".', f"Its layers are: {known}.")
