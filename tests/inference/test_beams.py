"""Beam search gives what transformers gives for each prompt alone, without a cache."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import glotta
from tests.support import families, tiny

QUESTIONS = ["the cat sees a dog and then the river", "a", "дом вода", "green stone runs", "casa " * 14]
STOPS = list(range(100, 120))  # so many that a random model's answers end at various lengths


def with_many_stops(folder):
    GenerationConfig(eos_token_id=STOPS).save_pretrained(folder)
    return folder


def searched(model, folder, beams, limit, **options):
    """Each question's answer, and whether it stopped by itself."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    stops = [*tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]), *STOPS]
    for question in QUESTIONS:
        messages = tiny.chat(question)["messages"]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        length = inputs["input_ids"].shape[1]
        room = min(limit, model.config.get_text_config().to_dict().get("n_positions", 512) - length)
        output = model.generate(
            **inputs, num_beams=beams, max_new_tokens=room, eos_token_id=stops, use_cache=False, **options
        )
        ids = output[0, length:].tolist()
        has_stopped = ids[-1] in stops
        yield tokenizer.decode(ids[:-1] if has_stopped else ids, skip_special_tokens=True), has_stopped


def answers(model, tmp_path, **options):
    data = tiny.write_jsonl(tmp_path / "questions.jsonl", [{"prompt": question} for question in QUESTIONS])
    return [record["generated"] for record in glotta.generate_file(model, data, batch_size=3, **options)]


@pytest.mark.parametrize(
    ("architecture", "fields", "penalty"), [("llama", {}, 1.0), ("lfm2", {}, 2.0), ("gpt2", {"n_positions": 32}, 1.0)]
)
def test_a_file_in_batches_gets_each_prompts_own_answer(tmp_path, capsys, architecture, fields, penalty):
    folder = with_many_stops(tiny.save_model(tmp_path / "model", architecture, **fields))
    plain = AutoModelForCausalLM.from_pretrained(folder)
    expected, have_stopped = zip(*searched(plain, folder, 4, 10, repetition_penalty=penalty), strict=True)
    options = {"max_new_tokens": 10, "repetition_penalty": penalty}
    assert answers(folder, tmp_path, beams=4, **options) == list(expected)
    assert set(have_stopped) == {True, False} or fields  # those reach the end of the context
    assert f"context: {have_stopped.count(False)} of 5 answers" in capsys.readouterr().err
    assert answers(folder, tmp_path, **options) != list(expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_familys_cache_follows_its_beams(tmp_path, capsys, family):
    folder = with_many_stops(families.save_model(tmp_path / "model", family))
    expected = [
        answer for answer, _ in searched(families.published_class(family).from_pretrained(folder), folder, 3, 8)
    ]
    assert answers(folder, tmp_path, beams=3, max_new_tokens=8) == expected
    assert "Not using a cache" not in capsys.readouterr().err


@pytest.mark.parametrize("architecture", ["mamba", "rwkv", "recurrent_gemma"])
def test_a_recurrent_state_that_does_not_is_left_out(tmp_path, capsys, architecture):
    tokenizer, shape = tiny.tokenizer(), tiny.SMALL | {"num_hidden_layers": 3, "initializer_range": 0.2}
    config = AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **shape)
    torch.manual_seed(0)
    (plain := AutoModelForCausalLM.from_config(config).eval()).save_pretrained(folder := tmp_path / "model")
    tokenizer.save_pretrained(with_many_stops(folder))
    expected = [answer for answer, _ in searched(plain, folder, 3, 8)]
    assert answers(folder, tmp_path, beams=3, max_new_tokens=8) == expected
    assert architecture != "mamba" or "Not using a cache" not in capsys.readouterr().err


def test_the_flag_searches_with_an_adapter(recipe_for, tmp_path, cli):
    run = glotta.train(recipe_for(lora={}, train={"steps": 2, "learning_rate": 0.01}))
    plain = AutoPeftModelForCausalLM.from_pretrained(with_many_stops(run.model))
    expected, _ = next(searched(plain, run.model, 3, 6))
    status, out, _ = cli("generate", run.folder, "--prompt", QUESTIONS[0], "--beams", 3, "--max-new-tokens", 6)
    assert (status, out) == (0, f"{expected}\n")


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--beams", 0], "beams is 0"),
        (["--beams", 10**9], "at most 1,000"),
        (["--beams", 2, "--temperature", 0.7], "temperature is for sampling"),
        (["--beams", 2, "--top-k", 5], "top_k is for sampling"),
        (["--beams", 2, "--top-p", 0.9], "top_p is for sampling"),
    ],
)
def test_what_a_search_cannot_use_is_refused_before_the_model_is_looked_for(cli, flags, problem):
    status, _, said = cli("generate", "./absent", "--prompt", "a", *flags)
    assert (status, problem in said) == (2, True)
