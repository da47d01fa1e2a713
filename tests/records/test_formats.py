import json

import pytest

from glotta.errors import UserError
from glotta.records.types import Document
from tests.support.records import ASSISTANT, SYSTEM, USER, shown

PART = {"type": "text", "text": "A"}
SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"messages": [USER, ASSISTANT], "text": "rendered"}, [USER, ASSISTANT]),
        ({"messages": [USER, ASSISTANT], "system": "S"}, [SYSTEM, USER, ASSISTANT]),
        ({"messages": json.dumps([USER, ASSISTANT])}, [USER, ASSISTANT]),
        ({"messages": [{"Role": "User", "Content": "Q", "name": None}, ASSISTANT]}, [USER, ASSISTANT]),
        ({"messages": [USER, ASSISTANT | {"tool_calls": []}]}, [USER, ASSISTANT]),
        ({"messages": [{"role": "HUMAN", "content": "Q"}, {"role": "Bot", "content": "A"}]}, [USER, ASSISTANT]),
        ({"messages": [USER, {"role": "model", "content": [PART, PART]}]}, [USER, ASSISTANT | {"content": "AA"}]),
        ({"messages": [USER, ASSISTANT | {"weight": 1.0}]}, [USER, ASSISTANT | {"weight": 1}]),
        ({"conversations": SHAREGPT, "system": "S", "tools": "[]"}, [SYSTEM, USER, ASSISTANT]),
        ({"prompt": "Q", "completion": "A"}, [USER, ASSISTANT]),
        ({"prompt": [SYSTEM, USER], "completion": [ASSISTANT]}, [SYSTEM, USER, ASSISTANT]),
        ({"prompt": "Q", "completion": '[{"a": 1}]'}, [USER, ASSISTANT | {"content": '[{"a": 1}]'}]),
        ({"Question": "Q", "Answer": 4.0}, [USER, ASSISTANT | {"content": "4"}]),
        ({"question": "Q", "answer": 0}, [USER, ASSISTANT | {"content": "0"}]),
        (
            {"instruction": "Q", "context": "C", "response": "A"},
            [USER | {"content": "Q\n\nC", "input": "C"}, ASSISTANT],
        ),
        ({"instruction": "Q", "input": float("nan"), "output": "A"}, [USER, ASSISTANT]),
        ({"instruction": "Q", "output": "A", "text": "rendered"}, [USER, ASSISTANT]),
        ({"instruction": "Q", "input": None, "output": "A", "messages": None}, [USER, ASSISTANT]),
        ({"instruction": "", "input": "Q", "output": "A", "system": ""}, [USER, ASSISTANT]),
        (
            {"instruction": "Q", "Input": "I", "output": "A"},
            [{"role": "user", "content": "Q\n\nI", "input": "I"}, ASSISTANT],
        ),
        (
            {"system": "S", "history": [["Q", "A"]], "instruction": "Q2", "output": "A"},
            [SYSTEM, USER, ASSISTANT, {"role": "user", "content": "Q2"}, ASSISTANT],
        ),
    ],
)
def test_chats_of_every_form_become_messages(parse, row, messages):
    assert parse(row)[0].messages == messages


def test_tools_calls_and_reasoning_are_kept(parse):
    tools = [{"type": "function", "function": {"name": "f"}}]
    calls = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": {"x": None}}}]
    tools[0]["function"]["parameters"] = {"properties": {"x": {"default": None}}}
    call = {"role": "assistant", "content": None, "tool_calls": calls}
    rest = [{"role": "tool", "content": "", "tool_call_id": "1"}, ASSISTANT | {"reasoning_content": "Hm"}]
    [record] = parse({"messages": [USER, call, *rest], "tools": tools})
    assert (record.messages, record.tools) == ([USER, call | {"content": ""}, *rest], tools)


