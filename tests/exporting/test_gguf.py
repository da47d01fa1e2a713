import subprocess
import sys

import pytest
import torch
from gguf import GGUFReader
from tokenizers import normalizers
from transformers import AutoConfig, AutoTokenizer

import glotta
from glotta.exporting.gguf import llama_cpp
from glotta.exporting.gguf.export import write_gguf
from glotta.exporting.gguf.families import llama
from glotta.exporting.gguf.splitting import APPROXIMATED, RULE_NAMES
from glotta.exporting.gguf.support import gguf_obstacle
from glotta.model import StoredModel, Trust
from tests.support import families, tiny
from tests.support.gguf_models import HINDI, RECENT, TEXT, byte_level, exported, field, rope, save, save_recent, split
from tests.support.plain import plain_model
from tests.support.tiny import needs_llama_cpp

INSTRUCT = "{{ bos_token }}{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else m.content + eos_token }}{% endfor %}"  # noqa: E501


LLAMA3_ROPE = rope("llama3", original_max_position_embeddings=64, low_freq_factor=1.0, high_freq_factor=4.0)
LONGER = {"original_max_position_embeddings": 32}
MODELS = {
    "llama-with-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-3-rope": ("llama", LLAMA3_ROPE | {"tie_word_embeddings": True}),
    "linear-rope": ("llama", rope("linear")),
    "mistral-with-wide-heads": ("mistral", {"head_dim": 16}),
    "qwen2-tied-with-spare-rows": ("qwen2", {"tie_word_embeddings": True, "vocab_size": 400}),
    "qwen2-yarn": ("qwen2", rope("yarn", original_max_position_embeddings=128)),
    "ministral-8b": ("ministral", {"head_dim": 8, "sliding_window": 256}),
    "gemma3-with-a-period-of-two": ("gemma3_text", families.FAMILIES["gemma3"].text | {"final_logit_softcapping": 2.0}),
    "gemma3-as-deep-as-27b": ("gemma3_text", {"num_hidden_layers": 62, "head_dim": 16, "query_pre_attn_scalar": 12}),
    "ministral3-with-yarn's-scale": ("ministral3", {"head_dim": 8} | rope("yarn", llama_4_scaling_beta=0.3, **LONGER)),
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
@pytest.mark.parametrize("name", RECENT)
def test_a_recent_family_with_its_own_tokenizer_has_the_same_ids_and_logits_in_a_chat(tmp_path, name):
    model = save_recent(tmp_path, name)
    tokenizer, gguf = AutoTokenizer.from_pretrained(model), exported(model).gguf
    messages = tiny.chat(TEXT, "the green   river\n\n\nsleeps", "under the stones")["messages"]
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert llama_cpp.token_ids(gguf, prompt) == tokenizer(prompt, add_special_tokens=False).input_ids
    ids, logits = llama_cpp.last_logits(gguf, TEXT)  # longer than the windows, and than Ministral's first context
    assert ids == tokenizer(TEXT).input_ids
    torch.testing.assert_close(logits, plain_model(model)(torch.tensor([ids])).logits[0, -1], atol=0.01, rtol=0)


@needs_llama_cpp
def test_qwen_3_5_with_yarn_is_exact_in_fp32(tmp_path):
    model = save_recent(tmp_path, "qwen3.5", **rope("yarn", **LONGER))
    write_gguf(StoredModel(model, Trust()), gguf := tmp_path / "model.gguf", "fp32", "tiny")
    ids, logits = llama_cpp.last_logits(gguf, TEXT)
    torch.testing.assert_close(logits, plain_model(model)(torch.tensor([ids])).logits[0, -1], atol=1e-3, rtol=0)


@needs_llama_cpp
@pytest.mark.parametrize("name", [name for name in families.WRAPPERS if name != "llama4"])
def test_a_multimodal_model_gives_its_language_model_and_says_so(tmp_path, name, capsys):
    model = families.save_model(tmp_path / "model", name, initializer_range=0.1)
    ids, logits = llama_cpp.last_logits(exported(model).gguf, TEXT)
    expected = families.published_class(name).from_pretrained(model)(torch.tensor([ids])).logits[0, -1]
    torch.testing.assert_close(logits, expected, atol=0.01, rtol=0)
    assert "the language model alone" in capsys.readouterr().err


@needs_llama_cpp
def test_longrope_has_its_long_factors_in_a_long_context(tmp_path, capsys):
    model = save_recent(tmp_path, "phi4-mini")
    ids, logits = llama_cpp.last_logits(exported(model).gguf, "q" * 600 + TEXT, context=1024)
    torch.testing.assert_close(logits, plain_model(model)(torch.tensor([ids])).logits[0, -1], atol=0.01, rtol=0)
    assert "pass -c 512" in capsys.readouterr().err


@needs_llama_cpp
def test_a_folder_named_after_phi_3_does_not_change_how_llama_cpp_tokenizes(tmp_path):
    gguf = glotta.export(save(tmp_path), format="gguf", output=tmp_path / "better-than-Phi-3").gguf
    text = "<|im_end|>\n the cat"
    assert llama_cpp.token_ids(gguf, text) == tiny.tokenizer()(text).input_ids


@needs_llama_cpp
@pytest.mark.parametrize(("rule", "name"), RULE_NAMES.items(), ids=RULE_NAMES.values())
def test_each_splitting_rule_gives_the_same_ids_in_llama_cpp(tmp_path, rule, name):
    tokens = byte_level([split(step) for step in rule if step != "ignore_merges"], "ignore_merges" in rule)
    text = TEXT if name in APPROXIMATED else TEXT + HINDI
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
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    # Now and then, the program exits before its logging thread has printed everything.
    outputs = [subprocess.run([*command, "--no-display-prompt"], **options).stdout.strip() for _ in range(3)]
    assert max(outputs, key=len) == "a dog runs [end of text]"


def test_the_template_and_the_stop_tokens_are_in_the_file_and_in_the_modelfile(tmp_path):
    result, tokens = exported(save(tmp_path)), tiny.tokenizer()
    assert field(result.gguf, "tokenizer.chat_template") == tiny.CHATML
    stops = [field(result.gguf, f"tokenizer.ggml.{key}_token_id") for key in ("eos", "eot")]
    assert tokens.convert_ids_to_tokens(stops) == ["<|endoftext|>", "<|im_end|>"]
    modelfile = (result.folder / "Modelfile").read_text()  # test_ollama.py runs its template
    assert modelfile.startswith('FROM ./model-f16.gguf\nTEMPLATE """')
    assert modelfile.endswith('"""\nPARAMETER stop "<|endoftext|>"\nPARAMETER stop "<|im_end|>"\n')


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
    monkeypatch.setattr(llama, "_interleaved", lambda rows, _: rows)
    with pytest.raises(glotta.GlottaError, match=r"llama\.cpp gives logits up to"):
        exported(save(tmp_path), type=type)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


UNEVEN = ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]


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
        (lambda folder: families.save_model(folder / "model", "llama4"), "it is a llama4"),
        (lambda folder: save_recent(folder, "gemma3", attn_logit_softcapping=50.0), "attn_logit_softcapping"),
        (lambda folder: save_recent(folder, "gemma3", use_bidirectional_attention=True), "bidirectional"),
        (lambda folder: save_recent(folder, "gemma4", layer_types=UNEVEN), "shared keys"),
        (lambda folder: save_recent(folder, "qwen3.5", linear_value_head_dim=16), "linear_value_head_dim"),
        (lambda folder: save_recent(folder, "phi3", head_dim=16), "head_dim"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused_by_name(tmp_path, cli, make, cause):
    (model := make(tmp_path)).joinpath("model.safetensors").unlink()  # so the refusal cannot have read it
    status, _, said = cli("export", model, "--format", "gguf", "--output", tmp_path / "out")
    assert (status, [entry.name for entry in tmp_path.iterdir()]) == (2, ["model"])
    assert cause in said
    assert "--format hf" in said
    assert gguf_obstacle(AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)) in said


def test_the_obstacles_are_known_without_the_gguf_package():
    code = "import sys; sys.modules['gguf'] = None; import glotta.exporting.gguf.support"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
