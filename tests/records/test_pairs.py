import pytest

from glotta.records.types import Pair, Place
from tests.support.records import ASSISTANT, SYSTEM, USER

WORSE = ASSISTANT | {"content": "B"}
WHOLE = {"chosen": [USER, ASSISTANT], "rejected": [USER, WORSE]}


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, [USER]),
        ({"system": "S", "question": "Q", "chosen": "A", "rejected": "B"}, [SYSTEM, USER]),
        (
            {"instruction": "Q", "input": "I", "chosen": "A", "rejected": "B"},
            [USER | {"content": "Q\n\nI", "input": "I"}],
        ),
        ({"prompt": [SYSTEM, USER], "chosen": [ASSISTANT], "rejected": [WORSE]}, [SYSTEM, USER]),
        (WHOLE, [USER]),
        (WHOLE | {"prompt": "Q", "messages": [USER, ASSISTANT]}, [USER]),
        (WHOLE | {"prompt": [SYSTEM, USER]}, [SYSTEM, USER]),
        ({"chosen": "Q A", "rejected": "Q B"}, [USER]),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"}, [USER]),
        (
            {
                "conversations": [{"from": "human", "value": "Q"}],
                "chosen": {"from": "gpt", "value": "A"},
                "rejected": {"from": "gpt", "value": "B"},
            },
            [USER],
        ),
    ],
)
def test_preferences_of_every_form_become_a_prompt_and_two_answers(parse, row, prompt):
    assert parse(row) == [Pair(Place("a.jsonl", 1), prompt, [ASSISTANT], [WORSE])]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": "Q", "chosen": "A", "rejected": "A "}, "are the same answer"),
        ({"prompt": "Q", "chosen": "A", "rejected": None, "completion": None}, '"rejected" is missing'),
        ({"chosen": "Apple", "rejected": "Avocado"}, "has no prompt"),
        (WHOLE | {"rejected": [SYSTEM, WORSE]}, "differ before their last message"),
        ({"prompt": "Q", "chosen": [USER], "rejected": [WORSE]}, "must each end with an assistant message"),
        ({"prompt": [USER, ASSISTANT], "chosen": "A", "rejected": "B"}, "the prompt ends with an assistant turn"),
    ],
)
def test_a_pair_that_teaches_nothing_is_a_bad_record(parse, row, cause):
    assert cause in parse(row)[0].cause
