"""A tiny random model of each recent family, in the class and the layout that the family is published in."""

import json
from typing import NamedTuple

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from tests.support import tiny

# Placeholders for pictures and sound, which a wrapper's config names by id.
MEDIA = ("<image>", "<video>", "<audio>", "<media>", "</media>")
PROCESSOR = {"preprocessor_config.json": {"image_processor_type": "SiglipImageProcessor", "do_resize": True}}

_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_TOWER = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
# The window is longer than the probe's sequences, and shorter than the tests' examples.
_WINDOWED = _TEXT | {"head_dim": 8, "sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA_4 = _WINDOWED | {"global_head_dim": 16, "final_logit_softcapping": 30.0}
_GEMMA_4_TOWER = _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16, "patch_size": 4}
_QWEN_3_5 = _TEXT | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
_QWEN_3_5_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32} | {
    "patch_size": 4,
    "num_position_embeddings": 16,
}
_QWEN_3_5_MEDIA = ("image_token_id", "video_token_id", "", "vision_start_token_id", "vision_end_token_id")
_GEMMA_4_MEDIA = ("image_token_id", "video_token_id", "audio_token_id", "boi_token_id", "eoi_token_id")


class Family(NamedTuple):
    title: str
    model_type: str
    published_class: str
    text: dict
    wrapper: dict | None = None  # the fields beside text_config
    media_keys: tuple[str, ...] = ()  # the wrapper's field for each of MEDIA


FAMILIES = {
    "gemma3": Family(
        "Gemma 3",
        "gemma3",
        "Gemma3ForConditionalGeneration",
        _WINDOWED | {"query_pre_attn_scalar": 8},
        {"vision_config": _TOWER | {"image_size": 16, "patch_size": 4}, "mm_tokens_per_image": 4},
        ("image_token_index", "", "", "boi_token_index", "eoi_token_index"),
    ),
    "gemma4": Family(
        "Gemma 4, per-layer embeddings",
        "gemma4",
        "Gemma4ForConditionalGeneration",
        _GEMMA_4
        | {"num_hidden_layers": 4, "layer_types": _WINDOWED["layer_types"] * 2, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 8, "use_double_wide_mlp": True},
        {
            "vision_config": _GEMMA_4_TOWER | {"use_clipped_linears": True},
            "audio_config": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
            | {"subsampling_conv_channels": [8, 4], "output_proj_dims": 16},
        },
        _GEMMA_4_MEDIA,
    ),
    "gemma4_moe": Family(
        "Gemma 4, experts",
        "gemma4",
        "Gemma4ForConditionalGeneration",
        _GEMMA_4
        | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
        | {"use_bidirectional_attention": "vision"},
        {"vision_config": _GEMMA_4_TOWER},
        _GEMMA_4_MEDIA,
    ),
    "qwen3_5": Family(
        "Qwen 3.5",
        "qwen3_5",
        "Qwen3_5ForConditionalGeneration",
        _QWEN_3_5 | {"tie_word_embeddings": True},
        {"vision_config": _QWEN_3_5_TOWER, "tie_word_embeddings": True},
        _QWEN_3_5_MEDIA,
    ),
    "qwen3_5_moe": Family(
        "Qwen 3.5, experts",
        "qwen3_5_moe",
        "Qwen3_5MoeForConditionalGeneration",
        {key: value for key, value in _QWEN_3_5.items() if key != "intermediate_size"}
        | {"num_experts": 4, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32},
        {"vision_config": _QWEN_3_5_TOWER},
        _QWEN_3_5_MEDIA,
    ),
    "mistral3": Family(
        "Ministral 3",
        "mistral3",
        "Mistral3ForConditionalGeneration",
        _TEXT
        | {"model_type": "ministral3", "head_dim": 8, "tie_word_embeddings": True}
        | {
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "beta_fast": 32.0}
            | {"beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
            | {"original_max_position_embeddings": 32}
        },
        {"vision_config": _TOWER | {"model_type": "pixtral", "head_dim": 8, "image_size": 16, "patch_size": 4}},
        ("image_token_index",),
    ),
    "llama4": Family(
        "Llama 4",
        "llama4",
        "Llama4ForConditionalGeneration",
        _TEXT
        | {"head_dim": 8, "intermediate_size_mlp": 64, "num_local_experts": 4, "no_rope_layer_interval": 2}
        | {"attention_chunk_size": 24},
        {
            "vision_config": _TOWER
            | {"intermediate_size": 64, "image_size": 16, "patch_size": 4, "vision_output_dim": 16}
            | {"projector_input_dim": 16, "projector_output_dim": 16}
        },
        ("image_token_index", "", "", "boi_token_index", "eoi_token_index"),
    ),
    "gpt_oss": Family(
        "gpt-oss",
        "gpt_oss",
        "GptOssForCausalLM",
        _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2, "max_position_embeddings": 131072},
    ),
    "granite": Family(
        "Granite 4, hybrid",
        "granitemoehybrid",
        "GraniteMoeHybridForCausalLM",
        _TEXT
        | {"layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
        | {"num_local_experts": 4, "shared_intermediate_size": 32, "position_embedding_type": "nope"}
        | {"embedding_multiplier": 12.0, "logits_scaling": 6.0, "residual_multiplier": 0.22}
        | {"attention_multiplier": 0.125, "tie_word_embeddings": True},
    ),
    "phi3": Family("Phi 3 and 4", "phi3", "Phi3ForCausalLM", _TEXT | {"original_max_position_embeddings": 512}),
}
WRAPPERS = [name for name, family in FAMILIES.items() if family.wrapper]


