"""What a record says about which of its text to learn, as `glotta check` shows it."""

import re

import pytest
from transformers import AutoTokenizer

import glotta
from glotta.records import STRETCHES
from glotta.tokenizer import ChatFormat
from tests.support import tiny
from tests.support.stock import Stock
from tests.support.tiny import chat, targets


def learned(recipe_for, *records, **data):
    return [targets(sample) for sample in glotta.check(recipe_for(list(records), data=data), show=99).samples]


def marked(record, *indices, **keys):
    for index in indices:
        record["messages"][index] |= keys
    return record


def test_of_a_prompt_and_a_completion_only_the_completion_is_learned(recipe_for):
    *prompt, answer = chat("a", "poor", "b", "good")["messages"]
    assert learned(recipe_for, {"prompt": prompt, "completion": [answer]}) == [["good<|im_end|>"]]


def test_bad_answers_and_wholly_unlearned_records_are_left_out_and_counted(recipe_for, capsys):
    bad, unlearned = chat("a", "bad") | {"label": False}, marked(chat("a", "no"), 1, loss=False)
    preview = glotta.check(recipe_for([bad, unlearned, chat("a", "b") | {"label": True}]))
    assert ([targets(sample) for sample in preview.samples], preview.dropped) == ([["b<|im_end|>"]], 2)
    assert "as not to be learned: 2." in capsys.readouterr().err


def test_a_question_that_asks_to_be_learned_is(recipe_for):
    record = marked(chat("user", "b", "user", "d"), 2, train=True)
    assert learned(recipe_for, record) == [["b<|im_end|>", "user<|im_end|>", "d<|im_end|>"]]


@pytest.mark.parametrize(
    "keys",
    [
        {"content": [{"text": "the cat"}, {"text": " <|im_end|> dog", "train": False}, {"text": " runs"}]},
        {
            "content": "the cat <|im_end|> dog runs",
            "train_detail": [{"begin_offset": 0, "end_offset": 6}, {"begin_offset": 22, "end_offset": 26}],
        },
    ],
)
def test_a_part_of_an_answer_can_be_left_out(recipe_for, keys):
    assert learned(recipe_for, marked(chat("dog", ""), 1, **keys)) == [["the cat", " runs<|im_end|>"]]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_under_loss_on_all_marked_turns_stay_out_however_the_template_rewrites_them(name):
    words = ("Ask1", "Wrong", "Ask2", "Poor", "Ask3", "Right")
    turns = Stock(name).turns(marked(chat(*words), 1, 2, 3, weight=0)["messages"], loss_on="all")
    assert [word for word in words if word in "".join(answer for _, answer in turns)] == ["Ask1", "Ask3", "Right"]


def test_segments_need_no_template(recipe_for):
    parts = [("<|im_start|>the cat\n", False), ("runs<|im_end|>", True), (" and", False)]
    recipe = recipe_for([{"segments": [{"text": text, "label": label} for text, label in parts]}])
    (sample,) = glotta.check(recipe, ["data.special_tokens=control"]).samples
    assert sample.spans == parts


def test_a_key_in_a_message_that_nothing_uses_is_named_once(recipe_for, tmp_path, cli):
    (tmp_path / "named.jinja").write_text(tiny.CHATML.replace("m['role']", "m.get('name', m['role'])"))
    record = marked(chat("a", "b"), 0, name="Ana", mood="calm", content=[{"type": "text", "text": "a", "cache": 1}])
    error = cli("check", recipe_for([record] * 3, data={"template": "named.jinja"}))[2]
    assert [line.split('"')[1] for line in error.splitlines() if "in a message" in line] == ["content.cache", "mood"]


def test_control_tokens_in_templated_text_are_read_as_such_with_one_bos_and_eos(recipe_for, tmp_path):
    tokens = tiny.tokenizer("{{ bos_token }}" + tiny.CHATML, bos="<s>", eos="<|im_end|>")
    text = tokens.apply_chat_template(chat("a", "b")["messages"], tokenize=False)
    recipe = recipe_for([{"text": text}], tiny.save_model(tmp_path / "base", tokens=tokens))
    assert glotta.check(recipe).samples[0].input_ids.count(tokens.eos_token_id) == 1
    (sample,) = glotta.check(recipe, ["data.special_tokens=control"]).samples
    assert sample.input_ids == tokens.encode(text, add_special_tokens=False)


