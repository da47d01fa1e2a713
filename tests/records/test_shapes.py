"""Other trainers' spellings of a record give the same messages as glotta's own."""

import json

import pytest

from glotta.records import STRETCHES, BadRecord, Document, LeftOut, Pair
from tests.support.records import ASSISTANT, SYSTEM, USER

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "description": "D", "parameters": SCHEMA}
RESULT = {"role": "tool", "content": "warm"}
REASONED = ASSISTANT | {"reasoning_content": "R"}


def call(city, **id_):
    return id_ | {"type": "function", "function": {"name": "weather", "arguments": {"city": city}}}


def calling(*calls, content=""):
    return {"role": "assistant", "content": content, "tool_calls": list(calls)}


def spelled(city):
    return json.dumps({"name": "weather", "arguments": {"city": city}})


def answering(*parts):
    return {"messages": [USER, {"role": "assistant", "content": list(parts)}]}


SHAPES = {
    "ms-swift": ({"system": "S", "query": "Q", "response": "A"}, [SYSTEM, USER, ASSISTANT]),
    "ms-swift, history": ({"query": "Q", "response": "A", "history": [["Q", "A"]]}, [USER, ASSISTANT] * 2),
    "ms-swift, rounds": ({"conversation": [{"human": "Q", "assistant": "A"}] * 2}, [USER, ASSISTANT] * 2),
    "ms-swift, calls": (
        {
            "messages": [
                USER,
                ASSISTANT,
                *({"role": "tool_call", "content": spelled(city)} for city in "ab"),
                *[{"role": "tool_response", "content": "warm"}] * 2,
                ASSISTANT,
            ]
        },
        [USER, calling(call("a"), call("b"), content="A"), RESULT, RESULT, ASSISTANT],
    ),
    "xtuner": (
        {"conversation": [{"system": "S", "input": "Q", "output": "A"}, {"system": "", "input": "Q", "output": "A"}]},
        [SYSTEM, USER, ASSISTANT, USER, ASSISTANT],
    ),
    "xtuner, in a table": ({"conversation": json.dumps([{"input": "Q", "output": "A"}])}, [USER, ASSISTANT]),
    "LMSYS": ({"conversation": [USER, ASSISTANT]}, [USER, ASSISTANT]),
    "Aya": ({"inputs": "Q", "targets": "A"}, [USER, ASSISTANT]),
    "LLaMA-Factory": (answering({"type": "reasoning", "value": "R"}, {"type": "text", "value": "A"}), [USER, REASONED]),
    "LLaMA-Factory, a call": (answering({"type": "tool_call", "value": spelled("a")}), [USER, calling(call("a"))]),
    "thinking": ({"messages": [USER, ASSISTANT | {"thinking": "R"}]}, [USER, REASONED]),
    "reasoning twice": ({"messages": [USER, REASONED | {"reasoning": "R"}]}, [USER, REASONED]),
    "Anthropic": (
        {
            "system": [{"type": "text", "text": "S"}],
            "messages": [
                *answering(
                    {"type": "thinking", "thinking": "R"},
                    {"type": "text", "text": "A"},
                    {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "a"}},
                )["messages"],
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "t1", "content": [{"type": "text", "text": "warm"}]},
                        {"type": "text", "text": "Q"},
                    ],
                },
                ASSISTANT,
            ],
        },
        [
            SYSTEM,
            USER,
            REASONED | {"tool_calls": [call("a", id="t1")]},
            RESULT | {"tool_call_id": "t1"},
            USER,
            ASSISTANT,
        ],
    ),
    "OpenAI, a refusal": (
        {"messages": [USER, {"role": "assistant", "content": None, "refusal": "A"}]},
        [USER, ASSISTANT],
    ),
    "OpenAI, Responses": (
        {
            "input": [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Q"}]}],
            "output": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "R"}]},
                {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "a"}'},
                {"type": "function_call_output", "call_id": "c1", "output": "warm"},
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
            ],
        },
        [USER, calling(call("a", id="c1")) | {"reasoning_content": "R"}, RESULT | {"tool_call_id": "c1"}, ASSISTANT],
    ),
}


