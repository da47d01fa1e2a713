"""Freezing weights by name."""

import fnmatch
import re

from torch import nn

from glotta.errors import UserError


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


def _matches(pattern: str, name: str) -> bool:
    if any(wildcard in pattern for wildcard in "*?["):
        return fnmatch.fnmatchcase(name, f"*{pattern}") or fnmatch.fnmatchcase(name, f"*{pattern}.*")
    # "layers.1" is no part of "layers.10".
    before = r"(?<!\d)" if pattern[0].isdigit() else ""
    after = r"(?!\d)" if pattern[-1].isdigit() else ""
    return re.search(before + re.escape(pattern) + after, name) is not None
