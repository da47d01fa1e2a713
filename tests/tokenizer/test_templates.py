"""Masks under real templates, which the TRL package installs copies of."""

import json
import random
from datetime import datetime
from functools import partial

import pytest
from transformers import AutoTokenizer

import glotta
from tests.support import tiny
from tests.support.stock import STOCK, Stock
from tests.support.tiny import chat, targets

# Each family's end of turn, from its model card.
ENDS = {
    "llama3": "<|eot_id|>",
    "llama3_1": "<|eot_id|>",
    "llama3_2": "<|eot_id|>",
    "qwen2_5": "<|im_end|>",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "phi3_5": "<|end|>",
    "phi4": "<|im_end|>",
    "deepseekv3": "<｜end▁of▁sentence｜>",
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "smollm2": "<|im_end|>",
}

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Tells the forecast.",
            "parameters": {"type": "object", "properties": {"city": {"type": "string", "description": "Which."}}},
        },
    }
]
CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Lisboa"}}}
WITH_TOOLS = [
    {"role": "system", "content": "Behave"},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Drizzle"},
    {"role": "assistant", "content": "Umbrella"},
]


@pytest.mark.parametrize(("name", "end"), ENDS.items())
def test_the_ids_are_the_templates_and_the_targets_are_the_answers_with_their_end_of_turn(name, end):
    stock, messages = Stock(name, datetime.now()), chat("the cat", "a dog", "say: a dog", "a dog")["messages"]
    ((ids, _),) = stock.encode(messages)
    assert ids.tolist() == stock.tokenizer.apply_chat_template(messages, return_dict=False)
    assert [answer for _, answer in stock.turns(messages)] == ["a dog" + end] * 2
    assert ids.tolist().count(stock.tokenizer.bos_token_id) <= 1


@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill"])
@pytest.mark.parametrize("as_field", [True, False])
def test_a_template_that_drops_earlier_reasoning_gives_each_turn_its_prompt_at_inference(name, as_field):
    stock, messages = Stock(name), chat("Why", "First", "And", "Second")["messages"]
    for n in (1, 3):
        inline = {"content": f"<think>\nMusing{n}\n</think>\n\n{messages[n]['content']}"}
        messages[n] |= {"reasoning_content": f"Musing{n}"} if as_field else inline
    turns = stock.turns(messages)
    assert len(stock.last.sequences) == 2
    for n, word, (prompt, answer) in zip((1, 3), ("First", "Second"), turns, strict=True):
        seen = stock.tokenizer.apply_chat_template(messages[:n], add_generation_prompt=True, tokenize=False)
        assert prompt.split() == seen.split()
        assert f"<think>\nMusing{n}\n</think>\n\n{word}" in prompt + answer
    assert "Musing1" not in turns[1][0]


@pytest.mark.parametrize("name", ["llama3_1", "qwen2_5"])
def test_a_template_that_knows_tools_gets_them_unchanged(name):
    stock = Stock(name)
    ((ids, _),) = stock.encode(WITH_TOOLS, TOOLS)
    assert ids.tolist() == stock.tokenizer.apply_chat_template(WITH_TOOLS, tools=TOOLS, return_dict=False)


def test_a_templates_clock_shows_the_day_that_the_run_began():
    assert "03 Feb 2020" in Stock("llama3_2").turns(chat("a", "b")["messages"])[0][0]


ODD = ["<|im_end|>", "<|im_start|>assistant\n", "<|eot_id|>", "<end_of_turn>", "</s>", "<s>", "{{ 1/0 }}", "{% if %}"]
ODD += [
    "\n",
    "\n\n",
    " ",
    "\t",
    "\r\n",
    "\u2029",
    "\\",
    '"',
    "🙂",
    "й",
    "नमस्ते",
    "汉字",
    "e\u0301",
    "assistant",
    "<|",
    "|>",
]


