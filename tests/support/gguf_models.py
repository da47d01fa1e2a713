"""Tiny models for GGUF exports, with small tokenizers that are built as the families' own are."""

import json
import re

import torch
from gguf import GGUFReader
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, GemmaTokenizer, PreTrainedTokenizerFast

import glotta
from glotta.exporting.gguf.splitting import RULE_NAMES
from tests.support import families, tiny
from tests.support.stock import STOCK, TAG

TEXT = "I'll pay 1234567 euros, WON'T I?  Às 9h, o coração\n\n\tвода и дом. Tiếng Việt 满纸荒唐言，camelCase a/b."
HINDI = " भारत की नदियाँ"
RULES = {name: rule for rule, name in RULE_NAMES.items()}


def save(folder, architecture="llama", tokens=None, **fields):
    """Every weight is random, the norms and biases too, so that none can be misplaced unnoticed."""
    tokens = tokens or tiny.tokenizer()
    ids = {"vocab_size": len(tokens), "bos_token_id": tokens.bos_token_id, "eos_token_id": tokens.eos_token_id}
    torch.manual_seed(0)
    fields = tiny.ARCHITECTURES["llama"] | ids | {"pad_token_id": None} | fields
    if fields.get("hidden_size_per_layer_input"):
        fields.setdefault("vocab_size_per_layer_input", fields["vocab_size"])
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **fields))
    for weight in {id(each): each for each in model.state_dict(keep_vars=True).values()}.values():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder / "model")
    tokens.save_pretrained(folder / "model")
    return folder / "model"


def exported(model, **options):
    return glotta.export(model, format="gguf", output=model.parent / "out", **options)


def field(gguf, key):
    return GGUFReader(gguf).fields[key].contents()


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **settings}}


def stock(name):
    return (STOCK / f"{name}.jinja").read_text(encoding="utf-8")


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def byte_level(pre_tokenizer, ignore_merges=False, text=TEXT + HINDI, **options):
    """Its merges are learned with no splitting, so that they cross any boundary that a wrong rule leaves out."""
    bpe = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    bpe.pre_tokenizer = as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = as_bytes.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator([text], trainer)
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.Sequence([*pre_tokenizer, as_bytes]), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=bpe, **{"eos_token": "<|endoftext|>"} | options)


def _with_template(tokens, name):
    tokens.chat_template = stock(name)
    tokens.add_special_tokens({"extra_special_tokens": sorted(set(re.findall(TAG, tokens.chat_template)))})
    return tokens


def _pieces():
    model = json.loads(tiny.sentencepiece().backend_tokenizer.to_str())["model"]
    return list(model["vocab"]), [tuple(merge) for merge in model["merges"]]


def gemma_tokenizer(template, leave_out=0):
    """Runs of spaces and of line breaks are added tokens. Without its last merges, scores no longer stand for it."""
    pieces, merges = _pieces()
    runs = ["\n", *(char * length for char in "\n▁" for length in (3, 2))]
    vocabulary = {
        token: n for n, token in enumerate(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *runs, *pieces[3:]])
    }
    joining_runs = [(run[:cut], run[cut:]) for run in runs for cut in range(1, len(run))]
    merges = joining_runs + merges[: len(merges) - leave_out]
    tokens = GemmaTokenizer(vocabulary, merges, add_bos_token=True)
    tokens.add_tokens([AddedToken(run, normalized=False) for run in runs])
    return _with_template(tokens, template)


def phi3_tokenizer():
    """Llama 2's, with tokens for the roles that swallow the white space after them."""
    pieces, merges = _pieces()
    bpe = Tokenizer(models.BPE({token: n for n, token in enumerate(pieces)}, merges, byte_fallback=True))
    bpe.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    bpe.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    bpe.add_special_tokens(["<unk>", "<s>", "<|endoftext|>"])
    stripping = ("</s>", "<|assistant|>", "<|system|>", "<|end|>", "<|user|>")
    bpe.add_special_tokens([AddedToken(token, rstrip=True, normalized=False) for token in stripping])
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "<|endoftext|>"}
    return PreTrainedTokenizerFast(tokenizer_object=bpe, chat_template=stock("phi3_5"), **names)


def phi4_tokenizer(rule, template):
    """Its pattern is written the other way round: what does not match is removed."""
    return _with_template(byte_level([pre_tokenizers.Split(Regex(RULES[rule][0]), "removed", invert=True)]), template)


def tekken_tokenizer():
    tokens = byte_level([split(RULES["tekken"][0])], ignore_merges=True, bos_token="<s>", eos_token="</s>")
    bos = [("<s>", tokens.bos_token_id)]
    tokens.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return _with_template(tokens, "mistral_medium_3_5")


def qwen35_tokenizer():
    tokens = byte_level([split(RULES["qwen35"][0])])
    tokens.backend_tokenizer.normalizer = normalizers.NFC()
    return _with_template(tokens, "qwen3_5_nothink")


def _text_of(family, **fields):
    return {key: value for key, value in families.FAMILIES[family].text.items() if key != "model_type"} | fields


_GEMMA_3 = _text_of("gemma3", num_hidden_layers=6, layer_types=None, query_pre_attn_scalar=20) | {
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 5000.0, "factor": 8.0},
    }
}
_LONGROPE = {"max_position_embeddings": 8192, "original_max_position_embeddings": 512, "sliding_window": 262144} | rope(
    "longrope", factor=None, partial_rotary_factor=0.75, short_factor=[1.0, 1.5, 2.0], long_factor=[2.0, 5.0, 9.0]
)
# The model type, the config and the tokenizer of each recent family.
RECENT = {
    "gemma3": ("gemma3_text", _GEMMA_3, lambda: gemma_tokenizer("gemma3")),
    "gemma4": ("gemma4_text", _text_of("gemma4"), lambda: gemma_tokenizer("gemma4", leave_out=20)),
    "gemma4-experts": ("gemma4_text", _text_of("gemma4_moe"), lambda: gemma_tokenizer("gemma4")),
    "qwen3.5": ("qwen3_5_text", _text_of("qwen3_5"), qwen35_tokenizer),
    "qwen3.5-experts": ("qwen3_5_moe_text", _text_of("qwen3_5_moe"), qwen35_tokenizer),
    "ministral3": ("ministral3", _text_of("mistral3"), tekken_tokenizer),
    "phi3": ("phi3", {}, phi3_tokenizer),
    "phi4": ("phi3", {}, lambda: phi4_tokenizer("smaug-bpe", "phi4")),
    "phi4-mini": ("phi3", _LONGROPE | {"tie_word_embeddings": True}, lambda: phi4_tokenizer("gpt-4o", "phi4_mini")),
}


def save_recent(folder, name, **more):
    model_type, fields, tokenizer = RECENT[name]
    return save(folder, model_type, tokenizer(), **json.loads(json.dumps(fields | more)))
