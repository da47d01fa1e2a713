"""Tiny random models, a small tokenizer and made-up data, for tests that run the real libraries quickly."""

import json
import random
import shutil
from functools import cache
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, LlamaTokenizer, PreTrainedTokenizerFast

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared" / "data"
needs_shared_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="llama.cpp is not on the PATH")

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
WORDS = "the a cat dog river stone sees likes under over small green runs sleeps and then casa rio вода дом".split()  # noqa: SIM905

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "llama": _DECODER | {"tie_word_embeddings": False},
    "qwen2": _DECODER | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 8,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    # The window is longer than the probe's sequences, and the caps are low enough to matter.
    "gemma2": _DECODER
    | {"head_dim": 8, "sliding_window": 24, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.5},
    "granite": _DECODER | {"logits_scaling": 4.0},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention"]},
    "mixtral": _DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 24},
}


def sentence(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def foreign_text(words=3000, seed=0, syllables="ка ро ми ло ту на ше ды пе зя"):
    """A made-up language that the tiny tokenizers have not met, in which some words are far commoner than others."""
    rng = random.Random(1)
    lexicon = ["".join(rng.choices(syllables.split(), k=rng.randint(1, 4))) for _ in range(150)]
    chosen = random.Random(seed).choices(lexicon, [1 / rank for rank in range(1, 151)], k=words)
    return " ".join(word + "." * (n % 9 == 8) for n, word in enumerate(chosen))


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return {"messages": ([{"role": "system", "content": system}] if system else []) + turns}


def chats(count, seed=0, longest=30):
    """Of very different lengths, and every third with two exchanges."""
    rng = random.Random(seed)
    return [
        chat(*(sentence(rng, rng.choice([1, 3, 8, longest])) for _ in range(4 if n % 3 == 2 else 2)))
        for n in range(count)
    ]


def documents(count, words=40, seed=0):
    rng = random.Random(seed)
    return [{"text": sentence(rng, rng.randint(words // 2, words * 3 // 2))} for _ in range(count)]


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


@cache
def _trained_bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=350,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([d["text"] + "\nuser\nassistant\n\n" for d in documents(50)], trainer)
    return bpe.to_str()


def tokenizer(template=CHATML, specials=("<|im_start|>", "<|im_end|>"), bos=None, eos="<|endoftext|>"):
    bpe = Tokenizer.from_str(_trained_bpe())
    bpe.add_special_tokens([*specials, eos] + [bos] * bool(bos))
    if bos:
        bpe.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, bpe.token_to_id(bos))])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token=bos, eos_token=eos, chat_template=template)


def sentencepiece(**options):
    """Like Llama 2's: bytes to fall back on, and a merge for every way of cutting a token in two."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.Metaspace()
    bpe.train_from_iterator([d["text"] for d in documents(20)], trainers.BpeTrainer(show_progress=False))
    pieces = sorted(bpe.get_vocab(), key=bpe.token_to_id)
    cuts = [(piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece))]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    merges = [cut for cut in cuts if set(cut) <= set(pieces)]
    return LlamaTokenizer({token: n for n, token in enumerate(tokens)}, merges, add_bos_token=True, **options)


def save_model(folder, architecture="llama", tokens=None, **fields):
    tokens = tokens or tokenizer()
    ids = {"bos_token_id": tokens.bos_token_id, "eos_token_id": tokens.eos_token_id, "pad_token_id": None}
    # Large weights make attention sharp, so that a leak between examples shows.
    fields = ARCHITECTURES[architecture] | ids | {"vocab_size": len(tokens), "initializer_range": 0.2} | fields
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **fields)).save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder


def metrics(run, key="loss"):
    lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def curve(run, key="loss"):
    return [line[key] for line in metrics(run, key)]


def saved_weights(run):
    (file,) = (Path(run) / "model").glob("*.safetensors")
    return load_file(file)


def assert_same_weights(run, other):
    ours, theirs = saved_weights(run), saved_weights(other)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []


def targets(sample):
    return [text for text, is_target in sample.spans if is_target]


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def pairs(count, seed=0):
    rng = random.Random(seed)

    def said(role, words):
        return [{"role": role, "content": sentence(rng, rng.randint(2, words))}]

    return [
        {"prompt": said("user", 9), "chosen": said("assistant", 5), "rejected": said("assistant", 20)}
        for _ in range(count)
    ]


def instructed(words=60):
    """Two system prompts that begin alike. Two chats also have their first exchange, and so targets, in common."""
    rng = random.Random(0)
    common, first = sentence(rng, words), [sentence(rng, 5), sentence(rng, 5)]
    turns = [first * (n < 2) + [sentence(rng, 4), sentence(rng, 3 + n)] for n in range(6)]
    return [chat(*each, system=f"{common} {'cat' if n < 4 else 'dog'} runs") for n, each in enumerate(turns)]


def questions(count, seed=0):
    rng = random.Random(seed)
    options = ([sentence(rng, rng.randint(1, 5)) + "." * n for n in range(2 + number % 3)] for number in range(count))
    return [{"question": sentence(rng, 12), "choices": each, "label": rng.randrange(len(each))} for each in options]


def minimal_pairs(count, seed=0):
    rng = random.Random(seed)
    starts = (sentence(rng, 6) for _ in range(count))
    return [{"good": f"{each} dog", "bad": f"{each} cat", "kind": "ab"[n % 2]} for n, each in enumerate(starts)]
