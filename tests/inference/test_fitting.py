"""--quantize and --device."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import glotta
from glotta.inference import language_model, memory
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.inference.sampling import Sampling
from glotta.model import loading
from glotta.model.stored import Trust
from tests.support import tiny


def stored_in_bf16(folder, architecture):
    tiny.save_model(folder, architecture)
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.fixture
def trained(recipe_for, tmp_path):
    """A run on quantized weights, and the file that it was validated on."""

    def train(kind="nf4", architecture="llama", **lora):
        held_out = tiny.write_jsonl(tmp_path / "held.jsonl", tiny.chats(1, seed=5))
        recipe = recipe_for(
            base=stored_in_bf16(tmp_path / "base", architecture),
            model={"quantize": kind},
            lora={"rank": 2, **lora},
            data={"validation": [str(held_out)]},
            train={"steps": 2, "learning_rate": 0.01},
        )
        return glotta.train(recipe), held_out

    return train


@pytest.fixture
def memory_is(monkeypatch):
    def set_to(size):
        monkeypatch.setattr(memory, "memory_of", lambda _: size)
        monkeypatch.setattr("psutil.swap_memory", lambda: type("Swap", (), {"total": 0}))

    return set_to


@pytest.mark.parametrize(
    ("kind", "architecture", "lora"),
    [
        ("nf4", "llama", {"targets": ["q_proj"], "modules_to_save": ["lm_head", "down_proj"]}),
        ("nf4", "qwen2", {"modules_to_save": ["embed_tokens"]}),
        ("int8", "gpt2", {}),
    ],
)
def test_a_quantized_run_scores_as_it_validated(trained, cli, kind, architecture, lora):
    run, held_out = trained(kind, architecture, **lora)
    _, output, _ = cli("eval", run.folder, "--data", held_out, "--quantize", kind, "--device", "cpu", "--json")
    assert json.loads(output)["loss"] == pytest.approx(run.val_loss, abs=2e-6)
    assert glotta.evaluate(run, held_out).loss != pytest.approx(run.val_loss, abs=1e-4)


def test_the_model_is_the_one_that_transformers_quantizes_and_is_never_whole(tmp_path, monkeypatch):
    folder, widened, quantize = stored_in_bf16(tmp_path / "base", "llama"), [], loading.quantize
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    peer = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, quantization_config=settings).train()
    load, loaded = loading.load_model, []

    def counting(*arguments):
        widened.append(sum(layer.mlp.up_proj.weight.dtype == torch.float32 for layer in loaded[0].model.layers))
        quantize(*arguments)

    monkeypatch.setattr(
        loading, "load_model", lambda *given, **named: loaded.append(load(*given, **named)) or loaded[0]
    )
    monkeypatch.setattr(loading, "quantize", counting)
    ours, ids = LanguageModel(folder, Trust(), device="cpu", quantize="nf4").load(), torch.arange(40, 60)[None]
    torch.testing.assert_close(ours(ids).logits, peer.cpu()(ids).logits)
    assert widened == [1, 1]

    peer.save_pretrained(stored := shutil.copytree(folder, tmp_path / "stored"))
    said = [glotta.generate(each, "the cat", max_new_tokens=5, quantize="nf4") for each in (folder, stored)]
    assert said[0] == said[1]


def test_a_run_that_would_not_fit_is_quantized_as_it_was_trained_or_refused(trained, memory_is, cli, monkeypatch):
    run, held_out = trained()
    base = run.folder.parent / "base"
    size = 4 * AutoModelForCausalLM.from_pretrained(base).num_parameters()
    memory_is(size - 1)
    status, output, said = cli("eval", run.folder, "--data", held_out, "--device", "cpu", "--json")
    assert json.loads(output)["loss"] == pytest.approx(run.val_loss, abs=2e-6)
    assert "so it runs in nf4, as it was trained" in said

    for loader in ("load_model", "load_quantized"):
        monkeypatch.delattr(language_model, loader)
    for command in (["chat", base], ["generate", run.folder, "--prompt", "a", "--quantize", "none"]):
        status, _, said = cli(*command, "--device", "cpu")
        assert (status, "With --quantize nf4" in said) == (2, True)
    memory_is(size // 10)
    status, _, said = cli("chat", run.folder, "--device", "cpu")
    assert (status, "more memory" in said, "--quantize" in said) == (2, True, False)


def test_a_cpu_is_not_refused_weights_that_stay_on_disk(base_model, memory_is):
    expected = glotta.generate(base_model(), "the cat", max_new_tokens=3, device="cpu")
    memory_is(1000)
    assert glotta.generate(base_model(), "the cat", max_new_tokens=3, device="cpu") == expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_runs_beside_the_fp32_parts_of_a_quantized_run(trained, dtype):
    run, _ = trained("nf4", "gpt2", modules_to_save=["wte"])
    exact, rounded = (LanguageModel(run, Trust(), device="cpu", quantize="nf4") for _ in range(2))
    rounded.dtype = dtype
    answers = [each.follow(each.encode_text("the cat"), Sampling(2)) for each in map(Generator, (exact, rounded))]
    assert answers[0] == answers[1]


def test_a_model_that_overflows_fp16_is_refused(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny.save_model(tmp_path))
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    model.save_pretrained(tmp_path)
    opened = LanguageModel(tmp_path, Trust(), device="cpu")
    opened.load()
    opened.dtype = torch.float16
    with pytest.raises(glotta.UserError, match="overflows fp16"):
        opened.load()


def test_running_out_of_memory_is_one_message(base_model, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("transformers.LlamaForCausalLM.forward", lambda *_, **__: torch.empty(2**60, dtype=torch.int8))
    prompts = tiny.write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "a"}, {"prompt": "b"}])
    status, _, said = cli("generate", base_model(), "--data", prompts, "--device", "cpu")
    assert (status, said.splitlines()[0]) == (1, "The CPU ran out of memory.")
    assert "a lower --batch-size, or --quantize nf4" in said


def test_bad_choices_are_refused_by_every_command(base_model, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("glotta.extras.find_spec", lambda _: None)
    model, data = base_model(), tiny.write_jsonl(tmp_path / "data.jsonl", tiny.documents(3))
    asking = [["chat", model], ["generate", model, "--prompt", "a"], ["eval", model, "--data", data]]
    extending = ["tokenizer", "extend", model, data, "--new-tokens", 3, "--output", tmp_path / "a"]
    cases = [(command, "--quantize", "fp4", "Give nf4, int8 or none") for command in asking]
    cases += [(command, "--quantize", "nf4", "glotta[quant]") for command in asking]
    for command in [*asking, extending, ["adapt", model, "--text", data, "--output", tmp_path / "b"]]:
        cases.append((command, "--device", "cuda", "--device is cuda, and"))
    for command, flag, value, message in cases:
        status, _, said = cli(*command, flag, value)
        assert (status, message in said) == (2, True), said
