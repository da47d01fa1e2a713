import random
import textwrap

import numpy as np
import pytest

from benchmarks.preparing import faults
from glotta.corpus.duplicates import matching
from glotta.corpus.letters import SHINGLE, letters_of
from glotta.corpus.reading import inputs
from tests.support.documents import Prepared, page, pdf, prepared, prose, written

FOOTER = "Este sítio usa cookies para melhorar a sua experiência. Ao continuar, aceita as condições."


@pytest.fixture(autouse=True)
def _many_shards(monkeypatch):
    monkeypatch.setattr(inputs, "_LEAST_SHARD", 20_000)
    monkeypatch.setattr(matching, "_BYTES_A_TASK", 20_000)


def test_shingles_are_equal_where_their_letters_are():
    text = "".join(random.Random(0).choices("aB b.\n", weights=[20, 1, 1, 1, 1, 1], k=3000))
    plain = "".join(filter(str.isalpha, text)).lower()
    windows = [plain[start : start + SHINGLE] for start in range(len(plain) - SHINGLE + 1)]
    pairs = set(zip(windows, letters_of(text).shingles.tolist(), strict=True))
    assert len(pairs) == len(set(windows)) == len(np.unique(letters_of(text).shingles)) < len(windows)


def test_planted_faults_go_and_clean_text_stays(tmp_path):
    clean, foreign = [prose(seed, 1 + seed % 6) for seed in range(100)], written("en")
    records = faults.planted(clean, foreign, random.Random(0))
    corpus = prepared(tmp_path, {record["id"]: record["text"] for record in records}, language="pt")
    scores = faults.scores(clean, records, corpus.kept)
    assert (scores["exact"], scores["near"], scores["foreign"], scores["footers left"]) == (
        "40/40",
        "40/40",
        "12/12",
        0,
    )
    assert scores["clean text lost"] < 0.01
    assert corpus.summary.read.documents == len(records)
    assert {id for id in corpus.removed if "#" not in id} == {record["id"] for record in records} - set(corpus.kept)


def test_the_first_or_the_longest_copy_is_kept_and_named(tmp_path):
    texts = {"a": prose(1), "spaced": prose(1).replace(" ", "  "), "shorter": prose(2, 20)[:-50], "b": prose(2, 20)}
    corpus = prepared(tmp_path, texts)
    assert corpus.reasons == {
        "spaced": "exact-duplicates: a duplicate of a",
        "shorter": "near-duplicates: a near duplicate of b",
    }
    assert prepared(tmp_path, texts, keep="duplicates", restart=True).kept == texts


def test_a_text_in_three_formats_is_kept_once_with_what_only_one_has(tmp_path):
    chapters, appendix = [prose(seed, 10).split("\n") for seed in range(4)], prose(9, 6)
    book = [paragraph for chapter in chapters for paragraph in chapter]
    (folder := tmp_path / "in").mkdir()
    for number, chapter in enumerate(chapters):
        (folder / f"{number}.html").write_text(page(chapter), encoding="utf-8")
    (folder / "book.pdf").write_bytes(pdf(book))
    (folder / "book.txt").write_text("\n\n".join(map(textwrap.fill, book + appendix.split("\n"))), encoding="utf-8")
    corpus = Prepared(folder, tmp_path / "out")
    assert list(corpus.kept) == ["0.html", "1.html", "2.html", "3.html", "book.txt"]
    assert " ".join(corpus.kept.values()).replace("O título", "").split() == " ".join([*book, appendix]).split()


def test_a_short_quotation_stays(tmp_path):
    texts = {"a": f"{prose(1, 9)}\n{written()[0][:200]}.", "b": f"{prose(2)}\n{written()[0][:200]}.\n{prose(3)}"}
    assert prepared(tmp_path, texts).kept == texts


def test_boilerplate_goes_even_if_it_is_most_of_each_page_and_dialogue_stays(tmp_path):
    bodies = {seed: f"{prose(seed, 1)[:99]}.\n— Sim.\n{prose(-seed, 1)[:99]}." for seed in range(1, 40)}
    pages = {seed: f"Início\nContactos\n\n{body}\n\n{prose(0, 2)}\n{FOOTER}" for seed, body in bodies.items()}
    kept = prepared(tmp_path, pages).kept
    assert sum(kept[seed] == body.strip() for seed, body in bodies.items()) == len(bodies) - 1
    assert sum(prose(0, 2) in text for text in kept.values()) == 1  # so long a text stays once


def test_a_post_that_several_pages_carry_stays_once(tmp_path):
    post = "\n".join(written()[:2])
    kept = prepared(tmp_path, {"post": post} | {seed: f"{prose(seed, 9)}\n{post}" for seed in range(4)}).kept
    assert sum(post in text for text in kept.values()) == 1


def test_a_reply_keeps_its_own_words(tmp_path):
    texts = {"first": prose(1, 9), "reply": "\n".join([*prose(1, 9).split("\n")[:4], written()[0]])}
    assert prepared(tmp_path, texts).kept == texts | {"reply": written()[0]}


def test_a_file_of_many_texts_loses_its_own_repeats(tmp_path):
    texts = [f"{prose(seed)}\nFim." for seed in range(20)]
    assert prepared(tmp_path, {1: "\n\n".join(texts + texts[3:9])}).kept == {1: "\n\n".join(texts)}


def test_keeping_duplicates_keeps_many_copies_too(tmp_path):
    texts = dict.fromkeys(range(6), prose(1))
    assert prepared(tmp_path, texts, keep="duplicates").kept == texts


@pytest.mark.parametrize("copy", [str, lambda text: f"{text}\nPartilhado {random.random()}"], ids=["exact", "near"])
def test_a_text_that_is_copied_often_is_not_taken_for_boilerplate(tmp_path, copy):
    kept = prepared(tmp_path, {number: copy(prose(1)) for number in range(9)} | {"other": prose(2)}).kept
    assert [prose(1) in text for text in kept.values()] == [True, False]
