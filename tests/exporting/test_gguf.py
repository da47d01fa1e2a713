import subprocess

import pytest
import torch
from gguf import GGUFReader
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import glotta
from glotta.exporting.gguf import llama_cpp, tensors
from glotta.exporting.gguf.splitting import RULE_NAMES
from tests.support import tiny
from tests.support.plain import plain_model
from tests.support.tiny import needs_llama_cpp

TEXT = "I'll pay 1234567 euros, WON'T I?  Às 9h, o coração\n\n\tвода и дом. Tiếng Việt 满纸荒唐言，camelCase a/b."
HINDI = " भारत की नदियाँ"
INSTRUCT = "{{ bos_token }}{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else m.content + eos_token }}{% endfor %}"  # noqa: E501


def save(folder, architecture="llama", tokens=None, **fields):
    """Every weight is random, the norms and biases too, so that none can be misplaced unnoticed."""
    tokens = tokens or tiny.tokenizer()
    ids = {"vocab_size": len(tokens), "bos_token_id": tokens.bos_token_id, "eos_token_id": tokens.eos_token_id}
    torch.manual_seed(0)
    fields = tiny.ARCHITECTURES["llama"] | ids | fields
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **fields))
    for weight in model.parameters():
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


def byte_level(pre_tokenizer, ignore_merges=False):
    """Its merges are learned with no splitting, so that they cross any boundary that a wrong rule leaves out."""
    bpe = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    bpe.pre_tokenizer = as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = as_bytes.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator([TEXT + HINDI], trainer)
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.Sequence([*pre_tokenizer, as_bytes]), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<|endoftext|>")


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


LLAMA3_ROPE = rope("llama3", original_max_position_embeddings=64, low_freq_factor=1.0, high_freq_factor=4.0)
MODELS = {
    "llama-with-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-3-rope": ("llama", LLAMA3_ROPE | {"tie_word_embeddings": True}),
    "linear-rope": ("llama", rope("linear")),
    "mistral-with-wide-heads": ("mistral", {"head_dim": 16}),
    "qwen2-tied-with-spare-rows": ("qwen2", {"tie_word_embeddings": True, "vocab_size": 400}),
    "qwen2-yarn": ("qwen2", rope("yarn", original_max_position_embeddings=128)),
    "qwen3": ("qwen3", {"head_dim": 16}),
}


@needs_llama_cpp
@pytest.mark.parametrize(("architecture", "fields"), MODELS.values(), ids=MODELS)
def test_llama_cpp_gives_the_logits_of_transformers(tmp_path, architecture, fields):
    model = save(tmp_path, architecture, **fields)
    ids, logits = llama_cpp.last_logits(exported(model).gguf, TEXT)
    assert ids == AutoTokenizer.from_pretrained(model)(TEXT).input_ids
    torch.testing.assert_close(logits, plain_model(model)(torch.tensor([ids])).logits[0, -1], atol=0.01, rtol=0)


@needs_llama_cpp
@pytest.mark.parametrize(("rule", "name"), RULE_NAMES.items(), ids=RULE_NAMES.values())
def test_each_splitting_rule_gives_the_same_ids_in_llama_cpp(tmp_path, rule, name):
    tokens = byte_level([split(step) for step in rule if step != "ignore_merges"], "ignore_merges" in rule)
    text = TEXT if name == "tekken" else TEXT + HINDI
    assert llama_cpp.token_ids(exported(save(tmp_path, tokens=tokens)).gguf, text) == tokens(text).input_ids


@pytest.mark.parametrize(("architecture", "rule"), [("llama", "qwen35"), ("qwen2", "qwen2")])
def test_the_rule_named_is_the_one_that_transformers_uses_beside_that_model(tmp_path, architecture, rule):
    corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", [{"text": TEXT + HINDI}] * 3)
    glotta.train_tokenizer([corpus], vocab_size=400, output=tmp_path / "tokenizer")
    model = save(tmp_path, architecture, AutoTokenizer.from_pretrained(tmp_path / "tokenizer"))
    assert field(exported(model).gguf, "tokenizer.ggml.pre") == rule


@needs_llama_cpp
@pytest.mark.parametrize("legacy", [True, False], ids=["space-after-special-tokens", "space-at-the-start"])
@pytest.mark.parametrize("template", [None, INSTRUCT], ids=["plain", "chat"])
def test_sentencepiece_style_gives_the_same_ids_with_one_bos(tmp_path, legacy, template):
    model = save(tmp_path, tokens=tiny.sentencepiece(legacy=legacy, chat_template=template))
    tokenizer, text = AutoTokenizer.from_pretrained(model), "the green river sleeps  under the stones, вода 满\n"
    if template:
        messages = tiny.chat(text, "the cat", "a dog")["messages"]
        text = tokenizer.apply_chat_template(messages, tokenize=False)
    gguf = exported(model).gguf
    assert llama_cpp.token_ids(gguf, text) == tokenizer(text, add_special_tokens=False).input_ids
    assert llama_cpp.last_logits(gguf, "the cat")[0].count(tokenizer.bos_token_id) == 1