def tokenizer(specials=("<|im_start|>", "<|im_end|>"), **options):
    """The tiny ChatML tokenizer, with a padding token and the placeholders."""
    tokens = tiny.tokenizer(specials=(*specials, "<pad>", *MEDIA), **options)
    tokens.pad_token = "<pad>"
    return tokens


def published_class(name):
    return getattr(transformers, FAMILIES[name].published_class)


def config_of(name, tokens, **fields):
    """The family's config for this tokenizer. `fields` go to the language model."""
    family = FAMILIES[name]
    ids = {key: getattr(tokens, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    # Large weights make attention sharp, so that a leak between examples shows.
    text = family.text | ids | {"vocab_size": len(tokens), "initializer_range": 0.2} | fields
    if "hidden_size_per_layer_input" in text:
        text["vocab_size_per_layer_input"] = text["vocab_size"]
    if family.wrapper is None:
        return AutoConfig.for_model(family.model_type, **text)
    added = tokens.get_added_vocab()
    media = {key: added[token] for key, token in zip(family.media_keys, MEDIA, strict=False) if key and token in added}
    return AutoConfig.for_model(family.model_type, text_config=text, **json.loads(json.dumps(family.wrapper)), **media)


def save_model(folder, name, tokens=None, dtype=torch.float32, **fields):
    tokens = tokens or tokenizer()
    torch.manual_seed(0)
    model = published_class(name)(config_of(name, tokens, **fields))
    with torch.no_grad():  # norms, scales and biases start as constants, which would hide how they are applied
        for weight in model.parameters():
            if (weight == weight.flatten()[0]).all():
                weight.add_(0.1 * torch.randn_like(weight))
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(folder)
    if name == "gemma3":  # a new model saves its tower without the level that the published files have
        weights = load_file(file := folder / "model.safetensors")
        renamed = {key.replace("vision_tower.", "vision_tower.vision_model."): value for key, value in weights.items()}
        save_file(renamed, file, {"format": "pt"})
    tokens.save_pretrained(folder)
    for file, settings in PROCESSOR.items() if FAMILIES[name].wrapper else ():
        (folder / file).write_text(json.dumps(settings))
    return folder
