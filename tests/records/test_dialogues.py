import pytest

from glotta.records.types import SPEAKER_LABEL
from tests.support.records import shown


def talk(*speakers):
    return [{"instruction": speaker, "prompt": "Oi"} for speaker in speakers]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("speakers", "roles", "labels"),
    [
        (["Ana", "Bia", "Caio"], ["user", "assistant", "user"], ["Ana: ", "Bia: ", "Caio: "]),
        (["Ana:", "小明："], ["user", "assistant"], ["Ana: ", "小明："]),
        (["Bot", "human", "Ana"], ["assistant", "user", "assistant"], ["", "", "Ana: "]),
    ],
)
def test_a_line_of_turns_is_a_dialogue_with_its_speakers_labelled(parse, count, speakers, roles, labels):
    expected = [
        {"role": role, "content": label + "Oi", SPEAKER_LABEL: label} for role, label in zip(roles, labels, strict=True)
    ]
    assert [record.messages for record in parse(*[talk(*speakers)] * count)] == [expected] * count


def test_a_broken_dialogue_costs_only_itself(read):
    good = '[{"instruction": "A", "prompt": "x"}, {"instruction": "B", "prompt": "y"}]'
    cut, whole = shown(read("a.jsonl", f"{good[:20]}\n{good}"))
    assert cut.startswith("a.jsonl, line 1: not valid JSON")
    assert whole == ["A: x", "B: y"]


def test_a_dialogue_needs_two_turns(parse):
    assert shown(parse(talk("Ana"))) == ["a.jsonl, line 1: a dialogue needs at least two turns."]