@pytest.mark.parametrize(("row", "messages"), SHAPES.values(), ids=SHAPES)
def test_each_shape_gives_the_standard_messages(parse, row, messages):
    (record,) = parse(row)
    assert record.messages == messages


def test_anthropics_tools_take_the_standard_form(parse):
    (record,) = parse(
        {"messages": [USER, ASSISTANT], "tools": [{"name": "weather", "description": "D", "input_schema": SCHEMA}]}
    )
    assert record.tools == [{"type": "function", "function": TOOL}]


WORSE = ASSISTANT | {"content": "B"}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, ASSISTANT], "rejected_response": "B"},
        {"messages": [USER, ASSISTANT], "rejected_messages": [USER, WORSE]},
        {"query": "Q", "response": "A", "rejected_response": "B"},
        {"chosen_messages": [USER, ASSISTANT], "rejected_messages": [USER, WORSE]},
        {"instruction": "Q", "chosen_response": "A", "rejected_response": "B"},
        {"input": {"messages": [USER]}, "preferred_output": [ASSISTANT], "non_preferred_output": [WORSE]},
    ],
)
def test_each_shape_of_a_pair_gives_the_same_pair(parse, row):
    (pair,) = parse(row)
    assert pair == Pair(pair.place, [USER], [ASSISTANT], [WORSE])


@pytest.mark.parametrize(
    "row",
    [{"text": "T", "query": "q", "response": "200"}, {"conversation": [{"system": "", "input": "", "output": "T"}]}],
)
def test_a_document_is_one_whatever_stands_around_it(parse, row):
    (record,) = parse(row)
    assert record == Document(record.place, ("T",))


@pytest.mark.parametrize(
    "mark",
    [
        *({key: False} for key in ("loss", "train", "training", "weight", "loss_mask", "label", "Compute_Loss")),
        *({"loss": value} for value in (0, "0", "false", "No")),
        {"loss_weight": 0.0},
        {"masked": True},
        {"output_with_loss": False},
        {"content": [{"type": "text", "text": "A", "train": False}]},
        {"train_detail": [{"begin_offset": 0, "end_offset": 0, "train": False}]},
    ],
    ids=str,
)
def test_each_way_to_mark_a_turn_as_context_is_weight_zero(parse, mark):
    (record,) = parse({"messages": [USER, ASSISTANT | mark, USER, ASSISTANT]})
    assert record.messages[1] == ASSISTANT | {"weight": 0}


@pytest.mark.parametrize(
    ("mark", "cause"),
    [
        ({"loss_weight": 0.5}, '"loss_weight" in message 2 is 0.5, not 0 or 1'),
        ({"train": "maybe"}, '"train" in message 2 is "maybe"'),
        ({"loss": False, "weight": 1}, '"weight" and "loss" in message 2 disagree'),
        ({"train_detail": [{"begin_offset": 5, "end_offset": 9}]}, '"train_detail" in message 2 needs each'),
        ({"content": [{"type": "reasoning", "value": "R", "train": False}, "A"]}, "message 2 marks its reasoning"),
        ({"reasoning": [{"text": "R", "train": False}]}, "message 2 marks its reasoning"),
        (
            {"reasoning": "R", "reasoning_train_detail": [{"begin_offset": 0, "end_offset": 0, "train": False}]},
            "message 2 marks its reasoning",
        ),
    ],
)
def test_a_mark_that_cannot_be_honoured_makes_a_bad_record(parse, mark, cause):
    (record,) = parse({"messages": [USER, ASSISTANT | mark]})
    assert (type(record), record.cause[: len(cause)]) == (BadRecord, cause)