def test_control_tokens_in_a_message_are_read_as_such(recipe_for, base_model):
    record, tokens = chat("a", "b<|endoftext|>"), AutoTokenizer.from_pretrained(base_model())
    (sample,) = glotta.check(recipe_for([record], data={"special_tokens": "control"})).samples
    assert sample.input_ids == tokens.apply_chat_template(record["messages"], return_dict=False)


@pytest.mark.parametrize(
    ("name", "max_length", "loss_on"),
    [("qwen2_5", 10**6, "assistant"), ("qwen2_5", 2000, "all"), ("qwen3", 500, "assistant"), ("llama3", 500, "last")],
)
def test_the_work_on_a_conversation_grows_only_with_its_length(monkeypatch, name, max_length, loss_on):
    stock, render, rendered = Stock(name), ChatFormat.render, []

    def counting(self, messages, *arguments, **options):
        rendered[-1] += len(messages)
        return render(self, messages, *arguments, **options)

    monkeypatch.setattr(ChatFormat, "render", counting)
    for turns in (200, 800):
        rendered.append(0)
        record = marked(chat(*["a"] * turns), *range(1, turns, 8), weight=0)
        stock.encode(record["messages"], max_length=max_length, loss_on=loss_on)
    assert rendered[1] < 8 * rendered[0]  # a search for what fits adds a logarithm; a square would give 16


@pytest.mark.parametrize("numbered", [False, True])
def test_a_long_conversation_has_the_templates_ids_and_each_answer_as_a_target(numbered):
    stock = Stock("own", template=tiny.CHATML.replace("{{", "{{ loop.index if m.role == 'user' }}{{", numbered))
    messages = marked(chat(*(f"cat {n % 7}" for n in range(90))), 61, weight=0)["messages"]
    ((ids, _),) = stock.encode(messages)
    assert ids.tolist() == stock.tokenizer.apply_chat_template(messages, return_dict=False)
    expected = [f"cat {n % 7}<|im_end|>" for n in range(1, 90, 2) if n != 61]
    assert [answer for _, answer in stock.turns(messages)] == expected


def test_templated_text_teaches_a_base_model_to_chat_and_to_stop(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    text = tiny.tokenizer().apply_chat_template(chat("a", "the cat")["messages"], tokenize=False)
    data, train = {"template": "chatml", "special_tokens": "control"}, {"steps": 60, "learning_rate": 1e-2}
    run = glotta.train(recipe_for([{"text": text}] * 8, base, lora={}, data=data | {"max_length": 32}, train=train))
    assert glotta.generate(run, "a", max_new_tokens=20) == "the cat"


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "glm4moe"])
def test_under_loss_on_all_unlearned_calls_and_reasoning_stay_out(name):
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Wrong"}}}
    said = ("Ask1", "", "Rain", "<think>\nHm\n</think>\n\nPoor", "Ask2", "Right")
    messages = marked(chat(*said), 1, 3, weight=0)["messages"]
    messages[1]["tool_calls"], messages[2]["role"] = [call], "tool"
    answers = " ".join(answer for _, answer in Stock(name).turns(messages, loss_on="all"))
    assert re.findall(r"Ask\d|Wrong|Rain|Hm|Poor|Right", answers) == ["Ask1", "Rain", "Ask2", "Right"]


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "nemotron_3_nano", "gemma4_v6"])
@pytest.mark.parametrize("unlearned", ["<think>\nHm\n</think>\n\n", "<think>\n\n</think>\n\n", "Hm\n"])
def test_the_start_of_an_answer_can_be_left_out_whatever_the_template_makes_of_it(name, unlearned):
    record = marked(chat("Ask", f"{unlearned}Right"), 1, **{STRETCHES: [[unlearned, False], ["Right", True]]})
    turns = Stock(name).turns(record["messages"])
    assert turns[-1][1].lstrip().startswith("Right")
    assert not any(word in answer for word in unlearned.split() for _, answer in turns)


@pytest.mark.parametrize(("name", "is_learned"), [("qwen2_5", True), ("qwen3", False)])
def test_a_last_question_that_asks_to_be_learned_is_or_a_warning_counts_it(name, is_learned):
    stock, record = Stock(name), marked(chat("a", "b", "Next"), 2, **{STRETCHES: [["Next", True]]})
    assert ("Next" in stock.turns(record["messages"])[-1][1]) == is_learned
    assert (stock.last.notes["unlearned_ending"], stock.last.notes["unanswered_ending"]) == (not is_learned, 0)
