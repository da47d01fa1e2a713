"""Writes a config.json so that transformers 4.57, which many servers pin, reads the same model from it as version 5.

Version 4 passes over the fields that it does not know, and takes defaults for those that it misses. So each renamed
field is written under its old name too. Version 5 still reads the old names, which shows what they mean to a family.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glotta.console import say_once, warn_once
from glotta.storage import read_json, write_json
from glotta.tokenizer import quiet_transformers

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig

Fields = dict[str, Any]

_STATE_SPACE_LAYERS = {"linear_attention": "mamba", "full_attention": "attention"}


def make_config_portable(folder: Path, config: PreTrainedConfig, dtype: torch.dtype) -> None:
    """Rewrite the config.json that `config` was saved as, for weights in `dtype`. Says if version 4 cannot read it."""
    fields = read_json(file := folder / "config.json")
    if unknown := _unknown_type(config):
        say_once(f"The result needs transformers 5: a server with 4.57 does not know the model type {unknown}.")
    for part, its_fields in _parts(config, fields):
        its_fields["dtype"] = str(dtype).removeprefix("torch.")  # saving has taken that of the first weight in memory
        if not unknown:
            its_fields |= _old_rope(part, its_fields) | _old_layer_types(its_fields) | _aliases(part, its_fields)
    write_json(file, fields)


def _parts(config: PreTrainedConfig, fields: Fields) -> Iterator[tuple[PreTrainedConfig, Fields]]:
    """The config and those nested in it, such as text_config, each with its saved fields."""
    yield config, fields
    for key in config.sub_configs:
        if fields.get(key):
            yield from _parts(getattr(config, key), fields[key])


def _unknown_type(config: PreTrainedConfig) -> str | None:
    """The type of the model, or of a part that it opens by type, that version 4 has no code for."""
    from transformers import AutoConfig

    if not type(config).__module__.startswith("transformers."):  # it brings its own
        return None
    parts = (getattr(config, key, None) for key, kind in config.sub_configs.items() if kind is AutoConfig)
    types = (each.model_type for each in (config, *parts) if each is not None)
    return next((name for name in types if name not in known_model_types()), None)


@cache
def known_model_types() -> frozenset[str]:
    """Those of transformers 4.57, the last of its line. They decide only what the user is told."""
    return frozenset(files(__package__).joinpath("transformers4.txt").read_text("utf-8").split())


def _old_rope(config: PreTrainedConfig, fields: Fields) -> Fields:
    """The old fields from which this family's config class makes the same rope_parameters."""
    if not (rope := fields.get("rope_parameters")):
        return {}
    others = {key: value for key, value in fields.items() if key != "rope_parameters"}
    spellings = _per_layer_spellings(rope) if "full_attention" in rope else _spellings(rope, fields)
    for old in spellings:
        if _rope_of(config, others | old) == _rope_of(config, fields):
            return old
    warn_once(
        f"Serve the result with transformers 5. Version 4.57 has no fields for the rope_parameters of this "
        f"{config.model_type}, and would give wrong logits without an error."
    )
    return {}


def _spellings(rope: Fields, fields: Fields) -> list[Fields]:
    theta, share, scaling = rope.get("rope_theta"), rope.get("partial_rotary_factor"), _scaling(rope, fields)
    usual = {"rope_theta": theta} | ({} if share is None else {"partial_rotary_factor": share})
    return [
        scaling | usual,
        scaling | usual | {"rotary_emb_base": theta, "rotary_pct": share},
        usual | {"rope_scaling": {"rope_type": "default"}},  # for a family whose default is scaled
    ]


def _per_layer_spellings(rope: Fields) -> list[Fields]:
    full, sliding = rope["full_attention"] or {}, rope.get("sliding_attention") or {}
    far, near, scaling = full.get("rope_theta"), sliding.get("rope_theta"), _scaling(full, {})
    return [
        scaling | {"rope_theta": far, "rope_local_base_freq": near},
        scaling | {"global_rope_theta": far, "local_rope_theta": near},
    ]


def _scaling(rope: Fields, fields: Fields) -> Fields:
    scaling = {key: value for key, value in rope.items() if key not in ("rope_theta", "partial_rotary_factor")}
    if scaling.get("rope_type") == "longrope" and "original_max_position_embeddings" in fields:
        # A family that keeps the original length beside its scaling takes exactly these three.
        scaling = {"type": "longrope"} | {key: scaling[key] for key in ("short_factor", "long_factor")}
    is_plain = scaling.keys() <= {"rope_type", "type"} and scaling.get("rope_type") in ("default", "axial")
    return {"rope_scaling": None if is_plain else scaling}


def _rope_of(config: PreTrainedConfig, fields: Fields) -> Fields | None:
    """The rope_parameters that the class of `config` reads from `fields`, or None if it refuses them."""
    try:
        with quiet_transformers():
            rope = type(config).from_dict(copy.deepcopy(fields)).rope_parameters
    except Exception:  # each config class validates in its own way
        return None
    return {key: value for key, value in rope.items() if key != "type"}  # an alias of rope_type


def _old_layer_types(fields: Fields) -> Fields:
    kinds = fields.get("layer_types") or []
    if kinds and "mamba_d_state" in fields:  # such a hybrid had its own names, which version 5 translates as it reads
        return {"layer_types": [_STATE_SPACE_LAYERS.get(kind, kind) for kind in kinds]}
    if kinds and "local_attention" in fields:  # such a model went by a period, which starts with a full layer
        period = next((n for n, kind in enumerate(kinds) if n and kind == "full_attention"), len(kinds))
        return {"global_attn_every_n_layers": period}
    return {}


def _aliases(config: PreTrainedConfig, fields: Fields) -> Fields:
    new_names = {"torch_dtype": "dtype", "num_experts": config.attribute_map.get("num_experts", "")}
    return {old: fields[new] for old, new in new_names.items() if fields.get(new)}