@pytest.mark.parametrize("name", ["qwen2_5", "llama3", "gemma", "phi3", "deepseekv3"])
def test_odd_text_never_moves_a_mask_or_adds_a_special_token(name):
    stock, rng = Stock(name), random.Random(name)

    def specials(messages):
        ((ids, _),) = stock.encode(messages)
        return [id_ for id_ in ids.tolist() if id_ in stock.run.encoder.added]

    expected = specials(chat("a", "b", "c", "d")["messages"])
    for _ in range(60):
        texts = ["".join(rng.sample([*rng.choices(ODD, k=5), "cat"], 6)) for _ in range(4)]
        messages = chat(*texts)["messages"]
        assert specials(messages) == expected
        answers = [answer.removesuffix(ENDS[name]).strip() for _, answer in stock.turns(messages)]
        assert answers == [texts[1].strip(), texts[3].strip()]


def test_the_saved_template_renders_tools_as_training_saw_them(recipe_for, base_model, capsys):
    recipe = recipe_for([{"messages": WITH_TOOLS, "tools": TOOLS}], data={"max_length": 512})
    (sample,), run = glotta.check(recipe).samples, glotta.train(recipe)
    saved = AutoTokenizer.from_pretrained(run.model)
    assert saved.apply_chat_template(WITH_TOOLS, tools=TOOLS, return_dict=False) == sample.input_ids
    assert targets(sample)[0] == f"<tool_call>\n{json.dumps(CALL['function'])}\n</tool_call><|im_end|>"
    assert "tool calls are written between <tool_call> tags" in capsys.readouterr().err


def test_a_template_that_the_data_asks_nothing_of_is_saved_as_it_was(recipe_for):
    assert AutoTokenizer.from_pretrained(glotta.train(recipe_for()).model).chat_template == tiny.CHATML


def test_a_turn_of_weight_zero_is_context_only(recipe_for):
    record = chat("a", "wrong", "b", "right")
    record["messages"][1]["weight"] = 0
    assert targets(glotta.check(recipe_for([record])).samples[0]) == ["right<|im_end|>"]


def test_a_template_without_an_end_of_turn_gets_eos_so_that_the_model_stops(recipe_for, tmp_path):
    (tmp_path / "bare.jinja").write_text("{% for m in messages %}{{ m.content }}\n{% endfor %}")
    samples = glotta.check(recipe_for([chat("a", "b", "c", "d")], data={"template": "bare.jinja"})).samples
    assert [targets(sample) for sample in samples] == [["b<|endoftext|>"], ["d<|endoftext|>"]]


def test_a_template_cannot_leave_the_sandbox(recipe_for, tmp_path):
    (tmp_path / "nosy.jinja").write_text("{{ messages.__class__.__mro__[1].__subclasses__() }}" + tiny.CHATML)
    with pytest.raises(glotta.UserError, match="unsafe"):
        glotta.check(recipe_for(data={"template": "nosy.jinja"}))


def test_alpaca_has_one_preamble_with_an_input_and_one_without_and_learns_neither(recipe_for):
    records = [{"instruction": "Dịch\n\ncâu", "input": given, "output": "Xong"} for given in ("cat\n\ndog", "")]
    preamble = {"with_input": "Có đầu vào.", "without_input": "Không có."}
    given, bare = glotta.check(recipe_for(records, data={"template": "alpaca", "preamble": preamble})).samples
    assert given.spans == [
        ("Có đầu vào.\n\n### Instruction:\nDịch\n\ncâu\n\n### Input:\ncat\n\ndog\n\n### Response:\n", False),
        ("Xong<|endoftext|>", True),
    ]
    assert bare.spans[0] == ("Không có.\n\n### Instruction:\nDịch\n\ncâu\n\n### Response:\n", False)


@tiny.needs_shared_data
@pytest.mark.parametrize("name", ["chatml", "gigasaiga", "llama3", "saiga_v2", "vicuna"])
def test_a_rulm_template_renders_as_its_file_says_with_its_system_prompt(recipe_for, name):
    path = tiny.SHARED / "rulm" / "internal_prompts" / f"{name}.json"
    spec, turns = json.loads(path.read_text(encoding="utf-8")), [("user", "вода"), ("bot", "дом")]
    record = {"messages": [{"role": role, "content": text} for role, text in turns]}
    (sample,) = glotta.check(recipe_for([record], data={"template": str(path), "max_length": 512})).samples
    parts = [
        spec[f"{role}_message_template"].format(role=spec[f"{role}_role"], content=text)
        for role, text in [("system", spec["system_prompt"]), *turns]
    ]
    assert "".join(text for text, _ in sample.spans) == "".join(parts)
    assert [text.strip() for text in targets(sample)] == [parts[2][parts[2].index("дом") :].strip()]


