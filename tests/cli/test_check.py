import json
import re

import pytest

import glotta
from glotta.data import lengths, repeats
from tests.support import tiny
from tests.support.tiny import chat


def length_of(record):
    return len(tiny.tokenizer().apply_chat_template(record["messages"])["input_ids"])


def pair(prompt, chosen, rejected):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def test_the_histogram_counts_lengths_before_the_cut_and_no_bin_spans_the_limit(recipe_for, cli, monkeypatch):
    monkeypatch.setattr(lengths, "_RECORDS_AT_ONCE", 7)
    records = [chat("a", "b", "c", " cat" * (n + 1)) for n in range(0, 400, 2)]
    true = sorted(map(length_of, records))
    recipe = recipe_for(records, data={"max_length": 100})
    (found,) = json.loads(cli("check", recipe, "--json")[1])["lengths"]
    assert (found["median"], found["percentile_99"], found["longest"]) == (true[99], true[197], true[199])
    assert sum(each["records"] for each in found["histogram"]) == 200
    for each in found["histogram"]:
        assert each["records"] == sum(each["shortest"] <= length <= each["longest"] for length in true)
    assert re.search(r"- 100 .*\n.*max_length 100\n +101 -", cli("check", recipe, "--show", 0)[1])


def test_documents_are_measured_whole(recipe_for, monkeypatch):
    monkeypatch.setattr(lengths, "_RECORDS_AT_ONCE", 2)
    records = tiny.documents(5)
    true = sorted(len(tiny.tokenizer().encode(record["text"])) + 1 for record in records)
    (found,) = glotta.check(recipe_for(records, data={"max_length": 8})).lengths
    assert (found.kind, found.records, found.median, found.longest) == ("text", 5, true[2], true[4])


def test_the_advised_max_length_brings_back_exactly_what_was_lost(recipe_for, cli):
    recipe = recipe_for([chat("a", "b"), chat("a", "b", "c", " cat" * 50), chat("a", " dog" * 70)])
    cut = glotta.check(recipe, ["data.max_length=40"])
    whole = glotta.check(recipe, [f"data.max_length={cut.lengths[0].longest}"])
    assert (cut.truncated, cut.dropped, whole.truncated, whole.dropped) == (1, 1, 0, 0)
    assert cut.lost_target_tokens == whole.target_tokens - cut.target_tokens
    assert "1 conversation cut and 1 dropped" in cli("check", recipe, "data.max_length=40")[1]


@pytest.mark.parametrize(
    ("records", "train"),
    [
        ([chat("a", "b"), chat("a", "cat"), chat("a", "b"), chat("a", "b")], {}),
        ([pair("a", "b", "c"), pair("a", "b", "cat"), pair("a", "b", "c"), pair("a", "b", "c")], {"objective": "dpo"}),
        ([{"text": text} for text in ("a dog", "a dog runs", "a dog", "a dog")], {}),
    ],
)
def test_duplicates_and_overlap_are_whole_records(recipe_for, tmp_path, records, train):
    tiny.write_jsonl(tmp_path / "val.jsonl", records[:2])
    found = glotta.check(recipe_for(records, data={"validation": "val.jsonl"}, train=train)).repeats
    assert (found.duplicates, found.training_records, found.overlap, found.complete) == (2, 4, 2, True)
    found = glotta.check(recipe_for(records[2:], data={"validation": "val.jsonl"}, train=train)).repeats
    assert (found.duplicates, found.overlap, found.validation_records) == (1, 1, 2)


@pytest.mark.parametrize("record", [lambda text: chat(text, "b"), lambda text: {"text": text}])
def test_a_held_out_record_overlaps_only_if_training_has_a_copy(recipe_for, record):
    distinct = glotta.check(recipe_for([record(f"cat {n}") for n in range(20)], data={"validation": 0.25})).repeats
    copies = glotta.check(recipe_for([record("cat")] * 20, data={"validation": 0.25})).repeats
    assert (distinct.training_records, distinct.duplicates, distinct.overlap) == (15, 0, 0)
    assert (copies.duplicates, copies.overlap) == (14, 5)


@pytest.mark.parametrize(("limit", "value"), [("MOST_RECORDS", 3), ("MOST_TOKENS", 3 * length_of(chat("a", "b")))])
def test_large_data_is_compared_in_part_and_the_report_says_so(recipe_for, cli, monkeypatch, limit, value):
    monkeypatch.setattr(repeats, limit, value)
    output = cli("check", recipe_for([chat("a", "b")] * 10))[1]
    assert "Duplicates: 2 of 3 training records" in output
    assert "There may be more" in output


def test_a_pair_shows_its_prompt_once_and_names_each_answer(recipe_for, cli):
    output = cli("check", recipe_for([pair("river", "stone", "green")], train={"objective": "dpo"}))[1]
    assert "Chosen:\n⟦stone<|im_end|>⟧\nRejected:\n⟦green<|im_end|>⟧" in output
    assert output.count("river") == 1