def test_no_bos_is_added_for_a_template_that_was_learned_without_one(tmp_path):
    gguf = exported(save(tmp_path, tokens=tiny.tokenizer(bos="<s>"))).gguf
    assert field(gguf, "tokenizer.ggml.add_bos_token") is False


@needs_llama_cpp
def test_a_model_tuned_with_new_chat_tokens_answers_and_stops_in_llama_cpp(recipe_for, tmp_path):
    base, train = save(tmp_path, tokens=tiny.tokenizer(None, specials=())), {"steps": 60, "learning_rate": 0.02}
    run = glotta.train(recipe_for([tiny.chat("the cat", "a dog runs")], base, lora={}, train=train))
    gguf = exported(run.folder).gguf
    command = ["llama-completion", "-m", gguf, "-p", "the cat", "--jinja", "-st", "-n", "30", "--temp", "0", "-t", "1"]
    done = subprocess.run([*command, "--no-display-prompt"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout.strip() == "a dog runs [end of text]"


def test_the_template_and_the_stop_tokens_are_in_the_file_and_in_the_modelfile(tmp_path):
    result, tokens = exported(save(tmp_path)), tiny.tokenizer()
    assert field(result.gguf, "tokenizer.chat_template") == tiny.CHATML
    stops = [field(result.gguf, f"tokenizer.ggml.{key}_token_id") for key in ("eos", "eot")]
    assert tokens.convert_ids_to_tokens(stops) == ["<|endoftext|>", "<|im_end|>"]
    assert (result.folder / "Modelfile").read_text() == (
        "FROM ./model-f16.gguf\n"
        'TEMPLATE """{{ if .System }}<|im_start|>system\n{{ .System }}<|im_end|>\n<|im_start|>user\n'
        "{{ else }}<|im_start|>user\n{{ end }}{{ range .Messages }}"
        '{{ if eq .Role "user" }}{{ .Content }}<|im_end|>\n<|im_start|>assistant\n'
        '{{ else if eq .Role "assistant" }}{{ .Content }}<|im_end|>\n<|im_start|>user\n{{ end }}{{ end }}"""\n'
        'PARAMETER stop "<|endoftext|>"\nPARAMETER stop "<|im_end|>"\n'
    )


def test_q8_0_keeps_rows_that_do_not_divide_in_f16_and_says_so(tmp_path, capsys):
    gguf = exported(save(tmp_path, intermediate_size=48), type="q8_0").gguf
    types = {tensor.name: tensor.tensor_type.name for tensor in GGUFReader(gguf).tensors}
    assert [types[f"blk.0.ffn_{part}.weight"] for part in ("up", "down", "norm")] == ["Q8_0", "F16", "F32"]
    assert "Kept 2 tensors in F16" in capsys.readouterr().err


def test_a_sliding_window_limits_the_context(tmp_path, capsys):
    assert field(exported(save(tmp_path, "mistral", sliding_window=24)).gguf, "llama.context_length") == 24
    assert "ignores this model's sliding window" in capsys.readouterr().err


def test_without_llama_cpp_the_export_says_that_it_is_unverified(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert exported(save(tmp_path)).logit_error is None
    assert capsys.readouterr().err.count("were not verified") == 2


@needs_llama_cpp
@pytest.mark.parametrize("type", ["f16", "q8_0"])
def test_rows_in_the_wrong_order_are_caught_and_leave_nothing(tmp_path, monkeypatch, type):
    monkeypatch.setattr(tensors, "_interleaved", lambda rows, _: rows)
    with pytest.raises(glotta.GlottaError, match=r"llama\.cpp gives logits up to"):
        exported(save(tmp_path), type=type)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


def lowercasing():
    tokens = tiny.tokenizer()
    tokens.backend_tokenizer.normalizer = normalizers.Lowercase()
    return tokens


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: save(folder, "granite"), "it is a granite"),
        (lambda folder: save(folder, hidden_act="gelu"), "hidden_act is gelu"),
        (lambda folder: save(folder, **rope("dynamic")), '"dynamic"'),
        (lambda folder: save(folder, **rope("yarn", original_max_position_embeddings=128, beta_fast=8)), "beta_fast"),
        (lambda folder: save(folder, tokens=byte_level([split(r"\w+")])), r"splits text by \w+"),
        (lambda folder: save(folder, tokens=lowercasing()), "Lowercase"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused_by_name(tmp_path, cli, make, cause):
    status, _, said = cli("export", make(tmp_path), "--format", "gguf", "--output", tmp_path / "out")
    assert (status, [entry.name for entry in tmp_path.iterdir()]) == (2, ["model"])
    assert cause in said
    assert "--format hf" in said
