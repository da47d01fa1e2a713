import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, LlamaForCausalLM

import glotta
from glotta.inference.language_model import LanguageModel
from tests.support import tiny
from tests.support.tiny import chat

QUESTIONS = ["the cat sees a dog and then the river", "a", "дом вода", "green stone runs", "casa " * 14]


def plain_answers(folder, conversations, limit, **options):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    stops = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    for conversation in conversations:
        inputs = tokenizer.apply_chat_template(
            conversation["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        length = inputs["input_ids"].shape[1]
        room = min(limit, getattr(model.config, "max_position_embeddings", 512) - length)
        output = model.generate(**inputs, max_new_tokens=room, eos_token_id=stops, **options)
        yield tokenizer.decode(output[0, length:], skip_special_tokens=True)


def generated(records):
    return [record["generated"] for record in records]


@pytest.mark.parametrize(
    ("architecture", "fields", "penalty"),
    [("llama", {}, 1.0), ("qwen2", {}, 3.0), ("gpt2", {"n_positions": 32}, 1.0), ("bloom", {}, 1.0), ("lfm2", {}, 1.0)],
)
def test_batched_answers_equal_single_ones_in_file_order(tmp_path, architecture, fields, penalty):
    folder = tiny.save_model(tmp_path / "model", architecture, **fields)
    data = tiny.write_jsonl(tmp_path / "q.jsonl", [{"prompt": question} for question in QUESTIONS])
    records = glotta.generate_file(folder, data, batch_size=3, max_new_tokens=10, repetition_penalty=penalty)
    assert generated(records) == list(plain_answers(folder, map(chat, QUESTIONS), 10, repetition_penalty=penalty))


def test_a_model_that_reads_its_padding_answers_one_prompt_at_a_time(base_model, tmp_path, monkeypatch, capsys):
    expected, original = list(plain_answers(base_model(), map(chat, QUESTIONS), 4)), LlamaForCausalLM.generate

    def without_mask(self, attention_mask, **options):
        return original(self, attention_mask=torch.ones_like(attention_mask), **options)

    monkeypatch.setattr(LlamaForCausalLM, "generate", without_mask)
    monkeypatch.setattr("glotta.inference.decoding.Decoder._can_batch_continuously", False)
    data = tiny.write_jsonl(tmp_path / "q.jsonl", [{"prompt": question} for question in QUESTIONS])
    assert generated(glotta.generate_file(base_model(), data, max_new_tokens=4)) == expected
    assert "Not using batches" in capsys.readouterr().err


def test_each_kind_of_record_is_answered_and_keeps_its_fields(base_model, tmp_path, cli):
    cases = [
        ({"id": 1, "question": "a cat", "answer": "дом"}, chat("a cat")),
        ({"instruction": "the dog", "input": "runs", "output": "rio"}, chat("the dog\n\nruns")),
        ({"instruction": "the dog", "instances": [{"input": "sleeps", "output": "a"}]}, chat("the dog\n\nsleeps")),
        ({"prompt": "a cat", "system": "green"}, chat("a cat", system="green")),
        (chat("a", "stone", "the", "river"), chat("a", "stone", "the")),
        ({"conversations": [{"from": "human", "value": "casa"}]}, chat("casa")),
    ]
    data, output = tiny.write_jsonl(tmp_path / "q.jsonl", [record for record, _ in cases]), tmp_path / "new" / "a.jsonl"
    assert cli("generate", base_model(), "--data", data, "--output", output, "--max-new-tokens", 6)[:2] == (0, "")
    answers = plain_answers(base_model(), [asked for _, asked in cases], 6)
    expected = [record | {"generated": answer} for (record, _), answer in zip(cases, answers, strict=True)]
    assert list(map(json.loads, output.read_bytes().splitlines())) == expected


def test_each_line_of_a_text_file_is_a_prompt_and_gets_a_draw_of_its_own(base_model, tmp_path, cli):
    (tmp_path / "q.txt").write_text("a cat\n\na cat\n")
    options = ("--data", tmp_path / "q.txt", "--temperature", 1, "--batch-size", 1, "--max-new-tokens", 6)
    first, second = map(json.loads, cli("generate", base_model(), *options)[1].encode().splitlines())
    assert first["prompt"] == second["prompt"] == "a cat"
    assert first["generated"] != second["generated"]


def test_top_k_of_one_is_greedy_whatever_the_model_ships_as_its_defaults(base_model, tmp_path):
    folder = tiny.save_model(tmp_path / "model")
    GenerationConfig(num_beams=3, no_repeat_ngram_size=1, repetition_penalty=5.0).save_pretrained(folder)
    (expected,) = plain_answers(base_model(), [chat("a")], 12)
    assert glotta.generate(folder, "a", max_new_tokens=12, temperature=5, top_k=1) == expected


@pytest.mark.parametrize(
    ("record", "arguments", "message"),
    [
        ({"titel": "a"}, "", "q.jsonl, line 2: the record needs one of"),
        ({"prompt": " "}, "", 'q.jsonl, line 2: "prompt" is empty'),
        ({"messages": []}, "", "q.jsonl, line 2: the conversation does not end in a question"),
        ({"prompt": "a", "generated": "b"}, "", 'q.jsonl, line 2: the record already has "generated"'),
        ({"prompt": "漢" * 200}, "", "q.jsonl, line 2: The prompt has 6"),
        (chat("a", "b", "c"), "--raw", "q.jsonl, line 2: Several turns"),
        ({"prompt": "a"}, "--output q.jsonl", "q.jsonl already exists"),
        ({"prompt": "a"}, "--batch-size 0", "--batch-size is 0"),
        ({"prompt": "a"}, "--top-k 5", "top_k has no effect"),
        ({"prompt": "a"}, "--prompt a", "either --prompt TEXT or --data FILE"),
    ],
)
def test_a_mistake_loads_no_weights_and_writes_nothing(
    base_model, cli, tmp_path, monkeypatch, record, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LanguageModel, "load", None)
    data = tiny.write_jsonl(tmp_path / "q.jsonl", [{"prompt": "a"}, record])
    before = data.read_bytes()
    status, _, error = cli("generate", base_model(), "--data", "q.jsonl", "--output", "a.jsonl", *arguments.split())
    assert (status, list(tmp_path.iterdir()), data.read_bytes()) == (2, [data], before)
    assert message in error
