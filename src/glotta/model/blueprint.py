"""The configuration of a model that starts from random weights."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedTokenizerBase

from glotta.console import log
from glotta.errors import UserError, did_you_mean, first_line
from glotta.model.wrappers import opens_as_text_model
from glotta.recipe import SIZES, Model, Size
from glotta.storage import fingerprint, read_json
from glotta.tokenizer import quiet_transformers

_VOCABULARY_MULTIPLE = 64  # vocab_size is rounded up to this
_FFN_FIELDS = ("intermediate_size", "ffn_dim", "n_inner", "hidden_dim", "ffn_hidden_size")
# Config classes accept these and file them under another name.
_INDIRECT_FIELDS = ("rope_theta", "rope_scaling", "partial_rotary_factor", "torch_dtype", "tie_word_embeddings")


@dataclass(frozen=True)
class Blueprint:
    """An architecture and the fields of its config."""

    architecture: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, model: Model) -> "Blueprint":
        """Build from a recipe's model section.

        `size` overrides a config.json, and the recipe's fields override `size`.
        """
        stored = _read_config(Path(model.config)) if isinstance(model.config, str) else {}
        given = dict(model.config) if isinstance(model.config, dict) else {}
        named = stored.pop("model_type", None) or given.pop("model_type", None)
        if named and model.architecture and named != model.architecture:
            raise UserError(
                f"model.architecture is {model.architecture}, but model.config is for {named}.", "Keep one."
            )
        if not (architecture := model.architecture or named):
            raise UserError("model.config names no model_type.", "Set model.architecture.")
        if architecture not in CONFIG_MAPPING:
            raise UserError(
                f'model.architecture: transformers has no model type "{architecture}".'
                f"{did_you_mean(architecture.lower(), CONFIG_MAPPING.keys())}",
                "Give one such as llama, qwen2 or bert.",
            )
        kind = CONFIG_MAPPING[architecture]
        _require_known_fields(kind, given)
        if model.size:
            stored.pop("layer_types", None)
        sized = _sized(kind, SIZES[model.size]) if model.size else {}
        if refined := [key for key in given if key in sized and given[key] != sized[key]]:
            log.info("model.config takes the place of model.size in: %s.", ", ".join(refined))
        fields = {kind.attribute_map.get(key, key): v for part in (stored, sized, given) for key, v in part.items()}
        return cls(architecture, _with_dependent_fields(kind, fields, pinned=given if model.size else stored | given))

    @cached_property
    def config(self) -> PreTrainedConfig:
        return self._config_with()

    def fingerprint(self) -> str:
        return fingerprint(self.architecture, self.fields)

    def _config_with(self, **more: Any) -> PreTrainedConfig:
        try:
            with quiet_transformers():
                config = CONFIG_MAPPING[self.architecture](**self.fields | more)
        except Exception as error:  # each config class validates in its own way
            cause = " ".join(str(error).split())
            raise UserError(f"model.config does not describe a valid {self.architecture}: {cause}") from None
        return config.get_text_config() if opens_as_text_model(config) else config

    def fitted(self, tokenizer: PreTrainedTokenizerBase, vocabulary: int, max_length: int) -> PreTrainedConfig:
        """The config for this tokenizer and this length."""
        rounded = -(-vocabulary // _VOCABULARY_MULTIPLE) * _VOCABULARY_MULTIPLE
        if self.fields.get("vocab_size", rounded) != rounded:
            log.info("vocab_size follows the tokenizer: %d, not the config's %d.", rounded, self.fields["vocab_size"])
        # An embedding's padding row never trains, so a pad token that doubles as EOS must not be named.
        pad = tokenizer.pad_token_id if tokenizer.pad_token_id != tokenizer.eos_token_id else None
        more = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": pad}
        kind = CONFIG_MAPPING[self.architecture]
        positions = kind.attribute_map.get("max_position_embeddings", "max_position_embeddings")
        if positions not in self.fields and getattr(self.config, positions, max_length) < max_length:
            more[positions] = max_length
        return self._config_with(vocab_size=rounded, **more)


def _read_config(path: Path) -> dict[str, Any]:
    path = path / "config.json" if path.is_dir() else path
    try:
        fields = dict(read_json(path))
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else first_line(error)
        raise UserError(f"model.config: {path}: {cause}.", "Give fields, or the path of a config.json.") from None
    for about_the_old_weights in ("dtype", "torch_dtype", "quantization_config", "transformers_version", "auto_map"):
        fields.pop(about_the_old_weights, None)
    return fields


def _field_names(kind: type[PreTrainedConfig]) -> set[str]:
    return {*inspect.signature(kind).parameters, *kind.attribute_map, *_INDIRECT_FIELDS} - {"kwargs"}


def _require_known_fields(kind: type[PreTrainedConfig], given: dict[str, Any]) -> None:
    """Refuses a field that the config class would take and ignore."""
    known = _field_names(kind)
    for key in given.keys() - known:
        hint = did_you_mean(key, known)
        fields = "" if hint else f"Its fields are: {', '.join(sorted(known))}."
        raise UserError(f'model.config: {kind.model_type} has no field "{key}".{hint}', fields)


def _sized(kind: type[PreTrainedConfig], size: Size) -> dict[str, Any]:
    known = _field_names(kind)
    if not {"hidden_size", "num_hidden_layers"} <= known:
        raise UserError(f"model.size does not apply to {kind.model_type}.", "Give its shape in model.config.")
    fields = {
        "hidden_size": size.hidden,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.heads,
        "num_key_value_heads": size.key_value_heads,
        "tie_word_embeddings": size.tied,
        # The experts that one token uses are together as wide as the dense layer.
        "moe_intermediate_size": max(64, size.ffn // (getattr(kind, "num_experts_per_tok", None) or 1) // 64 * 64),
        "shared_expert_intermediate_size": size.ffn,
        next((name for name in _FFN_FIELDS if name in known), ""): size.ffn,
    }
    return {name: value for name, value in fields.items() if name in known}


def _with_dependent_fields(kind: type[PreTrainedConfig], fields: dict[str, Any], pinned: dict[str, Any]) -> dict:
    """Adds the fields whose defaults fit only the default shape, such as head_dim, unless they are `pinned`."""
    derived: dict[str, Any] = {}
    hidden, layers, heads = (
        fields.get(kind.attribute_map.get(name, name))
        for name in ("hidden_size", "num_hidden_layers", "num_attention_heads")
    )
    groups = fields.get("num_key_value_heads")
    for name, value in {"hidden size": hidden, "layers": layers, "heads": heads, "key-value heads": groups}.items():
        if value is not None and (not isinstance(value, int) or value < 1):
            raise UserError(f"model.config gives {value} for the {name}.", "Give a whole number from 1 up.")
    if heads:
        if groups and heads % groups and "num_key_value_heads" in pinned:
            raise UserError(f"model.config: {groups} key-value heads do not divide {heads} heads.", "Change one.")
        derived["num_key_value_heads"] = groups if groups and heads % groups == 0 else heads
        if hidden:
            if hidden % heads and "head_dim" not in pinned:
                raise UserError(f"model.config: {heads} heads do not divide a hidden size of {hidden}.", "Change one.")
            derived |= {"head_dim": hidden // heads, "query_pre_attn_scalar": hidden // heads}
    if layers:
        derived["attention_types"] = [[["global", "local"], layers // 2], [["global"], layers % 2]]
    own = inspect.signature(kind).parameters
    return fields | {name: value for name, value in derived.items() if name in own and name not in pinned}
