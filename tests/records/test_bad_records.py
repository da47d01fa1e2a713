import pytest

import glotta
from glotta.errors import UserError
from glotta.records.bad_records import BadRecordPolicy, check_kind
from glotta.records.types import BadRecord, Conversation, Document, Pair, Place
from tests.support import tiny
from tests.support.records import ASSISTANT, USER

PLACE = Place("a.jsonl", 1)
BAD = [BadRecord(Place("a.jsonl", line), "it is broken") for line in range(1, 13)]
PAIR = Pair(PLACE, [USER, ASSISTANT, USER], [ASSISTANT], [ASSISTANT | {"content": "B"}])


def test_a_bad_record_stops_the_job_with_its_place_and_the_way_to_skip_it():
    with pytest.raises(UserError) as caught:
        list(BadRecordPolicy(skip=False).usable(["good", *BAD]))
    assert caught.value.problem == "a.jsonl, line 1: it is broken."
    assert caught.value.remedy == "Fix the record, or pass --skip-bad-records."


def test_skipped_records_are_all_counted_and_the_first_ten_are_listed(logged):
    policy = BadRecordPolicy(skip=True)
    assert list(policy.usable([*BAD, "good"])) == ["good"]
    policy.report("a.jsonl")
    assert logged == [*(f"Skipped {record}" for record in BAD[:10]), "a.jsonl: 12 bad records skipped."]


def test_a_source_with_nothing_usable_names_its_first_bad_record(logged):
    policy = BadRecordPolicy(skip=True, quiet=True)
    assert list(policy.usable(BAD)) == logged == []
    assert policy.nothing_usable("a.jsonl").problem.endswith(f"no usable records. The first bad record: {BAD[0]}")


@pytest.mark.parametrize(
    ("record", "kinds"),
    [
        (Document(PLACE, ["T"]), ["document"]),
        (Conversation(PLACE, [USER, ASSISTANT]), ["conversation"]),
        (PAIR, ["conversation", "pair"]),
    ],
)
def test_a_source_holds_one_kind_of_record_but_conversations_may_come_as_pairs(record, kinds):
    assert [kind for kind in ("document", "conversation", "pair") if check_kind(record, kind) is record] == kinds


def test_a_pair_as_a_conversation_teaches_its_chosen_answer_alone():
    messages = PAIR.as_conversation().messages
    assert [(message["content"], message.get("weight", 1)) for message in messages] == [
        ("Q", 1),
        ("A", 0),
        ("Q", 1),
        ("A", 1),
    ]


def test_a_second_job_in_one_process_gives_each_notice_about_its_data_again(recipe_for, logged):
    records = [*(chat | {"source": "web"} for chat in tiny.chats(12)), {"text": "a document"}]
    recipe = recipe_for(records, data={"on_bad_record": "skip"})
    for _ in range(2):
        logged.clear()
        glotta.check(recipe)
        assert sum('not used for training: "source"' in line for line in logged) == 1
        assert sum("bad records skipped: 1" in line for line in logged) == 1
