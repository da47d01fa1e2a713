"""Every piece of a conversation is learned exactly once or read, or a counted warning says that it is not."""

import itertools
import random
import re
from collections import Counter

import pytest

from glotta.data.notes import template_faults
from tests.support import tiny
from tests.support.stock import STOCK, Stock
from tests.support.tiny import chat

PIECE = re.compile(r"(?:Learn|Read|Past)\d+x")
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name."}}, "required": []}


def random_conversation(rng):
    """Each piece is one word. Learn must be a target, and Read in the input. Past is reasoning that is not learned."""
    numbers = itertools.count()

    def piece(kind):
        return f"{kind}{next(numbers)}x"

    def answer(calls, is_learned):
        kind = "Learn" if is_learned else "Read"
        message = {"role": "assistant", "content": piece(kind) if not calls or rng.random() < 0.3 else ""}
        if rng.random() < 0.5:
            message["reasoning_content"] = piece("Learn" if is_learned else "Past")
        functions = [{"name": "weather", "arguments": {"city": piece(kind)}} for _ in range(calls)]
        made = [{"id": f"call{next(numbers):05}", "type": "function", "function": each} for each in functions]
        results = [{"role": "tool", "content": piece("Read"), "tool_call_id": call["id"]} for call in made]
        return [message | ({"tool_calls": made} if made else {}) | ({} if is_learned else {"weight": 0}), *results]

    has_tools, exchanges = rng.random() < 0.7, rng.randint(1, 3)
    tool = {"name": "weather", "description": piece("Read"), "parameters": PARAMETERS}
    messages = [{"role": "system", "content": piece("Read")}] if rng.random() < 0.5 else []
    for exchange in range(exchanges):
        messages.append({"role": "user", "content": piece("Read")})
        for _ in range(rng.randint(0, 2) if has_tools else 0):
            messages += answer(rng.randint(1, 3), rng.random() < 0.8)
        messages += answer(0, exchange == exchanges - 1 or rng.random() < 0.7)
    return messages, [{"type": "function", "function": tool}] if has_tools else None


def faults_of(stock, messages, tools):
    pieces, turns = PIECE.findall(str([messages, tools])), stock.turns(messages, tools)
    learned = Counter(PIECE.findall(" ".join(answer for _, answer in turns)))
    read = set(PIECE.findall(" ".join(prompt for prompt, _ in turns)))
    expected = Counter(piece for piece in pieces if piece.startswith("Learn"))
    return [
        *(learned - expected),
        *(expected - learned),
        *(p for p in pieces if p.startswith("Read") and p not in read),
    ]


def warnings_of(stock):
    return [text for text, _ in template_faults(stock.last.notes)]


# These drop text beside a call, or cut reasoning or calls out of what they are given.
LOSSY = ("deepseek_r1", "deepseekv3", "gptoss", "llama3_1", "llama3_2", "muse_glimmer")


@pytest.fixture(scope="module", params=sorted(path.stem for path in STOCK.glob("*.jinja")))
def stock(request):
    return Stock(request.param)


def test_each_piece_is_learned_once_or_read_or_a_warning_counts_it(stock):
    rng = random.Random(stock.name)
    for _ in range(4):
        messages, tools = random_conversation(rng)
        faults, warnings = faults_of(stock, messages, tools), warnings_of(stock)
        if faults:
            assert (bool(warnings), stock.name.startswith(LOSSY)) == (True, True), (faults, messages)
        else:  # a template may drop the reasoning of an earlier turn that is not learned
            assert [text for text in warnings if not ("reasoning" in text and "Past" in str(messages))] == []


def test_each_answer_follows_its_whole_history_and_ends_in_a_stop_token(stock):
    turns = stock.turns(chat("Question1", "Answer1", "Question2", "Answer2", system="Behave")["messages"])
    assert [re.findall(r"Question\d|Answer\d|Behave", answer) for _, answer in turns] == [["Answer1"], ["Answer2"]]
    assert re.findall(r"Question\d|Answer\d", turns[1][0]) == ["Question1", "Answer1", "Question2"]
    stops = tuple(stock.tokenizer.convert_ids_to_tokens(stock.run.stop_ids))
    assert all("Behave" in prompt and answer.endswith(stops) for prompt, answer in turns)
    for text in map("".join, turns):  # no answer is left inside a block of reasoning
        assert text.rfind("<think>") <= text.rfind("</think>")