def test_a_users_turn_is_learned_only_if_it_asks_to_be(parse):
    (record,) = parse({"messages": [USER | {"weight": "1"}, ASSISTANT, USER | {"train": True}, ASSISTANT]})
    assert [message.get(STRETCHES) for message in record.messages] == [None, None, [["Q", True]], None]


def test_a_bad_answer_is_left_out_in_any_kind_of_file(parse, read):
    rows = [{"prompt": "Q", "completion": "A", "label": label} for label in (False, True)]
    table = read("a.csv", "prompt,completion,label\nQ,A,FALSE\nQ,A,TRUE\n")
    factory = parse(*({"messages": [USER, ASSISTANT], "kto_tag": tag} for tag in (False, True)))
    for bad, good in (parse(*rows), table, factory):
        assert (type(bad), good.messages) == (LeftOut, [USER, ASSISTANT])


def test_a_label_that_is_no_boolean_is_named_and_leaves_nothing_out(parse, logged):
    (record,) = parse({"prompt": "Q", "completion": "A", "label": 0})
    assert (record.messages, logged) == ([USER, ASSISTANT], ['a.jsonl, line 1: not used for training: "label".'])


def test_a_label_is_named_only_where_it_turns_out_to_be_no_boolean(parse, logged):
    records = parse(*({"prompt": "Q", "completion": "A", "label": label} for label in (None, False, 0)))
    assert [isinstance(record, LeftOut) for record in records] == [False, True, False]
    assert logged == ['a.jsonl, line 3: not used for training: "label".']


@pytest.mark.parametrize("key", ["weight", "loss", "train", "kto_tag"])
def test_a_mark_on_a_whole_record_leaves_it_out(read, key):
    bad, good, other = read("a.csv", f"prompt,completion,{key}\nQ,A,0\nQ,A,1\nQ,A,0.5\n")
    assert (type(bad), good.messages, other.messages) == (LeftOut, [USER, ASSISTANT], [USER, ASSISTANT])


def test_an_unlearned_round_without_a_question_is_no_document(parse):
    (record,) = parse({"conversation": [{"input": "", "output": "T", "output_with_loss": False}]})
    assert type(record) is LeftOut


THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "R"}]}


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"messages": [USER, ASSISTANT | {"loss": ""}], "rejected_response": ""}, [USER, ASSISTANT]),
        ({"messages": [USER, ASSISTANT], "rejected_messages": []}, [USER, ASSISTANT]),
        ({"dialogue": "Ana: hi", "input": "Q", "output": "A"}, [USER, ASSISTANT]),
        ({"question": "Q", "answer": "A", "instructions": "Stir"}, [USER, ASSISTANT]),
        ({"instructions": "S", "input": "Q", "output": [ASSISTANT], "text": {"format": {}}}, [SYSTEM, USER, ASSISTANT]),
        ({"messages": [USER, ASSISTANT | {"reasoning_content": [{"type": "text", "text": "R"}]}]}, [USER, REASONED]),
        (
            {"messages": [USER, THOUGHT, ASSISTANT | {"weight": 0}, USER, ASSISTANT]},
            [USER, REASONED | {"weight": 0}, USER, ASSISTANT],
        ),
    ],
)
def test_blank_keys_and_namesakes_do_not_change_the_format(parse, row, messages):
    (record,) = parse(row)
    assert record.messages == messages


def test_anthropics_blocks_stay_apart_and_keep_their_keys(parse):
    blocks = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    use = {"type": "tool_use", "name": "weather", "input": {"city": "a"}}
    failed = USER | {"content": [{"type": "tool_result", "content": blocks, "is_error": True}]}
    (record,) = parse({"system": blocks, "messages": [*answering(blocks[0], use, blocks[1])["messages"], failed]})
    assert [message["content"] for message in record.messages] == ["one\ntwo", "Q", "one\ntwo", "one\ntwo"]
    assert record.messages[-1]["is_error"]
