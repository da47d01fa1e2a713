"""What is held out of a corpus."""

import json
import random
import textwrap

import pytest
import zstandard

from glotta.adapting.splitting import HeldOut, Split, passages_in
from glotta.adapting.splitting.blocks import blocks_of
from glotta.records import Document, Texts
from tests.support import tiny

RUSSIAN = [
    "дом",
    "река",
    "утро",
    "солнце",
    "человек",
    "говорил",
    "думала",
    "быстро",
    "снова",
    "потому",
    "что",
    "очень",
    "старый",
    "город",
    "дорога",
    "письмо",
]
ENGLISH = [
    "the",
    "this",
    "project",
    "license",
    "may",
    "copy",
    "give",
    "away",
    "with",
    "almost",
    "no",
    "restrictions",
    "you",
    "terms",
    "of",
    "use",
    "and",
    "work",
]


def prose(words, count, seed):
    return " ".join(random.Random(seed).choices(words, k=count))


def split(folder, *sources):
    files = [
        tiny.write_jsonl(folder / f"{n}.jsonl", [{"text": text} for text in each]) for n, each in enumerate(sources)
    ]
    (result := Split(folder, "text", 8000)).write(Texts.of(files, skip_bad_records=False))
    with zstandard.open(result.train, "rt", encoding="utf-8") as file:
        return result, [json.loads(line)["text"] for line in file], passages_in(result.held_out)


@pytest.mark.parametrize("size", [12, 13, 50])
def test_blocks_lose_nothing_and_never_cut_a_character(size):
    pieces = ["одна строка\nдругая 猫猫猫猫猫猫", "", "🙂🙂🙂🙂 x" * 9]
    blocks = list(blocks_of([(0, Document(None, pieces))], size))
    assert "".join(block.text.decode() for block in blocks) == "".join(pieces)
    assert max(len(block.text) for block in blocks) <= size


def test_of_one_long_text_passages_are_cut_out_and_nothing_else(tmp_path):
    result, train, held = split(tmp_path, [text := prose(RUSSIAN, 20_000, 0)])
    assert (len(held), result.facts) == (8, HeldOut(are_whole_documents=False))
    assert "".join(sorted(train + held, key=text.index)) == text


def test_short_documents_are_held_out_whole(tmp_path):
    result, train, held = split(tmp_path, documents := [prose(RUSSIAN, 120, seed) for seed in range(300)])
    assert result.facts.are_whole_documents
    assert sorted(train) == sorted(each for each in documents if not any(passage in each for passage in held))


def test_a_copy_in_another_layout_does_not_leak(tmp_path, capsys):
    text = prose(RUSSIAN, 20_000, 0)
    _, train, held = split(tmp_path, [text], [textwrap.fill("Глава первая. " + text.upper(), 60)])
    plain = " ".join(" ".join(train).lower().split())
    stretches = (" ".join(each.lower().split())[start : start + 110] for each in held for start in range(0, 400, 10))
    assert not any(stretch in plain for stretch in stretches if len(stretch) == 110)
    assert len(plain) > 1.7 * len(text)
    assert "which repeats held-out text" in capsys.readouterr().err


def test_only_the_main_language_is_measured_and_the_other_is_named(tmp_path, capsys):
    _, _, held = split(tmp_path, [prose(ENGLISH if seed % 2 else RUSSIAN, 120, seed) for seed in range(300)])
    assert not any("license" in passage for passage in held)
    assert "but in English" in capsys.readouterr().err


def test_of_several_sources_a_small_one_is_held_out_whole(tmp_path):
    sources = [
        [prose(RUSSIAN, 120, 1000 * n + seed) for seed in range(count)] for n, count in enumerate((150, 20, 150))
    ]
    result, train, _ = split(tmp_path, *sources)
    assert (result.facts.other_source, set(train) & set(sources[1])) == ("1.jsonl", set())
    assert all(any(passage in each for each in sources[1]) for passage in passages_in(result.other_source))


def test_a_footer_on_every_page_is_cut_and_the_pages_are_kept(tmp_path):
    footer = "\nВсе права защищены. Перепечатка материалов возможна только с письменного согласия редакции."
    bodies = [prose(RUSSIAN, 40, seed) + f" №{seed}" for seed in range(500)]
    _, train, held = split(tmp_path, [body + footer for body in bodies])
    assert (len(train), any("Перепечатка" in text for text in train)) == (500 - len(held), False)
    assert sum(map(len, train)) > 0.9 * sum(map(len, bodies))


def test_a_copy_does_not_leak_from_a_very_small_text(tmp_path):
    text = " ".join(f"{word}{number}" for number, word in enumerate(prose(RUSSIAN, 250, 0).split()))
    _, train, held = split(tmp_path, [text, f"Глава первая. {text}"])
    assert not any(passage.strip() in " ".join(train) for passage in held)