def calling(*cities):
    functions = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    made = [{"id": city, "type": "function", "function": each} for city, each in zip(cities, functions, strict=True)]
    return {"role": "assistant", "content": "", "tool_calls": made}


def result(city):
    return {"role": "tool", "content": f"Rain in {city}", "tool_call_id": city}


ASKED, ANSWERED = chat("Rain?", "Umbrella")["messages"]


@pytest.mark.parametrize("name", ["gptoss", "llama3_1"])
def test_where_a_turn_has_room_for_one_call_each_gets_a_turn_and_its_own_result(name):
    turns = Stock(name).turns([ASKED, calling("Porto", "Faro"), result("Faro"), result("Porto"), ANSWERED])
    assert [re.findall("Porto|Faro|Umbrella", answer) for _, answer in turns] == [["Porto"], ["Faro"], ["Umbrella"]]
    assert [re.findall(r"Rain in (\w+)", prompt) for prompt, _ in turns] == [[], ["Porto"], ["Porto", "Faro"]]


def test_the_last_answer_is_all_of_its_calls():
    turns = Stock("gptoss").turns([ASKED, ANSWERED, ASKED, calling("Porto", "Faro")], loss_on="last")
    assert [re.findall("Porto|Faro|Umbrella", answer) for _, answer in turns] == [["Porto"], ["Faro"]]


def test_an_answer_after_a_tool_follows_the_prompt_of_inference_and_keeps_its_first_token():
    stock, asked = Stock("gptoss"), [ASKED, calling("Porto") | {"reasoning_content": "Look"}, result("Porto")]
    _, (prompt, answer) = stock.turns([*asked, ANSWERED | {"reasoning_content": "So"}])
    expected = stock.tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    assert prompt.partition("Rain?")[2] == expected.partition("Rain?")[2]
    assert answer.startswith("<|channel|>analysis<|message|>So<|end|>")


def test_a_system_prompt_that_moves_to_the_last_question_is_before_each_answer():
    template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST] "
        "{{ messages[0].content + ' ' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]"
        "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
    )
    stock = Stock("moving", template=template)
    assert stock.turns(chat("a", "b", "c", "d", system="Behave")["messages"]) == [
        ("[INST] Behave a[/INST]", " b</s>"),
        ("[INST] a[/INST] b</s>[INST] Behave c[/INST]", " d</s>"),
    ]
    assert set(+stock.last.notes) == {"has_content", "has_system", "split_by_turn"}


@pytest.mark.parametrize(
    ("written", "warning"),
    [
        ("m['content'][:30]", "leaves out a user's text"),
        ("m['content'].split('stone')[-1]", "leaves out an assistant's text"),
        ("m['content'] + ' ' + m['content']", "repeats text inside an answer"),
        ("m['content'] + ' ' + messages[0]['content']", "repeats text inside an answer"),
    ],
)
def test_check_counts_what_a_template_drops_or_repeats_and_names_the_first(recipe_for, tmp_path, cli, written, warning):
    (tmp_path / "odd.jinja").write_text(tiny.CHATML.replace("m['content']", written))
    record = chat("the river runs under the small green house", "a stone sleeps")
    recipe = recipe_for([record] * 3, data={"template": "odd.jinja"})
    for _ in ("tokenized", "cached"):
        error = cli("check", recipe)[2]
        assert f"the chat template {warning}: 3." in error
        assert error.count("data.jsonl, line 1 is the first") == 1


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "llama3_1", "gemma4", "gptoss", "mistral_v3", "qwen3_coder"])
def test_text_that_is_trimmed_quoted_or_escaped_raises_no_warning(name):
    odd = ' a\n"b"\tc:\\new\\u0041 <b>汉字</b> नमस्ते 🙂 x<y 1_000\n'
    stock, made = Stock(name), calling("call00001")
    made["tool_calls"][0]["function"]["arguments"] = {"city": odd, "days": [1, 2.5, True, None], "by": {"name": "a"}}
    stock.encode([ASKED | {"content": odd}, made, result("call00001") | {"content": odd}, ANSWERED | {"content": odd}])
    assert warnings_of(stock) == []
