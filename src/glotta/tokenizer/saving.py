"""Saves a tokenizer so that transformers 4 and 5 open the same one."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glotta.storage import read_json, write_json
from glotta.tokenizer.loading import quiet_transformers
from glotta.tokenizer.pipeline import pipeline_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Both versions have this class, and it takes tokenizer.json as it is. A model's own class rebuilds parts of the
# pipeline, each version in its own way, and version 4 lacks the newer ones.
_GENERIC_CLASS = "PreTrainedTokenizerFast"
_USUAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_CLASS_ATTRIBUTES = ("model_input_names", "padding_side", "truncation_side")


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    with quiet_transformers():
        tokenizer.save_pretrained(folder)
    settings = read_json(file := folder / "tokenizer_config.json")
    if not _has_code_of_its_own(tokenizer, settings):
        settings |= _as_generic(tokenizer)
    # In version 4, extra_special_tokens is a mapping of those that have names, such as image_token.
    if unnamed := settings.pop("extra_special_tokens", None):
        settings["additional_special_tokens"] = unnamed
    settings.pop("model_specific_special_tokens", None)
    if named := {key: token for key, token in tokenizer.special_tokens_map.items() if key not in _USUAL_TOKENS}:
        settings["extra_special_tokens"] = named
    write_json(file, settings)


def _has_code_of_its_own(tokenizer: PreTrainedTokenizerBase, settings: dict[str, Any]) -> bool:
    """Whether its class does more than to build a pipeline, which the generic one could not take over."""
    from transformers import PreTrainedTokenizerFast

    classes = [each for each in type(tokenizer).__mro__ if each not in PreTrainedTokenizerFast.__mro__]
    methods = {name for each in classes for name, member in vars(each).items() if inspect.isfunction(member)}
    return "auto_map" in settings or bool(methods - {"__init__"})


def _as_generic(tokenizer: PreTrainedTokenizerBase) -> dict[str, Any]:
    settings = {"tokenizer_class": _GENERIC_CLASS} | {name: getattr(tokenizer, name) for name in _CLASS_ATTRIBUTES}
    splitter = pipeline_of(tokenizer)["pre_tokenizer"] or {}
    if "add_prefix_space" in splitter:  # version 4 overwrites the pipeline's with this one
        settings["add_prefix_space"] = splitter["add_prefix_space"]
    return settings
