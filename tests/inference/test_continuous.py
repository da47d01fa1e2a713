"""A continuous batch gives each prompt the answer that transformers gives it alone."""

import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from glotta.inference import Sampling
from glotta.inference.continuous import slots
from glotta.inference.decoding import Decoder
from tests.support import families, ropes
from tests.support.plain import plain_model

SYSTEM = list(range(100, 130))  # longer than the tiny models' windows
FIXED = ["gpt_neo", "bloom", "lfm2", "qwen3_5", "qwen3_5_moe", "granite"]


def prompts_of(count):
    lots = random.Random(0)
    return [SYSTEM[: lots.choice([0, 9, 30])] + lots.sample(range(9, 99), lots.randint(1, 9)) for _ in range(count)]


@torch.no_grad()
def alone(model, prompt, sampling):
    torch.manual_seed(sampling.seed)
    model.generation_config = GenerationConfig()
    output = model.generate(torch.tensor([prompt]), max_new_tokens=sampling.max_new_tokens, **sampling.options())
    return output[0, len(prompt) :].tolist()


def passes_of(model):
    """The number of tokens in each pass from now on."""
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numel()))
    return seen


@pytest.mark.parametrize("name", ["llama", "gpt2", "gemma2", "mixtral", *FIXED[:3], *families.FAMILIES])
def test_greedy_answers_of_mixed_lengths_are_those_of_transformers(base_model, tmp_path, caplog, name):
    folder = families.save_model(tmp_path, name) if name in families.FAMILIES else base_model(name)
    opened = families.published_class(name) if name in families.FAMILIES else AutoModelForCausalLM
    model, prompts = opened.from_pretrained(folder, attn_implementation="eager"), prompts_of(7)
    prompts.append(prompts[2])

    def is_enough(ids):
        return len(ids) > 1 and ids[-1] % 4 == 0

    whole = [alone(model, prompt, Sampling(12)) for prompt in prompts]
    expected = [next((ids[:n] for n in range(1, 12) if is_enough(ids[:n])), ids) for ids in whole]
    found = Decoder(model, None, []).continue_all(prompts, Sampling(12), 3, is_enough)
    assert [each.ids for each in found] == expected
    assert ("Not using continuous batching" in caplog.text) == (name in FIXED)


@pytest.mark.parametrize("keys_in_a_call", [0, 10_000], ids=["as-on-a-cpu", "as-on-a-gpu"])
@pytest.mark.parametrize("batch_size", [1, 4, None])
def test_a_sample_depends_on_its_seed_and_not_on_its_batch(base_model, monkeypatch, batch_size, keys_in_a_call):
    monkeypatch.setitem(slots._KEYS_IN_A_CALL, "cpu", keys_in_a_call)
    monkeypatch.setattr("glotta.inference.decoding._USUAL_ANSWER", 1)
    model, prompts, stops = plain_model(base_model()), prompts_of(9), range(0, 400, 9)
    sampling = Sampling(20, temperature=0.7, top_p=0.9, top_k=50, repetition_penalty=1.3, seed=5)
    whole = [alone(model, prompt, replace(sampling, seed=5 + n)) for n, prompt in enumerate(prompts)]
    expected = [next((ids[:n] for n, id_ in enumerate(ids) if id_ in stops), ids) for ids in whole]
    assert len({len(ids) for ids in expected}) > 3
    assert [each.ids for each in Decoder(model, None, stops).continue_all(prompts, sampling, batch_size)] == expected


def test_a_prompt_enters_as_an_answer_ends_and_a_shared_prefix_is_read_once(base_model):
    decoder, prompts = Decoder(model := plain_model(base_model()), 36, []), [[*SYSTEM, 9], [*SYSTEM, 7, 7, 7, 7]] * 2
    assert decoder._can_batch_continuously
    seen = passes_of(model)
    assert [len(each.ids) for each in decoder.continue_all(prompts, Sampling(), 2)] == [5, 2, 5, 2]
    assert seen == [31 + 4, 2, 1 + 1, 2, 2, 1 + 4, 2]


def test_longrope_is_left_to_transformers_beyond_the_length_of_pretraining(tmp_path):
    model = plain_model(ropes.save_model(tmp_path, *ropes.ROPES["longrope"]))
    expected = [alone(model, [9, 8, 7], Sampling(length)) for length in (8, 30)]
    decoder = Decoder(model, None, [])
    assert [next(decoder.continue_all([[9, 8, 7]], Sampling(length))).ids for length in (8, 30)] == expected
