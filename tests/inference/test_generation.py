"""What a run leaves in model/ opens without glotta, stops, and answers as `glotta generate` does."""

import json
import subprocess
import sys

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import glotta
from glotta.inference import Sampling
from glotta.inference.decoding import Decoder
from tests.support import tiny
from tests.support.plain import plain_model
from tests.support.tiny import chat

LESSONS = [chat("the cat", "sees a dog"), chat("a stone", "sleeps under the river")]
LEARN_BY_HEART = {"steps": 60, "learning_rate": 1e-2}

WITHOUT_GLOTTA = """
import sys
sys.modules["glotta"] = None
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1])
inputs = tokenizer.apply_chat_template([{"role": "user", "content": "a stone"}], add_generation_prompt=True,
                                       return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=30)[0, inputs["input_ids"].shape[1]:]))
"""


def plain_answer(model, folder, question):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(chat(question)["messages"], add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**inputs, generation_config=GenerationConfig.from_pretrained(folder), max_new_tokens=30)
    return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :])


def test_a_tuned_model_answers_and_stops_in_a_process_without_glotta(recipe_for, cli):
    run = glotta.train(recipe_for(LESSONS, train=LEARN_BY_HEART))
    plain = subprocess.run(
        [sys.executable, "-c", WITHOUT_GLOTTA, run.model], capture_output=True, text=True, check=True
    )
    assert plain.stdout == "sleeps under the river<|im_end|>\n"
    assert cli("generate", run.folder, "--prompt", "a stone")[:2] == (0, "sleeps under the river\n")


@pytest.mark.parametrize("architecture", ["llama", "qwen2"], ids=["untied", "tied"])
@pytest.mark.parametrize("specials", [(), ("<|im_start|>", "<|im_end|>")], ids=["new-tokens", "unused-tokens"])
def test_lora_on_a_base_model_trains_the_chat_tokens_and_stops(recipe_for, tmp_path, architecture, specials):
    base = tiny.save_model(tmp_path / "base", architecture, tiny.tokenizer(template=None, specials=specials))
    run = glotta.train(recipe_for(LESSONS, base, lora={}, train=LEARN_BY_HEART))
    end_of_turn = AutoTokenizer.from_pretrained(run.model).convert_tokens_to_ids("<|im_end|>")
    assert end_of_turn in json.loads((run.model / "generation_config.json").read_text())["eos_token_id"]

    tuned = AutoPeftModelForCausalLM.from_pretrained(run.model)
    assert plain_answer(tuned, run.model, "the cat") == "sees a dog<|im_end|>"
    assert glotta.generate(run, "the cat") == "sees a dog"
    rows = [tensor for name, tensor in tiny.saved_weights(run).items() if "trainable_tokens" in name]
    assert rows
    assert all(len(tensor) == 2 for tensor in rows)


def test_rows_that_pretraining_left_at_zero_train_although_the_base_ships_a_template(recipe_for, tmp_path, capsys):
    base = tiny.save_model(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(base)
    model.get_input_embeddings().weight.data[-1] = 0
    model.save_pretrained(base)
    glotta.train(recipe_for(base=base, lora={}))
    assert "their rows train beside the adapter: <|im_end|>\n" in capsys.readouterr().err


def test_the_prompt_at_inference_has_the_ids_that_training_saw(recipe_for, tmp_path, monkeypatch):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer("{{ bos_token }}" + tiny.CHATML, bos="<s>"))
    question = "the <|im_end|> cat"
    recipe = recipe_for([chat(question, "dog")], base, data={"system_prompt": "green"})
    run, (sample,), seen = glotta.train(recipe), glotta.check(recipe).samples, []
    original = Decoder.continue_all
    monkeypatch.setattr(
        Decoder, "continue_all", lambda self, ids, *rest: seen.append(ids) or original(self, ids, *rest)
    )
    glotta.generate(run, question, max_new_tokens=1)
    first_target = next(index for index, label in enumerate(sample.labels) if label != -100)
    assert seen[0] == [sample.input_ids[:first_target]]


def test_raw_generation_is_plain_greedy_continuation_and_sampling_follows_the_seed(base_model):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base_model()), AutoTokenizer.from_pretrained(base_model())
    ids = tokenizer("the cat")["input_ids"]
    for _ in range(5):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    assert glotta.generate(base_model(), "the cat", raw=True, max_new_tokens=5) == tokenizer.decode(ids[-5:])
    samples = [glotta.generate(base_model(), "a", temperature=1, seed=seed, max_new_tokens=9) for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2"])
def test_rows_that_have_ended_leave_a_fixed_batch_and_the_others_go_on(base_model, monkeypatch, architecture):
    monkeypatch.setattr(Decoder, "_can_batch_continuously", False)
    model, prompts, widths = plain_model(base_model(architecture)), [[*range(9, 9 + n)] for n in range(1, 6)], []
    alone = (
        model.generate(torch.tensor([ids]), min_new_tokens=80, max_new_tokens=80, eos_token_id=None) for ids in prompts
    )
    expected = [row[0, len(ids) :].tolist() for row, ids in zip(alone, prompts, strict=True)]
    wanted = [row[:length] for row, length in zip(expected, (80, 3, 70, 20, 5), strict=True)]
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: widths.append(len(inputs[0])))
    found = Decoder(model, None, []).continue_all(prompts, Sampling(80), 5, lambda ids: ids in wanted)
    assert [each.ids for each in found] == wanted
    assert widths[-80:] == [5] * 3 + [4] * 2 + [3] * 15 + [2] * 50 + [1] * 10