@pytest.mark.parametrize(
    "turns",
    [
        [
            {"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'},
            {"from": "observation", "value": '{"é": 2}'},
        ],
        [
            {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"x": 1, "y": null}'}}]},
            {"role": "tool", "content": {"é": 2}},
        ],
        [
            {"role": "assistant", "function_call": {"name": "f", "arguments": '{"x": 1}'}},
            {"role": "function", "content": [{"type": "text", "text": '{"é": 2}'}]},
        ],
    ],
)
def test_every_spelling_of_a_tool_call_becomes_the_standard_one(parse, turns):
    filled = {"name": "f", "parameters": {"properties": {"x": {"type": "integer", "enum": None}, "y": None}}}
    [record] = parse({"conversations": [USER, *turns], "tools": json.dumps([filled])})
    call = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
    assert record.messages[1:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": '{"é": 2}'},
    ]
    function = {"name": "f", "parameters": {"properties": {"x": {"type": "integer"}}}}
    assert record.tools == [{"type": "function", "function": function}]


def test_each_instance_is_a_conversation_of_its_own(parse):
    instances = [{"input": "", "output": "A"}, {"input": "I"}, {"input": "J", "output": "B"}]
    assert shown(parse({"instruction": "Q", "instances": instances})) == [
        ["Q", "A"],
        'a.jsonl, line 1: instance 2: "output" is missing or null.',
        ["Q\n\nJ", "B"],
    ]


def test_a_text_beside_null_chat_fields_is_a_document(parse):
    [record] = parse({"text": " T\n", "messages": None, "instruction": None, "output": None})
    assert isinstance(record, Document)
    assert list(record.pieces) == [" T\n"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": " "}, '"text" is empty'),
        ({"text": None}, '"text" is missing or null'),
        ({"text": ["a"]}, '"text" is a list, not text'),
        ({"text": "a", "Text": "b"}, 'the record has the key "text" in two spellings'),
        ({"instruction": "Q", "output": ""}, '"output" is empty'),
        ({"instruction": "Q", "output": None, "text": "rendered"}, '"output" is missing or null'),
        ({"instruction": "Q", "output": "A", "history": ["Q", "A"]}, '"history" is not a list of [question, answer]'),
        ({"messages": [USER]}, "the conversation has no assistant turn"),
        ({"messages": [USER, {"role": "assistant", "content": ""}]}, '"content" in message 2 is empty'),
        ({"messages": [{"role": "narrator", "content": "N"}]}, 'role "narrator" is not one of system, user, assistant'),
        ({"messages": ["Q"]}, "message 1 is text, not an object"),
        ({"messages": [ASSISTANT | {"reasoning_content": "\ud800"}]}, '"reasoning_content" in message 1 holds half'),
        ({"messages": [SYSTEM, ASSISTANT], "system": "other"}, '"system" differs from the system turn'),
        ({"messages": [ASSISTANT], "tools": "f"}, '"tools" is text, not a list'),
        ({"messages": [USER | {"content": [{"type": "image"}]}]}, '"content" in message 1 has a part of type "image"'),
        ({"messages": [USER, ASSISTANT], "images": ["a.png"]}, 'the record has "images"'),
        ({"messages": [USER, ASSISTANT | {"weight": 0.5}]}, '"weight" in message 2 is 0.5, not 0 or 1'),
        ({"messages": [ASSISTANT | {"x": json.loads("[" * 200 + "]" * 200)}]}, "message 1 is nested more than 100"),
        ({"conversations": [{"from": "function_call", "value": "f("}]}, "the function call in message 1 is not valid"),
        ({"task": "Q", "output": "A"}, "the record matches no format"),
        ({"body": "a"}, 'the record matches no format; its keys are "body"'),
        ("a", "the record is text, not an object"),
    ],
)
def test_a_bad_record_names_its_line_and_cause_and_spares_the_next(parse, row, cause):
    bad, good = parse(row, {"text": "ok"})
    assert str(bad).startswith(f"a.jsonl, line 1: {cause}")
    assert list(good.pieces) == ["ok"]


def test_a_file_in_no_known_format_is_refused_with_the_keys_that_it_has(parse):
    with pytest.raises(UserError, match=r'line 1: the record matches no format; its keys are "id", "body".\n.*columns'):
        parse(*[{"id": 1, "body": "a"}] * 100)


def test_each_key_that_is_left_out_is_named_once(parse, logged):
    row = {"instruction": "Q", "output": "A", "id": 1}
    parse(row, row, row | {"imput": "I"})
    assert logged == [
        'a.jsonl, line 1: not used for training: "id".',
        'a.jsonl, line 3: not used for training: "imput".',
    ]