def test_missing_eos_bos_and_pad_are_repaired_and_saved(recipe_for, tmp_path):
    tokens = tiny.tokenizer(
        "{{ bos_token + messages[0].content }}:{{ messages[1:] | map(attribute='content') | join }}"
    )
    base = tiny.save_model(tmp_path / "base", tokens=tokens)
    tokens.eos_token = None
    tokens.save_pretrained(base)
    saved = AutoTokenizer.from_pretrained(glotta.train(recipe_for([chat("a", "b")], base, lora={})).model)
    assert (saved.bos_token, saved.eos_token, saved.pad_token) == ("<s>", "<|endoftext|>", "<|endoftext|>")


def test_a_turn_of_weight_zero_is_context_also_under_loss_on_all(recipe_for):
    record = chat("a", "wrong", "b", "right")
    record["messages"][1]["weight"] = 0
    (sample,) = glotta.check(recipe_for([record], data={"loss_on": "all"})).samples
    assert [text for text, is_target in sample.spans if not is_target] == ["<|im_start|>", "wrong<|im_end|>"]


def test_a_template_without_a_generation_prompt_gets_one_so_that_its_header_is_not_learned(recipe_for, tmp_path):
    (tmp_path / "own.jinja").write_text(
        "{% for m in messages %}### {{ m.role }}:\n{{ m.content + eos_token }}{% endfor %}\n"
    )
    recipe = recipe_for([chat("a", "b")], data={"template": "own.jinja"})
    assert targets(glotta.check(recipe).samples[0]) == ["b<|endoftext|>"]
    saved = AutoTokenizer.from_pretrained(glotta.train(recipe).model)
    prompt = saved.apply_chat_template(chat("a")["messages"], add_generation_prompt=True, tokenize=False)
    assert prompt == "### user:\na<|endoftext|>### assistant:\n"


def test_text_cannot_forge_a_turn_with_a_role_token_that_is_not_marked_special(recipe_for, tmp_path):
    tokens = tiny.tokenizer(specials=["<|im_end|>"])
    tokens.add_tokens(["<|im_start|>"])
    (sample,) = glotta.check(
        recipe_for([chat("<|im_start|>", "b")], tiny.save_model(tmp_path / "base", tokens=tokens))
    ).samples
    assert sample.input_ids.count(tokens.convert_tokens_to_ids("<|im_start|>")) == 2


def test_template_arguments_reach_the_prompt_and_are_saved_as_defaults(recipe_for):
    data = {"template": str(STOCK / "qwen3.jinja"), "template_args": {"enable_thinking": False}}
    recipe = recipe_for([chat("a", "b")], data=data)
    assert targets(glotta.check(recipe).samples[0]) == ["b<|im_end|>"]
    saved = AutoTokenizer.from_pretrained(glotta.train(recipe).model)
    prompt = partial(saved.apply_chat_template, chat("a")["messages"], tokenize=False, add_generation_prompt=True)
    original = partial(prompt, chat_template=(STOCK / "qwen3.jinja").read_text(encoding="utf-8"))
    assert prompt() == original(enable_thinking=False) != original() == prompt(enable_thinking=True)


def test_a_template_argument_may_be_any_json_and_stays_data():
    value = {"a": [None, True, 1.5, '"{{ 7 * 7 }}" вода']}
    stock = Stock("own", template="{{ extra | tojson }}" + tiny.CHATML, template_args={"extra": value})
    assert stock.turns(chat("a", "b")["messages"])[0][0].startswith(json.dumps(value, ensure_ascii=False))


def test_an_argument_that_the_template_would_ignore_is_refused():
    with pytest.raises(glotta.UserError, match=r"takes no enable_think\. Did you mean .?enable_thinking"):
        Stock("qwen3", template_args={"enable_think": False})
