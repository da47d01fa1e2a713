"""Tiny models with each kind of rotary positions, none of them with its family's defaults."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

from tests.support import tiny

_SHAPE = tiny.SMALL | {"intermediate_size": 64, "max_position_embeddings": 64, "initializer_range": 0.2}
_GROUPED = {"num_key_value_heads": 2}
_SCALED = {"factor": 4.0, "original_max_position_embeddings": 16}
_FACTORS = {"short_factor": [1.0, 1.5], "long_factor": [2.0, 5.0]}
_TWO_KINDS = {"layer_types": ["full_attention", "sliding_attention"]}


def _rope(kind="default", theta=777.0, **fields):
    return {"rope_type": kind, "rope_theta": theta, **fields}


ROPES = {
    "plain": ("llama", _GROUPED, _rope()),
    "linear": ("llama", _GROUPED, _rope("linear", factor=4.0)),
    "dynamic": ("llama", _GROUPED, _rope("dynamic", factor=4.0)),
    "yarn": ("qwen3", _GROUPED, _rope("yarn", **_SCALED, beta_fast=8.0, attention_factor=1.3)),
    "llama3": ("llama", _GROUPED, _rope("llama3", **_SCALED, low_freq_factor=1.0, high_freq_factor=4.0)),
    "longrope": (
        "phi3",
        {"original_max_position_embeddings": 16},
        _rope("longrope", **_FACTORS, partial_rotary_factor=0.5),
    ),
    "partial": ("phi", {}, _rope(partial_rotary_factor=0.75)),
    "partial, by other names": ("gpt_neox", {}, _rope(partial_rotary_factor=0.5)),
    "plain, where the default is scaled": ("gpt_oss", _GROUPED | {"num_local_experts": 4, "head_dim": 8}, _rope()),
    "with experts": ("qwen3_moe", _GROUPED | {"num_experts": 9, "moe_intermediate_size": 16}, _rope()),
    "for each kind of layer": (
        "gemma3_text",
        _GROUPED | _TWO_KINDS | {"head_dim": 8, "sliding_window": 24},
        {"full_attention": _rope("linear", factor=8.0), "sliding_attention": _rope(theta=55.0)},
    ),
    "for each kind of layer, masked": (
        "modernbert",
        {"num_hidden_layers": 4, "layer_types": _TWO_KINDS["layer_types"] * 2, "local_attention": 16},
        {"full_attention": _rope(), "sliding_attention": _rope(theta=55.0)},
    ),
}


def save_model(folder, model_type, fields, rope):
    tokens = tiny.tokenizer()
    ids = {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = AutoConfig.for_model(model_type, **copy.deepcopy(_SHAPE | ids | fields | {"rope_parameters": rope}))
    torch.manual_seed(0)
    build = AutoModelForMaskedLM if model_type == "modernbert" else AutoModelForCausalLM
    build.from_config(config).save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder
