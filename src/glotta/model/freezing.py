"""Which weights train: freezing some by name, and counting the rest."""

import fnmatch
import re
from collections import Counter

from torch import nn

from glotta.errors import UserError
from glotta.model.layers import whole_shape

# What peft and parametrizations put after a module's own name.
_WRAPPING = re.compile(r"(\.base_layer)*\.(lora_|modules_to_save|token_adapter|parametrizations).*|\.(weight|bias)$")


def freeze(model: nn.Module, patterns: list[str]) -> None:
    """Freezes the weights whose names match. A tied weight is frozen if any of its names does."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        matches = [name for name in weights if _matches(pattern, name)]
        if not matches:
            shapes = dict.fromkeys(re.sub(r"\.\d+\.", ".N.", name).rpartition(".")[0] for name in weights)
            raise UserError(f'model.freeze: "{pattern}" matches nothing.', f"The weights are in: {', '.join(shapes)}.")
        for name in matches:
            weights[name].requires_grad = False
    if patterns and not any(weight.requires_grad for weight in weights.values()):
        raise UserError("model.freeze matches everything that would train.", "Narrow its patterns.")


def trained_parts(model: nn.Module) -> dict[str, int]:
    """How many weights train in each kind of module, such as `q_proj` or `experts`, over all layers."""
    counts = Counter[str]()
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            counts[_WRAPPING.sub("", name).rpartition(".")[2]] += whole_shape(weight).numel()
    return dict(counts)


def _matches(pattern: str, name: str) -> bool:
    if any(wildcard in pattern for wildcard in "*?["):
        return fnmatch.fnmatchcase(name, f"*{pattern}") or fnmatch.fnmatchcase(name, f"*{pattern}.*")
    # "layers.1" is no part of "layers.10".
    before = r"(?<!\d)" if pattern[0].isdigit() else ""
    after = r"(?!\d)" if pattern[-1].isdigit() else ""
    return re.search(before + re.escape(pattern) + after, name) is not None
