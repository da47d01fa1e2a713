"""Finds the weights of a stored model that transformers passes over, and that no model saved from it has."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from glotta.console import counted, listed, say_once

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def report_unloaded(model: PreTrainedModel, name: str, weight_files: list[Path]) -> None:
    """Say which tensors in the files of the model `name` have no place in `model`, which may be a skeleton."""
    if unloaded := _unloaded(model, weight_files):
        paths = [path for path, _ in model.named_modules()]
        modules = {*paths, *(path.removeprefix(f"{model.base_model_prefix}.") for path in paths)}
        parts = dict.fromkeys(_missing_module(key, modules) for key in unloaded)
        count = counted(len(unloaded), "tensor")
        say_once(f"transformers does not load {count} of {name}, so the result lacks them: {listed(parts, 4)}.")


def _unloaded(model: PreTrainedModel, weight_files: list[Path]) -> list[str]:
    """Goes by transformers' own renaming, since its loading report leaves out what a class expects to ignore."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
    from transformers.modeling_utils import load_state_dict

    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    known = model.state_dict() | dict(model.named_buffers())
    # What else is stored under a layer without parts describes its weight, as the scales of a quantized one do.
    leaves = tuple(f"{path}." for path, module in model.named_modules() if not list(module.children()))
    keys = sorted(key for file in weight_files for key in load_state_dict(file, "meta") if key not in known)
    renamed = (rename_source_key(key, renamings, converters, model.base_model_prefix, known)[0] for key in keys)
    return [key for key in renamed if key not in known and not key.startswith(leaves)]


def _missing_module(key: str, modules: set[str]) -> str:
    """`key` cut down to the outermost module that the model lacks, such as mtp.*."""
    parts = key.split(".")
    paths = (".".join(parts[:depth]) for depth in range(1, len(parts)))
    return next((f"{path}.*" for path in paths if path not in modules), key)
